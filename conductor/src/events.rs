//! The stream of changes to all of an owner's jobs. It is read from the store, so it resumes from
//! any cursor, also after a restart, and a slow follower costs no memory.

use std::time::Duration;

use downbeat_api::{ApiError, EventStream, JobEvent};
use downbeat_schemas::Subject;
use futures_util::{StreamExt, stream};
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};

use crate::record::JobRecord;
use crate::{Conductor, unavailable};

/// Changes that come faster than this are read together, so followers cost little under load.
const PACE: Duration = Duration::from_millis(200);

struct Follower {
    conductor: Conductor,
    owner: Subject,
    after: u64,
    changes: watch::Receiver<()>,
    next_read: Instant,
}

impl Conductor {
    pub(crate) async fn changes(
        &self,
        owner: Subject,
        after: Option<u64>,
    ) -> Result<(u64, EventStream), ApiError> {
        let followed = owner.clone();
        let (latest, changes) = self.consult(|desk| desk.bulletin.follow(followed)).await?;
        let after = after.map_or(latest, |after| after.min(latest));
        let (conductor, next_read) = (self.clone(), Instant::now());
        let follower = Follower { conductor, owner, after, changes, next_read };
        let pages = stream::unfold(follower, async |mut it| Some((it.next_page().await?, it)));
        Ok((after, pages.flat_map(stream::iter).boxed()))
    }
}

impl Follower {
    async fn next_page(&mut self) -> Option<Vec<JobEvent>> {
        loop {
            let page = self.conductor.store.changed_jobs(&self.owner, self.after).await;
            let (cursors, records): (Vec<u64>, Vec<JobRecord>) =
                page.map_err(unavailable).ok()?.into_iter().unzip();
            if let Some(last) = cursors.last() {
                self.after = *last;
                let statuses = self.conductor.statuses(records).await.ok()?;
                let events = cursors.into_iter().zip(statuses);
                return Some(events.map(|(cursor, status)| JobEvent { cursor, status }).collect());
            }
            self.changes.changed().await.ok()?;
            sleep_until(self.next_read).await;
            self.changes.mark_unchanged();
            self.next_read = Instant::now() + PACE;
        }
    }
}
