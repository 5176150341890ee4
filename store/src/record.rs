//! What several tables hold.

use downbeat_schemas::{JobId, StepName, Subject, SubjobName};
use serde::{Deserialize, Serialize};

use crate::StoreError;

/// A state machine, or another value that the store does not look into.
#[derive(Hash)]
pub struct Record(pub(crate) String);

impl Record {
    pub fn of(value: &impl Serialize) -> Result<Self, StoreError> {
        let json = serde_json::to_string(value);
        json.map(Self).map_err(|error| StoreError::Corrupt(error.to_string()))
    }
}

/// What a site starts at most once. It leaves out the revision, so that a new signature on the
/// same job buys no second run.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct AttemptKey {
    pub owner: Subject,
    pub job: JobId,
    pub step: Option<StepName>,
    pub subjob: SubjobName,
    pub attempt: u32,
}

impl AttemptKey {
    /// Empty for a job that is no step.
    pub(crate) fn step_name(&self) -> &str {
        self.step.as_ref().map_or("", StepName::as_str)
    }
}
