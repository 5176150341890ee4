//! `cancel`, `hold`, `release`, `suspend`, `resume` and `barrier`, which differ only in what they ask.

use std::process::ExitCode;
use std::time::Duration;

use downbeat_schemas::Control;
use tokio::time::{Instant, timeout_at};

use crate::client::{Follower, Inquiry, Session, exit_code};
use crate::terminal::{Format, jobs, note};

/// How long `cancel` waits to be able to say that its jobs have stopped.
const STOPPING: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
#[group(id = "jobs")]
pub struct Args {
    /// Jobs' ids, prefixes of them, or `last`
    #[arg(required = true, value_name = "ID")]
    ids: Vec<String>,
    #[command(flatten)]
    inquiry: Inquiry,
}

pub fn run(args: Args, what: Control) -> miette::Result<ExitCode> {
    args.inquiry.session(async |session, format| apply(session, &args.ids, what, format).await)
}

pub async fn apply(
    session: &Session,
    ids: &[String],
    what: Control,
    format: Format,
) -> miette::Result<ExitCode> {
    let mut changed = vec![];
    for id in ids {
        match session.client.control(id, what).await {
            Ok(job) => changed.push(job),
            Err(error) => note(format!("{id}: {error}")),
        }
    }
    let (all_changed, deadline) = (changed.len() == ids.len(), Instant::now() + STOPPING);
    for mut job in changed {
        if what == Control::Cancel
            && let Ok(Ok(ended)) =
                timeout_at(deadline, Follower::outcome(&session.client, job.clone())).await
        {
            job = ended;
        }
        format.print(&job, || jobs::summary(&job))?;
    }
    Ok(exit_code(all_changed))
}
