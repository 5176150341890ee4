//! An array's allocation runs task after task. To the supervisor, all of that is one process.

mod backlog;
mod inputs;
mod launch;
mod spare;
mod workspace;

use std::collections::hash_map::Entry;
use std::collections::{HashMap, VecDeque};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use backlog::Backlog;
use downbeat_schemas::agent::{ArrayOrders, Orders};
use downbeat_schemas::array::{Lease, Tally};
use downbeat_schemas::{Moment, Outcome, Output, Span};
use launch::Launcher;
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use tokio::sync::mpsc;
pub use workspace::Workspace;

use crate::clock::Stopwatch;
use crate::program::Program;
use crate::system::family::Process;
use crate::system::memory::MemoryGauge;

/// From `TERM` to `KILL`, for a task past a limit.
pub const GRACE: Span = Span::from_secs(5);
/// For what a task leaves behind, such as a `tee`, to finish.
const DRAIN: Span = Span::from_secs(1);
/// The pipes of ended tasks that may still be open before no more are started, and how often that
/// is looked at.
const UNREAD_PIPES: usize = 32;
const RELIEF: Span = Span::from_millis(2);

struct Running {
    task: u32,
    /// The processes that have not exited, each of which leads a group.
    leaders: Vec<Pid>,
    since: Moment,
    /// When it is next signalled.
    until: Moment,
    /// The first thing that went wrong.
    fault: Option<Outcome>,
}

impl Running {
    fn stop(&mut self, fault: Outcome, now: Moment) {
        if self.fault.is_none() {
            self.fault = Some(fault);
            self.signal(Signal::SIGTERM, now);
        }
    }

    fn signal(&mut self, signal: Signal, now: Moment) {
        self.leaders.iter().for_each(|leader| _ = killpg(*leader, signal));
        self.until = now + GRACE;
    }
}

pub struct Runner {
    backlog: Backlog,
    launcher: Launcher,
    walltime: Span,
    clock: Stopwatch,
    sink: mpsc::Sender<Output>,
    free_slots: Vec<u32>,
    /// By slot.
    running: HashMap<u32, Running>,
    /// The slot and the rank of each process.
    seats: HashMap<Pid, (u32, u32)>,
    /// Process groups that have outlived their tasks, with when to kill them.
    lingering: VecDeque<(Moment, Pid)>,
    tallies: Vec<Tally>,
}

impl Runner {
    pub fn new(
        program: Program,
        (orders, array): (&Orders, &ArrayOrders),
        workspace: Workspace,
        slots: u32,
        sink: mpsc::Sender<Output>,
        clock: Stopwatch,
    ) -> Result<Self, Outcome> {
        let last_start = Moment::EPOCH + (orders.walltime - array.walltime);
        Ok(Self {
            backlog: Backlog::new(slots, last_start, clock.now()),
            launcher: Launcher::new(program, orders, array, workspace, slots)?,
            walltime: array.walltime,
            clock,
            sink,
            free_slots: (0..slots).rev().collect(),
            running: HashMap::new(),
            seats: HashMap::new(),
            lingering: VecDeque::new(),
            tallies: vec![],
        })
    }

    pub fn take(&mut self, lease: &Lease) {
        self.backlog.take(lease, self.clock.now());
    }

    /// The running tasks' processes, each of which leads a group.
    pub fn leaders(&self) -> impl Iterator<Item = &Pid> {
        self.seats.keys()
    }

    /// Ends a task that has gone past a limit.
    pub fn condemn(&mut self, leader: Pid, fault: Outcome) {
        if let Some(task) = self.seats.get(&leader).and_then(|(slot, _)| self.running.get_mut(slot))
        {
            task.stop(fault, self.clock.now());
        }
    }

    /// Ends each task that holds more than its slot's memory. `family` has parents first.
    pub fn limit_memory(&mut self, gauge: &mut MemoryGauge, family: Vec<Process>) {
        let mut slot_of: HashMap<Pid, u32> =
            self.seats.iter().map(|(pid, it)| (*pid, it.0)).collect();
        let mut by_slot: HashMap<u32, Vec<Process>> = HashMap::new();
        for process in family {
            let kin = [process.pid, process.parent, process.group];
            if let Some(slot) = kin.iter().find_map(|pid| slot_of.get(pid)).copied() {
                slot_of.insert(process.pid, slot);
                by_slot.entry(slot).or_default().push(process);
            }
        }
        for (slot, task) in &mut self.running {
            if by_slot.get(slot).is_some_and(|processes| gauge.exceeded_among(processes)) {
                task.stop(Outcome::OutOfMemory, self.clock.now());
            }
        }
    }

    /// Whether `pid` was a task.
    pub fn on_exit(&mut self, pid: Pid, status: ExitStatus, is_out_of_memory: bool) -> bool {
        let Some((slot, rank)) = self.seats.remove(&pid) else { return false };
        let now = self.clock.now();
        if killpg(pid, None).is_ok() {
            self.lingering.push_back((now + DRAIN, pid));
        }
        let own = match (status.code(), status.signal()) {
            _ if is_out_of_memory => Outcome::OutOfMemory,
            (Some(0), _) => Outcome::Succeeded,
            (_, Some(signal)) => Outcome::Signalled { rank, signal: signal as u8 },
            (code, _) => Outcome::Exited { rank, code: code.unwrap_or(1) as u8 },
        };
        if let Some(task) = self.running.get_mut(&slot) {
            task.leaders.retain(|leader| *leader != pid);
            if own != Outcome::Succeeded {
                task.stop(own, now);
            }
        }
        self.finish_if_over(slot);
        true
    }

    fn start(&mut self, task: u32, slot: u32) {
        let (since, mut leaders) = (self.clock.now(), vec![]);
        let started = self.launcher.start(task, slot, &self.sink, &mut leaders);
        self.seats.extend(leaders.iter().zip(0..).map(|(pid, rank)| (*pid, (slot, rank))));
        let mut running =
            Running { task, leaders, since, until: since + self.walltime, fault: None };
        started.unwrap_or_else(|fault| running.stop(fault, since));
        self.running.insert(slot, running);
        self.finish_if_over(slot);
    }

    fn finish_if_over(&mut self, slot: u32) {
        let Entry::Occupied(entry) = self.running.entry(slot) else { return };
        if !entry.get().leaders.is_empty() {
            return;
        }
        let (Running { task, since, fault, .. }, now) = (entry.remove(), self.clock.now());
        self.free_slots.push(slot);
        let is_gone = self.lingering.is_empty();
        let outcome = self.launcher.finish(task, fault.unwrap_or(Outcome::Succeeded), is_gone);
        self.backlog.finish(task, outcome, now - since, now);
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
            self.free_slots.pop();
            self.start(task, slot);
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
        for task in self.running.values_mut().filter(|task| task.until <= now) {
            match task.fault {
                Some(_) => task.signal(Signal::SIGKILL, now),
                None => task.stop(Outcome::Walltime, now),
            }
        }
        while let Some((_, group)) = self.lingering.pop_front_if(|(until, _)| *until <= now) {
            if !self.seats.contains_key(&group) {
                let _ = killpg(group, Signal::SIGKILL);
            }
        }
    }

    /// Tasks print faster than the journal takes it. Each open pipe holds a copy of the sink.
    fn is_congested(&self) -> bool {
        !self.running.is_empty() && self.sink.strong_count() > 2 * self.seats.len() + UNREAD_PIPES
    }
}
