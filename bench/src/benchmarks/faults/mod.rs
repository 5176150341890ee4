//! A seeded campaign of faults against real servers. `docs/simulations.md` describes it.
//!
//! The `users` submit jobs of all `shapes` to a `stage`, while `blows` strike it. Afterwards the
//! `evidence` is gathered, and `check` holds it against the jobs' own `ledger`.

mod blows;
mod check;
mod evidence;
mod ledger;
mod shapes;
mod stage;
mod users;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use blows::{Blow, Fault, Striker};
use check::Case;
use fastrand::Rng;
use futures_util::future::join_all;
use stage::{FORK_CORES, Stage};
use tokio::process::Command;
use tokio::time::{Instant, sleep, timeout};
use users::Orders;

use crate::report::Report;
use crate::rig::output;
use crate::{Options, Result};

const TICK: Duration = Duration::from_millis(20);
/// The least time from one fault to the next.
const GAP: Duration = Duration::from_millis(400);
/// A fault that finds no victim for so long makes way for another.
const SEARCH: Duration = Duration::from_secs(1);
/// For the grid to come to rest, or to make any progress. It covers a reservation's lease.
const PATIENCE: Duration = Duration::from_secs(150);
const STORIES: usize = 20;

#[derive(clap::Args)]
#[command(next_help_heading = "Options of `faults`")]
pub struct Campaign {
    /// Chooses the jobs and the faults
    #[arg(long, default_value_t = 2119)]
    seed: u64,
    /// How many must be acknowledged [default: 10000, or with --quick 250]
    #[arg(long)]
    jobs: Option<usize>,
    /// How many must strike [default: 500, or with --quick 40]
    #[arg(long)]
    faults: Option<usize>,
    /// Copy the ledger and the logs to this directory
    #[arg(long, value_name = "DIR")]
    keep: Option<PathBuf>,
    #[arg(long, hide = true)]
    in_namespaces: bool,
}

/// It runs again in namespaces of its own, where it can reach no other process, disk or network.
pub async fn run(options: &Options, report: &mut Report) -> Result {
    if options.campaign.in_namespaces {
        return wage(options, report).await;
    }
    let Campaign { seed, jobs, faults, keep, .. } = &options.campaign;
    // The inner sandbox cannot remove its own mount points.
    let scratch = tempfile::Builder::new().permissions(Permissions::from_mode(0o755)).tempdir()?;
    let mut inner = Command::new("unshare");
    inner.env("TMPDIR", scratch.path());
    inner.args(["--pid", "--mount-proc", "--net", "--kill-child", "--"]);
    inner.args(["sh", "-c", "ip link set lo up && \"$@\"; exit", "sh"]);
    inner.arg(std::env::current_exe()?).args(["faults", "--in-namespaces", "--json", "--binary"]);
    inner.arg(options.binary()?).arg(format!("--seed={seed}"));
    inner.arg(format!("--jobs={}", jobs.unwrap_or(options.size(10_000, 250))));
    inner.arg(format!("--faults={}", faults.unwrap_or(options.size(500, 40))));
    inner.args(options.quick.then_some("--quick"));
    inner.args(keep.iter().map(|it| format!("--keep={}", it.display())));
    let ended = inner.stdout(Stdio::piped()).spawn()?.wait_with_output().await?;
    let told: serde_json::Value = serde_json::from_slice(&ended.stdout).unwrap_or_default();
    report.transcript = told["transcript"].as_str().map(Into::into);
    ended.status.success().then_some(()).ok_or(format!("the campaign of seed {seed} failed").into())
}

async fn wage(options: &Options, report: &mut Report) -> Result {
    if nix::unistd::getppid().as_raw() != 1 || std::process::id() > 9 {
        return Err("--in-namespaces is for the campaign's own use".into());
    }
    let (mut stage, orders) = (Stage::raise(options).await?, RefCell::default());
    let lookers =
        stage.users.iter().map(|(name, it)| users::look_on(name, it.client.clone(), &orders));
    let lookers = join_all(Vec::from_iter(lookers));
    let blows = tokio::select! {
        blows = storm(options, &mut stage, &orders) => blows?,
        _ = lookers => vec![],
    };
    let violations = judge(&stage, &orders.into_inner(), &blows, report).await;
    if let Some(keep) = &options.campaign.keep {
        fs::create_dir_all(keep)?;
        fs::write(
            keep.join("faults"),
            String::from_iter(blows.iter().map(|it| format!("{it:?}\n"))),
        )?;
        let mut copy = Command::new("sh");
        copy.args(["-c", "cd \"$0\" && cp --parents ledger *.log */log \"$1\""]);
        output(copy.arg(stage.path("")).arg(keep.canonicalize()?)).await?;
    }
    let violations = violations?;
    violations.iter().take(STORIES).for_each(|story| eprintln!("{story}\n"));
    violations.iter().skip(STORIES).for_each(|it| eprintln!("{}", it.lines().next().unwrap_or("")));
    violations.is_empty().then_some(()).ok_or(format!("{} violations", violations.len()).into())
}

