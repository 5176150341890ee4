//! What Slurm's commands print.

use std::collections::BTreeMap;

use downbeat_schemas::batch::{BatchError, BatchId, BatchState, ListedJob};
use downbeat_schemas::{Capacity, Outcome, Queue, Size};

use crate::dialects::cluster::{self, Node};
use crate::dialects::text::{self, ENDED, ended_by};
use crate::dialects::workload::Entry;
use crate::driver::{Record, Reply, plain_id};

/// Parts of the reasons for waiting that no other job's end will cure.
const HOPELESS: [&str; 13] = [
    "PartitionConfig",
    "PartitionTimeLimit",
    "PartitionNodeLimit",
    "BadConstraints",
    "DependencyNeverSatisfied",
    "NotAllowed",
    "PerJob",
    "PerNode",
    "QOSMin",
    "CPUMinutesLimit",
    "BillingMinutes",
    "GrpWall",
    "requeued held",
];

/// `4711`, or `4711;north` on another cluster, on a line of its own.
pub fn submitted(reply: &Reply) -> Result<BatchId, BatchError> {
    let is_id = |line: &&str| line.split(';').next().is_some_and(text::is_number);
    reply.submitted(reply.output.lines().map(str::trim).rfind(is_id).and_then(plain_id))
}

/// The fields of each line below the heading, of which the last takes the rest of the line.
fn rows<'a, const N: usize>(
    reply: &'a Reply,
    heading: &'a str,
) -> Result<impl Iterator<Item = [&'a str; N]>, BatchError> {
    let mut lines = reply.answer(&[])?.lines().skip_while(move |line| !line.starts_with(heading));
    lines.next().ok_or_else(|| reply.unreadable())?;
    let rows = lines.filter_map(|line| line.splitn(N, '|').collect::<Vec<_>>().try_into().ok());
    // `4711.batch` is a step, and `4711_2` is part of somebody's array.
    Ok(rows.filter(|row: &[&str; N]| row.first().is_some_and(|id| text::is_number(id))))
}

pub fn queue(reply: &Reply) -> Result<Vec<Record>, BatchError> {
    let record = |[id, word, reason, start, name]: [&str; 5]| {
        Record::new(id, name, state(word, reason, start))
    };
    Ok(rows(reply, "JOBID|")?.filter_map(record).collect())
}

pub fn workload(reply: &Reply) -> Result<Vec<ListedJob>, BatchError> {
    let listed = |[_, word, reason, cores, limit, submitted, start, name]: [&str; 8]| {
        let waits_for_more = matches!(reason, "BeginTime" | "Dependency" | "Reservation");
        let entry = Entry {
            name,
            state: state(word, reason, start),
            cores: cores.parse().ok(),
            limit: text::clock(limit),
            submitted: text::epoch(submitted),
            started: text::epoch(start),
        };
        entry.listed().filter(|it| it.job.running || !waits_for_more)
    };
    Ok(rows(reply, "JOBID|")?.filter_map(listed).collect())
}

/// For jobs that `squeue` does not list.
pub fn accounts(reply: &Reply) -> Result<Vec<Record>, BatchError> {
    if reply.errors.contains("accounting storage is disabled") {
        return Ok(Vec::new());
    }
    let record = |[id, word, name]: [&str; 3]| match state(word, "", "") {
        // The controller has lost it, and the database will never learn of an end.
        BatchState::Queued { .. } | BatchState::Running | BatchState::Suspended => None,
        state => Record::new(id, name, state),
    };
    Ok(rows(reply, "JobIDRaw|")?.filter_map(record).collect())
}

