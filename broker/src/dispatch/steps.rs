//! What is particular to the steps of workflows.

use std::sync::Arc;

use downbeat_conductor::matching::Options;
use downbeat_conductor::{Case, Scene};
use downbeat_planner::workflow::USUAL_BANDWIDTH;
use downbeat_planner::{Part, Verdict};
use downbeat_schemas::Span;

use super::Planned;

/// A step waits so long for its planned site. The plan knows nothing of other people's jobs.
const PATIENCE: Span = Span::from_secs(5);

impl Planned {
    /// Leaves a step only the site of its workflow's plan, as long as that can take it.
    pub(super) fn keep_to_plan(&mut self, case: Case, options: &mut Options, scene: Scene) {
        let (Some(site), [want]) = (case.planned_site(), &mut options.wants[..]) else { return };
        if !want.whole_sites().any(|fitting| fitting == site) {
            return;
        }
        let job = self.outline(case);
        let Ok(probe) = self.planner.probe(&job, scene.now) else { return };
        let verdict = probe.verdict(site, want.cores(want.count));
        if matches!(verdict, Verdict::Possible { wait, .. } if wait <= PATIENCE) {
            want.fits.retain(|fit| fit.site == *site);
        }
    }
}

/// Counts against each site the time to bring it the files that earlier steps made elsewhere.
pub(super) fn weigh_passed_files(case: Case, parts: &mut [Part]) {
    let Some(leanings) = &case.signed.leanings else { return };
    for candidate in parts.iter_mut().flat_map(|part| Arc::make_mut(&mut part.candidates)) {
        let elsewhere = leanings.passed.iter().filter(|(site, _)| *site != candidate.site);
        let secs = elsewhere.map(|(_, bytes)| *bytes as f64).sum::<f64>() / USUAL_BANDWIDTH;
        candidate.delay = candidate.delay + Span::from_micros((secs * 1e6).ceil() as i64);
    }
}
