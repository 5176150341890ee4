use std::process::ExitCode;

use downbeat_schemas::JobState;

use crate::client::{Follower, Inquiry, exit_code};
use crate::terminal::{arrays, jobs, note, print, times};

/// Wait for jobs to end, and exit with 0 only if all are done
#[derive(clap::Args)]
pub struct Args {
    /// Jobs' ids, prefixes of them, or `last`
    #[arg(required = true, value_name = "ID")]
    ids: Vec<String>,
    #[command(flatten)]
    inquiry: Inquiry,
}

pub fn run(args: Args) -> miette::Result<ExitCode> {
    args.inquiry.session(async |session, format| {
        let mut all_done = true;
        for job in session.resolve(&args.ids).await? {
            if let Some(window) = job.window.filter(|_| job.state == JobState::Reserved) {
                note(format!("{} is booked {}", job.id, times::window(window)));
            }
            let job = Follower::outcome(&session.client, job).await?;
            format.print(&job, || jobs::summary(&job))?;
            if let Some(failures) = arrays::failures(&job).filter(|_| !format.json) {
                print(failures)?;
            }
            all_done &= job.state == JobState::Done;
        }
        Ok(exit_code(all_done))
    })
}
