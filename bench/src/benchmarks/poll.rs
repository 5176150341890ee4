//! The batch commands that a poll costs, with few and with many jobs queued in a private Slurm.

use std::fs;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use tokio::process::Command;
use tokio::time::sleep;

use crate::report::{Goal, Report};
use crate::rig::{Grid, Sandbox, Site, checkout, concurrently, free_ports, output, repeat, until};
use crate::{Options, Result};

const SITE: &str = "cluster";
const COMMANDS: [&str; 6] = ["sacct", "sbatch", "scancel", "scontrol", "sinfo", "squeue"];
const POLL_INTERVAL: &str = "poll_interval = '2s'";
/// Seconds without a command that part one poll from the next.
const LULL: f64 = 1.0;
const POLLS: usize = 2;
const JOBS_OF_SECOND_ACCOUNT: usize = 10;
const GLANCE: Duration = Duration::from_millis(250);
/// A scheduler that does not go through the jobs after each submission.
const SLURM_SETTINGS: &str = "SchedulerParameters=defer\n";

/// It logs the uptime at its start and end, the account, and the command.
const WRAPPER: &str = r#"#!/bin/sh
read -r began _ </proc/uptime
"${0##*/}" "$@"
status=$?
read -r ended _ </proc/uptime
echo "$began $ended ${USER:-none} ${0##*/}" >>"${0%/*}/calls"
exit $status
"#;

pub async fn run(options: &Options, report: &mut Report) -> Result {
    let (few, many) = (options.size(200, 20), options.size(5000, 200));
    let with_few = measure(options, report, few).await?;
    let with_many = measure(options, report, many).await?;
    for ((measure, with_many), (_, with_few)) in with_many.iter().zip(&with_few) {
        let row = report.row(&format!("{many} queued: {measure}"), "commands", with_many);
        row.beside(&format!("{few} queued"), with_few).goal(Goal::RatioAtMost(1.0));
    }
    Ok(())
}

