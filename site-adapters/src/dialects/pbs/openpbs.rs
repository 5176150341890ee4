//! OpenPBS and PBS Professional.

use std::collections::BTreeMap;

use downbeat_schemas::batch::{
    Abilities, BatchAction, BatchError, BatchId, BatchState, Launcher, ListedJob, Tag,
};
use downbeat_schemas::{Capacity, Outcome, Size};
use serde::Deserialize;

use super::attributes::{self, Object};
use super::{NO_SUCH_JOB, reservations};
use crate::dialects::cluster::Node;
use crate::dialects::text::{self, ENDED, Fields, ended_by};
use crate::driver::{
    Ask, Call, Dialect, Listing, Memory, PROCESS_CORES, Per, Period, Programs, Reply, Reservations,
    Submission, Wanted, mebibytes, unnamed,
};

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Pbs {
    request: Request,
    /// More resources for each chunk, such as `model=rome`.
    chunk: Vec<String>,
    gpus: String,
    qos: Option<String>,
    listing: Format,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Request {
    Select,
    Nodes,
}

/// How `qstat` is to print jobs.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Format {
    Json,
    Dsv,
    Text,
}

impl Default for Pbs {
    fn default() -> Self {
        let (request, listing) = (Request::Select, Format::Json);
        Self { request, chunk: Vec::new(), gpus: "ngpus".into(), qos: None, listing }
    }
}

impl Pbs {
    pub(super) fn resources(&self, job: &Submission) -> Result<Vec<String>, BatchError> {
        Ok(match self.request {
            Request::Select => self.select(job),
            Request::Nodes => {
                let form = Memory { name: "mem".into(), per: Per::Job, unit: None };
                let memory = job.memory(&form, "mb")?.map(|amount| format!("mem={amount}"));
                [super::nodes_and_cores(job, &self.gpus)].into_iter().chain(memory).collect()
            }
        })
    }

    fn select(&self, job: &Submission) -> Vec<String> {
        let chunks = job.chunks();
        let (count, cores, processes) = (chunks.nodes, chunks.cores, chunks.processes);
        let mut select = vec![format!("select={count}:ncpus={cores}:mpiprocs={processes}")];
        select.push(format!("ompthreads={}", job.needs.cores));
        if let Some(each) = job.needs.memory {
            let size = Size::from_bytes(each.bytes().saturating_mul(processes));
            select.push(format!("mem={}mb", mebibytes(size)));
        }
        if job.needs.gpus > 0 {
            select.push(format!("{}={}", self.gpus, u64::from(job.needs.gpus) * processes));
        }
        select.extend(self.chunk.iter().cloned());
        let place = job.needs.nodes.map(|_| "place=scatter".into());
        [select.join(":")].into_iter().chain(place).collect()
    }

    fn qstat(&self, options: &[&str], ids: &[&BatchId]) -> Listing<'_> {
        let record = |(id, job): Object| super::record(&id, &job, state(&job));
        self.in_full(options, ids).read_by(move |reply| jobs(reply, self.listing, record))
    }

    fn in_full(&self, options: &[&str], ids: &[&BatchId]) -> Call {
        let form: &[&str] = match self.listing {
            // Without `-E`, only the first of several jobs is printed.
            Format::Json if !ids.is_empty() => &["-F", "json", "-E"],
            Format::Json => &["-F", "json"],
            Format::Dsv => &["-F", "dsv"],
            Format::Text => &["-w"],
        };
        Call::new("qstat").args(options).arg("-f").args(form).args(ids)
    }
}

impl Dialect for Pbs {
    const INHERITED: &[&str] = &["PBS_CONF_FILE", "PBS_SERVER", "PBS_DEFAULT"];
    const RESERVED: &[&str] = super::RESERVED;

    fn abilities(&self) -> Abilities {
        Abilities { hold: true, suspend: false, signal: true }
    }

    fn node_list(&self, _: &Programs) -> Option<String> {
        Some(match self.request {
            Request::Select => format!(r#"sed "s/\$/ ${PROCESS_CORES}/" "$PBS_NODEFILE""#),
            Request::Nodes => r#"cat "$PBS_NODEFILE""#.into(),
        })
    }

    /// Unlike `pbsdsh`, it takes a host's name, and reports the task's failure.
    fn launcher(&self, programs: &Programs) -> Option<Launcher> {
        Some(super::launcher(&programs.word("pbs_tmrsh")))
    }

    /// A command, unlike a script, has no login shell above it that a signal would kill.
    fn submit(&self, job: &Submission) -> Result<Ask<'_, BatchId>, BatchError> {
        let mut resources = self.resources(job)?;
        match (&self.qos, job.qos) {
            (Some(name), Some(qos)) => resources.push(format!("{name}={qos}")),
            (None, Some(_)) => return unnamed("a QoS", "qos"),
            (_, None) => {}
        }
        let queue = job.reservation.map(reservations::queue).transpose()?.or(job.queue);
        // `-f` keeps `qsub` from leaving a daemon behind.
        let call =
            super::qsub(job, queue, &resources).args(["-f", "--", "/bin/sh", "-c", &job.line]);
        Ok(call.read_by(super::submitted))
    }

