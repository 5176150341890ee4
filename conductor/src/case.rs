//! A job together with what its owner signed.

use downbeat_coalloc::job::{Job, Member};
use downbeat_schemas::{Description, JobState, Moment, SiteName, Span};
use downbeat_store::{Tag, TagRow};

use crate::Signed;

/// What sites usually give a job that states no walltime.
const USUAL_LIMIT: Span = Span::from_hours(1);

#[derive(Clone, Copy)]
pub struct Case<'a> {
    pub job: &'a Job,
    pub signed: &'a Signed,
}

impl<'a> Case<'a> {
    /// See [`Outline`](crate::Outline) for what it leaves out.
    pub fn description(self) -> &'a Description {
        &self.signed.description
    }

    pub(crate) fn tags(self) -> impl Iterator<Item = TagRow> {
        let (job, state) = (self.job, self.job.state());
        let row =
            move |tag| TagRow { owner: job.owner.clone(), submitted: job.submitted, state, tag };
        Tag::all(job.name(), job.labels()).into_iter().map(row)
    }

    pub fn planned_site(self) -> Option<&'a SiteName> {
        self.signed.leanings.as_ref()?.planned.as_ref()
    }

    pub fn limit(self) -> Span {
        self.description().length().unwrap_or(USUAL_LIMIT)
    }

    pub fn cores(self) -> u32 {
        self.job.members().iter().map(Member::cores).fold(0, u32::saturating_add)
    }

    /// It waits for its dispatcher. A job with a `reservation` does not: that decides its sites.
    pub fn wants_sites(self) -> bool {
        self.job.wants_placing() && self.description().reservation.is_none()
    }

    /// It has not started, and is not held.
    pub(crate) fn awaits_start(self) -> bool {
        use JobState::{Booking, Queued, Reserved, Waiting};
        matches!(self.job.state(), Waiting | Booking | Reserved | Queued)
    }

    /// The latest of its `start_after` and its batch systems' estimates, if any is still ahead.
    pub(crate) fn announced_start(self, now: Moment) -> Option<Moment> {
        let parts = self.job.members().iter().filter_map(|member| member.live_part());
        let estimates = parts.filter(|it| it.checked_in.is_none()).filter_map(|it| it.estimate);
        estimates.chain(self.description().start_after).max().filter(|start| *start > now)
    }
}
