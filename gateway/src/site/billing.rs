//! The record of what a part used. It is stored here with the part's end, and reported before it.

use downbeat_coalloc::part::Action;
use downbeat_schemas::link::Report;
use downbeat_schemas::usage::{Bill, UsageRecord};
use downbeat_store::Change;

use super::{Round, Site};

impl Site {
    pub(super) fn bill_ended_parts(&self, round: &mut Round) {
        for (id, action) in std::mem::take(&mut round.actions) {
            if let Action::Report { at, report: Report::Ended(_) } = action
                && let Some(part) = self.parts.get(&id).map(|entry| &entry.record)
                && let Some(used) = part.part.consumption()
            {
                let bill = Bill {
                    step: part.key.step.clone(),
                    subjob: part.key.subjob.clone(),
                    attempt: part.key.attempt,
                    project: part.project.clone(),
                    cores: part.needs.total_cores(),
                    used,
                };
                let report = Report::Used(bill.clone());
                round.actions.push((id.clone(), Action::Report { at, report }));
                let (user, job) = (part.key.owner.clone(), part.key.job.clone());
                let site = self.around.config.name.clone();
                let record = Box::new(UsageRecord { user, job, site, ended: at, bill });
                round.changes.push(Change::Usage { placement: id.clone(), record });
            }
            round.actions.push((id, action));
        }
    }
}
