//! The life of an array at its conductor.
//!
//! A task is pending, held by a node of some allocation, or finished. Nodes pull: each says how many
//! more it would take, and gets a lease. All accounts are kept in runs of tasks, and failures are
//! handed out to be stored apart, so the machine does not grow with the array.

mod failures;
mod holding;
mod recount;
mod supply;
#[cfg(test)]
mod tests;
mod view;

use std::collections::BTreeMap;

use downbeat_schemas::array::{Allocation, Array, ArrayStatus, Indices, Lease, Tally, Tasks};
use downbeat_schemas::{Description, Moment, SiteName};
use failures::Failures;
pub use failures::{Fault, Verdict};
use holding::ByAttempt;
pub(crate) use holding::Holding;
use serde::{Deserialize, Serialize};
use supply::Standing;
pub use supply::{Offer, Request};
pub use view::View;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Sweep {
    attempts: u32,
    /// The most tasks at once.
    width: u32,
    /// A task's files are safe only once its allocation has handed them over.
    has_outputs: bool,
    pending: ByAttempt,
    /// Those that have not ended, by number.
    allocations: BTreeMap<u32, Allocated>,
    /// Counts the allocations asked for, and so numbers them.
    opened: u32,
    done: u32,
    retried: u64,
    failures: Failures,
    standings: BTreeMap<SiteName, Standing>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Allocated {
    request: Request,
    asked: Moment,
    /// Those that have spoken.
    nodes: BTreeMap<u32, Node>,
    /// Some task has run in it.
    has_worked: bool,
    /// Tasks that have succeeded, and whose outputs are still there.
    undelivered: ByAttempt,
    is_withdrawn: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct Node {
    holding: Holding,
    slots: u32,
    /// The slots that it may use. It is 0 before its first lease, and after its last.
    width: u32,
    room: u32,
    is_given_back: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Action {
    Lend {
        allocation: u32,
        lease: Lease,
    },
    /// It has not started, and is not needed any more.
    Withdraw {
        allocation: u32,
    },
    /// To be stored: the machine keeps only a summary.
    GiveUp {
        tasks: Tasks,
        site: Option<SiteName>,
        reason: String,
    },
}

impl Sweep {
    pub fn new(array: &Array, description: &Description) -> Self {
        let mut pending = ByAttempt::default();
        pending.add(1, &(0..array.tasks()).into());
        Self {
            attempts: description.retries.saturating_add(1),
            width: array.width(),
            has_outputs: description.subjobs.iter().any(|subjob| !subjob.outputs.is_empty()),
            pending,
            allocations: BTreeMap::new(),
            opened: 0,
            done: 0,
            retried: 0,
            failures: Failures::default(),
            standings: BTreeMap::new(),
        }
    }

    pub fn hear(&mut self, allocation: u32, tally: &Tally) -> Vec<Action> {
        let Some(allocated) = self.allocations.get_mut(&allocation) else { return vec![] };
        if tally.node >= allocated.request.slots {
            return vec![];
        }
        let node = allocated.nodes.entry(tally.node).or_default();
        let settled = node.holding.settle(tally);
        node.slots = tally.slots.clamp(1, allocated.request.slots);
        // What it said before it had its last lease is out of date.
        node.room = if node.holding.on_its_way.is_none() { tally.room } else { 0 };
        if node.holding.is_closed && node.holding.held.count() == 0 {
            node.width = 0;
        }
        allocated.has_worked |= !(settled.succeeded.is_empty() && settled.failed.is_empty());
        for (attempt, tasks) in &settled.succeeded {
            self.done += tasks.count();
            if self.has_outputs {
                allocated.undelivered.add(*attempt, tasks);
            }
        }
        settled.returned.iter().for_each(|(attempt, tasks)| self.pending.add(*attempt, tasks));
        let site = allocated.request.site.clone();
        let fail =
            |(attempt, tasks, outcome)| self.fail(attempt, tasks, &site, &Fault::of(&outcome));
        settled.failed.into_iter().filter_map(fail).collect()
    }

    /// Nothing of the allocation is left. Whatever it still held may have run, so that costs an attempt.
    pub fn close(&mut self, allocation: u32, fault: Option<Fault>, delivered: bool) -> Vec<Action> {
        let Some(mut allocated) = self.allocations.remove(&allocation) else { return vec![] };
        self.judge_site(&allocated, fault.as_ref());
        let fault = fault.unwrap_or_else(|| Fault::new("its allocation did not account for it"));
        let nodes = allocated.nodes.values_mut();
        let mut unfinished: Vec<_> = nodes.flat_map(|node| node.holding.held.take_all()).collect();
        if !delivered {
            self.done -= allocated.undelivered.count();
            unfinished.extend(allocated.undelivered.take_all());
        }
        let fail = |(attempt, tasks)| self.fail(attempt, tasks, &allocated.request.site, &fault);
        unfinished.into_iter().filter_map(fail).collect()
    }

    /// Gives up on every task that no node has, and on all retries.
    pub fn abandon(&mut self, fault: &Fault) -> Vec<Action> {
        self.attempts = 0;
        let pending = self.pending.take_all().into_values();
        pending.map(|tasks| self.failures.add(tasks, None, fault)).collect()
    }

    fn fail(&mut self, attempt: u32, tasks: Tasks, site: &SiteName, why: &Fault) -> Option<Action> {
        if attempt >= self.attempts {
            return Some(self.failures.add(tasks, Some(site.clone()), why));
        }
        self.retried += u64::from(tasks.count());
        self.pending.add(attempt + 1, &tasks);
        None
    }

    /// Answers the nodes that have room, and gives back what has nothing to do. The `drained`
    /// allocations get no more tasks.
    pub fn lend(&mut self, drained: &[u32]) -> Vec<Action> {
        let all_slots: u64 = self.allocations.values().map(|it| u64::from(it.request.slots)).sum();
        let mut spare_width = self.width.saturating_sub(self.width_in_use());
        let mut actions = vec![];
        for (&allocation, allocated) in &mut self.allocations {
            let listening = allocated.nodes.iter_mut().filter(|(_, node)| node.awaits_lease());
            for (&index, node) in listening {
                let widening = spare_width.min(node.slots.saturating_sub(node.width));
                let (width, held) = (node.width + widening, node.holding.held.count());
                // Near the end, a quick node must leave the others their part.
                let part = u64::from(self.pending.count()) * u64::from(width) / all_slots.max(1);
                let most = node.room.min((part as u32).max(width.saturating_sub(held)));
                let takes_more = most > 0 && !drained.contains(&allocation);
                let next = takes_more.then(|| self.pending.take_next(most)).flatten();
                let (attempt, tasks, width) = match next {
                    Some((attempt, tasks)) => (attempt, tasks, width),
                    None if held == 0 => (1, Tasks::default(), 0),
                    None => continue,
                };
                spare_width = (spare_width + node.width).saturating_sub(width);
                (node.width, node.room, node.is_given_back) = (width, 0, tasks.is_empty());
                let serial = node.holding.serial + 1;
                let lease = Lease { node: index, serial, attempt, width, tasks };
                node.holding.lend(&lease);
                actions.push(Action::Lend { allocation, lease });
            }
        }
        if self.pending.count() == 0 {
            actions.extend(self.withdraw_unstarted());
        }
        actions
    }

    pub fn withdraw_unstarted(&mut self) -> Vec<Action> {
        let unstarted = self.allocations.iter_mut().filter(|(_, it)| it.nodes.is_empty());
        let withdraw = |(&allocation, allocated): (&u32, &mut Allocated)| {
            allocated.is_withdrawn = true;
            Action::Withdraw { allocation }
        };
        unstarted.filter(|(_, it)| !it.is_withdrawn).map(withdraw).collect()
    }

    /// Says again whatever `site` may have missed while the link was down.
    pub fn repeat(&self, site: &SiteName) -> Vec<Action> {
        let there = self.allocations.iter().filter(|(_, it)| it.request.site == *site);
        there
            .flat_map(|(&allocation, allocated)| {
                let leases =
                    allocated.nodes.values().filter_map(|it| it.holding.on_its_way.clone());
                leases.map(move |lease| Action::Lend { allocation, lease })
            })
            .collect()
    }

    /// What its site is told of an allocation.
    pub fn terms(&self, number: u32) -> Option<Allocation> {
        Some(Allocation { number, length: self.allocations.get(&number)?.request.length })
    }

    /// Whether every task that would be lost with an allocation has an attempt left.
    pub fn can_lose(&self, number: u32) -> bool {
        self.allocations.get(&number).is_some_and(|allocated| {
            let held = allocated.nodes.values().map(|node| &node.holding.held);
            let latest = held.chain([&allocated.undelivered]).filter_map(ByAttempt::latest).max();
            latest.unwrap_or(1) < self.attempts
        })
    }

    pub fn has_pending_tasks(&self) -> bool {
        self.pending.count() > 0
    }

    pub fn has_allocations(&self) -> bool {
        !self.allocations.is_empty()
    }

    /// Some node has been given a task.
    pub fn has_begun(&self) -> bool {
        self.done > 0 || self.retried > 0 || self.failures.count() > 0 || self.width_in_use() > 0
    }

    /// How the array has ended, if it has.
    pub fn verdict(&self, indices: &Indices) -> Option<Verdict> {
        let is_over = !self.has_pending_tasks() && !self.has_allocations();
        is_over.then(|| self.failures.verdict(indices))
    }

    pub fn status(&self, indices: &Indices) -> ArrayStatus {
        ArrayStatus {
            total: indices.count(),
            done: self.done,
            failed: self.failures.count(),
            running: self.nodes().map(|node| node.width.min(node.holding.held.count())).sum(),
            retried: self.retried,
            allocations: self.opened,
            failures: self.failures.summary(indices),
        }
    }

    fn nodes(&self) -> impl Iterator<Item = &Node> {
        self.allocations.values().flat_map(|allocated| allocated.nodes.values())
    }

    fn width_in_use(&self) -> u32 {
        self.nodes().map(|node| node.width).sum()
    }
}

impl Node {
    fn awaits_lease(&self) -> bool {
        self.room > 0 && !self.is_given_back && !self.holding.is_closed
    }
}
