//! A job's updates, each once, across broken connections and restarts of the server.

use std::io::{self, IsTerminal};

use downbeat_api::{ApiError, Client, Follow, Updates};
use downbeat_identity::Credential;
use downbeat_schemas::{JobId, JobStatus, Update};
use miette::Result;

use super::retry::{Backoff, Lapse};
use crate::terminal::{Progress, failure};

pub struct Follower<'client> {
    client: &'client Client,
    job: JobId,
    how: Follow,
    updates: Option<Updates>,
    /// Whether the stream may end here.
    complete: bool,
    pub progress: Progress,
}

impl<'client> Follower<'client> {
    pub fn new(client: &'client Client, job: JobId, how: Follow) -> Self {
        Self { client, job, how, updates: None, complete: false, progress: Progress::default() }
    }

    /// Waits for `job` to end, and shows its progress meanwhile.
    pub async fn outcome(client: &'client Client, mut job: JobStatus) -> Result<JobStatus> {
        if job.state.is_final() {
            return Ok(job);
        }
        let mut follower =
            Self::new(client, job.id.clone(), Follow { wait: true, ..Follow::default() });
        while let Some(update) = follower.next().await? {
            if let Update::Status(status) = update {
                follower.progress.show(&status);
                job = *status;
            }
        }
        Ok(job)
    }

    /// `None` after the last. One that waits for the job also waits for its server to come back,
    /// and for a proxy or token that has run out to be replaced: with nobody watching, for a time.
    pub async fn next(&mut self) -> Result<Option<Update>> {
        let (mut backoff, mut lapse) = (Backoff::default(), None);
        loop {
            let error = match self.read().await {
                Ok(Some(update)) => return Ok(Some(self.passed(update))),
                Ok(None) if self.complete => return Ok(None),
                Err(_) if self.complete && self.how.wait => return Ok(None),
                Ok(None) => ApiError::Retry("the server broke off".into()),
                Err(error) => error,
            };
            if let ApiError::Untrusted(why) = &error
                && self.how.wait
                && self.can_renew()
            {
                self.renew()?;
                let job = &self.job;
                let lapse = lapse.get_or_insert_with(|| {
                    let lapse = Lapse::begin(io::stderr().is_terminal());
                    self.progress.note(format!(
                        "{why}; job {job} goes on, and so will this command {lapse}"
                    ));
                    lapse
                });
                if lapse.is_hopeless() {
                    return Err(failure(format!(
                        "cannot follow job {job}: {why}; the job goes on, and `downbeat wait {job}` follows it again"
                    )));
                }
            } else if error.is_refusal() || !self.how.wait {
                return Err(failure(format!("cannot follow job {}: {error}", self.job)));
            } else if backoff.is_fresh() {
                self.progress.note(format!("lost the server ({error}); reconnecting"));
            }
            self.updates = None;
            backoff.pause().await;
        }
    }

    /// Nobody can replace a token that is in our environment.
    fn can_renew(&self) -> bool {
        self.client.token().is_none_or(|token| token.file().is_some())
    }

    /// The client reads a token's file by itself.
    fn renew(&self) -> Result<()> {
        match self.client.token().is_none().then(Credential::find_user) {
            Some(Ok(credential)) => self.client.renew(&credential).map_err(failure),
            _ => Ok(()),
        }
    }

    async fn read(&mut self) -> Result<Option<Update>, ApiError> {
        let updates = match &mut self.updates {
            Some(updates) => updates,
            none => none.insert(self.client.follow(self.job.as_str(), &self.how).await?),
        };
        updates.next().await
    }

    fn passed(&mut self, update: Update) -> Update {
        self.complete = match &update {
            Update::Status(job) => job.state.is_final() || !self.how.wait,
            Update::Output { cursor, .. } => {
                self.how.after = *cursor;
                false
            }
        };
        update
    }
}
