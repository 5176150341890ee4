//! The stream of a job's updates. Output is read from the store at the follower's own pace.

use std::collections::VecDeque;

use downbeat_api::{ApiError, Follow, UpdateStream};
use downbeat_schemas::{JobStatus, Ticket, Update};
use downbeat_store::{Store, StoredOutput, weigh_output};
use futures_util::{StreamExt, stream};
use tokio::sync::watch;

use crate::desk::Input;
use crate::record::{JobRecord, Snapshot};
use crate::{Conductor, unavailable};

/// What is kept for a follower that is slow to read: four of the largest chunks.
const PAGE: u64 = 260 << 10;
const MOST_CHUNKS: u32 = 64;

struct Follower {
    store: Store,
    ticket: Ticket,
    how: Follow,
    snapshots: watch::Receiver<Snapshot>,
    /// Its status is told once its output has been.
    current: Snapshot,
    told: Option<JobStatus>,
    page: VecDeque<StoredOutput>,
    /// As many as are likely to fill the next page.
    chunks: u32,
}

impl Conductor {
    pub(crate) async fn updates(
        &self,
        record: JobRecord,
        how: Follow,
    ) -> Result<UpdateStream, ApiError> {
        let ticket = record.job.ticket.clone();
        let live = self.ask(|reply| Input::Watch { ticket: ticket.clone(), reply }).await?;
        let mut snapshots = match live {
            Some(snapshots) => snapshots,
            None => {
                // It may have settled only since `record` was read.
                let newest = self.store.job(&record.job.owner, &record.job.id).await;
                let JobRecord { job, printed, .. } = newest.map_err(unavailable)?.unwrap_or(record);
                watch::channel(Snapshot { status: job.status(), printed }).1
            }
        };
        let current = snapshots.borrow_and_update().clone();
        let skipped = how.last.map_or(0, |last| current.printed.saturating_sub(last));
        let how = Follow { after: how.after.max(skipped), ..how };
        let (store, page) = (self.store.clone(), VecDeque::new());
        let follower =
            Follower { store, ticket, how, snapshots, current, told: None, page, chunks: 4 };
        Ok(stream::unfold(follower, async |mut it| Some((it.next().await?, it))).boxed())
    }
}

impl Follower {
    async fn turn_page(&mut self) -> Option<()> {
        let read = self.store.output(&self.ticket, self.how.after, self.chunks).await;
        let mut bytes = 0;
        let fits = |chunk: &StoredOutput| {
            bytes += weigh_output(&chunk.output);
            bytes <= PAGE
        };
        self.page = read.map_err(unavailable).ok()?.into_iter().take_while(fits).collect();
        self.chunks = if bytes > PAGE { self.page.len() as u32 } else { self.chunks * 2 };
        self.chunks = self.chunks.clamp(1, MOST_CHUNKS);
        Some(())
    }

    async fn next(&mut self) -> Option<Update> {
        loop {
            if self.how.output && self.how.after < self.current.printed {
                if self.page.is_empty() {
                    self.turn_page().await?;
                }
                let StoredOutput { position, step, attempt, output } = self.page.pop_front()?;
                self.how.after = position;
                return Some(Update::Output { cursor: position, step, attempt, output });
            }
            let status = &self.current.status;
            if self.told.as_ref() != Some(status) {
                self.told = Some(status.clone());
                return Some(Update::Status(Box::new(status.clone())));
            }
            if !self.how.wait || status.state.is_final() {
                return None;
            }
            self.snapshots.changed().await.ok()?;
            self.current = self.snapshots.borrow_and_update().clone();
        }
    }
}
