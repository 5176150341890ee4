use std::process::ExitCode;

use downbeat_gateway::{Config, Gatekeeper, Launcher, Programs, become_daemon};
use downbeat_schemas::Subject;
use downbeat_schemas::link::PROTOCOL;
use miette::Result;

use crate::server::{ServerArgs, serve};
use crate::terminal::failure;

/// Run a site's gatekeeper, in front of its batch system
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    server: ServerArgs,
    /// Be the daemon of the launcher that is on standard input.
    #[arg(long, hide = true)]
    daemon: bool,
}

pub fn run(mut args: Args) -> Result<ExitCode> {
    if args.daemon {
        return serve(become_daemon(args.server.inherit()?).map_err(failure)?.serve());
    }
    let file = args.server.open::<Config>()?;
    if !file.current().is_multi_user().map_err(failure)? {
        return serve(Gatekeeper::personal(file).map_err(failure)?.serve());
    }
    let launcher = Launcher::new(file).map_err(failure)?;
    let daemon = launcher.run(&args).map_err(failure)?;
    Ok(if daemon.success() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

impl Programs for Args {
    fn daemon(&self) -> Vec<String> {
        ["gatekeeper".into(), "--daemon".into()].into_iter().chain(self.server.repeated()).collect()
    }

    fn worker(&self, account: &str, site: &Subject) -> Vec<String> {
        let own = [
            "worker".into(),
            format!("--account={account}"),
            format!("--site={site}"),
            format!("--protocol={PROTOCOL}"),
        ];
        own.into_iter().chain(self.server.repeated()).collect()
    }
}
