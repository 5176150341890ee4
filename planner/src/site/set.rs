//! Sets of sites that are quick to compare.

use crate::index::SiteIndex;

const BITS: usize = 128;

/// A set of sites that may hold too many, never too few: past 128, sites share bits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct SiteSet(u128);

impl SiteSet {
    pub fn meets(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }

    pub fn and(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    pub fn is_empty(self) -> bool {
        self.0 == 0
    }
}

impl FromIterator<SiteIndex> for SiteSet {
    fn from_iter<I: IntoIterator<Item = SiteIndex>>(sites: I) -> Self {
        Self(sites.into_iter().fold(0, |bits, site| bits | 1 << (site % BITS)))
    }
}

/// A [`SiteSet`] that sites can leave again, since it counts those that share a bit.
#[derive(Clone, Debug)]
pub struct Roll {
    counts: [u16; BITS],
    set: SiteSet,
}

impl Default for Roll {
    fn default() -> Self {
        Self { counts: [0; BITS], set: SiteSet::default() }
    }
}

impl Roll {
    /// Notes whether a site belongs, given whether it did.
    pub fn change(&mut self, site: SiteIndex, did: bool, does: bool) {
        if did != does {
            let (bit, count) = (1 << (site % BITS), &mut self.counts[site % BITS]);
            *count = if does { *count + 1 } else { *count - 1 };
            self.set.0 = if *count > 0 { self.set.0 | bit } else { self.set.0 & !bit };
        }
    }

    pub fn set(&self) -> SiteSet {
        self.set
    }
}
