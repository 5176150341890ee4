//! Whether the job holds more memory than it asked for. Mapped files do not count, since the
//! kernel can drop their pages.

use std::collections::HashSet;

use downbeat_schemas::Size;
use nix::sys::resource::{UsageWho, getrusage};
use nix::unistd::Pid;

use super::family::{self, Process};

/// The lines of a process's `status` that count.
const RESIDENT: &[&str] = &["RssAnon", "RssShmem"];

pub struct MemoryGauge {
    limit: Size,
    /// The most that one process was seen to have mapped from files.
    mapped: Size,
}

impl MemoryGauge {
    pub fn new(limit: Size) -> Self {
        Self { limit, mapped: Size::ZERO }
    }

    pub fn exceeded_now(&mut self, spared: &HashSet<Pid>) -> bool {
        self.exceeded_among(&family::descendants(spared))
    }

    pub fn exceeded_among(&mut self, processes: &[Process]) -> bool {
        let resident: Vec<(Pid, Size)> = processes
            .iter()
            .map(|process| {
                let status = read(process.pid, "status");
                self.mapped = self.mapped.max(sum(&status, &["RssFile"]).unwrap_or_default());
                (process.pid, sum(&status, RESIDENT).unwrap_or_default())
            })
            .collect();
        // Resident sizes are cheap, but count a page once for each process that shares it.
        self.exceeded_by(resident.iter().map(|(_, size)| *size))
            && self.exceeded_by(resident.iter().map(|(pid, size)| proportional(*pid, *size)))
    }

    /// For a spike between two samples, which only a process's exit reveals.
    pub fn exceeded_at(&self, peak: Size) -> bool {
        peak > self.limit + self.mapped && peak > own_peak()
    }

    fn exceeded_by(&self, sizes: impl Iterator<Item = Size>) -> bool {
        sizes.fold(Size::ZERO, |total, size| total + size) > self.limit
    }
}

/// A child's peak starts from that of the process that spawned it.
pub fn own_peak() -> Size {
    let peak = getrusage(UsageWho::RUSAGE_SELF).map_or(0, |usage| usage.max_rss());
    Size::from_kib(peak.try_into().unwrap_or(0))
}

/// What `family` holds now, if that is more than `peak`.
pub fn raise_peak(peak: Size, family: &[Process]) -> Size {
    let resident = |pid| sum(&read(pid, "status"), RESIDENT).unwrap_or_default();
    let sizes: Vec<(Pid, Size)> = family.iter().map(|it| (it.pid, resident(it.pid))).collect();
    match sizes.iter().fold(Size::ZERO, |total, (_, size)| total + *size) {
        total if total <= peak || sizes.len() == 1 => total.max(peak),
        _ => sizes
            .iter()
            .fold(Size::ZERO, |all, (pid, size)| all + proportional(*pid, *size))
            .max(peak),
    }
}

/// A process that hides its mappings is charged for all that it has resident.
fn proportional(pid: Pid, resident: Size) -> Size {
    let rollup = read(pid, "smaps_rollup");
    sum(&rollup, &["Pss_Anon", "Pss_Shmem"])
        .or_else(|| sum(&rollup, &["Pss"]))
        .or_else(|| sum(&read(pid, "status"), RESIDENT))
        .map_or(Size::ZERO, |size| size.min(resident))
}

fn read(pid: Pid, file: &str) -> String {
    let bytes = std::fs::read(format!("/proc/{pid}/{file}")).unwrap_or_default();
    String::from_utf8_lossy(&bytes).into_owned()
}

/// Adds up lines such as `RssAnon:  120 kB`.
fn sum(report: &str, names: &[&str]) -> Option<Size> {
    let fields = report.lines().filter_map(|line| line.split_once(':'));
    fields
        .filter(|(name, _)| names.contains(name))
        .filter_map(|(_, value)| value.split_whitespace().next()?.parse().ok())
        .map(Size::from_kib)
        .reduce(|total, size| total + size)
}
