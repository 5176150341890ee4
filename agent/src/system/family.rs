//! This process's descendants. It is a subreaper, so none can leave the family: an orphan becomes
//! its child.

use std::collections::{HashMap, HashSet};
use std::time::Instant;

use downbeat_schemas::Span;
use nix::errno::Errno;
use nix::sys::signal::{Signal, kill, killpg};
use nix::sys::wait::{Id, WaitPidFlag, waitid};
use nix::unistd::{Pid, getpgrp, getpid};

use super::raw::{self, Reaped};

/// How long to go on killing. What lasts longer is stuck in the kernel, or is not ours to kill.
pub const KILL_PATIENCE: Span = Span::from_secs(20);
/// The unit of the times in `/proc`, whatever the kernel's own tick.
const TICK_MILLIS: i64 = 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Process {
    pub pid: Pid,
    pub parent: Pid,
    pub group: Pid,
    /// Its own, and that of the children that it has waited for.
    pub cpu: Span,
}

impl Process {
    fn read(pid: i32) -> Option<Self> {
        Self::parse(pid, &std::fs::read(format!("/proc/{pid}/stat")).ok()?)
    }

    fn parse(pid: i32, stat: &[u8]) -> Option<Self> {
        // The process's name comes first, in brackets, and may hold any bytes.
        let after_name = str::from_utf8(stat.rsplit(|byte| *byte == b')').next()?).ok()?;
        let mut fields = after_name.split_ascii_whitespace().skip(1);
        let mut next = || fields.next()?.parse().ok().map(Pid::from_raw);
        let (parent, group) = (next()?, next()?);
        let times = fields.skip(8).take(4).filter_map(|ticks| ticks.parse().ok());
        let cpu = Span::from_millis(times.fold(0, i64::saturating_add).saturating_mul(TICK_MILLIS));
        Some(Self { pid: Pid::from_raw(pid), parent, group, cpu })
    }
}

/// Each is read only when asked for, and the newest first, to catch one that keeps forking.
fn everyone() -> impl Iterator<Item = Process> {
    super::numbered_entries("/proc").unwrap_or_default().into_iter().rev().filter_map(Process::read)
}

fn is_childless() -> bool {
    let peek = WaitPidFlag::WEXITED | WaitPidFlag::WNOHANG | WaitPidFlag::WNOWAIT;
    waitid(Id::All, peek) == Err(Errno::ECHILD)
}

/// Whether [`descendants`] would be empty. Only where some are spared does that take a search.
pub fn is_deserted(spared: &HashSet<Pid>) -> bool {
    if spared.is_empty() { is_childless() } else { descendants(spared).is_empty() }
}

/// All but the process groups in `spared`, and what they have started. Parents come first.
pub fn descendants(spared: &HashSet<Pid>) -> Vec<Process> {
    if is_childless() {
        return vec![];
    }
    let mut children: HashMap<Pid, Vec<Process>> = HashMap::new();
    for process in everyone().filter(|process| !spared.contains(&process.group)) {
        children.entry(process.parent).or_default().push(process);
    }
    let (mut found, mut parents) = (Vec::new(), vec![getpid()]);
    while let Some(parent) = parents.pop() {
        let brood = children.remove(&parent).unwrap_or_default();
        parents.extend(brood.iter().map(|process| process.pid));
        found.extend(brood);
    }
    found
}

/// Signals each descendant once, by group where it can, since no fork slips past that.
pub fn signal(signal: Signal, spared: &HashSet<Pid>) {
    let family = descendants(spared);
    let members: HashSet<Pid> = family.iter().map(|process| process.pid).collect();
    let mut signalled = HashSet::new();
    for Process { pid, group, .. } in family {
        if !members.contains(&group) && !is_abandoned(group) {
            let _ = kill(pid, signal);
        } else if signalled.insert(group) {
            let _ = killpg(group, signal);
        }
    }
}

/// Whether a descendant's group has lost its leader, and is not the one that we run in.
fn is_abandoned(group: Pid) -> bool {
    group.as_raw() > 1 && group != getpgrp() && Process::read(group.as_raw()).is_none()
}

/// Kills our children and their groups. Their own children then become ours, for the next round.
pub fn kill_children(spared: &HashSet<Pid>) {
    let us = getpid();
    for child in everyone().filter(|it| it.parent == us && !spared.contains(&it.group)) {
        let _ = kill(child.pid, Signal::SIGKILL);
        if child.group == child.pid || is_abandoned(child.group) {
            let _ = killpg(child.group, Signal::SIGKILL);
        }
    }
}

/// Kills and collects every descendant. With none, it costs one system call.
pub fn sweep() {
    let begun = Instant::now();
    loop {
        match raw::reap() {
            Reaped::NoChildren => return,
            Reaped::Child { .. } => {}
            Reaped::StillRunning if begun.elapsed() > KILL_PATIENCE.duration() => {
                return crate::complain("some of the job's processes cannot be killed");
            }
            Reaped::StillRunning => {
                kill_children(&HashSet::new());
                std::thread::sleep(begun.elapsed() / 16);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_pose_as_other_fields() {
        let process = Process::parse(7, b"7 (a) S 1 1 \xff\n) R 40 41 42 0 -1").unwrap();
        assert_eq!((process.parent.as_raw(), process.group.as_raw()), (40, 41));
    }
}
