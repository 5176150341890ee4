//! Slurm 20.11 and later.

mod replies;
mod reservations;

use downbeat_schemas::batch::{
    Abilities, BatchAction, BatchError, BatchId, Launcher, ListedJob, Tag,
};
use downbeat_schemas::{Capacity, Size};
use serde::Deserialize;

use super::text;
use crate::driver::{
    Ask, Call, Dialect, Listing, PROCESS_CORES, Period, Programs, Reservations, Submission, Wanted,
    mebibytes, numbers,
};

const TIME: &str = "%Y-%m-%dT%H:%M:%S";

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Slurm {
    /// Such as `a100`, where a site will not hand out just any GPU.
    gpu_type: Option<String>,
}

impl Slurm {
    fn resources(&self, job: &Submission) -> Vec<String> {
        let needs = job.needs;
        let gpus = |count: u64| match &self.gpu_type {
            Some(kind) => format!("{kind}:{count}"),
            None => count.to_string(),
        };
        let each_gpus = Some(u64::from(needs.gpus)).filter(|&count| count > 0);
        let memory = |scale: &dyn Fn(u64) -> u64| {
            needs.memory.map(|each| mebibytes(Size::from_bytes(scale(each.bytes()))))
        };
        let mut words =
            vec![format!("--ntasks={}", needs.count), format!("--cpus-per-task={}", needs.cores)];
        if let Some(spread) = job.spread() {
            words.push(format!("--nodes={}", spread.nodes));
            words.push(format!("--ntasks-per-node={}", spread.processes));
            words.push(format!("--mincpus={}", spread.cores));
            let per_node = memory(&|each| each.saturating_mul(spread.processes));
            words.extend(per_node.map(|size| format!("--mem={size}M")));
            words.extend(each_gpus.map(|n| format!("--gres=gpu:{}", gpus(n * spread.processes))));
        } else {
            let per_core = memory(&|each| each.div_ceil(needs.cores.max(1).into()));
            words.extend(per_core.map(|size| format!("--mem-per-cpu={size}M")));
            words.extend(each_gpus.map(|count| format!("--gpus-per-task={}", gpus(count))));
        }
        words
    }
}

/// It keeps its heading, which tells an empty queue from a command that printed nothing.
fn squeue(user: &str, tag: Option<&Tag>) -> Listing<'static> {
    Call::new("squeue")
        .args(["--all", "--states=all", "--format=%i|%T|%r|%S|%j"])
        .option("--user", user)
        .optional("--name", tag)
        .variable("SLURM_TIME_FORMAT", "%s")
        .read_by(replies::queue)
}

impl Dialect for Slurm {
    const INHERITED: &[&str] = &["SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_CLUSTERS"];
    const RESERVED: &[&str] = &[
        "--job-name",
        "-J",
        "--time",
        "-t",
        "--ntasks",
        "-n",
        "--cpus-per-task",
        "-c",
        "--nodes",
        "-N",
        "--ntasks-per-node",
        "--mincpus",
        "--mem",
        "--mem-per-cpu",
        "--mem-per-gpu",
        "--gres",
        "--gpus",
        "-G",
        "--gpus-per-task",
        "--gpus-per-node",
        "--partition",
        "-p",
        "--account",
        "-A",
        "--qos",
        "-q",
        "--requeue",
        "--output",
        "-o",
        "--error",
        "-e",
        "--chdir",
        "-D",
        "--export",
        "--array",
        "-a",
        "--wrap",
        "--wait",
        "-W",
        "--test-only",
        "--clusters",
        "-M",
        "--uid",
        "--reservation",
    ];

    fn abilities(&self) -> Abilities {
        Abilities { hold: true, suspend: false, signal: true }
    }

    /// Counts tasks, not CPUs: a site may round up to whole nodes, but not memory or GPUs.
    fn node_list(&self, programs: &Programs) -> Option<String> {
        Some(format!(
            r#"{} show hostnames "$SLURM_JOB_NODELIST" | awk '
BEGIN {{
    groups = split(ENVIRON["SLURM_TASKS_PER_NODE"], group, ",")
    for (g = 1; g <= groups; g++) {{
        repeats = split(group[g], part, /[(x)]+/) > 1 ? part[2] : 1
        while (repeats-- > 0) tasks[++nodes] = part[1]
    }}
    even = ENVIRON["SLURM_NTASKS_PER_NODE"]
}}
{{ print $1, (even ? even : tasks[NR]) * ENVIRON["{PROCESS_CORES}"] }}'"#,
            programs.word("scontrol")
        ))
    }

