//! Tells a conductor that was restored from a backup what has become of its jobs.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use downbeat_api::LinkSender;
use downbeat_coalloc::part::Action;
use downbeat_schemas::array::{Attempted, Tally, Tasks};
use downbeat_schemas::link::{FromSite, Placement, Report, Trace};
use downbeat_schemas::{JobId, Moment, Outcome, Subject};
use downbeat_store::{Change, Store, StoreError, TaskChange};
use futures_util::TryStreamExt;

use super::{PartRecord, Round, Site, Surroundings};

/// Entries of `tasks` in one trace. Each has a bounded number of runs, so it fits in a message.
const PER_TRACE: usize = 16;
const PAUSE: Duration = Duration::from_secs(1);

impl Site {
    pub(super) fn remember_results(&mut self, round: &Round) {
        for (id, action) in &round.actions {
            if let Action::Report { report: Report::Results(results), .. } = action
                && let Some(entry) = self.parts.get_mut(id)
            {
                entry.record.results = Some(results.clone());
            }
        }
    }
}

pub(super) fn remember_tasks(round: &mut Round) -> Result<(), StoreError> {
    for (id, action) in &round.actions {
        if let Action::Attempted(attempted) = action {
            round.changes.push(Change::Tasks(TaskChange::attempted(id, attempted)?));
        }
    }
    Ok(())
}

/// `None` if the store cannot be read.
pub(super) async fn answer(
    around: &Surroundings,
    conductor: &Subject,
    jobs: Vec<(Subject, JobId)>,
    link: &LinkSender<FromSite>,
) -> Option<()> {
    let unreadable = |error: &StoreError| tracing::error!(%error, "cannot recount");
    for (owner, job) in &jobs {
        let records = around.store.parts_of::<PartRecord>(owner, job).await;
        let records = records.inspect_err(unreadable).ok()?;
        for record in records.into_iter().filter(|it| it.conductor == *conductor) {
            let tasks = tasks_of(&record, &around.store).await.inspect_err(unreadable).ok()?;
            let (trace, mut pages) = (trace(record), tasks.chunks(PER_TRACE));
            for tasks in [pages.next().unwrap_or_default()].into_iter().chain(pages) {
                link.send(FromSite::Trace(Trace { tasks: tasks.into(), ..trace.clone() }.into()));
                link.drained().await;
            }
        }
    }
    link.send(FromSite::Recounted { jobs, restored: around.store.epoch().restored });
    Some(())
}

async fn tasks_of(record: &PartRecord, store: &Store) -> Result<Vec<Attempted>, StoreError> {
    if record.share.allocation.is_none() {
        return Ok(vec![]);
    }
    let (mut succeeded, mut all) = (BTreeMap::<u32, Tasks>::new(), vec![]);
    for it in store.attempted_tasks(&record.id).await? {
        match it.outcome {
            Outcome::Succeeded => succeeded.entry(it.attempt).or_default().extend(it.tasks.runs()),
            _ => all.push(it),
        }
    }
    let success = |(attempt, tasks)| Attempted { attempt, tasks, outcome: Outcome::Succeeded };
    all.extend(succeeded.into_iter().map(success).chain(record.part.unfinished_tasks()));
    let in_pieces = |mut whole: Attempted| {
        std::iter::from_fn(move || {
            let tasks = whole.tasks.take_first(u32::MAX, Tally::MOST_RUNS);
            let outcome = whole.outcome.clone();
            (!tasks.is_empty()).then_some(Attempted { attempt: whole.attempt, tasks, outcome })
        })
    };
    Ok(all.into_iter().flat_map(in_pieces).collect())
}

fn trace(PartRecord { id, key, share, results, part, .. }: PartRecord) -> Trace {
    Trace {
        owner: key.owner,
        job: key.job,
        step: key.step,
        placement: id,
        subjob: key.subjob,
        attempt: share.attempt,
        count: share.count,
        is_used: part.is_used(),
        started: part.started(),
        results,
        ended: part.ended().cloned(),
        allocation: share.allocation,
        tasks: vec![],
    }
}

/// Hands a conductor the jobs that it has lost. It reads every part, so it runs beside the link.
pub(super) async fn recall(
    around: Arc<Surroundings>,
    conductor: Subject,
    after: Moment,
    link: LinkSender<FromSite>,
) {
    while let Err(error) = send_placements(&around.store, &conductor, after, &link).await {
        tracing::error!(%error, "cannot recall jobs; trying again");
        tokio::time::sleep(PAUSE).await;
    }
    link.send(FromSite::Recalled);
}

async fn send_placements(
    store: &Store,
    conductor: &Subject,
    after: Moment,
    link: &LinkSender<FromSite>,
) -> Result<(), StoreError> {
    // One that settles meanwhile is in both lists, and never in neither.
    let mut page: Vec<PartRecord> = store.unsettled_parts().try_collect().await?;
    let (mut sent, mut last) = (HashSet::new(), None);
    loop {
        for PartRecord { id, key, share, conductor: sender, .. } in page {
            if sender == *conductor
                && share.age > after
                && sent.insert((key.owner, key.job))
                && let Some(envelope) = store.part_envelope(&id).await?
            {
                let placement = Placement { envelope, share }.into();
                link.send(FromSite::Placed { ticket: id.ticket, placement });
                link.drained().await;
            }
        }
        page = store.settled_parts(last).await?;
        let Some(record) = page.last() else { return Ok(()) };
        last = Some(record.id.clone());
    }
}
