//! What users see of a job, and what they can do to it.

mod steps;

use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
pub use steps::{StepCounts, StepStatus};

use crate::array::ArrayStatus;
use crate::units::Window;
use crate::{Blob, JobId, Moment, Signal, SiteName, StepName, Subject, SubjobName};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct JobStatus {
    pub id: JobId,
    pub name: Option<String>,
    pub labels: crate::Labels,
    pub owner: Subject,
    /// The server that signed the job, if its owner did not.
    pub attester: Option<Subject>,
    /// The portal that submitted it in its owner's name.
    pub portal: Option<Subject>,
    /// The owner's verified groups. The first is charged.
    pub groups: Vec<String>,
    pub state: JobState,
    /// Why it waits, or why it did not succeed.
    pub reason: Option<String>,
    /// In the answer to a submission: what the job asks for, and will run without.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
    /// The program's own status, if that is what ended the job.
    pub exit_code: Option<u8>,
    /// Counts from 1.
    pub attempt: u32,
    pub revision: u32,
    pub signature_expires: Moment,
    pub submitted: Moment,
    /// When a job that has not started is expected to.
    pub forecast: Option<Forecast>,
    /// What is booked for it.
    pub window: Option<Window>,
    pub started: Option<Moment>,
    pub ended: Option<Moment>,
    /// When the first of its outputs will be deleted.
    pub results_until: Option<Moment>,
    /// An array's `subjobs` are its latest allocations.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub array: Option<ArrayStatus>,
    pub subjobs: Vec<SubjobStatus>,
    /// How far a workflow has come.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub progress: Option<StepCounts>,
    /// A workflow's steps. Lists and streams leave them out.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub steps: Vec<StepStatus>,
}

/// When a job will start. Nine in ten of those that wait do so from `earliest` to `latest`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Forecast {
    pub earliest: Moment,
    /// The median.
    pub expected: Moment,
    pub latest: Moment,
}

impl Forecast {
    /// For a start that is booked, or that a site has announced.
    pub fn at(start: Moment) -> Self {
        Self { earliest: start, expected: start, latest: start }
    }
}

/// A subjob that was split has one of these for each piece.
/// Times are on the answering server's clock.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct SubjobStatus {
    pub name: SubjobName,
    pub site: Option<SiteName>,
    pub state: SubjobState,
    pub reason: Option<String>,
    pub count: u32,
    /// The batch system's own id for it.
    pub batch_id: Option<String>,
    /// When the batch system expects to start it.
    pub estimated_start: Option<Moment>,
    pub nodes: Vec<String>,
    pub queued: Option<Moment>,
    pub checked_in: Option<Moment>,
    pub started: Option<Moment>,
    pub ended: Option<Moment>,
}

macro_rules! states {
    ($type:ident { $($(#[$doc:meta])* $state:ident = $word:literal,)* }) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
        pub enum $type {
            $($(#[$doc])* #[serde(rename = $word)] $state,)*
        }

        impl FromStr for $type {
            type Err = String;

            fn from_str(text: &str) -> Result<Self, String> {
                match text.to_ascii_lowercase().as_str() {
                    $($word => Ok(Self::$state),)*
                    _ => Err(format!("{text:?} is not one of {}", [$($word),*].join(", "))),
                }
            }
        }

        impl fmt::Display for $type {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(match self {
                    $(Self::$state => $word,)*
                })
            }
        }
    };
}

states!(JobState {
    /// No site has it yet.
    Waiting = "waiting",
    Held = "held",
    /// Its reservations are being made.
    Booking = "booking",
    /// Its window is booked at every site.
    Reserved = "reserved",
    /// In the sites' queues, or partly at the barrier.
    Queued = "queued",
    /// The start is granted.
    Starting = "starting",
    Running = "running",
    Suspended = "suspended",
    /// Its parts are being stopped.
    Stopping = "stopping",
    Done = "done",
    Failed = "failed",
    Cancelled = "cancelled",
    /// It was started, and no evidence of its end survives.
    Lost = "lost",
});

states!(SubjobState {
    Waiting = "waiting",
    Queued = "queued",
    /// It holds its cores, and waits at the barrier.
    Ready = "ready",
    Running = "running",
    Done = "done",
    Failed = "failed",
    Cancelled = "cancelled",
    Lost = "lost",
});

impl JobState {
    pub fn is_final(self) -> bool {
        matches!(self, Self::Done | Self::Failed | Self::Cancelled | Self::Lost)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case", tag = "action", content = "signal")]
pub enum Control {
    Cancel,
    /// Keeps a job that has not started from starting.
    Hold,
    Release,
    /// Keeps the barrier shut, while the parts gather and hold their cores.
    HoldBarrier,
    ReleaseBarrier,
    /// Pauses a running job's processes. It keeps its cores, and its walltime runs on.
    Suspend,
    Resume,
    Signal(Signal),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Stream {
    Stdout,
    Stderr,
}

/// Bytes that one process printed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Output {
    /// In an array, the task's index.
    pub rank: u32,
    pub stream: Stream,
    pub data: Blob,
}

/// One line of the stream that follows a job. A final status comes after all output.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Update {
    Status(Box<JobStatus>),
    /// Pass `cursor` as `after` to go on from here.
    Output {
        cursor: u64,
        #[serde(skip_serializing_if = "Option::is_none")]
        step: Option<StepName>,
        attempt: u32,
        output: Output,
    },
}
