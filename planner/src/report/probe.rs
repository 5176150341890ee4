//! Tries other widths and sites for a job.

use downbeat_schemas::{Moment, SiteName, Span};

use crate::record::{PartRecord, Phase, Record};
use crate::state::State;
use crate::verdict::Verdict;

/// The sites as they look to one job at one instant, leaving aside the jobs that the planner holds.
pub struct Probe<'a> {
    state: &'a State,
    job: Record,
}

impl<'a> Probe<'a> {
    pub(crate) fn new(state: &'a State, job: Record) -> Self {
        Self { state, job }
    }

    /// At speed 1.
    pub fn predicted_run(&self) -> Span {
        self.job.estimate.run
    }

    /// How the site looks for a part of this width.
    pub fn verdict(&self, site: &SiteName, width: u32) -> Verdict {
        let Some(site) = self.state.sites.find(site) else { return Verdict::Unreachable };
        let choices = self.job.parts[0].choices.clone();
        let part = PartRecord { width, choices, phase: Phase::Waiting, verdicts: Vec::new() };
        self.state.base.verdict(&self.state.sites, &self.job, &part, &part.choice(site))
    }

    /// The first window, from `start` on, that the site seems able to book for the job's limit.
    pub fn first_window(&self, site: &SiteName, width: u32, start: Moment) -> Option<Moment> {
        let (site, now) = (&self.state.sites[self.state.sites.find(site)?], self.state.base.now);
        let mut profile = site.worst_case(now);
        profile.advance(start.max(now));
        profile.earliest(start.max(now), width.min(site.size()), self.job.shape.limit)
    }
}