/// Keeps jobs and faults in step, and returns when all is calm or nothing moves any more.
async fn storm(
    options: &Options,
    stage: &mut Stage,
    orders: &RefCell<Orders>,
) -> Result<Vec<Blow>> {
    let Campaign { seed, jobs, faults, .. } = options.campaign;
    let (jobs, faults) = (jobs.unwrap_or_default(), faults.unwrap_or_default());
    let mut dice = Rng::with_seed(seed);
    let (mut shuffler, mut striker) = (dice.fork(), Striker::new(dice.fork(), !options.quick));
    let (mut deck, mut due, mut moved) = (vec![], Instant::now(), Instant::now());
    loop {
        sleep(TICK).await;
        striker.mend(stage).await?;
        let (struck, (sent, unfinished)) = (striker.count(), {
            let mut orders = orders.borrow_mut();
            orders.collect_answers()?;
            (orders.acknowledged.len() + orders.being_submitted(), orders.unfinished())
        });
        let is_over = sent >= jobs && struck >= faults && unfinished == 0;
        if striker.is_calm() && (is_over || moved.elapsed() > PATIENCE) {
            return Ok(striker.past);
        }
        let jobs_are_behind = sent < jobs && sent * faults <= struck * jobs;
        if jobs_are_behind && unfinished < options.size(250, 60) {
            orders.borrow_mut().submit_more(&mut dice, stage)?;
        }
        if struck < faults && sent * faults >= struck * jobs && due <= Instant::now() {
            if deck.is_empty() {
                deck = Fault::deck();
                shuffler.shuffle(&mut deck);
            }
            if striker.strike(deck[0], stage).await? {
                deck.remove(0);
                (due, moved) = (Instant::now() + GAP, Instant::now());
            } else if due.elapsed() > SEARCH {
                deck.rotate_left(1);
                due = Instant::now();
                orders.borrow_mut().submit_more(&mut dice, stage)?;
            }
        }
    }
}

/// Gives the violations, each with its story.
async fn judge(
    stage: &Stage,
    orders: &Orders,
    blows: &[Blow],
    report: &mut Report,
) -> Result<Vec<String>> {
    let began = Instant::now();
    let mut violations = evidence::leftovers(stage).await?;
    while !violations.is_empty() && began.elapsed() < PATIENCE {
        sleep(SEARCH).await;
        violations = evidence::leftovers(stage).await?;
    }
    violations.iter_mut().for_each(|it| *it += " is left");
    violations.extend(evidence::log_lines(stage, "panicked"));

    let mut runs = ledger::read(&fs::read_to_string(stage.path("ledger"))?)?;
    let (mut unseen, mut counts) = (orders.acknowledged.clone(), BTreeMap::<String, usize>::new());
    let mut count = |what: String, more: usize| *counts.entry(what).or_default() += more;
    blows.iter().for_each(|blow| count(format!("fault: {:?}", blow.fault), 1));
    count("acknowledged jobs".into(), unseen.len());
    count("all faults".into(), blows.len());
    count("all processes".into(), runs.values().map(Vec::len).sum());
    for user in stage.users.values() {
        for job in evidence::all_jobs(user).await? {
            let order = users::number(&job).and_then(|number| orders.all.get(number));
            let (id, order) = (job.id.to_string(), order.ok_or("a job has a strange name")?);
            let told = evidence::about(stage, &order.spec, job).await?;
            let runs = runs.remove(&id).unwrap_or_default();
            unseen.remove(&id);
            count(format!("shape: {:?}", order.spec.shape), 1);
            count(format!("state: {}", told.gist()), 1);
            let case = Case { id: &id, order, told: &told, runs: &runs, blows };
            if let Err(why) = case.check() {
                violations.push(story(stage, &case, &why));
            }
        }
    }
    violations.extend(unseen.iter().map(|id| format!("job {id} was acknowledged, and is gone")));
    violations.extend(runs.keys().map(|id| format!("job {id} ran, and no server knows it")));
    let freed = timeout(PATIENCE / 5, evidence::check_cores_are_free(stage, FORK_CORES)).await;
    let freed = freed.unwrap_or_else(|late| Err(late.into()));
    violations.extend(freed.err().map(|why| format!("a site still holds cores: {why}")));
    report.transcript = Some(counts.iter().map(|(what, n)| format!("{n:>7}  {what}\n")).collect());
    Ok(violations)
}

fn story(stage: &Stage, case: &Case, why: &str) -> String {
    let Case { id, order, told, runs, .. } = case;
    let (spec, mut story) = (&order.spec, vec![format!("job {id}: {why}")]);
    story.push(format!("sent to {} at {}: {}", spec.server, order.sent, spec.description));
    story.push(format!("{told:?}"));
    story.extend(runs.iter().map(|run| format!("ran: {}, ended {:?}", run.line, run.ended)));
    story.extend(case.blows().take(40).map(|blow| format!("{blow:?}")));
    story.extend(evidence::log_lines(stage, id));
    story.join("\n    ")
}
