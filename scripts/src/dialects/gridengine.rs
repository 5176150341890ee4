//! `#$`: Sun Grid Engine and its successors.

use downbeat_schemas::{Size, Span};

use super::{Dialect, Reach};
use crate::options::{Options, Taken, UNKNOWN, refuse};
use crate::resources::Per;
use crate::values::{self, HOUR, MINUTE, SECOND, count, least, number, posix_time, size};
use crate::wishes::{
    IS_HELD, Joined, NEEDS_ANOTHER_JOB, WHOLE_ENVIRONMENT, Wishes, rerun, without_host,
};

pub const GRID_ENGINE: Dialect = Dialect {
    system: "Grid Engine",
    marker: "#$",
    reach: Reach::Whole,
    is_indentable: false,
    is_spaceable: false,
    continues: false,
    has_long_names: true,
    take,
    joins_streams: false,
    placeholders: &[
        ("$JOB_ID", "${JOB_ID}"),
        ("$JOB_NAME", "${_name}"),
        ("$TASK_ID", "${_task}"),
        ("$HOSTNAME", "${_host}"),
        ("$USER", "$(id -un)"),
    ],
    sign: "SGE_JOB_SPOOL_DIR",
    always: &[
        ("SGE_O_WORKDIR", "$PWD"),
        ("SGE_CWD_PATH", "$PWD"),
        ("SGE_O_HOME", "$HOME"),
        ("SGE_O_HOST", "$_host"),
        ("JOB_NAME", "$_name"),
        ("SGE_TASK_ID", "undefined"),
    ],
    allocation: &[("JOB_ID", "$DOWNBEAT_JOB"), ("QUEUE", "$_queue"), ("TMPDIR", "$_spool")],
    misleading: &[],
    counts: &[
        ("NSLOTS", "$((_tasks * _cores))"),
        ("NHOSTS", "$_nodes"),
        (
            "PE_HOSTFILE",
            r#"$(_hosts '{print $2, $1 * cores, "all.q@" $2, "UNDEFINED"}' > "$_spool/pe"; echo "$_spool/pe")"#,
        ),
    ],
    array: &[
        ("SGE_TASK_ID", "$_task"),
        ("SGE_TASK_FIRST", "$_first"),
        ("SGE_TASK_LAST", "$_last"),
        ("SGE_TASK_STEPSIZE", "$_step"),
    ],
};

/// Sites name their parallel environments. One with such a word in its name keeps to one node.
const ONE_NODE: [&str; 7] = ["smp", "omp", "openmp", "thread", "shared", "shm", "serial"];

fn take(wishes: &mut Wishes, option: &str, words: &mut Options) -> Taken {
    let settings = &mut wishes.settings;
    match option {
        "-N" => settings.name = Some(words.value()?),
        "-P" | "-A" => settings.project = Some(words.value()?),
        "-ar" => settings.batch_reservation = Some(words.value()?),
        "-q" => match words.value()? {
            choice if choice.contains([',', '*', '@']) => return Err(UNKNOWN),
            queue => settings.queue = Some(queue),
        },
        "-a" => settings.start_after = posix_time(&wishes.submission.clock, &words.value()?)?,
        "-pe" => {
            let environment = words.value()?.to_ascii_lowercase();
            let is_threaded = ONE_NODE.iter().any(|word| environment.contains(word));
            wishes.resources.shape.nodes =
                (is_threaded && !environment.contains("mpi")).then_some(1);
            wishes.resources.shape.tasks = least(&words.value()?, '-')?;
        }
        "-l" => resources(wishes, &words.phrase()?)?,
        "-o" => wishes.stdout = without_host(words.value()?),
        "-e" => wishes.stderr = without_host(words.value()?),
        "-i" => wishes.stdin = without_host(words.value()?),
        "-j" => wishes.joined = words.value()?.starts_with(['y', 'Y']).then_some(Joined::Stdout),
        "-wd" => wishes.directory = Some(words.value()?),
        "-S" => (wishes.shell, wishes.overrules_shebang) = (without_host(words.value()?), true),
        "-t" => wishes.array(&words.value()?)?,
        "-tc" => wishes.max_running = count(&words.value()?)?,
        "-v" => wishes.variables(&words.value()?)?,
        "-m" => wishes.mail_letters(&words.value()?),
        "-M" => wishes.mail_to(&words.value()?),
        "-r" => rerun(&words.value()?)?,
        "-cwd" | "-hard" => {}
        "-V" => return Err(WHOLE_ENVIRONMENT),
        "-hold_jid" | "-hold_jid_ad" => return refuse(NEEDS_ANOTHER_JOB),
        "-h" => return refuse(IS_HELD),
        _ => return Err(UNKNOWN),
    }
    Ok(())
}

fn resources(wishes: &mut Wishes, list: &str) -> Taken {
    let wanted = &mut wishes.resources;
    for item in values::items(list)? {
        match item.split_once('=').unwrap_or((item, "1")) {
            ("h_rt", time) => wanted.walltime = duration(time)?,
            ("h_cpu", time) => wanted.cpu_time = duration(time)?.map(|time| (time, Per::Task)),
            (
                "h_vmem" | "h_rss" | "h_data" | "mem" | "mem_free" | "m_mem_free" | "virtual_free",
                each,
            ) => {
                let before = wanted.memory.map_or(Size::ZERO, |(size, _)| size);
                wanted.memory = Some((before.max(size(each, "B")?), Per::Task));
            }
            ("gpu" | "gpus", amount) if number(amount).is_ok() => {
                wanted.gpus = Some((number(amount)?, Per::Node))
            }
            _ => wishes.ignored.push(item.into()),
        }
    }
    Ok(())
}

/// A field may be empty, as in `1::`.
fn duration(text: &str) -> Taken<Option<Span>> {
    let is_clock = text.contains(':');
    let fields =
        text.split(':').map(|field| if is_clock && field.is_empty() { "0" } else { field });
    values::duration(&fields.collect::<Vec<_>>().join(":"), &[&[SECOND], &[HOUR, MINUTE, SECOND]])
}
