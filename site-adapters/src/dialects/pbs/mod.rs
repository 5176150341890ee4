//! The two heirs of the Portable Batch System, and what they still have in common.

mod attributes;
mod maui;
mod openpbs;
#[cfg(test)]
mod recorded;
mod reservations;
mod torque;

use downbeat_schemas::batch::{
    BatchAction, BatchError, BatchId, BatchState, Launcher, ListedJob, Tag,
};
use downbeat_schemas::{Capacity, Queue, Size, Span};

use self::attributes::Object;
pub use self::openpbs::Pbs;
pub use self::torque::Torque;
use super::cluster::{self, Node, least};
use super::text::{self, Fields, QUEUED};
use super::workload::Entry;
use crate::driver::{Call, Listing, Record, Reply, Submission, plain_id};

const RESERVED: &[&str] = &[
    "-N", "-q", "-A", "-r", "-j", "-o", "-e", "-S", "-J", "-I", "-z", "-u", "block", "walltime",
    "select", "place", "nodes", "procs", "ncpus", "ppn", "mem", "qos", "advres",
];
/// How `qstat` and `qselect` say that a job is not there.
const NO_SUCH_JOB: &[&str] = &["unknown job id", "job has finished", "maintain job history"];

fn qsub(job: &Submission, queue: Option<&str>, resources: &[String]) -> Call {
    let call = Call::new("qsub")
        .args(["-m", "n"])
        .args(&job.options)
        .args(["-r", "n", "-j", "oe", "-o", "/dev/null"])
        .option("-N", job.tag)
        .option("-l", format!("walltime={}", job.clock()))
        .optional("-q", queue)
        .optional("-A", job.project);
    resources.iter().fold(call, |call, resource| call.option("-l", resource))
}

/// The older way to ask for nodes, which gives a line of the node file for each core.
fn nodes_and_cores(job: &Submission, gpus: &str) -> String {
    let spread = job.chunks();
    let request = format!("nodes={}:ppn={}", spread.nodes, spread.cores);
    match u64::from(job.needs.gpus) * spread.processes {
        0 => request,
        count => format!("{request}:{gpus}={count}"),
    }
}

/// Lines such as `12.server`, or `12` where the server hides its name.
fn ids(output: &str) -> impl DoubleEndedIterator<Item = BatchId> {
    let is_id = |line: &&str| line.split('.').next().is_some_and(text::is_number);
    output.lines().map(str::trim).filter(is_id).filter_map(plain_id)
}

fn submitted(reply: &Reply) -> Result<BatchId, BatchError> {
    reply.submitted(ids(&reply.output).next_back())
}

fn qselect(options: &[&str], user: &str, tag: &Tag) -> Listing<'static> {
    let name = tag.to_string();
    Call::new("qselect").args(options).args(["-u", user, "-N", &name]).read_by(move |reply| {
        let ids = ids(reply.answer(NO_SUCH_JOB)?);
        Ok(ids.filter_map(|id| Record::stateless(&id.0, &name)).collect())
    })
}

fn act(id: &BatchId, action: BatchAction) -> Option<Call> {
    let call = match action {
        BatchAction::Cancel => Call::new("qdel"),
        BatchAction::Hold => Call::new("qhold"),
        BatchAction::Release => Call::new("qrls"),
        BatchAction::Signal(signal) => Call::new("qsig").option("-s", signal.number()),
        BatchAction::Suspend | BatchAction::Resume => return None,
    };
    Some(call.arg(id))
}

