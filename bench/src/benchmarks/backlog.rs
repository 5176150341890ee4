//! A broker with 100 sites, a million ended jobs and 100,000 waiting, beside one with two sites and none.

use downbeat_api::JobQuery;
use downbeat_schemas::{JobId, JobState};
use serde_json::{Value, json};

use crate::report::{Goal, Report};
use crate::rig::{CLIENTS, Grid, Site, User, add_history, concurrently, rate, time};
use crate::{Options, Result};

const KEPT_UP: Goal = Goal::RatioAtLeast(0.8);
const AS_QUICK: Goal = Goal::RatioAtMost(1.25);
const SMALL: Goal = Goal::MedianUnder(500.0);
/// So that there are some to list, and to ask about.
const FEW: usize = 200;

/// A broker's user, and the jobs that wait there.
struct Side {
    user: User,
    waiting: Vec<JobId>,
}

pub async fn run(options: &Options, report: &mut Report) -> Result {
    let (sites, ended) = (options.size(100, 40), options.size(1_000_000, 10_000));
    let waiting = options.size(100_000, 3000);
    let (mut grid, user) = raise(options, sites).await?;
    let original = user.submit_trivial("free").await?;
    user.finish(&original).await?;
    let original = user.client.status(original.as_str()).await?;
    add_history(&mut grid, &[original], ended, |_| 0).await?;
    let crowded = add_waiting(grid.user(0, "broker").await?, waiting).await?;
    let (_small_grid, user) = raise(options, 2).await?;
    compare(options, report, [&crowded, &add_waiting(user, FEW).await?]).await?;
    let load = format!("{sites} sites, {ended} ended, {waiting} waiting");
    let peak = grid.server("broker")?.peak_memory()?;
    report.row(&format!("The broker's peak RSS: {load}"), "MB", &[peak]).goal(SMALL);

    let (mut restarts, mut peaks) = (vec![], vec![]);
    for _ in 0..options.size(3, 1) {
        grid.server("broker")?.kill().await?;
        let restart = time(async {
            grid.server("broker")?.start_again().await?;
            let user = grid.user(0, "broker").await?;
            user.check_state(&crowded.waiting[0], JobState::Waiting).await?;
            user.run_trivial("free").await
        });
        restarts.push(restart.await? / 1e3);
        peaks.push(grid.server("broker")?.peak_memory()?);
    }
    let measure = "From `kill -9` until all sites are linked and a new job has run";
    report.row(measure, "s", &restarts).goal(Goal::MedianUnder(5.0));
    report.row("The broker's peak RSS after that", "MB", &peaks).goal(SMALL);
    Ok(())
}

/// One site is free. The others are full, and have the software that the waiting jobs need.
async fn raise(options: &Options, sites: usize) -> Result<(Grid, User)> {
    let busy = Vec::from_iter((1..sites).map(|number| format!("busy{number}")));
    let site =
        |name: &String| Site { keys: "software.model = ''".into(), ..Site::fork(name, CLIENTS) };
    let mut grid = Grid::new(options).await?;
    let user = grid.raise(busy.iter().map(site).chain([Site::fork("free", CLIENTS)])).await?;
    concurrently(busy.len(), async |index| user.fill(&busy[index], CLIENTS).await).await?;
    Ok((grid, user))
}

/// It names no site, so its signature names them all.
fn for_any_busy_site(number: usize) -> Value {
    json!({
        "name": format!("case-{number}"),
        "command": ["model", "--case", number.to_string()],
        "software": ["model"],
        "cores": 1 << (number % 4),
        "walltime": format!("{}h", 1 + number % 7),
    })
}

async fn add_waiting(user: User, count: usize) -> Result<Side> {
    let submit = async |number| Ok(user.submit(&for_any_busy_site(number)).await?.id);
    Ok(Side { waiting: concurrently(count, submit).await?, user })
}

/// Each sample is taken at both in turn, since a machine's speed drifts by more than they differ.
async fn in_turn(
    [crowded, empty]: [&Side; 2],
    count: usize,
    sample: impl AsyncFn(&Side, usize) -> Result<f64>,
) -> Result<[Vec<f64>; 2]> {
    let mut samples = [vec![], vec![]];
    for number in 0..count {
        samples[0].push(sample(crowded, number).await?);
        samples[1].push(sample(empty, number).await?);
    }
    Ok(samples)
}

async fn compare(options: &Options, report: &mut Report, sides: [&Side; 2]) -> Result {
    let (samples, rounds) = (options.size(100, 3), options.size(9, 1));
    let (jobs, tasks) = (options.size(400, 20), options.size(5000, 100));
    let mut note = |measure, unit, goal: Option<Goal>, [crowded, empty]: [Vec<f64>; 2]| {
        let row = report.row(measure, unit, &crowded).beside("empty", &empty);
        goal.map(|goal| row.goal(goal));
    };
    let complete =
        async |it: &Side, jobs| rate(jobs, async |_| it.user.run_trivial("free").await).await;
    // Opens the connections.
    in_turn(sides, 1, async |it, _| complete(it, CLIENTS).await).await?;

    let timed = async |it: &Side, arguments: &[&str]| time(it.user.downbeat(arguments)).await;
    let named = async |it: &Side, _| timed(it, &["run", "--site=free", "/bin/true"]).await;
    note("One job, submit to done", "ms", Some(AS_QUICK), in_turn(sides, samples, named).await?);
    let unnamed = async |it: &Side, _| timed(it, &["run", "/bin/true"]).await;
    note("The same, for any site", "ms", None, in_turn(sides, samples, unnamed).await?);
    let completed = in_turn(sides, rounds, async |it, _| complete(it, jobs).await).await?;
    note("Completed, through the API", "jobs/s", Some(KEPT_UP), completed);
    let array = ["run", "--site=free", "--array", &format!("1-{tasks}"), "/bin/true"];
    let array = async |it: &Side, _| Ok(tasks as f64 * 1e3 / timed(it, &array).await?);
    note("Array tasks", "tasks/s", Some(KEPT_UP), in_turn(sides, rounds, array).await?);

    let status = async |it: &Side, number| {
        let job = &it.waiting[number * it.waiting.len() / samples];
        time(it.user.check_state(job, JobState::Waiting)).await
    };
    note("The status of a waiting job", "ms", None, in_turn(sides, samples, status).await?);
    let list = async |it: &Side, _| {
        time(async { Ok(it.user.client.jobs(&JobQuery::active()).await?) }).await
    };
    note("A list of 100 waiting jobs", "ms", None, in_turn(sides, samples, list).await?);

    let accept = async |it: &Side, _| it.user.acceptance_rate("busy1", 2 * jobs).await;
    note(
        "Accepted, for a busy site",
        "jobs/s",
        Some(KEPT_UP),
        in_turn(sides, rounds, accept).await?,
    );
    let for_any_site = async |Side { user, .. }: &Side, _| {
        let signed = (0..2 * jobs).map(|number| user.sign(&for_any_busy_site(number)));
        let signed = signed.collect::<Result<Vec<_>>>()?;
        rate(signed.len(), async |index| Ok(user.client.submit(&signed[index]).await?)).await
    };
    note("The same, for any site", "jobs/s", None, in_turn(sides, rounds, for_any_site).await?);
    Ok(())
}
