//! Whether a share is within what its owner signed.

use downbeat_identity::lists_site;
use downbeat_schemas::array::Array;
use downbeat_schemas::link::{Purpose, Share};
use downbeat_schemas::{Mandate, Reserve, Span, Subjob};

use super::{Gate, Refusal};

/// How much longer than the signed walltime a window may be.
const WINDOW_SLACK: Span = Span::from_minutes(15);
/// An array's allocations that may come to nothing, beyond one for each attempt of each task.
const SPARE_ALLOCATIONS: u32 = 10_000;

impl Gate {
    pub(super) fn signed_subjob<'a>(
        &self,
        mandate: &'a Mandate,
        share: &Share,
    ) -> Result<&'a Subjob, Refusal> {
        let Share { subjob: name, attempt, count, purpose, .. } = share;
        let beyond = |what: String| Err(Refusal::BeyondMandate(what));
        let Some(subjob) = mandate.description.subjobs.iter().find(|it| it.name == *name) else {
            return beyond(format!("the job has no subjob `{name}`"));
        };
        let is_listed = lists_site(&mandate.sites, &self.name, &self.subject);
        if !is_listed || !mandate.description.allows(subjob, &self.name) {
            return Err(Refusal::SiteNotAllowed);
        }
        if mandate.description.array.is_some() || share.allocation.is_some() {
            let checked = check_allocation(mandate, subjob, share);
            return checked.map(|()| subjob).map_err(Refusal::BeyondMandate);
        }
        if !(1..=mandate.attempts()).contains(attempt) {
            return beyond(format!("attempt {attempt} of at most {}", mandate.attempts()));
        }
        let least = if subjob.split.is_some() { 1 } else { subjob.count };
        if !(least..=subjob.count).contains(count) {
            return beyond(format!("{count} processes instead of {}", subjob.count));
        }
        let longest = mandate.description.length().unwrap_or(Span::from_hours(1)) + WINDOW_SLACK;
        match (purpose, mandate.description.reserve) {
            (Purpose::Reserve(_), Reserve::Never) => beyond("a reservation".into()),
            (Purpose::Reserve(window), _) if window.end - window.start > longest => {
                beyond(format!("a window of {}", window.end - window.start))
            }
            (Purpose::Run | Purpose::RunWithin(_), Reserve::Only) => beyond("a run".into()),
            _ => Ok(subjob),
        }
    }
}

/// The tasks themselves are checked as they are leased.
fn check_allocation(mandate: &Mandate, subjob: &Subjob, share: &Share) -> Result<(), String> {
    let job = &mandate.description;
    let (Some(array), Some(allocation)) = (&job.array, share.allocation) else {
        return Err("an array runs in allocations, and no other job does".into());
    };
    let most = array.tasks().saturating_mul(mandate.attempts()).saturating_add(SPARE_ALLOCATIONS);
    let walltime = subjob.walltime.or(job.walltime).unwrap_or(Span::from_hours(1));
    if share.purpose != Purpose::Run {
        Err("a reservation".into())
    } else if !(1..=array.width()).contains(&share.count) {
        Err(format!("{} tasks at once instead of {}", share.count, array.width()))
    } else if !(1..=most).contains(&allocation.number) {
        Err(format!("allocation {} of at most {most}", allocation.number))
    } else if allocation.length > Array::longest_allocation(walltime) {
        Err(format!("an allocation of {}", allocation.length))
    } else {
        Ok(())
    }
}
