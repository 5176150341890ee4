//! A request, checked and worked out as far as it can be in no system's dialect.

use std::num::NonZeroU32;

use downbeat_schemas::batch::{BATCH_LOG, BatchError, BatchRequest, Tag};
use downbeat_schemas::{Needs, Size};
use serde::Deserialize;

use crate::script::{JOB_SCRIPT, quoted};

/// Holds the cores of one process, for node lists that count processes.
pub const PROCESS_CORES: &str = "DOWNBEAT_PROCESS_CORES";

pub struct Submission<'a> {
    pub tag: &'a Tag,
    pub needs: &'a Needs,
    /// Like `project`, `qos` and `reservation`, it is safe in any directive.
    pub queue: Option<&'a str>,
    pub project: Option<&'a str>,
    pub qos: Option<&'a str>,
    pub reservation: Option<&'a str>,
    /// The walltime, rounded up, and never the 0 that means no limit.
    pub seconds: u64,
    /// The site's directives, and the user's native options.
    pub options: Vec<String>,
    /// What the batch job runs: one line for `/bin/sh`, so it cannot hold a directive. It finds
    /// the job's directory and log itself, so neither goes through a system's file name patterns.
    pub line: String,
}

/// The same number of processes on each of a number of nodes.
#[derive(Clone, Copy)]
pub struct Spread {
    pub nodes: u32,
    pub processes: u64,
    pub cores: u64,
}

/// What an amount is counted for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Per {
    Core,
    Node,
    Job,
}

/// A site's name for memory, and how it counts it.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Memory {
    pub name: String,
    pub per: Per,
    /// What 1 stands for, where the amount is to be a bare number.
    pub unit: Option<Size>,
}

impl<'a> Submission<'a> {
    pub fn new(
        request: &'a BatchRequest,
        shell: &str,
        options: Vec<String>,
    ) -> Result<Self, BatchError> {
        let directory = request.directory.to_str().filter(|path| !path.contains(char::is_control));
        let Some(directory) = directory.filter(|path| path.starts_with('/')) else {
            return refuse(format!(
                "the job directory {:?} must be absolute and printable",
                request.directory
            ));
        };
        let (directory, shell) = (quoted(&[directory])?, quoted(&[shell])?);
        // A shared file system may show the script late.
        let line = format!(
            "for pause in 1 1 2 4 8 8; do test -s {directory}/{JOB_SCRIPT} && break; \
             sleep $pause; done; cd {directory} || exit 1; export {PROCESS_CORES}={}; \
             exec {shell} ./{JOB_SCRIPT} </dev/null >>{BATCH_LOG} 2>&1",
            request.needs.cores,
        );
        let reservation = request.reservation.as_ref().map(|id| id.0.as_str());
        // LSF numbers its reservations after a `#`.
        name("reservation", reservation.map(|it| it.replace('#', "-")).as_deref())?;
        Ok(Self {
            reservation,
            tag: &request.tag,
            needs: &request.needs,
            queue: name("queue", request.needs.queue.as_deref())?,
            project: name("project", request.project.as_deref())?,
            qos: name("QoS", request.qos.as_deref())?,
            seconds: request.walltime.secs_rounded_up().max(1),
            options,
            line,
        })
    }

    pub fn script(&self) -> String {
        format!("#!/bin/sh\n{}\n", self.line)
    }

    pub fn minutes(&self) -> u64 {
        self.seconds.div_ceil(60)
    }

    /// `HH:MM:SS`, with as many hours as it takes.
    pub fn clock(&self) -> String {
        format!("{:02}:{:02}:{:02}", self.seconds / 3600, self.seconds / 60 % 60, self.seconds % 60)
    }

    /// `None` where the system may place the processes as it likes. Every node gets room for the
    /// largest share, so that the processes fit in whatever order the nodes come.
    pub fn spread(&self) -> Option<Spread> {
        let nodes = self.needs.nodes.or((self.needs.count == 1).then_some(1))?;
        Some(self.over(nodes))
    }

    /// Each is a node's share, or else one process.
    pub fn chunks(&self) -> Spread {
        self.spread().unwrap_or_else(|| self.over(self.needs.count))
    }

    pub fn over(&self, nodes: u32) -> Spread {
        let processes = u64::from(self.needs.count.div_ceil(nodes.max(1)));
        Spread { nodes, processes, cores: processes * u64::from(self.needs.cores) }
    }

    /// The cores to ask for.
    pub fn total_cores(&self) -> u64 {
        let spread = self.spread().unwrap_or_else(|| self.over(1));
        spread.cores.saturating_mul(spread.nodes.into())
    }

    /// An amount that each process needs, as the site counts it, rounded up.
    pub fn amount(&self, what: &str, each: u64, per: Per) -> Result<u64, BatchError> {
        let cores = u64::from(self.needs.cores.max(1));
        match (per, self.spread()) {
            (Per::Core, _) => Ok(each.div_ceil(cores)),
            (Per::Job, _) => Ok(each.saturating_mul(self.total_cores() / cores)),
            (Per::Node, Some(spread)) => Ok(each.saturating_mul(spread.processes)),
            (Per::Node, None) => refuse(format!("this site counts {what} by node, so set `nodes`")),
        }
    }

    /// The memory to ask for: a bare number in the site's unit, or else mebibytes and `suffix`.
    pub fn memory(&self, form: &Memory, suffix: &str) -> Result<Option<String>, BatchError> {
        let Some(each) = self.needs.memory else { return Ok(None) };
        let size = Size::from_bytes(self.amount("memory", each.bytes(), form.per)?);
        Ok(Some(match form.unit {
            Some(unit) => size.bytes().div_ceil(unit.bytes().max(1)).max(1).to_string(),
            None => format!("{}{suffix}", mebibytes(size)),
        }))
    }

    /// For a system that would take a name for 0, and so for no reservation.
    pub fn reservation_number(&self) -> Result<Option<NonZeroU32>, BatchError> {
        let number = |name: &str| {
            name.parse().or_else(|_| {
                refuse(format!("this batch system knows a reservation by its number, not `{name}`"))
            })
        };
        self.reservation.map(number).transpose()
    }

    pub fn without_qos(&self) -> Result<(), BatchError> {
        match self.qos {
            Some(qos) => refuse(format!("this batch system has no QoS, so it cannot give `{qos}`")),
            None => Ok(()),
        }
    }
}

/// Rounded up, and never the 0 that to Slurm means a whole node's.
pub fn mebibytes(size: Size) -> u64 {
    size.in_units_of(Size::from_mib(1)).max(1)
}

pub fn refuse<T>(reason: impl Into<String>) -> Result<T, BatchError> {
    Err(BatchError::Refused(reason.into()))
}

/// For a resource that the site would have to name.
pub fn unnamed<T>(what: &str, key: &str) -> Result<T, BatchError> {
    refuse(format!("this site cannot be asked for {what}: it has not set `batch.dialect.{key}`"))
}

pub fn name<'a>(what: &str, text: Option<&'a str>) -> Result<Option<&'a str>, BatchError> {
    let plain = |text: &str| {
        text.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_')
            && text.len() <= 128
            && text.chars().all(|c| c.is_ascii_alphanumeric() || "._-@+/".contains(c))
    };
    match text.filter(|text| !plain(text)).map(|text| text.chars().take(80).collect::<String>()) {
        Some(odd) => {
            refuse(format!("{odd:?} cannot name a {what}: use letters, digits and ._-@+/"))
        }
        None => Ok(text),
    }
}