    /// `qstat` cannot print one user's jobs in full.
    fn list(&self, _: &str, _: usize) -> Listing<'_> {
        self.qstat(&[], &[])
    }

    fn search(&self, user: &str, tag: &Tag) -> Listing<'_> {
        super::qselect(&[], user, tag)
    }

    fn history(&self, user: &str, wanted: Wanted, _: Period) -> Option<Listing<'_>> {
        Some(match wanted {
            Wanted::Tagged(tag) => super::qselect(&["-x"], user, tag),
            Wanted::These(ids) => self.qstat(&["-x"], ids),
            Wanted::All => self.qstat(&["-x"], &[]),
        })
    }

    fn act(&self, id: &BatchId, action: BatchAction) -> Option<Call> {
        super::act(id, action)
    }

    fn workload(&self) -> Option<Ask<'_, Vec<ListedJob>>> {
        let listed = |(_, job): Object| super::listed(&job, state(&job));
        Some(self.in_full(&["-t"], &[]).read_by(move |reply| jobs(reply, self.listing, listed)))
    }

    fn reservations(&self) -> Option<&dyn Reservations> {
        Some(self)
    }

    fn survey(&self) -> Vec<Call> {
        let qstat = |what| Call::new("qstat").args([what, "-f"]);
        let calls = [Call::new("pbsnodes").arg("-av"), qstat("-Q"), qstat("-B")];
        calls.map(|call| call.args(["-F", "json"])).into()
    }

    fn capacity(&self, outputs: &[String]) -> Option<Capacity> {
        let [nodes, queues, servers] = outputs else { return None };
        let objects = |output| Some(attributes::json(output)?.collect::<Vec<Object>>());
        let mut hosts = BTreeMap::<String, Node>::new();
        // A host may be divided into several vnodes.
        for (_, vnode) in attributes::json(nodes)? {
            let count = |name: &str| vnode.number::<u32>(name).unwrap_or(0);
            let cores = count("resources_available.ncpus");
            let free = cores.saturating_sub(count("resources_assigned.ncpus"));
            let free = if super::is_usable(vnode.get("state")) { free } else { 0 };
            let memory = super::size(vnode.get("resources_available.mem"));
            let gpus = count(&format!("resources_available.{}", self.gpus));
            let host = hosts.entry(vnode.get("resources_available.host").into()).or_default();
            *host = Node {
                cores: host.cores.saturating_add(cores),
                free: host.free.saturating_add(free),
                memory: host.memory.into_iter().chain(memory).reduce(|one, other| one + other),
                gpus: Some(host.gpus.unwrap_or(0).saturating_add(gpus)),
            };
        }
        let hosts: Vec<Node> = hosts.into_values().collect();
        super::capacity(&hosts, &objects(queues)?, &objects(servers)?)
    }
}

fn jobs<T>(
    reply: &Reply,
    format: Format,
    read: fn(Object) -> Option<T>,
) -> Result<Vec<T>, BatchError> {
    let (output, heading) = (reply.answer(NO_SUCH_JOB)?, "Job Id: ");
    let jobs = match format {
        Format::Json => attributes::json(output).map(|jobs| jobs.filter_map(read).collect()),
        Format::Dsv => {
            attributes::delimited(output, heading).map(|it| it.filter_map(read).collect())
        }
        Format::Text => attributes::full(output, heading).map(|it| it.filter_map(read).collect()),
    };
    jobs.ok_or_else(|| reply.unreadable())
}

fn state(job: &Fields) -> BatchState {
    let comment = job.get("comment");
    match job.get("job_state") {
        "Q" if comment.starts_with("Can Never Run") => text::stuck(comment),
        "H" if comment.contains("too many failed attempts") => text::stuck(comment),
        "Q" => BatchState::Queued { estimate: text::ctime(job.get("estimated.start_time")) },
        "F" | "X" => ending(job),
        letter => super::unfinished(letter),
    }
}

/// The negative statuses are the `JOB_EXEC_` values of PBS's `job.h`.
fn ending(job: &Fields) -> BatchState {
    const DELETED: &str = "91";
    let detail = |status| format!("PBS reports exit status {status}: {}", job.get("comment"));
    match job.number::<i32>("Exit_status") {
        Some(-29) => ended_by(Outcome::Walltime),
        Some(-27 | -26) => ended_by(Outcome::OutOfMemory),
        Some(status @ (-4 | -11 | -14 | -20)) => text::node_failure(&detail(status)),
        _ if job.get("substate") == DELETED => ended_by(Outcome::CancelledBySite),
        Some(status @ ..0) => text::site_failure(&detail(status)),
        Some(_) => ENDED,
        None => text::site_failure(&format!("PBS gives no exit status: {}", job.get("comment"))),
    }
}
