use downbeat_schemas::{Mandate, Moment, Reserve, Span, Subject};
use serde::{Deserialize, Serialize};

/// What each core may idle at first, unless the description says.
const USUAL_IDLING: Span = Span::from_minutes(5);
/// What sites usually give a job that states no walltime.
const USUAL_LENGTH: Span = Span::from_hours(1);

/// What the machine needs of the signed mandate.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Terms {
    pub name: Option<String>,
    pub labels: downbeat_schemas::Labels,
    pub revision: u32,
    pub attester: Option<Subject>,
    pub portal: Option<Subject>,
    pub expires: Moment,
    pub attempts: u32,
    pub barrier_timeout: Option<Span>,
    /// In core-time. `None` where only the barrier's timeout applies.
    pub idle_budget: Option<Span>,
    pub longest_hold: Span,
    pub start_after: Option<Moment>,
    pub latest_start: Option<Moment>,
    pub length: Span,
    pub reserve: Reserve,
    pub mpi: bool,
    pub connected: bool,
}

impl Terms {
    pub fn of(mandate: &Mandate) -> Self {
        let job = &mandate.description;
        let cores = job.subjobs.iter().map(|it| it.count.saturating_mul(it.cores));
        let usual_budget = USUAL_IDLING * cores.fold(0, u32::saturating_add);
        Self {
            name: job.name.clone(),
            labels: job.labels.clone(),
            revision: mandate.revision,
            attester: mandate.attestation.as_ref().map(|_| mandate.server.clone()),
            portal: mandate.attestation.as_ref().and_then(|it| it.portal.clone()),
            expires: mandate.expires,
            attempts: mandate.attempts(),
            barrier_timeout: job.barrier_timeout,
            idle_budget: job.idle_budget.or(job.barrier_timeout.is_none().then_some(usual_budget)),
            longest_hold: job.longest_hold(),
            start_after: job.start_after,
            latest_start: job.deadline.map(|deadline| deadline - job.length().unwrap_or_default()),
            length: job.length().unwrap_or(USUAL_LENGTH),
            reserve: job.reserve,
            mpi: job.mpi,
            connected: job.needs_direct_paths(),
        }
    }

    pub fn must_book(&self) -> bool {
        matches!(self.reserve, Reserve::Always | Reserve::Only)
    }

    /// A job that books does so at once, for a window after its `start_after`.
    pub fn placeable_from(&self, now: Moment) -> Option<Moment> {
        self.start_after.filter(|time| *time > now && !self.must_book())
    }
}
