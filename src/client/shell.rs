//! Our terminal, joined to a job's.

use std::io::{self, ErrorKind, IsTerminal, Write};
use std::process::ExitCode;
use std::time::Duration;

use downbeat_api::{Client, Exchange, Follow};
use downbeat_schemas::{Control, JobId, JobState, JobStatus, Update};
use miette::{IntoDiagnostic, Result, bail};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;

use super::live::{self, Parting};
use super::{Follower, Interrupts, exit_like, input, is_unstarted};
use crate::terminal::raw::RawMode;
use crate::terminal::{failure, jobs, note};

/// How long a user who hangs up waits for the server. The site ends the job by itself later.
const CANCEL_PATIENCE: Duration = Duration::from_secs(3);

/// Waits for the job to start, and stays until it ends. It exits as the job did.
pub async fn join_terminal(client: &Client, id: &JobId) -> Result<ExitCode> {
    let mut follower =
        Follower::new(client, id.clone(), Follow { wait: true, ..Follow::default() });
    let mut job = follow_until(&mut follower, |job| !is_unstarted(job)).await?;
    if !job.state.is_final() {
        let Some(ended) = use_terminal(client, id, &mut follower).await? else {
            let _ =
                tokio::time::timeout(CANCEL_PATIENCE, client.control(id.as_str(), Control::Cancel))
                    .await;
            note(format!("hung up on job {id}"));
            return Ok(ExitCode::FAILURE);
        };
        job = ended;
    }
    // The status of a shell is that of the last thing typed, and no news.
    if job.state != JobState::Done && (job.exit_code.is_none() || job.started.is_none()) {
        note(jobs::summary(&job));
    }
    Ok(exit_like(&job))
}

/// `None` if the user hangs up.
async fn use_terminal(
    client: &Client,
    id: &JobId,
    follower: &mut Follower<'_>,
) -> Result<Option<JobStatus>> {
    // No signal that can be caught may leave the terminal raw.
    let mut interrupts = Interrupts::catch().into_diagnostic()?;
    let mut quit = signal(SignalKind::quit()).into_diagnostic()?;
    let resizes = signal(SignalKind::window_change()).into_diagnostic()?;
    let _raw =
        RawMode::enter().map_err(|error| failure(format!("cannot use the terminal: {error}")))?;

    let mut escape = io::stdin().is_terminal().then_some(Escape::AtLineStart);
    let keys = input::read(move |keys| escape.as_mut().map_or(Ok(keys.into()), |it| it.sift(keys)));
    let (screen, mut unshown) = mpsc::channel::<Vec<u8>>(1);
    let mut showing = tokio::task::spawn_blocking(move || {
        let mut stdout = io::stdout();
        std::iter::from_fn(|| unshown.blocking_recv())
            .try_for_each(|bytes| stdout.write_all(&bytes).and_then(|()| stdout.flush()))
    });
    let mut exchange = Exchange::for_user(keys, Some(screen));
    let job = tokio::select! {
        job = follow_until(follower, |job| job.state.is_final()) => job?,
        parting = live::converse(client, id, &mut exchange, Some(resizes)) => match parting {
            Parting::Input(error) if error.kind() == ErrorKind::ConnectionAborted => return Ok(None),
            parting => return Err(failure(parting)),
        },
        Ok(Err(_)) = &mut showing => return Ok(None),
        () = interrupts.any() => return Ok(None),
        _ = quit.recv() => return Ok(None),
    };
    drop(exchange);
    if !showing.is_finished() {
        tokio::select! {
            _ = showing => {}
            () = interrupts.any() => {}
        }
    }
    Ok(Some(job))
}

async fn follow_until(
    follower: &mut Follower<'_>,
    is_so: impl Fn(&JobStatus) -> bool,
) -> Result<JobStatus> {
    while let Some(update) = follower.next().await? {
        match update {
            Update::Status(job) if is_so(&job) => {
                follower.progress.clear();
                return Ok(*job);
            }
            Update::Status(job) if is_unstarted(&job) => follower.progress.show(&job),
            _ => follower.progress.clear(),
        }
    }
    bail!("the server did not say how the job ended")
}

/// As with `ssh`, `~.` at the start of a line hangs up, and `~~` there sends one `~`.
#[derive(Clone, Copy)]
enum Escape {
    AtLineStart,
    AfterTilde,
    InLine,
}

impl Escape {
    fn sift(&mut self, keys: &[u8]) -> io::Result<Vec<u8>> {
        let mut passed = vec![];
        for &key in keys {
            match (*self, key) {
                (Self::AtLineStart, b'~') => {
                    *self = Self::AfterTilde;
                    continue;
                }
                (Self::AfterTilde, b'.') => return Err(ErrorKind::ConnectionAborted.into()),
                (Self::AfterTilde, b'~') | (Self::AtLineStart | Self::InLine, _) => {
                    passed.push(key)
                }
                (Self::AfterTilde, _) => passed.extend([b'~', key]),
            }
            *self = if matches!(key, b'\r' | b'\n') { Self::AtLineStart } else { Self::InLine };
        }
        Ok(passed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_tilde_at_the_start_of_a_line_is_special() {
        let mut escape = Escape::AtLineStart;
        assert_eq!(escape.sift(b"~/x a~.\r~~.\r~").unwrap(), b"~/x a~.\r~.\r");
        assert!(escape.sift(b".").is_err());
    }
}
