//! How long a job's inputs take to reach each site.

use std::collections::HashSet;
use std::hash::{DefaultHasher, Hash, Hasher};

use downbeat_conductor::Case;
use downbeat_planner::workflow::USUAL_BANDWIDTH;
use downbeat_schemas::files::Tree;
use downbeat_schemas::{SiteName, Span};

const REMEMBERED: usize = 100_000;
/// Inputs that take less are not worth holding the job's other parts back for.
const NOTICEABLE: Span = Span::from_millis(500);
/// The other parts go as soon as this one has its cores, so too long a lead costs nothing.
const SPARE: Span = Span::from_secs(40);

/// The inputs that have gone to each site, and should be in its cache. A wrong guess only costs time.
#[derive(Default)]
pub(super) struct Caches(HashSet<u64>);

impl Caches {
    pub fn arrival(&self, case: Case, subjob: usize, site: &SiteName) -> Span {
        let lacking = trees(case, subjob).filter(|tree| !self.0.contains(&key(case, site, tree)));
        let secs = lacking.map(|tree| tree.bytes as f64).sum::<f64>() / USUAL_BANDWIDTH;
        Span::from_millis((secs * 1e3) as i64)
    }

    /// How much sooner than the others a part must go, so that they hold no cores while it stages.
    pub fn lead(&self, case: Case, subjob: usize, site: &SiteName) -> Span {
        let arrival = self.arrival(case, subjob, site);
        if case.job.members().len() > 1 && arrival > NOTICEABLE {
            arrival + SPARE
        } else {
            Span::ZERO
        }
    }

    /// Notes where the job's parts have been given their inputs.
    pub fn observe(&mut self, case: Case) {
        if self.0.len() > REMEMBERED {
            self.0.clear();
        }
        for member in case.job.members() {
            let Some(part) = member.part.as_ref().filter(|it| it.checked_in.is_some()) else {
                continue;
            };
            self.0.extend(trees(case, member.subjob).map(|tree| key(case, &part.site, tree)));
        }
    }
}

fn trees(case: Case<'_>, subjob: usize) -> impl Iterator<Item = &Tree> {
    let inputs = case.description().subjobs.get(subjob).into_iter().flat_map(|it| &it.inputs);
    inputs.filter_map(|input| input.tree.as_ref())
}

fn key(case: Case, site: &SiteName, tree: &Tree) -> u64 {
    let mut key = DefaultHasher::new();
    (&case.job.owner, site, tree).hash(&mut key);
    key.finish()
}
