//! A job in full form: every default applied and every subjob spelt out. This is what is signed.

mod array;
mod files;
mod requirements;
mod step;
mod validate;

use std::collections::BTreeMap;

pub use requirements::{Traits, Unmet};
use serde::{Deserialize, Serialize};
pub use step::Step;
pub use validate::Flaw;

use crate::array::Array;
use crate::files::{FilePath, InputFile, OutputFile};
use crate::live::TerminalSize;
use crate::{JobId, Mail, Moment, OsText, PortName, SiteName, Size, Span, Speed, SubjobName};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Description {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub labels: crate::Labels,
    /// For subjobs that give none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub walltime: Option<Span>,
    /// The job fails if its last part checks in later than this after its first.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub barrier_timeout: Option<Span>,
    /// The core-time that its parts may spend idle at the barrier before they let go and try again.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub idle_budget: Option<Span>,
    /// The barrier stays shut until the owner opens it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub hold_barrier: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub start_after: Option<Moment>,
    /// It fails rather than start too late to end by then.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deadline: Option<Moment>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub reserve: Reserve,
    /// The owner's job with `reserve: only` whose window this one runs in.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reservation: Option<JobId>,
    /// All processes behind the barrier are one `MPI_COMM_WORLD`. It implies `connected`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub mpi: bool,
    /// Its nodes must reach each other directly, which is checked before the start.
    #[serde(default, skip_serializing_if = "is_default")]
    pub connected: bool,
    /// Its owner may send its first process live input. So may the server that it is handed to.
    #[serde(default, skip_serializing_if = "is_default")]
    pub interactive: bool,
    /// Its process runs in a terminal, at first of this size. It needs `interactive`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub terminal: Option<TerminalSize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mail: Option<Mail>,
    /// Of the sites that would finish it equally soon, take the emptiest rather than the first.
    #[serde(default, skip_serializing_if = "is_default")]
    pub least_loaded: bool,
    /// The broker's queue. A subjob's `queue` is its site's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub grid_queue: Option<String>,
    /// Runs its one subjob once for each task. `walltime` and `retries` are then each task's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub array: Option<Array>,
    /// How often the job may be started again after a start that did not succeed.
    #[serde(default)]
    pub retries: u32,
    /// The only sites that may run it. Empty means any.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub sites: Vec<SiteName>,
    /// Empty in a workflow.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub subjobs: Vec<Subjob>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub steps: Vec<Step>,
}

/// The part of a job that runs at one site.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Subjob {
    pub name: SubjobName,
    pub command: Command,
    /// Processes.
    #[serde(default = "one")]
    pub count: u32,
    /// Per process.
    #[serde(default = "one")]
    pub cores: u32,
    /// Spreads the processes evenly over exactly this many nodes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub nodes: Option<u32>,
    /// Per process.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub memory: Option<Size>,
    /// Per process.
    #[serde(default)]
    pub gpus: u32,
    /// Per process, with all that it starts.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpu_time: Option<Span>,
    /// `None` leaves it to the site.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub walltime: Option<Span>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub queue: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub project: Option<String>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub env: BTreeMap<String, OsText>,
    /// Where the processes start, at the site. A relative one, or one that starts with `~/`, lies
    /// in the account's home. `None` is a fresh scratch directory.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub directory: Option<String>,
    /// They are put where the processes start, before it holds any cores.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub inputs: Vec<InputFile>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub outputs: Vec<OutputFile>,
    /// One of the inputs, which each process reads as its standard input.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stdin: Option<FilePath>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub site: Option<SiteName>,
    #[serde(default)]
    pub launch: Launch,
    /// Shell lines, such as `module load`, that prepare the environment on each node.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub setup: Option<String>,
    /// Options for the batch system's submit command. A site takes only those that it lists.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub native: Vec<String>,
    /// A reservation that the site's admin made, by the batch system's name for it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub batch_reservation: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub arch: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub min_speed: Option<Speed>,
    /// Each selects a site, and runs that site's set-up recipe for it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub software: Vec<String>,
    /// An image for the site's Apptainer.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub container: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub attributes: BTreeMap<String, String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub barrier: Role,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub split: Option<Split>,
    /// TCP ports that its first node listens on, and that the job's other parts may reach.
    #[serde(default, skip_serializing_if = "is_default")]
    pub ports: Vec<PortName>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub per_site: BTreeMap<SiteName, SiteOverride>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Command {
    /// Run by `/bin/sh`.
    Shell(String),
    /// Run as it is.
    Program(Vec<OsText>),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Launch {
    /// `count` copies of the command.
    #[default]
    Each,
    /// One copy, on the first node, with the whole allocation.
    Once,
}

/// What a subjob means to the barrier.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    #[default]
    Required,
    /// It is waited for, but the job goes on without it if it fails or is too late.
    Optional,
    /// It is not waited for, and starts when it can once the others have. Its failure is tolerated.
    Outside,
}

/// Lets the broker divide a subjob's processes between sites.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Split {
    pub max_sites: u32,
}

