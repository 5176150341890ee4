//! The sites that a part may go to.

use std::collections::VecDeque;
use std::ops::Deref;
use std::sync::Arc;

use downbeat_schemas::{Interner, Span};
use smallvec::SmallVec;

use crate::Candidate;
use crate::index::SiteIndex;
use crate::site::{FEW, SiteSet, Sites};

/// How many sites a shortlist takes on each of its grounds.
const PICKS: usize = 8;
/// About the length of a shortlist.
pub const SHORTLIST: usize = 2 * PICKS;
/// Without a bound, each job of a long line would be priced at the sites of all those before it.
const BOOKED_PICKS: usize = 3 * PICKS;
const REMEMBERED: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Choice {
    pub site: SiteIndex,
    pub delay: Span,
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Choices {
    list: Box<[Choice]>,
    pub sites: SiteSet,
    /// Places in the list, in the order of their sites.
    by_site: Box<[usize]>,
    /// The places of those that the inputs reach sooner than others.
    nearest: Box<[usize]>,
}

impl FromIterator<Choice> for Choices {
    fn from_iter<I: IntoIterator<Item = Choice>>(choices: I) -> Self {
        let list: Box<[Choice]> = choices.into_iter().collect();
        let mut by_site: Box<[usize]> = (0..list.len()).collect();
        by_site.sort_by_key(|&place| list[place].site);
        let farthest = list.iter().map(|it| it.delay).max();
        let mut nearest =
            Vec::from_iter((0..list.len()).filter(|&it| Some(list[it].delay) < farthest));
        nearest.sort_by_key(|&place| list[place].delay);
        nearest.truncate(PICKS);
        let sites = list.iter().map(|it| it.site).collect();
        Self { list, sites, by_site, nearest: nearest.into() }
    }
}

impl Deref for Choices {
    type Target = [Choice];

    fn deref(&self) -> &[Choice] {
        &self.list
    }
}

impl Choices {
    pub fn place_of(&self, site: SiteIndex) -> Option<usize> {
        let first = self.by_site.partition_point(|&place| self.list[place].site < site);
        self.by_site.get(first).copied().filter(|&place| self.list[place].site == site)
    }

    /// The places of the usable sites that rank best for the powers of two on either side of `width`,
    /// and of the nearest. Those that are `booked` rank too well, so some come on top of that.
    /// `None` if trying all would be quicker.
    pub fn shortlist(
        &self,
        sites: &Sites,
        width: u32,
        is_usable: impl Fn(&Choice) -> bool,
        is_booked: impl Fn(SiteIndex) -> bool,
    ) -> Option<SmallVec<[usize; FEW]>> {
        let is_usable = |place: &usize| is_usable(&self.list[*place]);
        let mut places: SmallVec<_> = self.nearest.iter().copied().filter(is_usable).collect();
        for width in [width, width.saturating_mul(2) - 1] {
            let (mut picks, mut booked_picks) = (0, 0);
            for (passed, site) in sites.ranking.best_for(width).enumerate() {
                if picks == PICKS {
                    break;
                } else if passed > self.len() {
                    return None;
                }
                let (taken, most) = match is_booked(site) {
                    true => (&mut booked_picks, BOOKED_PICKS),
                    false => (&mut picks, PICKS),
                };
                if *taken < most
                    && let Some(place) = self.place_of(site).filter(is_usable)
                {
                    places.push(place);
                    *taken += 1;
                }
            }
        }
        places.sort_unstable();
        places.dedup();
        Some(places)
    }
}

/// Most jobs have the same candidates, which are then read and kept only once.
#[derive(Debug, Default)]
pub struct Library {
    /// The last to be used comes first.
    recent: VecDeque<(Arc<[Candidate]>, Arc<Choices>)>,
    lists: Interner<Choices>,
}

impl Library {
    pub fn read(&mut self, candidates: &Arc<[Candidate]>, sites: &mut Sites) -> Arc<Choices> {
        let mut known = self.recent.iter().map(|(known, _)| known);
        let place = known.position(|known| Arc::ptr_eq(known, candidates) || known == candidates);
        let choices = match place.and_then(|place| self.recent.remove(place)) {
            Some((_, choices)) => choices,
            None => {
                let choice =
                    |it: &Candidate| Choice { site: sites.find_or_add(&it.site), delay: it.delay };
                self.lists.share(Arc::new(candidates.iter().map(choice).collect()))
            }
        };
        self.recent.push_front((candidates.clone(), choices.clone()));
        self.recent.truncate(REMEMBERED);
        choices
    }
}