fn state(words: &str, reason: &str, start: &str) -> BatchState {
    // As in `CANCELLED by 1000`.
    match words.split(' ').next().unwrap_or_default() {
        "PENDING" if HOPELESS.iter().any(|part| reason.contains(part)) => text::stuck(reason),
        "PENDING" if reason.starts_with("JobHeld") => BatchState::Held,
        "PENDING" | "REQUEUED" | "REQUEUE_FED" => {
            BatchState::Queued { estimate: text::epoch(start) }
        }
        "REQUEUE_HOLD" | "RESV_DEL_HOLD" | "SPECIAL_EXIT" => text::stuck(words),
        "RUNNING" | "CONFIGURING" | "COMPLETING" | "SIGNALING" | "STAGE_OUT" | "RESIZING" => {
            BatchState::Running
        }
        "SUSPENDED" | "STOPPED" => BatchState::Suspended,
        "FAILED" if reason == "BadConstraints" => text::site_failure(reason),
        "COMPLETED" | "FAILED" => ENDED,
        "TIMEOUT" => ended_by(Outcome::Walltime),
        "OUT_OF_MEMORY" => ended_by(Outcome::OutOfMemory),
        "CANCELLED" => ended_by(Outcome::CancelledBySite),
        "PREEMPTED" => ended_by(Outcome::Preempted),
        "NODE_FAIL" | "BOOT_FAIL" => text::node_failure(&format!("Slurm reports {words}")),
        "DEADLINE" => text::site_failure("Slurm reports DEADLINE"),
        _ => text::unrecognised(words),
    }
}

/// From a line for each node in each partition.
pub fn capacity(output: &str) -> Option<Capacity> {
    let mut nodes = BTreeMap::new();
    let mut partitions = BTreeMap::<(bool, &str), (Queue, Vec<Node>)>::new();
    for line in output.lines() {
        let fields: Vec<&str> = line.split('|').map(str::trim).collect();
        let [host, partition, availability, time, sizes, cpus, memory, gres] = fields[..] else {
            continue;
        };
        // Allocated, idle, other and total.
        let cpus = |index| cpus.split('/').nth(index).and_then(|it| it.parse().ok()).unwrap_or(0);
        // A node whose memory the site does not manage has 1 MB.
        let memory = memory.trim_end_matches('+').parse::<u32>().ok().filter(|&mib| mib > 1);
        let memory = memory.map(|mib| Size::from_mib(mib.into()));
        let node = Node { cores: cpus(3), free: cpus(1), memory, gpus: Some(gpus(gres)) };
        let limits = Queue {
            closed: availability != "up",
            max_walltime: text::clock(time),
            nodes: sizes.rsplit('-').next().and_then(|most| most.parse().ok()),
            ..Queue::default()
        };
        nodes.insert(host, node);
        // A job that names none gets the first that fits, so those for wide jobs come last.
        let is_for_wide_jobs = sizes.split('-').next().and_then(|it| it.parse().ok()) > Some(1u32);
        partitions
            .entry((is_for_wide_jobs, partition))
            .or_insert((limits, Vec::new()))
            .1
            .push(node);
    }
    let default = partitions.keys().find_map(|(_, name)| name.strip_suffix('*'));
    let queues = partitions.iter().map(|((_, name), (limits, members))| {
        let queue = cluster::queue(name.trim_end_matches('*'), members);
        let nodes = cluster::least(queue.nodes, limits.nodes);
        Queue { closed: limits.closed, max_walltime: limits.max_walltime, nodes, ..queue }
    });
    cluster::capacity(nodes.values(), queues.collect(), default)
}

/// From `gpu:a100:4(S:0-1),gpu:2,nic:1`.
fn gpus(gres: &str) -> u32 {
    let kinds = gres.split(',').filter_map(|resource| resource.strip_prefix("gpu:"));
    let counts = kinds.filter_map(|it| it.split('(').next()?.rsplit(':').next()?.parse().ok());
    counts.fold(0, u32::saturating_add)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_partition_for_wide_jobs_comes_last() {
        let line = |(name, sizes)| format!("n1|{name}|up|infinite|{sizes}|0/4/0/4|1|(null)\n");
        let listed = [("large", "16-infinite"), ("normal", "1-infinite"), ("test*", "1-2")];
        let queues = capacity(&listed.map(line).concat()).unwrap().queues;
        assert!(queues.iter().map(|queue| &queue.name).eq(["test", "normal", "large"]));
    }
}
