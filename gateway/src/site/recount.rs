//! Tells a conductor that was restored from a backup what has become of its jobs.

use downbeat_api::LinkSender;
use downbeat_coalloc::part::Action;
use downbeat_schemas::link::{FromSite, Report, Trace};
use downbeat_schemas::{JobId, Subject};

use super::{PartRecord, Round, Site, Surroundings};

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

/// `None` if the store cannot be read.
pub(super) async fn answer(
    around: &Surroundings,
    conductor: &Subject,
    jobs: Vec<(Subject, JobId)>,
    link: &LinkSender<FromSite>,
) -> Option<()> {
    for (owner, job) in &jobs {
        let records = around.store.parts_of::<PartRecord>(owner, job).await;
        let records =
            records.inspect_err(|error| tracing::error!(%error, "cannot recount")).ok()?;
        for record in records.into_iter().filter(|it| it.conductor == *conductor) {
            link.send(FromSite::Trace(trace(record).into()));
            link.drained().await;
        }
    }
    link.send(FromSite::Recounted { jobs, restored: around.store.epoch().restored });
    Some(())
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
    }
}
