use std::process::ExitCode;

use downbeat_schemas::JobState;

use crate::client::{Follower, Server, exit_code};
use crate::terminal::{Format, arrays, jobs, note, print, times};

/// Wait for jobs to end, and exit with 0 only if all are done
#[derive(clap::Args)]
pub struct Args {
    /// Jobs' ids, prefixes of them, or `last`
    #[arg(required = true, value_name = "ID")]
    ids: Vec<String>,
    #[command(flatten)]
    server: Server,
    #[command(flatten)]
    format: Format,
}

pub fn run(args: Args) -> miette::Result<ExitCode> {
    args.server.session(async |session| {
        let mut all_done = true;
        for job in session.resolve(&args.ids).await? {
            if let Some(window) = job.window.filter(|_| job.state == JobState::Reserved) {
                note(format!("{} is booked {}", job.id, times::window(window)));
            }
            let job = Follower::outcome(&session.client, job).await?;
            args.format.print(&job, || jobs::summary(&job))?;
            if let Some(failures) = arrays::failures(&job).filter(|_| !args.format.json) {
                print(failures)?;
            }
            all_done &= job.state == JobState::Done;
        }
        Ok(exit_code(all_done))
    })
}
