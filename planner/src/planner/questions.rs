//! What the planner can be asked.

use downbeat_schemas::{Moment, Span};

use super::Planner;
use crate::record::PartRecord;
use crate::verdict::Verdict;
use crate::{Booked, Explanation, Forecast, Job, Probe, Reason, Rejection, report};

/// Questions. They take `&mut self` to bring the picture of the sites up to `now`.
impl<K: Ord + Clone> Planner<K> {
    /// The jobs that the planner still holds, not counting those queued at sites.
    pub fn waiting(&self) -> usize {
        self.lines.len()
    }

    /// `None` if the job is unknown or has started, or if none of its sites can be used at present.
    pub fn forecast(&mut self, key: &K, now: Moment) -> Option<Forecast> {
        let job = *self.indices.get(key).filter(|job| !self.state.jobs[**job].has_started())?;
        self.survey(now);
        report::forecast(&self.state, &self.lines, &self.state.jobs[job], Some(job))
    }

    /// The start that `conservative` has promised the job.
    pub fn promised(&self, key: &K) -> Option<Moment> {
        self.state.jobs[*self.indices.get(key)?].booking.as_ref().map(|(slot, _)| slot.start)
    }

    /// For each part of a placed job, the wait that was expected at its site.
    pub fn waits(&self, key: &K) -> Vec<Span> {
        let Some(&job) = self.indices.get(key) else { return Vec::new() };
        let wait = |(number, part): (usize, &PartRecord)| {
            let site = part.phase.site()?;
            let together = self.state.sites[site].hold_of(job, number)?.expected;
            match part.verdicts.iter().find(|(judged, _)| *judged == site) {
                Some((_, Verdict::Possible { wait, .. })) => Some(together.min(*wait)),
                _ => Some(together),
            }
        };
        let parts = self.state.jobs[job].parts.iter().enumerate();
        parts.map(|part| wait(part).unwrap_or_default()).collect()
    }

    /// The first line of an explanation, at less cost.
    pub fn reason(&mut self, key: &K, now: Moment) -> Option<Reason> {
        let job = *self.indices.get(key)?;
        self.survey(now);
        Some(report::reason(&self.state, &self.lines, &self.state.jobs[job]))
    }

    /// For a caller that chooses sites or widths itself. The job is not taken.
    pub fn probe(&mut self, job: &Job, now: Moment) -> Result<Probe<'_>, Rejection> {
        let record = self.state.draft(job, true)?;
        self.survey(now);
        Ok(Probe::new(&self.state, record))
    }

    pub fn explain(&mut self, key: &K, now: Moment) -> Option<Explanation> {
        let job = *self.indices.get(key)?;
        self.survey(now);
        Some(report::explain(&self.state, &self.lines, &self.state.jobs[job], Some(job)))
    }

    /// What would become of a job if it were submitted, forecast included.
    pub fn dry_run(&mut self, job: &Job, now: Moment) -> Result<Explanation, Rejection> {
        let record = self.state.draft(job, false)?;
        self.survey(now);
        Ok(report::explain(&self.state, &self.lines, &record, None))
    }

    /// Every part that is at a site, and those of the first `waiting` jobs in the plan, by start.
    pub fn schedule(&mut self, waiting: usize, now: Moment) -> Vec<Booked<K>> {
        self.survey(now);
        report::schedule(&self.state, &self.lines, waiting, &self.keys)
    }
}
