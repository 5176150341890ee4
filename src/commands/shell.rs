use std::ffi::OsString;
use std::process::ExitCode;

use downbeat_schemas::jobfile::{self, Draft, Settings};
use downbeat_schemas::live::TerminalSize;
use downbeat_schemas::{Command, Launch};

use crate::additions::ResourceLists;
use crate::client::{Server, join_terminal};
use crate::job_files;
use crate::requests::{Requests, refusal};
use crate::terminal::raw;

/// The account's own, unless it has none that can be used there.
const USUAL_SHELL: &str = r#"case $SHELL in */nologin | */false) SHELL= ;; esac
[ -x "$SHELL" ] || SHELL=$(command -v bash || echo /bin/sh)
export SHELL
exec "$SHELL" -i"#;

/// Open a terminal in an allocation, and exit with its status
///
/// The shell runs on the first node, with all the cores. `~.` at the start of a line hangs up.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  downbeat shell --site north --cores 4 --walltime 30m")]
pub struct Args {
    #[command(flatten)]
    requests: Requests,
    #[command(flatten)]
    resources: ResourceLists,
    /// Where it starts, at the site [default: a fresh scratch directory]
    #[arg(long)]
    directory: Option<String>,
    /// Software that the site must offer, and set up; may be repeated
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    software: Option<Vec<String>>,
    /// Run it in this image, through the site's Apptainer
    #[arg(long, value_name = "IMAGE")]
    container: Option<String>,
    /// The broker's queue
    #[arg(long, value_name = "QUEUE")]
    grid_queue: Option<String>,
    /// Run inside a reservation: its id, a prefix of that, or `last`
    #[arg(long, value_name = "ID")]
    reservation: Option<String>,
    #[command(flatten)]
    server: Server,
    /// A program to run instead of the shell, and its arguments
    #[arg(trailing_var_arg = true)]
    command: Vec<OsString>,
}

pub fn run(args: Args) -> miette::Result<ExitCode> {
    let profile = job_files::profile()?;
    let command = match args.command.is_empty() {
        true => Command::Shell(USUAL_SHELL.into()),
        false => Command::Program(args.command.iter().map(|it| it.as_os_str().into()).collect()),
    };
    let kind = std::env::var_os("TERM").unwrap_or_else(|| "dumb".into());
    let settings = Settings {
        name: Some("shell".into()),
        command: Some(command),
        terminal: Some(raw::size().unwrap_or(TerminalSize::USUAL)),
        env: [("TERM".into(), kind.as_os_str().into())].into(),
        launch: Some(Launch::Once),
        least_loaded: true,
        directory: args.directory,
        software: args.software,
        container: args.container,
        grid_queue: args.grid_queue,
        ..args.requests.into_settings()
    };
    let mut description = jobfile::describe(settings, &profile).map_err(refusal)?;
    args.resources.merged().apply(&mut description).map_err(refusal)?;
    args.server.session_with(&profile, async |session| {
        let description =
            session.complete(Draft { reservation: args.reservation, ..description.into() }).await?;
        let signed = session.sign(description, &session.sites(&profile).await?)?;
        session.warn_if_short_lived();
        session.attend(&signed, async |_| join_terminal(&session.client, &signed.job).await).await
    })
}
