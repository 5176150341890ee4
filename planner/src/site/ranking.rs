//! For each class of widths, the sites in the order in which a job would want them.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use downbeat_schemas::{Moment, Span};

use super::Site;
use super::census::{WIDTHS, width_class};
use crate::index::SiteIndex;

const SHORT_JOB: Span = Span::from_minutes(1);
const LONG_JOB: Span = Span::from_hours(24);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Standing {
    /// Of a short job and of a long one. `None` is at once, which stays true as time passes.
    starts: [Option<Moment>; 2],
    speed: Reverse<u64>,
    site: SiteIndex,
}

#[derive(Debug, Default)]
pub struct Ranking {
    orders: [BTreeSet<Standing>; WIDTHS],
    filed: Vec<[Option<Standing>; WIDTHS]>,
}

impl Standing {
    fn of(index: SiteIndex, site: &Site, width: u32, now: Moment) -> Option<Self> {
        if !site.is_open(now) || !site.could_hold(width.into()) {
            return None;
        }
        let start = |length| {
            let gap = site.profile.earliest(now, width.min(site.size()), length)? - now;
            Some(Some(now + site.wait(width, length, gap, now)).filter(|start| *start > now))
        };
        // Positive numbers are ordered as their bits are.
        let speed = Reverse(site.speed().to_bits());
        Some(Self { starts: [start(SHORT_JOB)?, start(LONG_JOB)?], speed, site: index })
    }
}

impl Ranking {
    /// The site must have been surveyed.
    pub fn file(&mut self, index: SiteIndex, site: &Site, now: Moment) {
        self.filed.resize(self.filed.len().max(index + 1), [None; WIDTHS]);
        for (class, (order, filed)) in
            self.orders.iter_mut().zip(&mut self.filed[index]).enumerate()
        {
            let new = Standing::of(index, site, 1 << class, now);
            if *filed != new {
                std::mem::replace(filed, new).map(|old| order.remove(&old));
                order.extend(new);
            }
        }
    }

    /// Best first, for the power of two that `width` rounds down to.
    pub fn best_for(&self, width: u32) -> impl Iterator<Item = SiteIndex> {
        self.orders[width_class(width)].iter().map(|it| it.site)
    }
}
