//! Workflows, apart from the desk: how far one has come, and how that is put to the planner and to
//! its owner.

mod ground;
mod handover;
mod progress;
mod status;

use std::collections::HashMap;

use downbeat_schemas::Ticket;
pub(crate) use progress::{Birth, Workflow};

use crate::record::{JobRecord, Take};

/// A workflow's own children, with the numbers of their steps. Later takes come later.
fn takes(workflow: &Ticket, children: Vec<JobRecord>) -> Vec<(usize, Take, JobRecord)> {
    let numbered = |record: JobRecord| {
        let kin = record.kin.as_ref().filter(|kin| kin.parent == *workflow)?;
        Some((kin.number as usize, kin.take, record))
    };
    let mut takes: Vec<_> = children.into_iter().filter_map(numbered).collect();
    takes.sort_by_cached_key(|(_, take, record)| (take.number, record.job.status().ended));
    takes
}

/// The child that stands for each step that has one.
pub(crate) fn latest(workflow: &Ticket, children: Vec<JobRecord>) -> HashMap<usize, JobRecord> {
    let mut latest = HashMap::new();
    for (step, take, record) in takes(workflow, children) {
        if take.is_void {
            latest.remove(&step)
        } else {
            latest.insert(step, record)
        };
    }
    latest
}
