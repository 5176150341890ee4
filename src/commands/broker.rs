use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};

use downbeat_broker::StartError;
use miette::Result;

use crate::server::{ServerArgs, serve};

/// Run a broker, which places jobs on sites
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    server: ServerArgs,
}

pub fn run(mut args: Args) -> Result<ExitCode> {
    let broker = downbeat_broker::serve(args.server.open()?);
    serve(async { broker.await.map_err(|error| stand_by_again(error, &args.server)) })
}

/// A deposed planner becomes a fresh process, so that nothing of what it believed is left.
fn stand_by_again(error: StartError, args: &ServerArgs) -> String {
    if !matches!(error, StartError::OutOfOffice(_)) {
        return error.to_string();
    }
    tracing::warn!("{error}");
    let name = std::env::args_os().next().unwrap_or_default();
    let program = std::env::current_exe().ok().filter(|it| it.exists());
    let mut command = Command::new(program.unwrap_or("/proc/self/exe".into()));
    format!("cannot start again: {}", command.arg0(name).arg("broker").args(args.repeated()).exec())
}
