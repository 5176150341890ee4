//! A job that behaves as if it ran here.

use std::io::ErrorKind;
use std::process::ExitCode;

use downbeat_api::{Client, Follow};
use downbeat_schemas::{JobId, JobState, JobStatus, Stream, Update};
use miette::{Result, bail};

use super::{Follower, Relay, Unwanted, exit_like, is_unstarted};
use crate::terminal::{Format, note_end};

/// Copies the job's output until it ends. Output that cannot be written makes the job `unwanted`.
pub async fn stream(
    client: &Client,
    id: &JobId,
    format: Format,
    unwanted: &Unwanted,
) -> Result<ExitCode> {
    let how = Follow { wait: true, output: true, ..Follow::default() };
    let mut follower = Follower::new(client, id.clone(), how);
    let (mut relay, mut written) = (Relay::new(format), Ok(()));
    while let Some(update) = follower.next().await? {
        match &update {
            Update::Status(job) if is_pending(job) && !format.json => follower.progress.show(job),
            Update::Status(job) if job.array.is_some() && !job.state.is_final() && !format.json => {
                follower.progress.show(job)
            }
            _ => follower.progress.clear(),
        }
        let to = match &update {
            Update::Output { output, .. } => output.stream,
            Update::Status(_) => Stream::Stdout,
        };
        if written.is_ok() {
            written = relay.write(&update, to).await.inspect_err(|_| unwanted.set());
        }
        if let Update::Status(job) = update
            && job.state.is_final()
        {
            if job.state != JobState::Done {
                note_end(&job);
            }
            return match written {
                Err(error) if error.kind() != ErrorKind::BrokenPipe => {
                    bail!("cannot write the output ({error}); `downbeat logs {id}` has it")
                }
                _ => Ok(exit_like(&job)),
            };
        }
    }
    bail!("the server did not say how job {id} ended")
}

/// Before its first start, a job has no output that a live view could draw over.
fn is_pending(job: &JobStatus) -> bool {
    job.attempt <= 1 && is_unstarted(job)
}
