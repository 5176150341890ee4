//! All the sites. A survey visits only those that have changed.

use std::collections::BTreeMap;
use std::ops::{Deref, Index, IndexMut};

use downbeat_schemas::{Moment, SiteName};

use super::census::Census;
use super::ranking::Ranking;
use super::{Basis, Site, SiteSet};
use crate::index::SiteIndex;
use crate::learn::Predictor;

/// Up to this many sites are all tried for a job. Of more, only a shortlist is.
pub const FEW: usize = 32;

#[derive(Debug, Default)]
pub struct Sites {
    all: Vec<Site>,
    names: BTreeMap<SiteName, SiteIndex>,
    /// Those that may have changed since the last survey, in order.
    touched: Vec<SiteIndex>,
    surveyed: (Basis, Moment),
    pub census: Census,
    /// It is empty in a grid of few sites, where each job tries them all.
    pub ranking: Ranking,
}

impl Sites {
    pub fn find(&self, name: &SiteName) -> Option<SiteIndex> {
        self.names.get(name).copied()
    }

    pub fn find_or_add(&mut self, name: &SiteName) -> SiteIndex {
        self.find(name).unwrap_or_else(|| {
            let index = self.all.len();
            self.names.insert(name.clone(), index);
            self.all.push(Site::new(name.clone()));
            if index == FEW {
                self.touch_all()
            } else {
                self.touch(index)
            }
            index
        })
    }

    pub fn survey(&mut self, basis: Basis, predictor: &Predictor, now: Moment) {
        let (last_basis, last) = std::mem::replace(&mut self.surveyed, (basis, now));
        if basis != last_basis || now < last {
            self.touch_all();
        }
        self.touched.extend(self.census.lapsed(now));
        self.touched.sort_unstable();
        self.touched.dedup();
        let is_large = self.all.len() > FEW;
        for index in self.touched.drain(..) {
            let site = &mut self.all[index];
            site.survey(basis, predictor, now);
            self.census.file(index, site, now);
            if is_large {
                self.ranking.file(index, site, now);
            }
        }
    }

    pub fn touched(&self) -> &[SiteIndex] {
        &self.touched
    }

    /// The sites in whose own queues jobs may wait.
    pub fn takers(&self, now: Moment) -> SiteSet {
        self.census.takers(self.touched.iter().map(|&it| (it, self.all[it].takes_queueing(now))))
    }

    pub fn next_recovery(&self, now: Moment) -> Option<Moment> {
        let news = self.touched.iter().filter_map(|&it| self.all[it].health.next_change(now));
        news.chain(self.census.next_recovery()).min()
    }

    fn touch(&mut self, index: SiteIndex) {
        if let Err(place) = self.touched.binary_search(&index) {
            self.touched.insert(place, index);
        }
    }

    fn touch_all(&mut self) {
        self.touched = (0..self.all.len()).collect();
    }
}

impl Deref for Sites {
    type Target = [Site];

    fn deref(&self) -> &[Site] {
        &self.all
    }
}

impl Index<SiteIndex> for Sites {
    type Output = Site;

    fn index(&self, index: SiteIndex) -> &Site {
        &self.all[index]
    }
}

/// The only way to change a site, so no change is missed.
impl IndexMut<SiteIndex> for Sites {
    fn index_mut(&mut self, index: SiteIndex) -> &mut Site {
        self.touch(index);
        &mut self.all[index]
    }
}