/// Reports the cost of queueing the jobs, and gives that of polling them.
async fn measure(
    options: &Options,
    report: &mut Report,
    jobs: usize,
) -> Result<[(&'static str, Vec<f64>); 3]> {
    let mut grid = Grid::new(options).await?;
    let accounts = repeat(2, async || grid.sandbox.account().await).await?;
    let slurm = Slurm::start_full(&grid.sandbox).await?;
    let site = Site::new(SITE, &slurm.batch_table(&grid.sandbox)?);
    grid.add_site(Site { keys: POLL_INTERVAL.into(), accounts: accounts.clone(), ..site }).await?;
    let [first, second] = [&accounts[0], &accounts[1]].map(String::as_str);

    let (user, begun) = (grid.user(0, SITE).await?, Instant::now());
    concurrently(jobs, async |_| user.submit_trivial(SITE).await).await?;
    report.row(&format!("{jobs} jobs accepted"), "s", &[begun.elapsed().as_secs_f64()]);
    slurm.await_queued(jobs).await?;
    report.row(&format!("{jobs} jobs queued in Slurm"), "s", &[begun.elapsed().as_secs_f64()]);
    let is_first = |account: &str| account == first;
    let [alone] = slurm.count_polls([&is_first]).await?;

    let user = grid.user(1, SITE).await?;
    concurrently(JOBS_OF_SECOND_ACCOUNT, async |_| user.submit_trivial(SITE).await).await?;
    slurm.await_queued(jobs + JOBS_OF_SECOND_ACCOUNT).await?;
    let is_daemon = |account: &str| account != first && account != second;
    let [one, other, survey] =
        slurm.count_polls([&|it| it == first, &|it| it == second, &is_daemon]).await?;
    slurm.await_queued(jobs + JOBS_OF_SECOND_ACCOUNT).await?;
    Ok([
        ("a poll, one account", alone),
        ("a poll, two accounts", one.iter().zip(other).map(|(one, other)| one + other).collect()),
        ("a survey of the site's load", survey),
    ])
}

struct Slurm {
    config: PathBuf,
    calls: PathBuf,
}

impl Slurm {
    /// All its nodes are reserved for root.
    async fn start_full(sandbox: &Sandbox) -> Result<Self> {
        let (directory, port) = (sandbox.path("slurm"), free_ports(5)?.to_string());
        let script = async |action| {
            let mut script = Command::new(checkout(".ci/batch/slurm.sh"));
            script.arg(action).env("BATCH_DIR", &directory).env("BATCH_PORT", &port);
            sandbox.run_script(&mut script).await
        };
        // The first start writes the configuration.
        script("start").await?;
        script("stop").await?;
        let config = directory.join("slurm.conf");
        let stock = fs::read_to_string(&config)?.replace("SchedulerParameters", "#");
        fs::write(&config, stock + SLURM_SETTINGS)?;
        let slurm = Self { config, calls: sandbox.write("calls", "", 0o666)? };
        script("start").await?;
        let reserve = "create reservation starttime=now duration=1-0 user=root nodes=ALL";
        slurm.ask("scontrol", reserve).await?;
        Ok(slurm)
    }

    fn batch_table(&self, sandbox: &Sandbox) -> Result<String> {
        let mut table = format!("adapter = 'slurm'\nenvironment.SLURM_CONF = {:?}\n", self.config);
        for name in COMMANDS {
            table += &format!("commands.{name} = {:?}\n", sandbox.write(name, WRAPPER, 0o755)?);
        }
        Ok(table)
    }

    async fn ask(&self, program: &str, arguments: &str) -> Result<String> {
        output(Command::new(program).args(arguments.split(' ')).env("SLURM_CONF", &self.config))
            .await
    }

    /// The log is watched rather than Slurm, which has enough to do.
    async fn await_queued(&self, jobs: usize) -> Result {
        let mut submitted = 0;
        while submitted < jobs {
            let progress = until(async || {
                sleep(GLANCE).await;
                match fs::read_to_string(&self.calls)?.matches(" sbatch\n").count() {
                    count if count > submitted => Ok(count),
                    count => Err(format!("only {count} of {jobs} jobs reach Slurm").into()),
                }
            });
            submitted = progress.await?;
        }
        match self.ask("squeue", "--noheader --states=PENDING --format=%i").await?.lines().count() {
            count if count == jobs => Ok(()),
            count => Err(format!("Slurm has {count} jobs queued, not {jobs}").into()),
        }
    }

    /// For each choice of account, the commands in each of its next whole polls.
    async fn count_polls<const N: usize>(
        &self,
        choices: [&dyn Fn(&str) -> bool; N],
    ) -> Result<[Vec<f64>; N]> {
        let past = fs::read_to_string(&self.calls)?.len();
        let count = async || {
            sleep(GLANCE).await;
            let log = fs::read_to_string(&self.calls)?.split_off(past);
            let bursts = choices.map(|is_chosen| bursts(&log, is_chosen));
            // The first and the last may be parts of a poll.
            if bursts.iter().any(|it| it.len() < POLLS + 2) {
                return Err(format!("too few polls; their commands were {bursts:?}").into());
            }
            Ok(bursts.map(|it| it[1..=POLLS].to_vec()))
        };
        // The slower Slurm lists, the more seldom it is asked.
        match until(&count).await {
            Err(_) => until(&count).await,
            counted => counted,
        }
    }
}

/// How many commands ran between one lull and the next.
fn bursts(log: &str, is_chosen: &dyn Fn(&str) -> bool) -> Vec<f64> {
    let read = |line: &str| -> Option<(f64, f64)> {
        let mut words = line.split(' ');
        let times = (words.next()?.parse().ok()?, words.next()?.parse().ok()?);
        is_chosen(words.next()?).then_some(times)
    };
    let calls = Vec::from_iter(log.lines().filter_map(read));
    calls
        .chunk_by(|(_, ended), (began, _)| began - ended < LULL)
        .map(|it| it.len() as f64)
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slow_command_does_not_split_its_poll() {
        let log = "1.0 4.0 a squeue\n4.1 4.2 a sacct\n5.0 5.1 b squeue\n6.0 6.1 a squeue\n";
        assert_eq!(bursts(log, &|account| account == "a"), [2.0, 1.0]);
    }
}
