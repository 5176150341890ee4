//! Running programs, and finding, weighing and ending what they started.

use std::fs;
use std::process::Stdio;
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{WaitPidFlag, waitpid};
use nix::unistd::Pid;
use tokio::process::Command;

use crate::Result;

const SWEEPS: u32 = 1000;

/// The standard output of a command that must succeed.
pub async fn output(command: &mut Command) -> Result<String> {
    let program = command.as_std().get_program().display().to_string();
    let running = command.stdout(Stdio::piped()).stderr(Stdio::piped()).output();
    let ended = running.await.map_err(|error| format!("cannot run {program}: {error}"))?;
    if !ended.status.success() {
        let first = command.as_std().get_args().next().unwrap_or_default().display();
        let complaint = String::from_utf8_lossy(&ended.stderr);
        return Err(format!("`{program} {first}` ended with {}: {complaint}", ended.status).into());
    }
    Ok(String::from_utf8(ended.stdout)?)
}

/// The first word after `name` in a file such as `/proc/PID/status`.
pub fn field(pid: Pid, file: &str, name: &str) -> Option<String> {
    let text = fs::read_to_string(format!("/proc/{pid}/{file}")).ok()?;
    let rest = text.lines().find_map(|line| line.strip_prefix(name))?;
    rest.split_whitespace().next().map(Into::into)
}

/// It, and all its descendants.
pub fn family(head: Pid) -> Vec<Pid> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    let pids = entries.filter_map(|it| it.file_name().to_str()?.parse().ok()).map(Pid::from_raw);
    let parent = |pid| Some(Pid::from_raw(field(pid, "status", "PPid:")?.parse().ok()?));
    let parents = Vec::from_iter(pids.filter_map(|pid| Some((pid, parent(pid)?))));
    let (mut family, mut next) = (vec![head], 0);
    while let Some(&member) = family.get(next) {
        family.extend(parents.iter().filter(|(_, it)| *it == member).map(|(child, _)| child));
        next += 1;
    }
    family
}

pub(super) fn descendants() -> Vec<Pid> {
    family(Pid::this()).split_off(1)
}

/// The most memory that any living process of the benchmark has had, in millions of bytes.
pub fn highest_peak() -> f64 {
    descendants().into_iter().filter_map(peak).fold(0.0, f64::max)
}

pub(super) fn peak(pid: Pid) -> Option<f64> {
    Some(field(pid, "status", "VmHWM:")?.parse::<f64>().ok()? * 1024.0 / 1e6)
}

pub(super) fn end_descendants() {
    for _ in 0..SWEEPS {
        let left = descendants();
        if left.is_empty() {
            return;
        }
        left.iter().for_each(|pid| _ = kill(*pid, Signal::SIGKILL));
        std::thread::sleep(Duration::from_millis(10));
        left.iter().for_each(|pid| _ = waitpid(*pid, Some(WaitPidFlag::WNOHANG)));
    }
    eprintln!("warning: these processes do not end: {:?}", descendants());
}

/// In millions of bytes. Where processes share a page, `rss` counts it for each, and `pss` once.
pub struct Memory {
    pub rss: f64,
    pub pss: f64,
    pub processes: usize,
}

impl Memory {
    pub(super) fn of(pids: &[Pid]) -> Result<Self> {
        let megabytes = |pid, name| -> Option<f64> {
            Some(field(pid, "smaps_rollup", name)?.parse::<f64>().ok()? * 1024.0 / 1e6)
        };
        let sizes = |&pid| megabytes(pid, "Rss:").zip(megabytes(pid, "Pss:"));
        let (rss, pss): (Vec<f64>, Vec<f64>) = pids.iter().filter_map(sizes).unzip();
        if rss.is_empty() {
            return Err("the server has died".into());
        }
        Ok(Self { rss: rss.iter().sum(), pss: pss.iter().sum(), processes: rss.len() })
    }
}
