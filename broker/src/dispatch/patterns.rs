//! Jobs that are alike are laid out alike, so only the first is matched against every site.

use std::collections::BTreeMap;
use std::sync::Arc;

use downbeat_conductor::{Case, Outline};
use downbeat_schemas::{SiteName, Subject};

use super::Planned;
use super::layout::Layout;
use super::placing::must_book;
use super::tracking::Standing;

const REMEMBERED: usize = 1024;

type Allowed = Arc<BTreeMap<SiteName, Subject>>;

/// They stand until a site's offer changes.
#[derive(Default)]
pub(super) struct Patterns(BTreeMap<Arc<Outline>, (Allowed, Layout)>);

impl Patterns {
    pub fn for_job(&self, case: Case) -> Option<Layout> {
        let (sites, layout) = self.0.get(&case.signed.description)?;
        Arc::ptr_eq(sites, &case.signed.sites).then(|| layout.clone())
    }

    pub fn learn(&mut self, case: Case, layout: &Layout) {
        if self.0.len() == REMEMBERED {
            self.forget();
        }
        self.0.insert(case.signed.description.clone(), (case.signed.sites.clone(), layout.clone()));
    }

    pub fn forget(&mut self) {
        self.0.clear();
    }
}

impl Planned {
    /// It is to join the line, and nothing but its mandate and the sites' offers bears on its layout:
    /// not its past, the load, or which sites have its inputs.
    pub(super) fn is_plain(&self, case: Case) -> bool {
        let (job, subjobs) = (case.job, &case.description().subjobs);
        let tracked = self.jobs.get(&job.ticket);
        tracked.is_some_and(|it| it.standing != Standing::Chosen && it.let_down_by.is_empty())
            && !(job.is_with_sites() || must_book(case) || case.signed.leanings.is_some())
            && job.members().len() == subjobs.len()
            && job.members().iter().all(|it| it.is_unplaced() && it.turned_away.is_empty())
            && subjobs.iter().all(|it| it.split.is_none() && it.inputs.is_empty())
    }
}
