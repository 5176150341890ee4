//! `#BSUB`.

use downbeat_schemas::{Moment, Occasion, Size, Span};

use super::{Dialect, Reach};
use crate::options::{Objection, Options, Taken, UNKNOWN, refuse};
use crate::resources::Per;
use crate::values::{self, HOUR, MINUTE, count, least, next_time, number};
use crate::wishes::{
    IS_HELD, IS_INTERACTIVE, NEEDS_ANOTHER_JOB, RERUN, STAGES_FILES, WHOLE_ENVIRONMENT, Wishes,
};

pub const LSF: Dialect = Dialect {
    system: "LSF",
    marker: "#BSUB",
    reach: Reach::Whole,
    is_indentable: true,
    is_spaceable: true,
    continues: true,
    has_long_names: true,
    take,
    joins_streams: true,
    placeholders: &[("%J", "${LSB_JOBID}"), ("%I", "${_task}")],
    sign: "LSB_JOBID",
    always: &[("LS_SUBCWD", "$PWD"), ("LSB_JOBNAME", "$_name"), ("LSB_JOBINDEX", "$_task")],
    allocation: &[("LSB_JOBID", "$DOWNBEAT_JOB"), ("LSB_QUEUE", "$_queue")],
    misleading: &[],
    counts: &[
        ("LSB_DJOB_NUMPROC", "$_tasks"),
        ("LSB_MAX_NUM_PROCESSORS", "$_tasks"),
        ("LSB_DJOB_HOSTFILE", "$_spool/tasks"),
        // LSF too leaves this empty where it would be long.
        ("LSB_HOSTS", r#"$([ $_tasks -gt 1000 ] || paste -sd' ' "$_spool/tasks")"#),
        ("LSB_MCPU_HOSTS", r#"$(_hosts '{print $2, $1}' | paste -sd' ' -)"#),
    ],
    array: &[("LSB_JOBINDEX_END", "$_last"), ("LSB_JOBINDEX_STEP", "$_step")],
};

fn take(wishes: &mut Wishes, option: &str, words: &mut Options) -> Taken {
    let (settings, wanted) = (&mut wishes.settings, &mut wishes.resources);
    match option {
        "-J" => name(wishes, &words.value()?)?,
        "-P" => settings.project = Some(words.value()?),
        "-U" => settings.batch_reservation = Some(words.value()?),
        "-q" => {
            let list = words.value()?;
            let mut queues = list.split_whitespace().map(String::from);
            settings.queue = queues.next();
            wishes.ignored.extend(queues);
        }
        "-b" => wishes.settings.start_after = time(wishes, &words.value()?)?,
        "-t" => wishes.settings.deadline = time(wishes, &words.value()?)?,
        "-n" => wanted.shape.tasks = least(&words.value()?, ',')?,
        "-nnodes" => wanted.shape.nodes = count(&words.value()?)?,
        "-W" => wanted.walltime = duration(&words.value()?)?,
        "-c" => wanted.cpu_time = duration(&words.value()?)?.map(|time| (time, Per::Job)),
        "-M" => memory(wishes, &words.value()?)?,
        "-R" => requirements(wishes, &words.phrase()?)?,
        "-gpu" => {
            wanted.gpus = Some((1, Per::Node));
            for part in words.value()?.split(':') {
                match part.strip_prefix("num=").map(|it| it.split_once('/').unwrap_or((it, ""))) {
                    Some((amount, "task")) => wanted.gpus = Some((number(amount)?, Per::Task)),
                    Some((amount, _)) => wanted.gpus = Some((number(amount)?, Per::Node)),
                    None => wishes.ignored.push(part.into()),
                }
            }
        }
        "-o" | "-oo" => wishes.stdout = Some(words.value()?),
        "-e" | "-eo" => wishes.stderr = Some(words.value()?),
        "-i" | "-is" => wishes.stdin = Some(words.value()?),
        "-cwd" => wishes.directory = Some(words.value()?),
        "-env" => match words.value()?.as_str() {
            "none" => {}
            "all" => return Err(WHOLE_ENVIRONMENT),
            list => {
                let named =
                    list.strip_prefix("all,").inspect(|_| wishes.ignored.push("all".into()));
                wishes.variables(named.unwrap_or(list))?;
            }
        },
        "-u" => wishes.mail_to(&words.value()?),
        "-B" => wishes.mail_on(Occasion::Start),
        "-N" => wishes.mail_on(Occasion::End),
        "-Ne" => wishes.mail_on(Occasion::Failure),
        "-rn" => {}
        "-r" => return Err(RERUN),
        "-w" => return refuse(NEEDS_ANOTHER_JOB),
        "-H" => return refuse(IS_HELD),
        "-I" | "-Ip" | "-Is" => return refuse(IS_INTERACTIVE),
        "-E" | "-Ep" => return refuse("put that command in the script"),
        "-f" => return refuse(STAGES_FILES),
        _ => return Err(UNKNOWN),
    }
    Ok(())
}

/// `name`, or `name[1-100]%10` for an array.
fn name(wishes: &mut Wishes, text: &str) -> Taken {
    let (name, tasks) = text.split_once('[').unwrap_or((text, ""));
    wishes.settings.name = Some(name.into()).filter(|_| !name.is_empty());
    if tasks.is_empty() { Ok(()) } else { wishes.array(&tasks.replacen(']', "", 1)) }
}

/// Sections such as `span[hosts=1] rusage[mem=4GB]`.
fn requirements(wishes: &mut Wishes, text: &str) -> Taken {
    for section in text.split_inclusive(']').map(str::trim).filter(|it| !it.is_empty()) {
        let Some((kind @ ("span" | "rusage"), items)) =
            section.trim_end_matches(']').split_once('[')
        else {
            wishes.ignored.push(section.into());
            continue;
        };
        for item in items.split([':', ',']).map(str::trim) {
            match (kind, item.split_once('=')) {
                ("span", Some(("hosts", "1"))) => wishes.resources.shape.nodes = Some(1),
                ("span", Some(("ptile", each))) => {
                    wishes.resources.shape.tasks_per_node = count(each)?
                }
                ("rusage", Some(("mem", size))) if memory(wishes, size).is_ok() => {}
                _ => wishes.ignored.push(item.into()),
            }
        }
    }
    Ok(())
}

/// A reservation and a limit are one thing here, so the larger counts.
fn memory(wishes: &mut Wishes, text: &str) -> Taken {
    if number(text).is_ok() {
        return Err(Objection::Ignored("each LSF site has its own unit; write it like `4GB`"));
    }
    let before = wishes.resources.memory.map_or(Size::ZERO, |(size, _)| size);
    wishes.resources.memory = Some((before.max(values::size(text, "")?), Per::Task));
    Ok(())
}

fn duration(text: &str) -> Taken<Option<Span>> {
    values::duration(text, &[&[MINUTE], &[HOUR, MINUTE]])
}

/// `[[[year:]month:]day:]hour:minute`.
fn time(wishes: &Wishes, text: &str) -> Taken<Option<Moment>> {
    next_time(&wishes.submission.clock, &text.split(':').map(number).collect::<Taken<Vec<_>>>()?, 0)
}
