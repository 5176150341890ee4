//! What a step needs to know of all the sites together. It is kept up site by site, so that no step
//! has to go through them.

use std::collections::BTreeSet;

use downbeat_schemas::Moment;

use super::{Roll, Site, SiteSet};
use crate::index::SiteIndex;

/// Widths are told apart by powers of two, up to this many.
pub const WIDTHS: usize = 12;

pub fn width_class(width: u32) -> usize {
    (width.max(1).ilog2() as usize).min(WIDTHS - 1)
}

/// What a site was filed under.
#[derive(Clone, Copy, Debug, Default)]
struct Card {
    lapses: Option<Moment>,
    changes: Option<Moment>,
    recovers: Option<Moment>,
    /// `None` unless it is open.
    free: Option<i64>,
    takes_queueing: bool,
}

type Index<K> = BTreeSet<(K, SiteIndex)>;

#[derive(Debug, Default)]
pub struct Census {
    cards: Vec<Card>,
    lapses: Index<Moment>,
    changes: Index<Moment>,
    recoveries: Index<Moment>,
    by_free: Index<i64>,
    open: Roll,
    /// Sites with at least 1, 2, 4... cores free.
    with_free: [Roll; WIDTHS],
    takers: Roll,
}

/// Where jobs could start now, judging by their width alone.
pub struct Openings {
    widest: i64,
    sites: [SiteSet; WIDTHS],
}

impl Openings {
    pub fn is_empty(&self) -> bool {
        self.widest <= 0
    }

    pub fn hold(&self, width: u32, among: SiteSet) -> bool {
        i64::from(width) <= self.widest && among.meets(self.sites[width_class(width)])
    }
}

fn has_free(free: Option<i64>, class: usize) -> bool {
    free >= Some(1 << class)
}

fn refile<K: Ord>(index: &mut Index<K>, site: SiteIndex, old: Option<K>, new: Option<K>) {
    if old != new {
        old.map(|key| index.remove(&(key, site)));
        index.extend(new.map(|key| (key, site)));
    }
}

impl Census {
    /// The site must have been surveyed.
    pub fn file(&mut self, index: SiteIndex, site: &Site, now: Moment) {
        let recovers = site.health.next_change(now);
        let new = Card {
            lapses: site.survey_lapses().into_iter().chain(recovers).min(),
            changes: site.profile.changes_after(now).next(),
            recovers,
            free: site.room(&site.profile, now),
            takes_queueing: site.takes_queueing(now),
        };
        self.cards.resize(self.cards.len().max(index + 1), Card::default());
        let old = std::mem::replace(&mut self.cards[index], new);
        refile(&mut self.lapses, index, old.lapses, new.lapses);
        refile(&mut self.changes, index, old.changes, new.changes);
        refile(&mut self.recoveries, index, old.recovers, new.recovers);
        refile(&mut self.by_free, index, old.free, new.free);
        self.open.change(index, old.free.is_some(), new.free.is_some());
        self.takers.change(index, old.takes_queueing, new.takes_queueing);
        for (class, roll) in self.with_free.iter_mut().enumerate() {
            roll.change(index, has_free(old.free, class), has_free(new.free, class));
        }
    }

    /// The sites that have changed through time alone.
    pub fn lapsed(&self, now: Moment) -> impl Iterator<Item = SiteIndex> {
        self.lapses.iter().take_while(move |(at, _)| *at <= now).map(|(_, site)| *site)
    }

    /// When each site's free cores next change, soonest first.
    pub fn changes(&self) -> impl Iterator<Item = (Moment, SiteIndex)> {
        self.changes.iter().copied()
    }

    pub fn next_recovery(&self) -> Option<Moment> {
        self.recoveries.first().map(|(at, _)| *at)
    }

    /// Here and below, `news` corrects what is filed of some sites, in order and once each.
    pub fn takers(&self, news: impl Iterator<Item = (SiteIndex, bool)>) -> SiteSet {
        let mut roll = self.takers.clone();
        news.for_each(|(site, takes)| roll.change(site, self.cards[site].takes_queueing, takes));
        roll.set()
    }

    pub fn open(&self, news: &[(SiteIndex, Option<i64>)]) -> SiteSet {
        self.corrected(&self.open, news, |free| free.is_some())
    }

    pub fn openings(&self, news: &[(SiteIndex, Option<i64>)]) -> Openings {
        let stands = |site: &SiteIndex| news.binary_search_by_key(site, |(it, _)| *it).is_err();
        let filed = self.by_free.iter().rev().find(|(_, site)| stands(site)).map(|(free, _)| *free);
        let widest = news.iter().filter_map(|(_, free)| *free).chain(filed).max().unwrap_or(0);
        let sites = std::array::from_fn(|class| match has_free(Some(widest), class) {
            true => self.corrected(&self.with_free[class], news, |free| has_free(free, class)),
            false => SiteSet::default(),
        });
        Openings { widest, sites }
    }

    fn corrected(
        &self,
        roll: &Roll,
        news: &[(SiteIndex, Option<i64>)],
        belongs: impl Fn(Option<i64>) -> bool,
    ) -> SiteSet {
        let mut roll = roll.clone();
        for &(site, free) in news {
            roll.change(site, belongs(self.cards[site].free), belongs(free));
        }
        roll.set()
    }
}
