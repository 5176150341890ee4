//! `#OAR`. An option's value is the rest of its line.

use downbeat_schemas::Occasion;

use super::{Dialect, Reach};
use crate::Resources;
use crate::options::{Objection, Options, Taken, UNKNOWN, refuse};
use crate::resources::{Per, Shape};
use crate::values::{HOUR, MINUTE, SECOND, count, duration, number};
use crate::wishes::{IS_HELD, NEEDS_ANOTHER_JOB, UNLIKE_NODES, Wishes};

pub const OAR: Dialect = Dialect {
    system: "OAR",
    marker: "#OAR",
    reach: Reach::Whole,
    is_indentable: false,
    is_spaceable: false,
    continues: false,
    has_long_names: false,
    take,
    joins_streams: false,
    placeholders: &[("%jobid%", "${OAR_JOB_ID}"), ("%jobname%", "${_name}")],
    sign: "OAR_NODEFILE",
    always: &[
        ("OAR_WORKDIR", "$PWD"),
        ("OAR_O_WORKDIR", "$PWD"),
        ("OAR_WORKING_DIRECTORY", "$PWD"),
        ("OAR_JOB_NAME", "$_name"),
    ],
    allocation: &[
        ("OAR_JOB_ID", "$_id"),
        ("OAR_JOBID", "$_id"),
        ("OAR_ARRAY_ID", "$DOWNBEAT_JOB"),
        ("OAR_ARRAY_INDEX", "1"),
        ("OAR_NODEFILE", "$_spool/tasks"),
        ("OAR_NODE_FILE", "$_spool/tasks"),
        ("OAR_FILE_NODES", "$_spool/tasks"),
        ("OAR_RESOURCE_FILE", "$_spool/tasks"),
    ],
    misleading: &[],
    counts: &[],
    array: &[("OAR_ARRAY_INDEX", "$_task")],
};

fn take(wishes: &mut Wishes, option: &str, words: &mut Options) -> Taken {
    let settings = &mut wishes.settings;
    match option {
        "-n" | "--name" => settings.name = Some(words.phrase()?),
        "-q" | "--queue" => settings.queue = Some(words.value()?),
        "--project" => settings.project = Some(words.value()?),
        "-l" | "--resource" if wishes.resources != Resources::default() => {
            return Err(Objection::Ignored(
                "to OAR a second `-l` is an alternative, and the first is taken",
            ));
        }
        "-l" | "--resource" => {
            let list = words.phrase()?;
            resources(&list, &mut wishes.resources, &mut wishes.ignored)?;
            if wishes.resources.shape.nodes.is_some() && !list.contains("core") {
                return Err(Objection::Ignored("it gets one core on each node; add `/core=N`"));
            }
        }
        "-O" | "--stdout" => wishes.stdout = Some(words.phrase()?),
        "-E" | "--stderr" => wishes.stderr = Some(words.phrase()?),
        "-d" | "--directory" => wishes.directory = Some(words.phrase()?),
        "--array" => wishes.array(&format!("1-{}", number(&words.value()?)?))?,
        "--notify" => notify(wishes, &words.phrase()?)?,
        "--array-param-file" => return refuse("a job file has `array: {lines: FILE}` for that"),
        "-a" | "--anterior" => return refuse(NEEDS_ANOTHER_JOB),
        "--hold" => return refuse(IS_HELD),
        _ => return Err(UNKNOWN),
    }
    Ok(())
}

/// `[END,ERROR]mail:address`. Without the list, it is sent on every occasion.
fn notify(wishes: &mut Wishes, text: &str) -> Taken {
    let (occasions, address) = text.split_once("mail:").ok_or(UNKNOWN)?;
    wishes.mail_to(address);
    for occasion in occasions.trim_matches(['[', ']', ' ']).split(',') {
        match occasion.trim() {
            "" => wishes.mail_on = Some([Occasion::Start, Occasion::End].into()),
            "RUNNING" => wishes.mail_on(Occasion::Start),
            "END" => wishes.mail_on(Occasion::End),
            "ERROR" => wishes.mail_on(Occasion::Failure),
            other => wishes.ignored.push(other.into()),
        }
    }
    Ok(())
}

/// `{property}/nodes=2/core=4,walltime=1:30`. Each level counts within the one before it.
pub fn resources(text: &str, wanted: &mut Resources, ignored: &mut Vec<String>) -> Taken {
    let (property, text) = text.split_at(text.find('}').map_or(0, |end| end + 1));
    ignored.extend(Some(property.trim().into()).filter(|_| !property.is_empty()));
    if text.contains('+') {
        return refuse(UNLIKE_NODES);
    }
    let (mut nodes, mut cores, mut within) = (None, None, 1u32);
    for level in text.split([',', '/']).map(str::trim).filter(|level| !level.is_empty()) {
        let Some((name, value)) = level.split_once('=') else {
            return refuse(format!("`{level}` is no resource; write it like `/nodes=1/core=2`"));
        };
        if name.trim() == "walltime" {
            let units = [HOUR, MINUTE, SECOND];
            wanted.walltime = duration(value, &[&units[..1], &units[..2], &units])?;
            continue;
        }
        within = within.saturating_mul(count(value)?.unwrap_or(1));
        match name.trim() {
            "nodes" | "node" | "host" | "network_address" => nodes = Some(within),
            "core" | "cores" | "resource_id" => cores = Some(within),
            "gpu" => wanted.gpus = Some((within, Per::Job)),
            _ => ignored.push(level.into()),
        }
    }
    wanted.shape = Shape { nodes, tasks: cores, ..Shape::default() };
    Ok(())
}
