//! What the jobs' own processes wrote down, far from Downbeat's directories.

use std::collections::HashMap;

use crate::Result;

/// One process, as `job.sh` describes it.
#[derive(Clone, Debug)]
pub struct Run {
    /// What it printed, and added to its output.
    pub line: String,
    pub step: String,
    pub task: u32,
    pub rank: u32,
    pub began: f64,
    /// The time, and its exit status.
    pub ended: Option<(f64, u8)>,
}

impl Run {
    pub fn code(&self) -> Option<u8> {
        self.ended.map(|(_, code)| code)
    }
}

/// By job id, in the order of their starts.
pub fn read(ledger: &str) -> Result<HashMap<String, Vec<Run>>> {
    let mut jobs = HashMap::<String, Vec<Run>>::new();
    for entry in ledger.lines() {
        let garbled = || format!("the ledger has a garbled line: {entry}");
        let (line, end) = entry.split_once(' ').unwrap_or((entry, ""));
        let [job, step, task, rank, _site, began, _pid] = Vec::from_iter(line.split(','))[..]
        else {
            return Err(garbled().into());
        };
        let runs = jobs.entry(job.into()).or_default();
        match end.split_once(' ') {
            Some((time, code)) => {
                let run = runs.iter_mut().find(|run| run.line == line).ok_or_else(garbled)?;
                run.ended = Some((time.parse()?, code.parse()?));
            }
            None => runs.push(Run {
                line: line.into(),
                step: step.into(),
                task: task.parse()?,
                rank: rank.parse()?,
                began: began.parse()?,
                ended: None,
            }),
        }
    }
    Ok(jobs)
}

/// The ledger's clock, in seconds.
pub fn now() -> f64 {
    let uptime = std::fs::read_to_string("/proc/uptime").unwrap_or_default();
    uptime.split(' ').next().and_then(|it| it.parse().ok()).unwrap_or_default()
}
