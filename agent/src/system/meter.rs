//! What a node's processes use. Their exits tell of CPU time exactly; samples tell of it sooner,
//! and of the memory that they hold together.

use std::collections::{HashMap, HashSet};

use downbeat_schemas::usage::Consumption;
use downbeat_schemas::{Moment, Size, Span};
use nix::unistd::Pid;

use super::family::{self, Process};
use super::memory;

pub struct Meter {
    began: Moment,
    /// Of the children that have been collected, and all that they waited for.
    reaped: Span,
    cpu: Span,
    peak_memory: Size,
}

/// The CPU time of the processes at one instant.
pub struct Sample {
    /// Of each leader, with the living processes that descend from it or share its group.
    pub leaders: HashMap<Pid, Span>,
    /// Orphans included, and those that have ended.
    pub total: Span,
}

impl Meter {
    pub fn new(began: Moment) -> Self {
        Self { began, reaped: Span::ZERO, cpu: Span::ZERO, peak_memory: Size::ZERO }
    }

    pub fn reaped(&mut self, cpu: Span, peak: Size) {
        self.reaped = self.reaped + cpu;
        // A peak that is only the agent's own is better than no figure at all.
        if peak > memory::own_peak() || self.peak_memory == Size::ZERO {
            self.peak_memory = self.peak_memory.max(peak);
        }
    }

    /// A child that its parent collects meanwhile may count twice. So a limit must be passed in two.
    pub fn sample(&mut self, leaders: &HashSet<Pid>, spared: &HashSet<Pid>) -> Sample {
        let family = family::descendants(spared);
        self.peak_memory = memory::raise_peak(self.peak_memory, &family);
        let mut sample = Sample { leaders: HashMap::new(), total: self.reaped };
        let mut leader_of = HashMap::new();
        for Process { pid, parent, group, cpu } in family {
            sample.total = sample.total + cpu;
            let leader = leader_of.get(&parent).copied().or(leaders.get(&group).copied());
            if let Some(leader) = leader.or(leaders.get(&pid).copied()) {
                leader_of.insert(pid, leader);
                let used = sample.leaders.entry(leader).or_default();
                *used = *used + cpu;
            }
        }
        self.cpu = sample.total;
        sample
    }

    /// As of the last sample, while some process lives.
    pub fn used(&self, now: Moment, is_over: bool) -> Consumption {
        let cpu = if is_over { self.reaped } else { self.cpu };
        Consumption { wall: now - self.began, cpu, peak_memory: self.peak_memory }
    }
}
