//! A job as it is stored.

use downbeat_coalloc::array::Sweep;
use downbeat_coalloc::job::{Job, Testimony};
use downbeat_schemas::files::Results;
use downbeat_schemas::{Description, JobStatus, Mandate, PlacementId, StepName, Ticket};
use serde::{Deserialize, Serialize};

/// What the store keeps of a job.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct JobRecord {
    pub job: Job,
    /// Chunks of output stored so far.
    pub printed: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kin: Option<Box<Kin>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sweep: Option<Box<Sweep>>,
    /// Of a restored workflow: what sites know of the steps that it has yet to come to.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub traces: Vec<Testimony>,
    /// A site has handed it back after a restore, and it is still in doubt.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_orphan: bool,
}

impl JobRecord {
    pub fn new(job: Job) -> Self {
        Self { job, printed: 0, kin: None, sweep: None, traces: vec![], is_orphan: false }
    }

    /// Its outputs and, for a step, those of its children.
    pub fn results(&self) -> impl Iterator<Item = &Results> {
        let gathered = self.kin.iter().flat_map(|kin| &kin.gathered);
        self.job.results().map(|(_, results)| results).chain(gathered)
    }
}

/// What makes a job a child.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Kin {
    /// The job that the user submitted.
    pub root: Ticket,
    pub parent: Ticket,
    /// What its parent knows it by.
    pub number: u32,
    pub step: Option<StepName>,
    pub take: Take,
    /// Of a step that is a parent itself: the outputs of its children.
    pub gathered: Vec<Results>,
    /// And what one of them lacked.
    pub lack: Option<Lack>,
    /// What it is planned as, where that is not what its envelope says.
    pub description: Option<Box<Description>>,
}

impl Kin {
    /// The mandate that the child goes by at its conductor.
    pub fn narrow(&self, signed: Mandate) -> Mandate {
        match &self.description {
            Some(description) => Mandate { description: (**description).clone(), ..signed },
            None => signed,
        }
    }
}

/// A step is made a child again when files that it made, or that it needs, are lost.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Take {
    /// Counts from 0.
    pub number: u32,
    /// It ended for lack of another step's files, and does not count.
    pub is_void: bool,
}

/// The part whose files a job could not get, and why.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Lack {
    pub producer: PlacementId,
    pub detail: String,
}

/// A job as last committed.
#[derive(Clone, PartialEq)]
pub(crate) struct Snapshot {
    pub status: JobStatus,
    /// Chunks of output stored so far.
    pub printed: u64,
}
