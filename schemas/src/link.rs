//! What a conductor and a site say to each other, whichever of them dialled.
//!
//! Every instruction but a signal can be repeated without harm, and is sent again after each
//! reconnection until a report shows that it arrived. Reports are numbered and kept until they are
//! acknowledged. All times are on the site's clock: the conductor converts both ways.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::array::{Allocation, Attempted, Lease, Tally};
use crate::files::{Passed, Results};
use crate::live::Live;
pub use crate::units::Window;
use crate::usage::Bill;
use crate::{
    Ending, Envelope, JobId, Moment, Output, PlacementId, PortName, Signal, SiteName, SiteView,
    Span, StepName, Subject, SubjobName, Ticket,
};

pub const PROTOCOL: u32 = 1;

/// How long after the granted instant a part may still start.
pub const START_TOLERANCE: Span = Span::from_secs(2);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ToSite {
    /// The first message. A site refuses an epoch below the highest that it has seen.
    Hello {
        protocol: u32,
        epoch: Epoch,
        cursor: Option<Cursor>,
    },
    Instruction {
        placement: PlacementId,
        instruction: Instruction,
    },
    /// For the part's first process. It is neither stored nor repeated.
    Live {
        placement: PlacementId,
        message: Live,
    },
    /// From a conductor that was restored from a backup: what has become of these jobs here?
    Recount {
        jobs: Vec<(Subject, JobId)>,
    },
    /// From the same: which of the jobs that it has placed here were submitted after this moment,
    /// on its own clock?
    Recall {
        after: Moment,
    },
    /// Reports up to this number are on the conductor's disk.
    Acknowledge {
        sequence: u64,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FromSite {
    /// The answer to `Hello`. Reports up to `backlog` were made before this connection.
    Welcome {
        name: SiteName,
        store: Ticket,
        backlog: u64,
        view: SiteView,
    },
    Rejected {
        reason: String,
    },
    View(SiteView),
    Event(Event),
    /// One for each part of a job in a `Recount`, or several in a row if it has many `tasks`.
    Trace(Box<Trace>),
    /// All traces of these have been sent. A site that was `restored` may have forgotten some.
    Recounted {
        jobs: Vec<(Subject, JobId)>,
        restored: Option<Moment>,
    },
    /// One for each job that answers a `Recall`: the first of its parts here.
    Placed {
        ticket: Ticket,
        placement: Box<Placement>,
    },
    /// All of those have been sent.
    Recalled,
    /// For the job's owner. It is neither stored nor repeated.
    Live {
        placement: PlacementId,
        message: Live,
    },
}

/// Which run of which conductor is speaking. A store counts its own epochs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Epoch {
    pub store: Ticket,
    /// When the store was last restored from a backup, which takes its count back.
    pub restored: Option<Moment>,
    pub number: u64,
}

impl Epoch {
    pub fn supersedes(&self, other: &Self) -> bool {
        self.store == other.store && (self.restored, self.number) > (other.restored, other.number)
    }
}

/// What a site remembers of a placement.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Trace {
    pub owner: Subject,
    pub job: JobId,
    pub step: Option<StepName>,
    pub placement: PlacementId,
    pub subjob: SubjobName,
    pub attempt: u32,
    pub count: u32,
    /// Its processes have started, or may have.
    pub is_used: bool,
    pub started: Option<Moment>,
    pub results: Option<Box<Results>>,
    pub ended: Option<(Moment, Ending)>,
    pub allocation: Option<Allocation>,
    /// All that an allocation was leased, and has not given back.
    pub tasks: Vec<Attempted>,
}

/// The last report that a conductor has. It means nothing to a site with another store.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cursor {
    pub store: Ticket,
    pub sequence: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Instruction {
    Place(Placement),
    /// Asks a part that waits at the barrier to check in again.
    Confirm,
    /// Makes a reservation firm. Until then it is only leased.
    Commit,
    /// Whether the job holds cores elsewhere while it waits for this part. If so, younger jobs that
    /// hold cores here before their own start are asked to give way.
    Press(bool),
    Probe(Probe),
    Start(Grant),
    /// What all the parts said at a fence.
    Fence(Fence),
    /// Tasks for one node of an array's allocation.
    Lease(Lease),
    /// Holds a queued part, or suspends a running one; `false` undoes that.
    Pause(bool),
    Signal(Signal),
    Stop,
}

