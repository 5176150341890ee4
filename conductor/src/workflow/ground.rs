//! A workflow and its sites, in the planner's terms.

use std::collections::HashMap;

use downbeat_coalloc::job::{Job, Member};
use downbeat_planner::workflow::{File, Flow, Ground, Place, Task, USUAL_BANDWIDTH};
use downbeat_schemas::files::{Digest, FilePath};
use downbeat_schemas::workflow::{Graph, Step};
use downbeat_schemas::{Description, Size, Span};

use crate::matching::{Fit, judge};
use crate::{Case, Signed, Site, Sites};

/// With nothing to go by, all steps are ranked as if they took this long.
const USUAL_LENGTH: Span = Span::from_minutes(10);
/// Any file is worth something to keep in place.
const USUAL_SIZE: Size = Size::from_mib(1);

#[derive(PartialEq, Eq, Hash)]
enum Origin<'a> {
    Step(usize, FilePath),
    User(&'a [Digest]),
}

pub(super) fn flow_of(steps: &[Step], graph: &Graph) -> Flow {
    let (mut tasks, mut files, mut places) = (vec![], vec![], HashMap::new());
    for ((step, before), sources) in steps.iter().zip(&graph.before).zip(&graph.sources) {
        let subjobs = &step.description.subjobs;
        let passed = sources.iter().filter_map(|(path, maker)| {
            let path: FilePath = path.parse().ok()?;
            let bytes = steps[*maker].output_sizes.get(&path).unwrap_or(&USUAL_SIZE).bytes();
            Some((Origin::Step(*maker, path), File { maker: Some(*maker), bytes }))
        });
        let trees = subjobs.iter().flat_map(|it| &it.inputs).filter_map(|it| it.tree.as_ref());
        let brought =
            trees.map(|it| (Origin::User(&it.manifest), File { maker: None, bytes: it.bytes }));
        let place = |(origin, file)| {
            *places.entry(origin).or_insert_with(|| {
                files.push(file);
                files.len() - 1
            })
        };
        tasks.push(Task {
            before: before.clone(),
            length: step.estimate.or(step.description.length()).unwrap_or(USUAL_LENGTH),
            cores: subjobs
                .iter()
                .map(|it| it.count.saturating_mul(it.cores))
                .fold(0, u32::saturating_add),
            reads: passed.chain(brought).map(place).collect(),
        });
    }
    Flow::new(tasks, files)
}

/// The sites that a workflow may use, in the order of their names. One that is out of reach, or does
/// not say how large it is, has no cores.
#[derive(PartialEq)]
pub(super) struct Survey(Vec<Place>);

impl Survey {
    pub fn of(workflow: &Signed, sites: &Sites) -> Self {
        let place = |site: &Site| {
            let hardware =
                site.view()?.hardware.as_ref().filter(|_| site.unreachable().is_none())?;
            Some(Place { cores: site.size(), speed: hardware.traits.speed.factor() })
        };
        let places = workflow.sites.keys().map(|name| sites.get(name).and_then(place));
        Self(places.map(|it| it.unwrap_or(Place { cores: 0, speed: 1.0 })).collect())
    }

    /// `None` unless each step has an `estimate`: a plan made of guesses would only keep steps from
    /// free cores.
    pub fn ground(&self, job: &Job, workflow: &Signed, sites: &Sites) -> Option<Ground> {
        let fits = |step: &Step| {
            step.estimate?;
            let signed = Signed::like(workflow, step.description.clone());
            Some(self.fits(Case { job, signed: &signed }, sites))
        };
        let fits = workflow.description.steps.iter().map(fits).collect::<Option<_>>()?;
        Some(Ground { places: self.0.clone(), fits, bandwidth: USUAL_BANDWIDTH })
    }

    fn fits(&self, step: Case, sites: &Sites) -> Vec<usize> {
        let members = Member::all_of(step.description());
        let ([member], true) = (&members[..], is_simple(step.description())) else { return vec![] };
        let holds_it = |fit: &Fit| fit.most >= member.count && !fit.is_closed;
        let fitting =
            judge(step, member, sites).filter(|(_, fit)| fit.as_ref().is_ok_and(holds_it));
        let places =
            fitting.filter_map(|(site, _)| step.signed.sites.keys().position(|it| it == site));
        places.filter(|place| self.0[*place].cores >= member.cores()).collect()
    }
}

/// It can start at once, wherever it is sent.
fn is_simple(step: &Description) -> bool {
    !step.delegates() && step.start_after.is_none() && step.reservation.is_none()
}
