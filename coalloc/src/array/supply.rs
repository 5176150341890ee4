//! How many allocations to ask for, where, and of what size.

use std::collections::BTreeMap;

use downbeat_schemas::array::Array;
use downbeat_schemas::{Moment, SiteName, Span};
use serde::{Deserialize, Serialize};

use super::{Action, Allocated, ByAttempt, Fault, Sweep};

/// An allocation that has queued this long is not counted on, and other sites are asked too.
const STALLED: Span = Span::from_secs(30);
/// Allocations at one site at a time. Each may double the array's slots there.
const PER_SITE: usize = 8;
/// Allocations in a row that may come to nothing, before their site is left alone.
const STRIKES: u32 = 3;
/// Even very short tasks keep an allocation for this long, if there is work.
const SHORTEST: Span = Span::from_minutes(10);

/// What a site could do for the array. Sizes are in slots: tasks at once.
#[derive(Clone, Debug)]
pub struct Offer {
    pub site: SiteName,
    /// In one allocation.
    pub most: u32,
    /// In all of them together.
    pub size: u32,
    pub free: u32,
    pub per_node: u32,
    /// Its queue's limit.
    pub longest: Option<Span>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Request {
    pub site: SiteName,
    pub slots: u32,
    pub length: Span,
}

/// How the array's last allocations at a site have failed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Standing {
    strikes: u32,
    /// The most slots to ask for at once.
    ceiling: u32,
    fault: Fault,
}

impl Allocated {
    /// The slots that are yet to ask for their first tasks.
    fn coming(&self, now: Moment) -> u32 {
        let arrived = self.nodes.values().map(|node| node.slots).fold(0, u32::saturating_add);
        let is_counted_on = !self.is_stalled(now) && !self.is_withdrawn;
        if is_counted_on { self.request.slots.saturating_sub(arrived) } else { 0 }
    }

    fn is_stalled(&self, now: Moment) -> bool {
        self.nodes.is_empty() && now - self.asked >= STALLED
    }

    /// A smaller one could start at once.
    fn is_too_large_for(&self, offer: &Offer) -> bool {
        self.request.site == offer.site && (1..self.request.slots).contains(&offer.free)
    }
}

impl Sweep {
    /// Makes way for smaller allocations where other jobs have come first to some of the cores.
    /// The `unplaced` ones are in no site's queue, and so have no place to lose.
    pub fn withdraw_oversized(&mut self, unplaced: &[u32], offers: &[Offer]) -> Vec<Action> {
        let withdraw = |(&allocation, allocated): (&u32, &mut Allocated)| {
            let is_oversized = unplaced.contains(&allocation)
                && offers.iter().any(|offer| allocated.is_too_large_for(offer));
            (is_oversized && !std::mem::replace(&mut allocated.is_withdrawn, true))
                .then_some(Action::Withdraw { allocation })
        };
        self.allocations.iter_mut().filter_map(withdraw).collect()
    }

    /// The allocations to add, where each task may take `walltime`. Call it after `lend`.
    pub fn wanted(&self, offers: &[Offer], walltime: Span, now: Moment) -> Vec<Request> {
        let coming =
            self.allocations.values().map(|it| it.coming(now)).fold(0, u32::saturating_add);
        let spare_width = self.width.saturating_sub(self.width_in_use());
        let mut lacking = self.pending.count().min(spare_width).saturating_sub(coming);
        let mut shares = vec![];
        // Sites with free cores come first. Within each kind, all get the same, or all they can take.
        for has_free in [true, false] {
            let alike = offers.iter().filter(|offer| (offer.free > 0) == has_free);
            let mut bounds: Vec<_> =
                alike.filter_map(|it| Some((self.bound(it, now)?, it))).collect();
            bounds.sort_by_key(|(bound, _)| *bound);
            for ((bound, offer), left) in bounds.iter().zip((1..=bounds.len() as u32).rev()) {
                let slots = (lacking / left).min(*bound);
                lacking -= slots;
                shares.extend((slots > 0).then_some((*offer, slots)));
            }
        }
        let slots: u32 = shares.iter().map(|(_, slots)| slots).sum();
        // One round more than its part, so that it can stand in for another.
        let rounds = self.pending.count().div_ceil(slots.max(1)) + 1;
        let length = (walltime * rounds).clamp(SHORTEST, Array::longest_allocation(walltime));
        let request = |(offer, slots): (&Offer, u32)| Request {
            site: offer.site.clone(),
            slots,
            length: offer.longest.map_or(length, |longest| length.min(longest)),
        };
        shares.into_iter().map(request).collect()
    }

    /// The largest allocation to add at a site, if any.
    fn bound(&self, offer: &Offer, now: Moment) -> Option<u32> {
        let mut there: Vec<_> =
            self.allocations.values().filter(|it| it.request.site == offer.site).collect();
        let has_enough = there.len() >= PER_SITE;
        // One that waits for more cores than are free keeps its place, and a smaller one joins it.
        there.retain(|it| !(it.is_stalled(now) && it.is_too_large_for(offer)));
        let is_queued = there.iter().any(|it| it.nodes.is_empty());
        if is_queued || has_enough || self.barring(&offer.site).is_some() {
            return None;
        }
        let ours = there.iter().map(|it| it.request.slots).fold(0, u32::saturating_add);
        // What can start now; failing that, what a busy site will not keep waiting for long.
        let modest = if offer.free > 0 { offer.free } else { offer.per_node.max(ours) };
        let ceiling = self.standings.get(&offer.site).map_or(u32::MAX, |it| it.ceiling);
        Some(modest.min(offer.most).min(offer.size.saturating_sub(ours)).min(ceiling))
            .filter(|bound| *bound > 0)
    }

    /// Returns the allocation's number.
    pub fn open(&mut self, request: Request, now: Moment) -> u32 {
        self.opened += 1;
        let allocated = Allocated {
            request,
            asked: now,
            nodes: BTreeMap::new(),
            has_worked: false,
            undelivered: ByAttempt::default(),
            is_withdrawn: false,
        };
        self.allocations.insert(self.opened, allocated);
        self.opened
    }

    /// Why the site is asked for nothing more, if that is so.
    pub fn barring(&self, site: &SiteName) -> Option<&Fault> {
        self.standings.get(site).filter(|it| it.strikes >= STRIKES).map(|it| &it.fault)
    }

    pub(super) fn judge_site(&mut self, ended: &Allocated, fault: Option<&Fault>) {
        let Request { site, slots, .. } = &ended.request;
        if ended.has_worked {
            self.standings.entry(site.clone()).and_modify(|standing| standing.strikes = 0);
        }
        let Some(fault) = fault.filter(|_| !ended.has_worked && !ended.is_withdrawn) else {
            return;
        };
        let before = self.standings.get(site).map_or((0, u32::MAX), |it| (it.strikes, it.ceiling));
        let (strikes, ceiling) = match ended.nodes.is_empty() {
            // The program itself cannot start there.
            true if fault.exit_code.is_some() => (STRIKES, before.1),
            // A site need not disclose its limits, so the size may have been the trouble.
            true if *slots > 1 => (before.0, (slots / 4).max(1)),
            _ => (before.0 + 1, before.1),
        };
        self.standings.insert(site.clone(), Standing { strikes, ceiling, fault: fault.clone() });
    }
}
