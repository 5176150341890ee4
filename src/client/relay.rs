//! A job's output, copied unchanged to ours.

use std::collections::HashMap;
use std::io;

use downbeat_schemas::{StepName, Stream, Update, jobfile};
use tokio::io::{AsyncWrite, AsyncWriteExt};

use crate::terminal::{Format, note};

/// Writes wait on another thread, so that a slow reader does not keep signals from being handled.
pub struct Relay {
    format: Format,
    /// The last to print, of the job or of each step.
    attempts: HashMap<Option<StepName>, u32>,
}

impl Relay {
    pub fn new(format: Format) -> Self {
        Self { format, attempts: HashMap::new() }
    }

    /// Writes an update's bytes to our `stream`, or the whole update as JSON to standard output.
    pub async fn write(&mut self, update: &Update, stream: Stream) -> io::Result<()> {
        if self.format.json {
            let line = jobfile::to_json(update)? + "\n";
            return send(tokio::io::stdout(), line.as_bytes()).await;
        }
        let Update::Output { step, attempt, output, .. } = update else { return Ok(()) };
        if self.attempts.insert(step.clone(), *attempt).is_some_and(|before| before != *attempt) {
            let what = step.as_ref().map_or("the job".into(), |step| format!("step `{step}`"));
            note(format!("{what} was started again; the output of attempt {attempt} follows"));
        }
        match stream {
            Stream::Stdout => send(tokio::io::stdout(), &output.data.0).await,
            Stream::Stderr => send(tokio::io::stderr(), &output.data.0).await,
        }
    }
}

async fn send(mut to: impl AsyncWrite + Unpin, bytes: &[u8]) -> io::Result<()> {
    to.write_all(bytes).await?;
    to.flush().await
}
