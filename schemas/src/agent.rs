//! What an agent is told, and what it reports.
//!
//! The account's worker writes [`Orders`] into a private job directory. Each node's agent creates
//! its journal there, exclusively: that is its claim, and a second copy finds it taken and exits.
//! Whatever an agent has to say, it appends to the journal as one line of JSON and then forwards
//! to its gatekeeper. So a running job needs no server, and the journal is also the exit record.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::array::{Array, Lease, Tally};
use crate::batch::{NodeAccess, Slots};
use crate::link::{Fence, Grant, Node, Probe};
use crate::live::{Connection, Live};
use crate::usage::Consumption;
use crate::{Blob, Ending, JobId, Moment, Output, PlacementId, Signal, SiteName, Span, Subjob};

pub const ORDERS_FILE: &str = "orders.json";
/// The working directory of a subjob that names none.
pub const SCRATCH_DIRECTORY: &str = "work";

pub fn journal_path(job_directory: &Path, node: u32) -> PathBuf {
    job_directory.join(format!("node-{node}.journal"))
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Orders {
    pub job: JobId,
    pub site: SiteName,
    pub placement: PlacementId,
    /// As it runs at this site: with this site's share as its `count`, its software's recipes in
    /// `setup`, its container in `command`, and no `per_site`.
    pub subjob: Subjob,
    /// Makes the part an allocation, whose `count` is its slots.
    pub array: Option<ArrayOrders>,
    /// Serve PMI-1 to the processes, if the grant puts them in the world.
    pub mpi: bool,
    /// Answer and send probes.
    pub connected: bool,
    /// `None` unless the owner signed `interactive`.
    pub live: Option<Connection>,
    /// From the start of the processes.
    pub walltime: Span,
    /// How long, from its own start, the agent may wait for a grant.
    pub hold: Span,
    /// Runs the subjob's `setup`.
    pub shell: PathBuf,
    /// `None` where every allocation is one node.
    pub node_access: Option<NodeAccess>,
    /// The program and arguments that start an agent, with the site's prologue, on another node.
    pub peer_command: Vec<String>,
    /// `None` where the batch system confines the job itself.
    pub slots: Option<Slots>,
    /// Set where the agent, and not the worker, moves `https://` files.
    pub web: Option<WebRules>,
    pub gatekeeper: Contact,
    pub secret: Secret,
}

/// Whom a site lets its jobs exchange files with.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct WebRules {
    /// Each is `HOST` or `HOST:PORT`, and may hold `*`.
    pub hosts: Vec<String>,
    /// Certificate authorities in PEM, beside the system's.
    pub authorities: Option<PathBuf>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ArrayOrders {
    pub array: Array,
    /// Of each task.
    pub walltime: Span,
    /// Of each task. They share its slot.
    pub processes: u32,
    /// Of each task. The subjob has those of the whole allocation.
    pub outputs: Vec<crate::files::OutputFile>,
}

/// How an agent reaches its gatekeeper.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Contact {
    /// On the same machine, which others reach at `address`.
    Socket { path: PathBuf, address: String },
    /// Only a server whose public key has this SHA-256 digest is told the secret. It is not
    /// the host's key, which may be replaced while the job waits.
    Tls { host: String, port: u16, key_digest: Blob },
}

/// Proves to a gatekeeper that an agent could read its job directory.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Secret(pub Blob);

impl std::fmt::Debug for Secret {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Secret(..)")
    }
}

/// A line of a journal. Times are on the gatekeeper's clock.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Entry {
    /// This node, one of `of`, can start its processes. With `launch: once`, `of` is 1.
    CheckedIn {
        node: Node,
        of: u32,
    },
    /// The answer to a probe. `failure` names a target that this node could not reach.
    Probed {
        membership: u32,
        failure: Option<String>,
    },
    Started {
        at: Moment,
    },
    /// Every rank on this node has reached the fence.
    Fence(Fence),
    Output(Output),
    Tally(Box<Tally>),
    /// What this node's processes have used so far. The last one counts.
    Used(Consumption),
    /// None of this node's processes is left, and all their output is above.
    ///
    /// With `interrupted`, something outside ended them (the agent was told to terminate, or a
    /// process died of a `TERM` or `KILL` that the agent did not send), and the batch system may
    /// know better why.
    Ended {
        ending: Ending,
        interrupted: bool,
    },
    /// From the first node, before or after its own end: the launcher for other nodes failed.
    LauncherFailed {
        detail: String,
    },
}

/// An entry, and the journal's length in bytes after it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Numbered {
    pub end: u64,
    pub entry: Entry,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FromAgent {
    /// The first message of each connection.
    Hello {
        placement: PlacementId,
        node: u32,
        secret: Secret,
    },
    Entry(Numbered),
    Live(Live),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ToAgent {
    /// The gatekeeper has this many bytes of the journal on disk. The first one on a connection
    /// answers `Hello`, and says where to go on from.
    Stored {
        end: u64,
    },
    Probe(Probe),
    /// Its `first_rank` and `first_node` are this node's own. Only the first one counts.
    Start(Grant),
    /// What all the job's ranks said at a fence. It may be repeated.
    Fence(Fence),
    /// It may be repeated.
    Lease(Lease),
    Pause(bool),
    Signal(Signal),
    Live(Live),
    /// End the processes, journal `Stopped` unless they have ended already, and exit.
    Stop,
    /// The gatekeeper will hear nothing more of this placement. End the processes and exit.
    Dismissed,
}
