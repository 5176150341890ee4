//! What the daemon asks of a worker, and its answers.

use downbeat_schemas::agent::{Contact, Numbered, Secret};
use downbeat_schemas::batch::{BatchAction, BatchId, BatchJob, BatchState, Slots, Tag};
use downbeat_schemas::gram::Failure;
use downbeat_schemas::link::Placement;
use downbeat_schemas::{Moment, Span, Subject};
use serde::{Deserialize, Serialize};

use super::PartName;
use super::errands::{Answer, Errand};

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Request {
    /// A job or a reservation, as its placement says.
    Submit(Box<Submission>),
    FindReservation(Tag),
    Unreserve(BatchJob),
    Find {
        tag: Tag,
        since: Moment,
    },
    Poll(Vec<BatchJob>),
    Act(BatchJob, BatchAction),
    /// With each journal's position.
    Collect(PartName, Vec<(u32, u64)>),
    Clean(PartName),
    Gram(Errand),
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Reply {
    Submitted(BatchId),
    Busy(Option<Moment>),
    Found(Option<BatchId>),
    Polled(Vec<BatchState>),
    Collected { entries: Vec<(u32, Numbered)>, log: String },
    Gram(Result<Answer, Failure>),
    Done,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Submission {
    pub name: PartName,
    pub sender: Subject,
    pub placement: Placement,
    pub arrived: Moment,
    pub booking: Booking,
    pub slots: Option<Slots>,
    pub gatekeeper: Contact,
    pub secret: Secret,
}

/// What the site decided where the description is silent.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Booking {
    pub queue: String,
    /// The program's own.
    pub walltime: Span,
    /// How long the agent may wait for its grant.
    pub hold: Span,
    /// What the batch system is asked for.
    pub limit: Span,
    /// One of ours that it runs in.
    pub reservation: Option<BatchId>,
}
