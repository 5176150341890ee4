//! `#PBS`: OpenPBS, PBS Professional and TORQUE.

use downbeat_schemas::{Occasion, Size, Span};

use super::{Dialect, Reach};
use crate::Resources;
use crate::options::{Objection, Options, Taken, UNKNOWN, refuse};
use crate::resources::{Per, Shape};
use crate::values::{self, DAY, HOUR, MINUTE, SECOND, count, number, posix_time};
use crate::wishes::{
    IS_HELD, IS_INTERACTIVE, Joined, NEEDS_ANOTHER_JOB, STAGES_FILES, UNLIKE_NODES,
    WHOLE_ENVIRONMENT, Wishes, rerun, without_host,
};

pub const PBS: Dialect = Dialect {
    system: "PBS",
    marker: "#PBS",
    reach: Reach::Head,
    is_indentable: true,
    is_spaceable: false,
    continues: true,
    has_long_names: false,
    take,
    joins_streams: false,
    placeholders: &[
        ("$PBS_JOBID", "${PBS_JOBID}"),
        ("${PBS_JOBID}", "${PBS_JOBID}"),
        ("$PBS_JOBNAME", "${_name}"),
        ("${PBS_JOBNAME}", "${_name}"),
        ("$PBS_O_WORKDIR", "."),
        ("${PBS_O_WORKDIR}", "."),
        ("$PBS_ARRAYID", "${_task}"),
        ("${PBS_ARRAYID}", "${_task}"),
        ("^array_index^", "${_task}"),
    ],
    sign: "PBS_NODEFILE",
    always: &[
        ("PBS_O_WORKDIR", "$PWD"),
        ("PBS_O_HOME", "$HOME"),
        ("PBS_O_HOST", "$_host"),
        ("PBS_JOBNAME", "$_name"),
        ("PBS_NP", "$_tasks"),
        ("PBS_NUM_NODES", "$_nodes"),
        ("PBS_NUM_PPN", "$_tasks_here"),
    ],
    allocation: &[("PBS_JOBID", "$_id"), ("PBS_QUEUE", "$_queue"), ("PBS_NODENUM", "0")],
    misleading: &[("PBS_ENVIRONMENT", "PBS_BATCH")],
    counts: &[("PBS_NODEFILE", "$_spool/tasks"), ("NCPUS", "$((_tasks_here * _cores))")],
    array: &[
        ("PBS_ARRAY_INDEX", "$_task"),
        ("PBS_ARRAYID", "$_task"),
        ("PBS_ARRAY_ID", "$DOWNBEAT_JOB"),
    ],
};

fn take(wishes: &mut Wishes, option: &str, words: &mut Options) -> Taken {
    let settings = &mut wishes.settings;
    match option {
        "-N" => settings.name = Some(words.value()?),
        "-A" | "-P" => settings.project = Some(words.value()?),
        "-q" => {
            settings.queue =
                words.value()?.split('@').next().filter(|it| !it.is_empty()).map(Into::into)
        }
        "-a" => settings.start_after = posix_time(&wishes.submission.clock, &words.value()?)?,
        "-l" => {
            let list = words.phrase()?;
            if let Some((_, threads)) =
                list.split([':', ',']).find_map(|it| it.split_once("ompthreads="))
            {
                settings.env.insert("OMP_NUM_THREADS".into(), threads.into());
            }
            resources(&list, &mut wishes.resources, &mut wishes.ignored)?;
        }
        "-o" => wishes.stdout = without_host(words.value()?),
        "-e" => wishes.stderr = without_host(words.value()?),
        "-j" => {
            wishes.joined = match words.value()?.as_str() {
                "oe" => Some(Joined::Stdout),
                "eo" => Some(Joined::Stderr),
                "n" => None,
                _ => return refuse("write `oe`, `eo` or `n`"),
            }
        }
        "-d" | "-w" => wishes.directory = Some(words.value()?),
        "-S" => wishes.shell = words.value()?.split(['@', ',']).next().map(Into::into),
        "-J" | "-t" => wishes.array(&words.value()?)?,
        "-v" => wishes.variables(&words.phrase()?)?,
        "-m" => wishes.mail_letters(&words.value()?),
        "-M" => {
            wishes.mail_to(&words.value()?);
            wishes.mail_on.get_or_insert_with(|| [Occasion::Failure].into());
        }
        "-r" => rerun(&words.value()?)?,
        "-V" => return Err(WHOLE_ENVIRONMENT),
        "-h" => return refuse(IS_HELD),
        "-I" => return refuse(IS_INTERACTIVE),
        "-W" => {
            let attributes = words.phrase()?;
            match attributes.strip_prefix("max_run_subjobs=") {
                Some(most) => wishes.max_running = count(most)?,
                None if attributes.contains("depend=") => return refuse(NEEDS_ANOTHER_JOB),
                None if attributes.contains("stagein=") || attributes.contains("stageout=") => {
                    return refuse(STAGES_FILES);
                }
                None => return Err(UNKNOWN),
            }
        }
        "-k" => return Err(Objection::Ignored("output is kept for `downbeat logs` and `get`")),
        _ => return Err(UNKNOWN),
    }
    Ok(())
}

