//! `#SBATCH`.

use downbeat_schemas::jobfile::Clock;
use downbeat_schemas::{Moment, Occasion, Span};

use super::{Dialect, Reach};
use crate::options::{Objection, Options, Taken, UNKNOWN, refuse};
use crate::resources::Per;
use crate::values::{self, DAY, HOUR, MINUTE, SECOND, count, least, next_time, number, size};
use crate::wishes::{IS_HELD, NEEDS_ANOTHER_JOB, RERUN, WHOLE_ENVIRONMENT, Wishes};

pub const SLURM: Dialect = Dialect {
    system: "Slurm",
    marker: "#SBATCH",
    reach: Reach::Head,
    is_indentable: false,
    is_spaceable: false,
    continues: false,
    has_long_names: false,
    take,
    joins_streams: true,
    placeholders: &[
        ("%%", "%"),
        ("%j", "${SLURM_JOB_ID}"),
        ("%J", "${SLURM_JOB_ID}"),
        ("%A", "${SLURM_ARRAY_JOB_ID:-$SLURM_JOB_ID}"),
        ("%a", "${_task}"),
        ("%2a", "$(printf %02d $_task)"),
        ("%3a", "$(printf %03d $_task)"),
        ("%4a", "$(printf %04d $_task)"),
        ("%5a", "$(printf %05d $_task)"),
        ("%x", "${_name}"),
        ("%u", "$(id -un)"),
        ("%N", "${_host}"),
        ("%n", "0"),
        ("%t", "0"),
        ("%s", "batch"),
    ],
    sign: "SLURM_JOB_ID",
    always: &[
        ("SLURM_SUBMIT_DIR", "$PWD"),
        ("SLURM_SUBMIT_HOST", "$_host"),
        ("SLURM_JOB_NAME", "$_name"),
    ],
    allocation: &[
        ("SLURM_JOB_ID", "$_id"),
        ("SLURM_JOB_PARTITION", "$_queue"),
        ("SLURM_JOB_NODELIST", r#"$(uniq "$_spool/tasks" | paste -sd, -)"#),
        ("SLURM_JOB_NUM_NODES", "$_nodes"),
        ("SLURM_NNODES", "$_nodes"),
        ("SLURM_CPUS_ON_NODE", "$((_tasks_here * _cores))"),
        ("SLURM_JOB_CPUS_PER_NODE", r#"$(_hosts '{print $1 * cores}' | paste -sd, -)"#),
        ("SLURM_PROCID", "0"),
        ("SLURMD_NODENAME", "$_host"),
    ],
    misleading: &[
        ("SLURM_JOBID", "$_id"),
        ("SLURM_NODELIST", r#"$(uniq "$_spool/tasks" | paste -sd, -)"#),
    ],
    counts: &[
        ("SLURM_NTASKS", "$_tasks"),
        ("SLURM_NPROCS", "$_tasks"),
        ("SLURM_NTASKS_PER_NODE", "$_tasks_here"),
        ("SLURM_TASKS_PER_NODE", r#"$(_hosts '{print $1}' | paste -sd, -)"#),
        ("SLURM_CPUS_PER_TASK", "$_cores"),
    ],
    array: &[
        ("SLURM_ARRAY_JOB_ID", "$DOWNBEAT_JOB"),
        ("SLURM_ARRAY_TASK_ID", "$_task"),
        ("SLURM_ARRAY_TASK_MIN", "$_first"),
        ("SLURM_ARRAY_TASK_MAX", "$_last"),
        ("SLURM_ARRAY_TASK_STEP", "$_step"),
        ("SLURM_ARRAY_TASK_COUNT", "$_length"),
    ],
};

/// The long options that are known here, since `sbatch` takes any start that only one has.
const NAMES: &str = "account array begin chdir cpus-per-task deadline dependency error export gpus \
    gpus-per-node gpus-per-task gres hold input job-name mail-type mail-user mem mem-per-cpu \
    no-requeue nodes ntasks ntasks-per-node output partition requeue reservation time";

fn take(wishes: &mut Wishes, option: &str, words: &mut Options) -> Taken {
    let (settings, wanted) = (&mut wishes.settings, &mut wishes.resources);
    match in_full(option) {
        "-J" | "job-name" => settings.name = Some(words.value()?),
        "-A" | "account" => settings.project = Some(words.value()?),
        "-p" | "partition" => {
            let list = words.value()?;
            let mut queues = list.split(',').map(String::from);
            settings.queue = queues.next();
            wishes.ignored.extend(queues);
        }
        "reservation" => settings.batch_reservation = Some(words.value()?),
        "-b" | "begin" => settings.start_after = time(&wishes.submission.clock, &words.value()?)?,
        "deadline" => settings.deadline = time(&wishes.submission.clock, &words.value()?)?,
        "-t" | "time" => wanted.walltime = duration(&words.value()?)?,
        "-N" | "nodes" => wanted.shape.nodes = least(&words.value()?, '-')?,
        "-n" | "ntasks" => wanted.shape.tasks = count(&words.value()?)?,
        "ntasks-per-node" | "tasks-per-node" => {
            wanted.shape.tasks_per_node = count(&words.value()?)?
        }
        "-c" | "cpus-per-task" => wanted.shape.cores = count(&words.value()?)?,
        "mem" => match size(&words.value()?, "M")? {
            size if size.bytes() == 0 => return Err(Objection::Ignored("say how much memory")),
            size => wanted.memory = Some((size, Per::Node)),
        },
        "mem-per-cpu" => wanted.memory = Some((size(&words.value()?, "M")?, Per::Core)),
        "-G" | "gpus" => gpus(wishes, &words.value()?, Per::Job)?,
        "gpus-per-node" => gpus(wishes, &words.value()?, Per::Node)?,
        "gpus-per-task" => gpus(wishes, &words.value()?, Per::Task)?,
        "gres" => {
            for item in words.value()?.split(',') {
                match item.split_once(':').unwrap_or((item, "1")) {
                    ("gpu", amount) => gpus(wishes, amount, Per::Node)?,
                    _ => wishes.ignored.push(item.into()),
                }
            }
        }
        "-o" | "output" => wishes.stdout = Some(words.value()?),
        "-e" | "error" => wishes.stderr = Some(words.value()?),
        "-i" | "input" => wishes.stdin = Some(words.value()?),
        "-D" | "chdir" | "workdir" => wishes.directory = Some(words.value()?),
        "-a" | "array" => wishes.array(&words.value()?)?,
        "export" => export(wishes, &words.value()?)?,
        "mail-user" => wishes.mail_to(&words.value()?),
        "mail-type" => mail(wishes, &words.value()?),
        "no-requeue" => {}
        "requeue" => return Err(RERUN),
        "-d" | "dependency" => return refuse(NEEDS_ANOTHER_JOB),
        "-H" | "hold" => return refuse(IS_HELD),
        _ => return Err(UNKNOWN),
    }
    Ok(())
}

fn in_full(option: &str) -> &str {
    let Some(start) = option.strip_prefix("--") else { return option };
    let mut names = NAMES.split(' ').filter(|name| name.starts_with(start));
    match (names.next(), names.next()) {
        (Some(only), None) => only,
        _ => start,
    }
}

/// `[type:]number`, or a type alone.
fn gpus(wishes: &mut Wishes, text: &str, per: Per) -> Taken {
    let (kind, amount) = match text.rsplit_once(':') {
        Some(halves) => halves,
        None if text.starts_with(char::is_alphabetic) => (text, "1"),
        None => ("", text),
    };
    wishes.ignored.extend(Some(kind.into()).filter(|_| !kind.is_empty()));
    wishes.resources.gpus = Some((number(amount)?, per));
    Ok(())
}

fn export(wishes: &mut Wishes, list: &str) -> Taken {
    let (first, rest) = list.split_once(',').unwrap_or((list, ""));
    match first.to_ascii_uppercase().as_str() {
        "NONE" | "NIL" if rest.is_empty() => Ok(()),
        "ALL" if rest.is_empty() => Err(WHOLE_ENVIRONMENT),
        "ALL" => {
            wishes.ignored.push(first.into());
            wishes.variables(rest)
        }
        _ => wishes.variables(list),
    }
}

fn mail(wishes: &mut Wishes, list: &str) {
    for kind in list.split(',') {
        match kind.parse() {
            Ok(occasion) => wishes.mail_on(occasion),
            Err(_) if kind.eq_ignore_ascii_case("all") => {
                wishes.mail_on = Some([Occasion::Start, Occasion::End].into());
            }
            Err(_) if kind.eq_ignore_ascii_case("none") => wishes.mail_on = None,
            Err(_) => wishes.ignored.push(kind.into()),
        }
    }
}

fn duration(text: &str) -> Taken<Option<Span>> {
    if ["unlimited", "infinite"].contains(&text.to_ascii_lowercase().as_str()) {
        return Ok(None);
    }
    let units = [DAY, HOUR, MINUTE, SECOND];
    match text.split_once('-') {
        Some((days, rest)) => {
            values::duration(&format!("{days}:{rest}"), &[&units[..2], &units[..3], &units])
        }
        None => values::duration(text, &[&[MINUTE], &units[2..], &units[1..]]),
    }
}

/// `now+90`, `now+2hours`, `18:00`, `2030-01-31` or `2030-01-31T18:00`.
fn time(clock: &Clock, text: &str) -> Taken<Option<Moment>> {
    if let Some(delay) = text.strip_prefix("now+") {
        return Ok(values::duration(delay, &[&[SECOND]])?.map(|delay| clock.now + delay));
    }
    let fields: Result<Vec<u32>, _> = text.split(':').map(str::parse).collect();
    match fields.as_deref() {
        _ if text == "now" => Ok(None),
        Ok([hour, minute]) => next_time(clock, &[*hour, *minute], 0),
        Ok([hour, minute, second]) => next_time(clock, &[*hour, *minute], *second),
        _ => clock
            .read(&format!("{text}T00:00"))
            .or_else(|_| clock.read(text))
            .map(Some)
            .or_else(refuse),
    }
}
