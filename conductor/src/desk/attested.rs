//! Finds the attested jobs that are due a new signature.

use downbeat_schemas::{Moment, Ticket};

use super::Desk;

impl Desk {
    /// Each with its revision. A parent passes its new signature on to its children.
    pub(crate) fn attestations_lapsing(&self, before: Moment) -> Vec<(Ticket, u32)> {
        let due = self.jobs.values().filter(|entry| entry.signed.expires < before);
        let roots = due.filter(|entry| entry.record.kin.is_none()).map(|entry| &entry.record.job);
        let attested = roots.filter(|job| job.is_attested() && !job.has_ended());
        attested.map(|job| (job.ticket.clone(), job.revision())).collect()
    }
}
