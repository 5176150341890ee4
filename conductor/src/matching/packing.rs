//! Shares a job's members out among sites, so that all fit at once.

use std::cmp::Reverse;
use std::collections::HashMap;

use downbeat_schemas::SiteName;

use super::{Options, Share, Want};
use crate::{Site, Sites};

/// The first try is the greedy one, which nearly always does.
const MOST_TRIES: u32 = 10_000;

struct Packing<'a> {
    wants: &'a [Want],
    /// Cores, by site.
    left: HashMap<&'a SiteName, i64>,
    shares: Vec<Share>,
    tries: u32,
}

impl Options {
    /// A share for each want, such that no site gets more cores than its `room`. Cheap sites are
    /// tried first, then roomy ones, which spreads the subjobs. A member is split only if it has
    /// to be, and one that is not required is left out if no room remains.
    pub fn pack(&self, sites: &Sites, room: impl Fn(&Site) -> u32) -> Option<Vec<Share>> {
        let wants = &self.wants[..];
        let names = wants.iter().flat_map(|want| &want.fits).map(|fit| &fit.site);
        let mut packing = Packing {
            wants,
            left: names.map(|name| (name, sites.get(name).map_or(0, &room).into())).collect(),
            shares: vec![vec![]; wants.len()],
            tries: MOST_TRIES,
        };
        self.placed.iter().for_each(|(site, cores)| packing.add_room(site, -i64::from(*cores)));
        for (index, want) in wants.iter().enumerate() {
            packing.assign(index, want.chosen.clone().unwrap_or_default());
        }
        let mut order: Vec<usize> = (0..wants.len()).collect();
        order.retain(|index| wants[*index].chosen.is_none() && wants[*index].can_run_or_must());
        order.sort_by_key(|index| {
            let want = &wants[*index];
            (want.max_sites > 1, want.fits.len(), Reverse(want.cores(want.count)))
        });
        if packing.fill(&order) {
            return Some(packing.shares);
        }
        let (required, others): (Vec<_>, Vec<_>) =
            order.into_iter().partition(|index| wants[*index].is_required);
        packing.tries = MOST_TRIES;
        packing.fill(&required).then_some(())?;
        packing.tries = MOST_TRIES;
        others.into_iter().for_each(|index| _ = packing.fill(&[index]));
        Some(packing.shares)
    }

    /// Keeps the required members off cores that another needs, if that one has only one site.
    pub fn leave_room_for_extras(&mut self, sites: &Sites) {
        let is_bound = |it: &&Want| !it.is_required && it.fits.len() == 1 && it.can_run();
        for extra in Vec::from_iter(self.wants.iter().filter(is_bound).cloned()) {
            let site = &extra.fits[0].site;
            let left =
                sites.get(site).map_or(0, Site::size).saturating_sub(extra.cores(extra.count));
            let mut roomy = self.clone();
            for want in roomy.wants.iter_mut().filter(|it| it.is_required) {
                let most = left / want.cores_each.max(1);
                let there = want.fits.iter_mut().filter(|fit| fit.site == *site);
                there.for_each(|fit| fit.most = fit.most.min(most));
            }
            if roomy.pack(sites, Site::size).is_some() {
                *self = roomy;
            }
        }
    }
}

impl Want {
    fn can_run_or_must(&self) -> bool {
        self.is_required || self.can_run()
    }
}

impl Packing<'_> {
    /// Changes nothing if it fails.
    fn fill(&mut self, order: &[usize]) -> bool {
        let [index, rest @ ..] = order else { return true };
        for share in self.ways(&self.wants[*index]) {
            let Some(tries) = self.tries.checked_sub(1) else { break };
            self.tries = tries;
            self.assign(*index, share);
            if self.fill(rest) {
                return true;
            }
            self.assign(*index, vec![]);
        }
        false
    }

    /// Each site that has room for all of it, best first, and then a split over the largest.
    fn ways(&self, want: &Want) -> Vec<Share> {
        let pieces = self.wants.iter().zip(&self.shares).filter(|(it, _)| it.subjob == want.subjob);
        let occupied: Vec<&SiteName> =
            pieces.flat_map(|(_, it)| it).map(|(site, _)| site).collect();
        let mut fits: Vec<_> =
            want.fits.iter().filter(|it| !occupied.contains(&&it.site)).collect();
        fits.sort_by_key(|fit| (fit.cost, Reverse(self.left[&fit.site])));
        let mut sizes: Share = Vec::new();
        for fit in fits {
            let room = self.left[&fit.site] / i64::from(want.cores_each.max(1));
            sizes.push((fit.site.clone(), fit.most.min(u32::try_from(room).unwrap_or(0))));
        }
        let whole = sizes.iter().filter(|(_, most)| *most >= want.count);
        let mut ways: Vec<Share> =
            whole.map(|(site, _)| vec![(site.clone(), want.count)]).collect();
        let split = cover(want.count, sizes);
        ways.extend(split.filter(|it| (2..=want.max_sites as usize).contains(&it.len())));
        ways
    }

    fn assign(&mut self, index: usize, share: Share) {
        let want = &self.wants[index];
        for (site, count) in std::mem::take(&mut self.shares[index]) {
            self.add_room(&site, want.cores(count).into());
        }
        for (site, count) in &share {
            self.add_room(site, -i64::from(want.cores(*count)));
        }
        self.shares[index] = share;
    }

    fn add_room(&mut self, site: &SiteName, cores: i64) {
        self.left.get_mut(site).into_iter().for_each(|left| *left += cores);
    }
}

/// Shares out `count` over the fewest sites, given the most that each can take.
pub fn cover<S>(mut count: u32, mut sizes: Vec<(S, u32)>) -> Option<Vec<(S, u32)>> {
    sizes.sort_by_key(|(_, most)| Reverse(*most));
    sizes.retain_mut(|(_, most)| {
        *most = count.min(*most);
        count -= *most;
        *most > 0
    });
    (count == 0).then_some(sizes)
}