/// The owner's signed bytes, and the conductor's choice within them.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Placement {
    pub envelope: Envelope,
    pub share: Share,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Share {
    pub subjob: SubjobName,
    /// Counts from 1.
    pub attempt: u32,
    /// The processes to run here.
    pub count: u32,
    /// When the job was submitted, on its conductor's clock. It is never converted, so that all sites
    /// agree on which of two jobs is older.
    pub age: Moment,
    /// How long it may have to wait at the barrier.
    pub hold: Span,
    pub purpose: Purpose,
    /// Where the inputs that earlier steps made are.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub passed: Vec<Passed>,
    /// An array has these, and no other job has.
    pub allocation: Option<Allocation>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Purpose {
    Run,
    /// Run in the reservation that this placement made.
    RunWithin(PlacementId),
    /// Book the cores, and run nothing.
    Reserve(Window),
}

/// Asks each node to try a connection to the first node of each other part.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Probe {
    pub membership: u32,
    pub targets: Vec<(SiteName, Rendezvous)>,
}

/// The keys and values that MPI ranks have published since the fence before.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fence {
    /// Counts from 1.
    pub round: u32,
    pub puts: Vec<(String, String)>,
}

impl Fence {
    /// As JSON, which is how it travels.
    pub fn is_within_limit(&self) -> bool {
        serde_json::to_vec(self).is_ok_and(|json| json.len() as u64 <= crate::limits::FENCE.bytes())
    }
}

/// Permission to start. It is final.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Grant {
    /// `None` means at once: there is nobody to be in time with.
    pub at: Option<Moment>,
    /// Changes whenever the set of parts behind the barrier does.
    pub membership: u32,
    /// The rank of the receiver's first process.
    pub first_rank: u32,
    /// Processes in the whole job.
    pub size: u32,
    /// The receiver's place among the job's subjobs.
    pub subjob_index: u32,
    /// The index in `world` of the receiver's first node; `None` for a part outside the barrier,
    /// whose ranks come after the world's.
    pub first_node: Option<u32>,
    /// The nodes behind the barrier, in the order of their ranks.
    pub world: Arc<[Host]>,
    /// Where rank 0 can listen.
    pub rendezvous: Rendezvous,
    pub ports: Arc<[PortRoute]>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Host {
    pub address: String,
    pub processes: u32,
}

/// Where a declared port is served: on the first node of this placement.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PortRoute {
    pub name: PortName,
    pub placement: PlacementId,
    pub site: SiteName,
    /// The URL of that site's gatekeeper.
    pub relay: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rendezvous {
    pub address: String,
    /// It was free when the node checked in. In a `connected` job, the agent answers probes on it
    /// until the start.
    pub port: u16,
}

/// A node of an allocation, ready to start.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Node {
    pub host: String,
    pub processes: u32,
    pub rendezvous: Rendezvous,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Event {
    pub sequence: u64,
    pub placement: PlacementId,
    pub at: Moment,
    pub report: Report,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Report {
    /// The site has taken it. Sent again when one of these details changes.
    Queued {
        batch_id: Option<String>,
        estimate: Option<Moment>,
        note: Option<String>,
    },
    /// Every node holds its cores and can start the program.
    CheckedIn {
        nodes: Vec<Node>,
        /// In a job with ports, the URL at which other gatekeepers reach this one.
        relay: Option<String>,
    },
    /// A reservation is leased.
    Reserved {
        batch_id: Option<String>,
    },
    /// An older job is pressing for cores here.
    Contended,
    Probed {
        membership: u32,
        failure: Option<String>,
    },
    /// Every rank of the part has reached the fence.
    Fence(Fence),
    /// The site has lost touch with a node, so a grant would not reach it in time.
    CheckedOut,
    /// The event's time is that of the first process.
    Started,
    Output(Output),
    Tally(Box<Tally>),
    /// It comes just before the end of a part that ran.
    Used(Bill),
    /// Just before the end of a part that ran, and has `outputs`.
    Results(Box<Results>),
    /// The last report. No process of the part is left.
    Ended(Ending),
}
