//! Forgets jobs that ended long ago, a few at a time, beside the desk.

use std::time::Duration;

use downbeat_schemas::{Moment, Span};
use downbeat_store::{Change, Forget, Store, StoreError, Tag, TagRow};

use super::Oversight;
use crate::Conductor;
use crate::record::JobRecord;

/// It bounds how long one commit keeps the server's other writes waiting.
const CHANGES_PER_COMMIT: usize = 64;
const BETWEEN_COMMITS: Duration = Duration::from_millis(5);
const SHORTEST_REST: Span = Span::from_secs(1);
const LONGEST_REST: Span = Span::from_hours(6);

pub fn usual_retention() -> Span {
    Span::from_hours(90 * 24)
}

/// Waits for the next sweep. A reload that shortens the retention shortens the wait.
pub async fn between_sweeps(oversight: &Oversight) {
    let began = Moment::now();
    while Moment::now() - began < (oversight.retention() / 4).clamp(SHORTEST_REST, LONGEST_REST) {
        let step = (oversight.retention() / 4).clamp(SHORTEST_REST, Span::from_minutes(1));
        tokio::time::sleep(step.duration()).await;
    }
}

pub async fn forget_in_batches(store: &Store, changes: &[Change]) -> Result<(), StoreError> {
    for batch in changes.chunks(CHANGES_PER_COMMIT) {
        store.commit(batch).await?;
        tokio::time::sleep(BETWEEN_COMMITS).await;
    }
    Ok(())
}

impl Conductor {
    pub(super) async fn keep_forgetting(&self) {
        loop {
            match self.forget_old_jobs().await {
                Ok(0) => {}
                Ok(jobs) => tracing::info!(jobs, "forgot old jobs"),
                Err(error) => tracing::warn!(%error, "cannot forget old jobs"),
            }
            between_sweeps(&self.settings.oversight).await;
        }
    }

    async fn forget_old_jobs(&self) -> Result<usize, StoreError> {
        let now = Moment::now();
        let before = now - self.settings.oversight.retention();
        let (mut after, mut forgotten) = (None, 0);
        loop {
            let page: Vec<JobRecord> = self.store.old_jobs(before, after).await?;
            let Some(last) = page.last() else { return Ok(forgotten) };
            after = Some((last.job.owner.clone(), last.job.submitted));
            let mut changes = vec![];
            for record in &page {
                let status = record.job.status();
                // While its signature holds, a forgotten job could be submitted, and run, again.
                if status.ended.is_some_and(|it| it < before) && status.signature_expires < now {
                    forgotten += usize::from(self.dismantle(record, &mut changes).await?);
                }
            }
            forget_in_batches(&self.store, &changes).await?;
        }
    }

    /// Deletes what is bulky now, and adds the rest to `changes`. The job's own row goes last, so
    /// that a sweep which is cut short is taken up again.
    async fn dismantle(
        &self,
        record @ JobRecord { job, .. }: &JobRecord,
        changes: &mut Vec<Change>,
    ) -> Result<bool, StoreError> {
        let children: Vec<JobRecord> = self.store.children(&job.ticket).await?;
        // Only the record leads to the outputs.
        let results =
            children.iter().flat_map(JobRecord::results).chain(job.results().map(|it| it.1));
        let kept_until = results.map(|it| it.kept_until).max();
        if children.iter().any(|child| !child.job.is_settled()) || kept_until > Some(Moment::now())
        {
            return Ok(false);
        }
        let weight = self.store.weigh_job(&job.ticket).await?;
        self.store.commit(self.holdings.remove(&job.owner, weight).as_slice()).await?;
        self.thin_output(record).await?;
        let children = children.into_iter().map(|it| Change::Forget(Forget::Ticket(it.job.ticket)));
        forget_in_batches(&self.store, &children.collect::<Vec<_>>()).await?;
        let (status, submitted) = (job.status(), job.submitted);
        let untag = |tag| {
            Change::Untag(TagRow { owner: job.owner.clone(), submitted, state: status.state, tag })
        };
        changes.extend(Tag::all(status.name.as_deref(), &status.labels).into_iter().map(untag));
        changes.push(Change::Forget(Forget::Usage(job.owner.clone(), job.id.clone())));
        changes.push(Change::Forget(Forget::Ticket(job.ticket.clone())));
        Ok(true)
    }
}
