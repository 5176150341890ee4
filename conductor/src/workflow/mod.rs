//! Workflows, apart from the desk: in the planner's terms, and as their owners see them.

mod ground;
mod status;

use std::collections::HashMap;

use downbeat_schemas::Ticket;
pub(crate) use ground::{Survey, flow_of};

use crate::desk::JobRecord;

/// The child that stands for each step of a workflow, by the step's number.
pub(crate) fn latest(workflow: &Ticket, children: Vec<JobRecord>) -> HashMap<u32, JobRecord> {
    let numbered = |record: JobRecord| {
        Some((record.kin.as_ref().filter(|kin| kin.parent == *workflow)?.number, record))
    };
    children.into_iter().filter_map(numbered).collect()
}
