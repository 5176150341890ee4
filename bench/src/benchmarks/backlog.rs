//! A broker with 100 sites, a million ended jobs and 100,000 waiting, beside one with two sites and none.

use downbeat_api::JobQuery;
use downbeat_schemas::{JobId, JobState};
use serde_json::{Value, json};

use crate::report::{Goal, Report};
use crate::rig::{CLIENTS, Grid, Site, User, add_history, concurrently, rate, repeat, time};
use crate::{Options, Result};

const KEPT_UP: Goal = Goal::RatioAtLeast(0.8);
const AS_QUICK: Goal = Goal::RatioAtMost(1.25);
const SMALL: Goal = Goal::MedianUnder(500.0);
/// So that there are some to list, and to ask about.
const FEW: usize = 200;

struct Figure {
    measure: &'static str,
    unit: &'static str,
    samples: Vec<f64>,
    goal: Option<Goal>,
}

pub async fn run(options: &Options, report: &mut Report) -> Result {
    let (sites, ended) = (options.size(100, 40), options.size(1_000_000, 10_000));
    let waiting = options.size(100_000, 3000);
    let empty = {
        let (_grid, user) = raise(options, 2).await?;
        let jobs = add_waiting(&user, FEW).await?;
        measure(options, &user, &jobs).await?
    };

    let (mut grid, user) = raise(options, sites).await?;
    let original = user.submit_trivial("free").await?;
    user.finish(&original).await?;
    let original = user.client.status(original.as_str()).await?;
    add_history(&mut grid, &[original], ended, |_| 0).await?;
    let user = grid.user(0, "broker").await?;
    let jobs = add_waiting(&user, waiting).await?;
    let loaded = measure(options, &user, &jobs).await?;
    let load = format!("{sites} sites, {ended} ended, {waiting} waiting");
    for (Figure { measure, unit, samples, goal }, empty) in loaded.into_iter().zip(empty) {
        let row = report.row(measure, unit, &samples).beside("empty", &empty.samples);
        goal.map(|goal| row.goal(goal));
    }
    let peak = grid.server("broker")?.peak_memory()?;
    report.row(&format!("The broker's peak RSS: {load}"), "MB", &[peak]).goal(SMALL);

    let (mut restarts, mut peaks) = (vec![], vec![]);
    for _ in 0..options.size(3, 1) {
        grid.server("broker")?.kill().await?;
        let restart = time(async {
            grid.server("broker")?.start_again().await?;
            let user = grid.user(0, "broker").await?;
            user.check_state(&jobs[0], JobState::Waiting).await?;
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

async fn add_waiting(user: &User, count: usize) -> Result<Vec<JobId>> {
    concurrently(count, async |number| Ok(user.submit(&for_any_busy_site(number)).await?.id)).await
}

async fn measure(options: &Options, user: &User, waiting: &[JobId]) -> Result<Vec<Figure>> {
    let (samples, rounds) = (options.size(100, 3), options.size(5, 1));
    let (jobs, tasks) = (options.size(400, 20), options.size(5000, 100));
    let mut figures = vec![];
    let mut note =
        |measure, unit, goal, samples| figures.push(Figure { measure, unit, samples, goal });
    let complete = async |_| user.run_trivial("free").await;
    // Opens the connections.
    concurrently(CLIENTS, complete).await?;

    let timed = async |arguments: &[&str]| time(user.downbeat(arguments)).await;
    let named = repeat(samples, async || timed(&["run", "--site=free", "/bin/true"]).await).await?;
    note("One job, submit to done", "ms", Some(AS_QUICK), named);
    let unnamed = repeat(samples, async || timed(&["run", "/bin/true"]).await).await?;
    note("The same, for any site", "ms", None, unnamed);
    let completed = repeat(rounds, async || rate(jobs, complete).await).await?;
    note("Completed, through the API", "jobs/s", Some(KEPT_UP), completed);
    let array = ["run", "--site=free", "--array", &format!("1-{tasks}"), "/bin/true"];
    let tasks = repeat(rounds, async || Ok(tasks as f64 * 1e3 / timed(&array).await?)).await?;
    note("Array tasks", "tasks/s", Some(KEPT_UP), tasks);

    let mut spaced = waiting.iter().step_by(waiting.len() / samples).cycle();
    let status = async || {
        time(user.check_state(spaced.next().ok_or("no job waits")?, JobState::Waiting)).await
    };
    note("The status of a waiting job", "ms", None, repeat(samples, status).await?);
    let list = async || time(async { Ok(user.client.jobs(&JobQuery::active()).await?) }).await;
    note("A list of 100 waiting jobs", "ms", None, repeat(samples, list).await?);

    let accepted = repeat(rounds, async || user.acceptance_rate("busy1", 2 * jobs).await).await?;
    note("Accepted, for a busy site", "jobs/s", Some(KEPT_UP), accepted);
    let for_any_site = async || {
        let signed = (0..2 * jobs).map(|number| user.sign(&for_any_busy_site(number)));
        let signed = signed.collect::<Result<Vec<_>>>()?;
        rate(signed.len(), async |index| Ok(user.client.submit(&signed[index]).await?)).await
    };
    note("The same, for any site", "jobs/s", None, repeat(rounds, for_any_site).await?);
    Ok(figures)
}