/// When to book advance reservations, at the sites that offer them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reserve {
    /// When several parts would otherwise wait for each other.
    #[default]
    Auto,
    Never,
    /// The job fails if one of those sites refuses.
    Always,
    /// Book a window at every site for later jobs, and run nothing.
    Only,
}

/// What differs at one site.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SiteOverride {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub project: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub queue: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub command: Option<Command>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub setup: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub native: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub batch_reservation: Option<String>,
}

/// What a subjob asks of a batch system.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Needs {
    pub count: u32,
    /// Per process, as are `memory` and `gpus`.
    pub cores: u32,
    pub nodes: Option<u32>,
    pub memory: Option<Size>,
    pub gpus: u32,
    pub walltime: Option<Span>,
    pub queue: Option<String>,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

fn one() -> u32 {
    1
}

impl Description {
    pub fn new(subjobs: Vec<Subjob>) -> Self {
        Self { subjobs, ..Self::default() }
    }

    pub fn needs_direct_paths(&self) -> bool {
        self.mpi || self.connected
    }

    pub fn needs_relays(&self) -> bool {
        self.subjobs.iter().any(|subjob| !subjob.ports.is_empty())
    }

    /// The longest walltime that it states.
    pub fn length(&self) -> Option<Span> {
        self.subjobs.iter().filter_map(|subjob| subjob.walltime.or(self.walltime)).max()
    }

    /// The longest that any part may hold its cores before the start, whatever its conductor asks.
    pub fn longest_hold(&self) -> Span {
        self.barrier_timeout.unwrap_or(self.length().unwrap_or_default().max(Span::from_hours(1)))
    }

    /// `subjob` as it would run at `site`: overrides applied, and the job's walltime inherited.
    pub fn at_site(&self, subjob: &Subjob, site: &SiteName) -> Subjob {
        let mut local = subjob.clone();
        let here = std::mem::take(&mut local.per_site).remove(site).unwrap_or_default();
        Subjob {
            project: here.project.or(local.project),
            queue: here.queue.or(local.queue),
            command: here.command.unwrap_or(local.command),
            setup: here.setup.or(local.setup),
            native: here.native.unwrap_or(local.native),
            batch_reservation: here.batch_reservation.or(local.batch_reservation),
            walltime: local.walltime.or(self.walltime),
            ..local
        }
    }

    /// What `subjob` would ask of the batch system at `site`.
    pub fn needs(&self, subjob: &Subjob, site: &SiteName) -> Needs {
        let queue = subjob.per_site.get(site).and_then(|here| here.queue.as_ref());
        Needs {
            count: subjob.count,
            cores: subjob.cores,
            nodes: subjob.nodes,
            memory: subjob.memory,
            gpus: subjob.gpus,
            walltime: subjob.walltime.or(self.walltime),
            queue: queue.or(subjob.queue.as_ref()).cloned(),
        }
    }

    /// Whether the description lets `subjob` run at `site`.
    pub fn allows(&self, subjob: &Subjob, site: &SiteName) -> bool {
        subjob.site.as_ref().is_none_or(|pinned| pinned == site)
            && subjob.data_sites().all(|holder| holder == site)
            && (self.sites.is_empty() || self.sites.contains(site))
    }
}

impl Subjob {
    /// One process on one core, anywhere.
    pub fn new(name: SubjobName, command: Command) -> Self {
        Self {
            name,
            command,
            count: 1,
            cores: 1,
            nodes: None,
            memory: None,
            gpus: 0,
            walltime: None,
            queue: None,
            cpu_time: None,
            project: None,
            env: BTreeMap::new(),
            directory: None,
            inputs: vec![],
            outputs: vec![],
            stdin: None,
            site: None,
            launch: Launch::Each,
            setup: None,
            native: vec![],
            batch_reservation: None,
            arch: None,
            min_speed: None,
            software: vec![],
            container: None,
            attributes: BTreeMap::new(),
            barrier: Role::Required,
            split: None,
            ports: vec![],
            per_site: BTreeMap::new(),
        }
    }

    /// How many ranks of the job `count` of its processes take.
    pub fn ranks(&self, count: u32) -> u32 {
        match self.launch {
            Launch::Each => count,
            Launch::Once => 1,
        }
    }
}

impl Needs {
    /// `count` processes of one core each.
    pub fn processes(count: u32) -> Self {
        Self { count, cores: 1, nodes: None, memory: None, gpus: 0, walltime: None, queue: None }
    }

    pub fn total_cores(&self) -> u32 {
        self.count.saturating_mul(self.cores)
    }

    /// The most processes that one node must hold, where `nodes` fixes the spread.
    pub fn per_node(&self) -> Option<u32> {
        self.nodes.map(|nodes| self.count.div_ceil(nodes.max(1)))
    }
}

/// Shell lines that end their shell if they fail, so that what follows cannot hide that.
pub fn must_succeed(lines: &str) -> Option<String> {
    let is_command = |line: &str| !line.trim().is_empty() && !line.trim_start().starts_with('#');
    lines.lines().any(is_command).then(|| format!("{{\n{lines}\n}} || exit"))
}