    /// The step's one task on a node must have all that the job has there, and keep nothing from
    /// the job's other steps.
    fn launcher(&self, programs: &Programs) -> Option<Launcher> {
        let script = format!(
            "unset SLURM_CPUS_PER_TASK SRUN_CPUS_PER_TASK SLURM_GPUS_PER_TASK SLURM_TRES_PER_TASK; \
             exec {} --export=ALL --overlap --whole --cpu-bind=none --mpi=none --input=none \
             --kill-on-bad-exit=0 --wait=0 --ntasks-per-node=1 --nodes=\"$SLURM_JOB_NUM_NODES\" \
             --ntasks=\"$SLURM_JOB_NUM_NODES\" \"$@\"",
            programs.word("srun")
        );
        let (command, host_variable) = (text::shell_command(script), "SLURMD_NODENAME".into());
        Some(Launcher::AllNodes { command, host_variable })
    }

    /// The command's environment is small, so all of it is exported. With `NONE`, the job's own
    /// `srun` would have no `PATH`.
    fn submit(&self, job: &Submission) -> Result<Ask<'_, BatchId>, BatchError> {
        let call = Call::new("sbatch")
            .args(&job.options)
            .args(["--parsable", "--no-requeue", "--export=ALL", "--chdir=/", "--output=/dev/null"])
            .option("--job-name", job.tag)
            .option("--time", job.minutes())
            .args(self.resources(job))
            .optional("--partition", job.queue)
            .optional("--account", job.project)
            .optional("--qos", job.qos)
            .optional("--reservation", job.reservation)
            // Some versions of `srun` do not inherit `--cpus-per-task`.
            .variable("SRUN_CPUS_PER_TASK", job.needs.cores)
            .input(job.script());
        Ok(call.read_by(replies::submitted))
    }

    fn list(&self, user: &str, _: usize) -> Listing<'_> {
        squeue(user, None)
    }

    fn search(&self, user: &str, tag: &Tag) -> Listing<'_> {
        squeue(user, Some(tag))
    }

    fn history(&self, user: &str, wanted: Wanted, period: Period) -> Option<Listing<'_>> {
        let call = Call::new("sacct")
            .args(["--allocations", "--parsable2", "--format=JobIDRaw,State,JobName%64"])
            .option("--user", user)
            .option("--starttime", text::spell(period.since, TIME));
        let call = match wanted {
            Wanted::Tagged(tag) => call.option("--name", tag),
            Wanted::These(ids) => call.option("--jobs", numbers(ids)),
            Wanted::All => call,
        };
        Some(call.read_by(replies::accounts))
    }

    fn act(&self, id: &BatchId, action: BatchAction) -> Option<Call> {
        let call = match action {
            BatchAction::Cancel => Call::new("scancel"),
            BatchAction::Hold => Call::new("scontrol").arg("uhold"),
            BatchAction::Release => Call::new("scontrol").arg("release"),
            BatchAction::Signal(signal) => {
                Call::new("scancel").arg("--batch").option("--signal", signal.number())
            }
            BatchAction::Suspend | BatchAction::Resume => return None,
        };
        Some(call.arg(id))
    }

    fn workload(&self) -> Option<Ask<'_, Vec<ListedJob>>> {
        let call =
            Call::new("squeue").args(["--all", "--array", "--format=%A|%T|%r|%C|%l|%V|%S|%j"]);
        Some(call.variable("SLURM_TIME_FORMAT", "%s").read_by(replies::workload))
    }

    fn reservations(&self) -> Option<&dyn Reservations> {
        Some(self)
    }

    fn survey(&self) -> Vec<Call> {
        vec![Call::new("sinfo").args(["--noheader", "--Node", "--format=%N|%P|%a|%l|%s|%C|%m|%G"])]
    }

    fn survey_all(&self) -> Vec<Call> {
        self.survey().into_iter().map(|call| call.arg("--all")).collect()
    }

    fn capacity(&self, outputs: &[String]) -> Option<Capacity> {
        replies::capacity(outputs.first()?)
    }
}
