//! An array's allocation runs task after task. To the supervisor, all of that is one process.

mod backlog;
mod launch;

use std::collections::{HashMap, VecDeque};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use backlog::Backlog;
use downbeat_schemas::agent::{ArrayOrders, Orders};
use downbeat_schemas::array::{Lease, Tally};
use downbeat_schemas::{Moment, Outcome, Output, Size, Span};
use launch::Launcher;
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use tokio::sync::mpsc;

use crate::clock::Stopwatch;
use crate::program::Program;
use crate::system::memory::MemoryGauge;

/// From `TERM` to `KILL`, for a task past a limit.
const GRACE: Span = Span::from_secs(5);
/// For what a task leaves behind, such as a `tee`, to finish.
const DRAIN: Span = Span::from_secs(1);
/// The pipes of ended tasks that may still be open before no more are started, and how often that
/// is looked at.
const UNREAD_PIPES: usize = 32;
const RELIEF: Span = Span::from_millis(2);

struct Running {
    task: u32,
    slot: u32,
    since: Moment,
    /// When it is next signalled.
    until: Moment,
    /// The limit that it has gone past.
    fault: Option<Outcome>,
}

pub struct Runner {
    backlog: Backlog,
    launcher: Launcher,
    walltime: Span,
    memory: Option<Size>,
    clock: Stopwatch,
    sink: mpsc::Sender<Output>,
    free_slots: Vec<u32>,
    running: HashMap<Pid, Running>,
    /// Process groups that have outlived their tasks, with when to kill them.
    lingering: VecDeque<(Moment, Pid)>,
    tallies: Vec<Tally>,
}

impl Runner {
    pub fn new(
        program: Program,
        (orders, array): (&Orders, &ArrayOrders),
        slots: u32,
        sink: mpsc::Sender<Output>,
        clock: Stopwatch,
    ) -> Result<Self, Outcome> {
        let last_start = Moment::EPOCH + (orders.walltime - array.walltime);
        Ok(Self {
            backlog: Backlog::new(slots, last_start, clock.now()),
            launcher: Launcher::new(program, orders, &array.array, slots)?,
            walltime: array.walltime,
            memory: orders.subjob.memory,
            clock,
            sink,
            free_slots: (0..slots).rev().collect(),
            running: HashMap::new(),
            lingering: VecDeque::new(),
            tallies: vec![],
        })
    }

    pub fn take(&mut self, lease: &Lease) {
        self.backlog.take(lease, self.clock.now());
    }

    /// The running tasks, each of which leads a process group.
    pub fn leaders(&self) -> impl Iterator<Item = &Pid> {
        self.running.keys()
    }

    /// Ends a task that has gone past a limit.
    pub fn condemn(&mut self, leader: Pid, fault: Outcome) {
        if let Some(task) = self.running.get_mut(&leader).filter(|task| task.fault.is_none()) {
            let _ = killpg(leader, Signal::SIGTERM);
            (task.fault, task.until) = (Some(fault), self.clock.now() + GRACE);
        }
    }

    /// Whether `pid` was a task.
    pub fn on_exit(&mut self, pid: Pid, status: ExitStatus, peak: Size) -> bool {
        let Some(Running { task, slot, since, fault, .. }) = self.running.remove(&pid) else {
            return false;
        };
        let now = self.clock.now();
        self.free_slots.push(slot);
        if killpg(pid, None).is_ok() {
            self.lingering.push_back((now + DRAIN, pid));
        }
        let own = match (status.code(), status.signal()) {
            _ if self.memory.is_some_and(|it| MemoryGauge::new(it).exceeded_at(peak)) => {
                Outcome::OutOfMemory
            }
            (Some(0), _) => Outcome::Succeeded,
            (_, Some(signal)) => Outcome::Signalled { rank: 0, signal: signal as u8 },
            (code, _) => Outcome::Exited { rank: 0, code: code.unwrap_or(1) as u8 },
        };
        self.finish(task, fault.unwrap_or(own), now - since);
        true
    }

    fn finish(&mut self, task: u32, outcome: Outcome, took: Span) {
        let now = self.clock.now();
        self.backlog.finish(task, outcome, took, now);
        if self.backlog.is_full() {
            self.tallies.extend(self.backlog.tally(now));
        }
    }

    /// Does all that is due, and returns what to journal. Nothing follows a last tally.
    pub fn advance(&mut self, is_paused: bool) -> Vec<Tally> {
        self.enforce_limits();
        while !is_paused
            && !self.is_congested()
            && let Some(&slot) = self.free_slots.last()
            && let Some(task) = self.backlog.start_next(self.clock.now())
        {
            let since = self.clock.now();
            match self.launcher.start(task, slot, &self.sink) {
                Ok(pid) => {
                    let until = since + self.walltime;
                    self.free_slots.pop();
                    self.running.insert(pid, Running { task, slot, since, until, fault: None });
                }
                Err(outcome) => self.finish(task, outcome, Span::ZERO),
            }
        }
        self.tallies.extend(self.backlog.tally(self.clock.now()));
        std::mem::take(&mut self.tallies)
    }

    pub fn break_off(mut self) -> Vec<Tally> {
        self.tallies.push(self.backlog.break_off());
        self.tallies
    }

    pub fn deadline(&self) -> Option<Moment> {
        let relief = self.is_congested().then(|| self.clock.now() + RELIEF);
        let lingering = self.lingering.front().map(|(until, _)| *until);
        let limits = self.running.values().map(|task| task.until);
        limits.chain(relief).chain(lingering).chain(self.backlog.deadline()).min()
    }

    fn enforce_limits(&mut self) {
        let now = self.clock.now();
        for (pid, task) in self.running.iter_mut().filter(|(_, task)| task.until <= now) {
            let _ =
                killpg(*pid, if task.fault.is_some() { Signal::SIGKILL } else { Signal::SIGTERM });
            task.fault.get_or_insert(Outcome::Walltime);
            task.until = now + GRACE;
        }
        while let Some((_, group)) = self.lingering.pop_front_if(|(until, _)| *until <= now) {
            if !self.running.contains_key(&group) {
                let _ = killpg(group, Signal::SIGKILL);
            }
        }
    }

    /// Tasks print faster than the journal takes it. Each open pipe holds a copy of the sink.
    fn is_congested(&self) -> bool {
        !self.running.is_empty() && self.sink.strong_count() > 2 * self.running.len() + UNREAD_PIPES
    }
}