/// The list that follows `-l`.
pub fn resources(list: &str, wanted: &mut Resources, ignored: &mut Vec<String>) -> Taken {
    for item in values::items(list)? {
        let (name, value) = item.split_once('=').unwrap_or((item, ""));
        match name.to_ascii_lowercase().as_str() {
            "walltime" => wanted.walltime = duration(value)?,
            "cput" => wanted.cpu_time = duration(value)?.map(|time| (time, Per::Job)),
            "pcput" => wanted.cpu_time = duration(value)?.map(|time| (time, Per::Task)),
            "mem" => wanted.memory = Some((size(value)?, Per::Job)),
            "pmem" => wanted.memory = Some((size(value)?, Per::Task)),
            "ncpus" => wanted.shape.cores = count(value)?,
            "procs" => wanted.shape.tasks = count(value)?,
            "ngpus" | "gpus" => wanted.gpus = Some((number(value)?, Per::Job)),
            "nodes" | "select" if value.contains('+') => return refuse(UNLIKE_NODES),
            "nodes" => nodes(value, wanted, ignored)?,
            "select" => select(value, wanted, ignored)?,
            "place" => {
                for way in value.split(':') {
                    match way {
                        "scatter" | "vscatter" => {
                            wanted.shape.tasks_per_node = wanted.shape.tasks_per_node.or(Some(1))
                        }
                        "pack" => wanted.shape.nodes = Some(1),
                        "free" | "shared" => {}
                        _ => ignored.push(way.into()),
                    }
                }
            }
            _ => ignored.push(item.into()),
        }
    }
    Ok(())
}

/// TORQUE's `2:ppn=8:gpus=1:property`.
fn nodes(text: &str, wanted: &mut Resources, ignored: &mut Vec<String>) -> Taken {
    wanted.shape.nodes = Some(1);
    for (index, part) in text.split(':').enumerate() {
        match part.split_once('=') {
            Some(("ppn", each)) => wanted.shape.tasks_per_node = count(each)?,
            Some(("gpus", each)) => wanted.gpus = Some((number(each)?, Per::Node)),
            None if index == 0 && !part.starts_with(char::is_alphabetic) => {
                wanted.shape.nodes = count(part)?
            }
            _ => ignored.push(part.into()),
        }
    }
    Ok(())
}

/// `2:ncpus=8:mpiprocs=4:mem=16gb`, where each amount is for one chunk.
fn select(text: &str, wanted: &mut Resources, ignored: &mut Vec<String>) -> Taken {
    let (mut chunks, mut cpus, mut tasks, mut memory, mut gpus) = (1, 1, 1, None, 0);
    for (index, part) in text.split(':').enumerate() {
        match part.split_once('=') {
            None if index == 0 => chunks = count(part)?.unwrap_or(1),
            Some(("ncpus", each)) => cpus = number(each)?.max(1),
            Some(("mpiprocs", each)) => tasks = number(each)?.max(1),
            Some(("mem", each)) => memory = Some(size(each)?),
            Some(("ngpus", each)) => gpus = number(each)?,
            Some(("ompthreads", _)) => {}
            _ => ignored.push(part.into()),
        }
    }
    // A chunk of several tasks has to stay on one node.
    let tasks_per_node = Some(tasks).filter(|tasks| *tasks > 1).or(wanted.shape.tasks_per_node);
    let (tasks, cores) = (Some(chunks.saturating_mul(tasks)), Some(cpus.div_ceil(tasks)));
    wanted.shape = Shape { tasks, tasks_per_node, cores, ..wanted.shape };
    wanted.memory = memory.map(|each| (each * chunks, Per::Job)).or(wanted.memory);
    if gpus > 0 {
        wanted.gpus = Some((gpus.saturating_mul(chunks), Per::Job));
    }
    Ok(())
}

fn duration(text: &str) -> Taken<Option<Span>> {
    let units = [DAY, HOUR, MINUTE, SECOND];
    values::duration(text, &[&units[3..], &units[2..], &units[1..], &units])
}

/// A word is eight bytes.
fn size(text: &str) -> Taken<Size> {
    match text.strip_suffix(['w', 'W']) {
        Some(words) => Ok(values::size(words, "B")? * 8),
        None => values::size(text, "B"),
    }
}