/// A job's own `PATH` may lack PBS's commands.
fn launcher(program: &str) -> Launcher {
    let mut command =
        text::shell_command(format!(r#"PATH=$PATH:$PBS_O_PATH; exec {program} "$@""#));
    command.push("{host}".into());
    Launcher::EachNode { command, through_shell: false }
}

fn record(id: &str, job: &Fields, state: BatchState) -> Option<Record> {
    Record::new(id, job.get("Job_Name"), state)
}

/// It leaves out a job that waits for its time or its reservation, and an array's parent.
fn listed(job: &Fields, state: BatchState) -> Option<ListedJob> {
    let time = |name| text::epoch(job.get(name)).or_else(|| text::ctime(job.get(name)));
    // As in `2:ppn=4+node7:ppn=2`.
    let on_nodes = |request: &str| {
        let count = request.split(':').next().and_then(|it| it.parse().ok()).unwrap_or(1u32);
        let each = request.split(':').find_map(|it| it.strip_prefix("ppn=")?.parse().ok());
        count.saturating_mul(each.unwrap_or(1))
    };
    let by_node = job.get("Resource_List.nodes").split('+').map(on_nodes);
    let counted = ["Resource_List.ncpus", "Resource_List.procs"].map(|name| job.number(name));
    let letter = job.get("job_state");
    if matches!(letter, "W" | "B") || (letter == "Q" && reservations::is_queue(job.get("queue"))) {
        return None;
    }
    Entry {
        name: job.get("Job_Name"),
        state,
        cores: counted.into_iter().flatten().chain([by_node.fold(0, u32::saturating_add)]).max(),
        limit: text::clock(job.get("Resource_List.walltime")),
        submitted: time("qtime"),
        started: time("stime").or_else(|| time("start_time")),
    }
    .listed()
}

/// The letters that mean the same to both.
fn unfinished(letter: &str) -> BatchState {
    match letter {
        "Q" | "W" | "T" => QUEUED,
        "H" => BatchState::Held,
        "R" | "E" | "B" => BatchState::Running,
        "S" | "U" => BatchState::Suspended,
        other => text::unrecognised(other),
    }
}

fn is_usable(state: &str) -> bool {
    let bad = ["down", "offline", "unknown", "stale", "unresolvable", "maintenance", "exclusive"];
    !bad.iter().any(|word| state.to_lowercase().contains(word))
}

/// As in `24681184kb`.
fn size(text: &str) -> Option<Size> {
    let unit = text.trim_start_matches(|c: char| c.is_ascii_digit());
    let power =
        ["b", "kb", "mb", "gb", "tb"].iter().position(|it| it.eq_ignore_ascii_case(unit))?;
    let number: u64 = text.strip_suffix(unit)?.parse().ok()?;
    number.checked_mul(1 << (10 * power)).map(Size::from_bytes)
}

fn capacity(nodes: &[Node], queues: &[Object], servers: &[Object]) -> Option<Capacity> {
    let (_, server) = servers.first()?;
    let is_off = |flag: &str| flag.eq_ignore_ascii_case("false");
    let default = server.get("default_queue");
    let is_open_to_users = |(name, queue): &&Object| {
        !queue.get("from_route_only").eq_ignore_ascii_case("true")
            && (*name == default || !reservations::is_queue(name))
    };
    let queue = |(name, queue): &Object| {
        let most = |resource: &str| {
            let key = format!("resources_max.{resource}");
            [queue.get(&key), server.get(&key)].into_iter().find(|it| !it.is_empty()).unwrap_or("")
        };
        let hardware = cluster::queue(name, nodes);
        Queue {
            closed: is_off(queue.get("enabled")) || is_off(queue.get("started")),
            max_walltime: text::clock(most("walltime")),
            cores: least(hardware.cores, most("ncpus").parse().ok()),
            nodes: least(hardware.nodes, most("nodect").parse().ok()),
            ..hardware
        }
    };
    // A job that names none gets the first that fits, so those for large jobs come last.
    let has_minimum = |(_, queue): &&Object| {
        let least = |resource: &str| queue.get(&format!("resources_min.{resource}"));
        ["ncpus", "nodect"].iter().any(|it| least(it).parse().is_ok_and(|it: u32| it > 1))
            || text::clock(least("walltime")).is_some_and(|it| it > Span::ZERO)
    };
    let mut queues = Vec::from_iter(queues.iter().filter(is_open_to_users));
    queues.sort_by_key(has_minimum);
    let queues = queues.into_iter().map(queue).collect();
    cluster::capacity(nodes, queues, Some(default))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_queue_of_a_reservation_is_not_offered() {
        let object = |name: &str| (name.to_owned(), Default::default());
        let nodes = [Node { cores: 4, free: 4, memory: None, gpus: None }];
        let found = capacity(&nodes, &["R54", "workq"].map(object), &[object("server")]).unwrap();
        assert_eq!(Vec::from_iter(found.queues.iter().map(|it| &it.name)), ["workq"]);
    }
}
