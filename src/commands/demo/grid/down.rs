//! Takes a grid down: first its jobs, then its servers.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use downbeat_api::{ApiError, Client, JobQuery};
use downbeat_schemas::{Control, JobId};
use futures_util::future::join_all;
use futures_util::stream::{self, StreamExt};
use miette::{Result, ensure};
use nix::unistd::getsid;

use super::credentials::{Issuer, User};
use super::server::Server;
use super::{GLANCE, Grid, processes};
use crate::terminal::failure;

/// How long to wait while no job ends.
const PATIENCE: Duration = Duration::from_secs(30);
/// Requests in flight, which a server commits together.
const CANCELS_AT_ONCE: usize = 16;

impl Grid {
    /// Gives the number of jobs that it cancelled. The servers stop even if that fails.
    pub async fn down(&self) -> Result<usize> {
        let cancelled = self.cancel_jobs().await;
        self.stop_processes().await;
        cancelled
    }

    fn servers(&self) -> Vec<Server> {
        self.sites().into_iter().chain(Some(self.broker()).filter(Server::is_configured)).collect()
    }

    /// Only a server knows what it has left in a batch queue, so the dead are started to ask them.
    async fn cancel_jobs(&self) -> Result<usize> {
        let (user, servers) = (Issuer::of(&self.directory)?.user(&self.directory)?, self.servers());
        join_all(servers.iter().map(|server| clear(server, &user))).await.into_iter().sum()
    }

    /// The servers, what they started in their sessions, and the agents of their jobs.
    pub async fn stop_processes(&self) {
        let servers: Vec<_> = self.servers().into_iter().chain([self.token_issuer()]).collect();
        let sessions: Vec<_> = servers.iter().filter_map(Server::pid).collect();
        processes::stop(|process| servers.iter().any(|server| server.is(process))).await;
        processes::stop(|process| {
            getsid(Some(process.pid)).is_ok_and(|session| sessions.contains(&session))
                || process
                    .path_after(&["agent"])
                    .is_some_and(|job| job.starts_with(&self.directory))
        })
        .await;
    }
}

/// Cancels the jobs that were handed to `server`, and waits for their end.
async fn clear(server: &Server, user: &User) -> Result<usize> {
    let client = server.revive(user).await?.client;
    let trouble = |error| failure(format!("cannot cancel the jobs at {server}: {error}"));
    let (mut asked, mut left, mut changed) = (HashSet::new(), 0, Instant::now());
    loop {
        let active = active_jobs(&client).await.map_err(trouble)?;
        if active.is_empty() {
            return Ok(asked.len());
        }
        if std::mem::replace(&mut left, active.len()) != active.len() {
            changed = Instant::now();
        }
        ensure!(changed.elapsed() < PATIENCE, "{left} cancelled jobs at {server} have not ended");
        let mut answers = stream::iter(active.into_iter().filter(|job| asked.insert(job.clone())))
            .map(async |job| client.control(job.as_str(), Control::Cancel).await)
            .buffer_unordered(CANCELS_AT_ONCE);
        while let Some(answer) = answers.next().await {
            match answer {
                // A conflict means that it has ended meanwhile.
                Ok(_) | Err(ApiError::Conflict(_)) => {}
                Err(error) => return Err(trouble(error)),
            }
        }
        tokio::time::sleep(GLANCE).await;
    }
}

/// Newest first, so that a waiting job is gone before the cores that it wants are free.
async fn active_jobs(client: &Client) -> Result<Vec<JobId>, ApiError> {
    let query = JobQuery { limit: Some(JobQuery::MOST), ..JobQuery::active() };
    Ok(client.jobs(&query).await?.into_iter().map(|job| job.id).collect())
}
