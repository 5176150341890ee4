//! What users see of a workflow.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::array::ArrayStatus;
use crate::{JobId, JobState, Moment, StepName, SubjobStatus};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct StepCounts {
    pub total: u32,
    pub running: u32,
    pub done: u32,
    /// Failed or lost.
    pub failed: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct StepStatus {
    pub name: StepName,
    /// The steps that it waits for, whether by `after` or by a file.
    pub after: Vec<StepName>,
    pub state: JobState,
    pub reason: Option<String>,
    pub exit_code: Option<u8>,
    /// Counts from 1.
    pub attempt: u32,
    /// The earlier job that did it, if this one was resubmitted.
    pub done_in: Option<JobId>,
    pub started: Option<Moment>,
    pub ended: Option<Moment>,
    /// The tasks of a step that is an array.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub array: Option<ArrayStatus>,
    /// Empty until the steps before it are done.
    pub subjobs: Vec<SubjobStatus>,
}
