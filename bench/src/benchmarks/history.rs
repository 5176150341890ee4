//! Pages, lists and statuses from a live broker that has a million jobs, all of one user.

use downbeat_api::JobQuery;
use downbeat_schemas::{JobStatus, Moment, Span};
use serde_json::{Value, json};

use crate::report::{Goal, Report};
use crate::rig::{CLIENTS, Grid, Site, Tab, User, add_history, rate, repeat, time, until};
use crate::{Options, Result};

const SITE: &str = "north";
const WAITING: usize = 100;
const FAILS_EVERY: usize = 1000;
const QUICK_ENOUGH: Goal = Goal::P99Under(50.0);

pub async fn run(options: &Options, report: &mut Report) -> Result {
    let (jobs, samples) = (options.size(1_000_000, 10_000), options.size(100, 5));
    let mut grid = Grid::new(options).await?;
    let user = grid.raise([Site::fork(SITE, 1)]).await?;
    let mut ended = vec![];
    for (name, command) in [("even", "/bin/true"), ("odd", "/bin/true"), ("rare", "/bin/false")] {
        let job = json!({"name": name, "labels": {"kind": name}, "command": [command]});
        ended.push(run_to_its_end(&user, &job).await?);
    }
    let original = |number: usize| if number % FAILS_EVERY == 1 { 2 } else { number % 2 };
    let old = add_history(&mut grid, &ended, jobs, original).await?;
    let user = grid.user(0, "broker").await?;
    user.occupy(SITE, 1).await?;
    let waiting = repeat(WAITING, async || user.submit_trivial(SITE).await).await?;
    let middle = &old[old.len() / 2];

    let long_ago = Moment::now() - Span::from_hours(40 * 24);
    for (filter, is_met) in [
        (json!({}), true),
        (json!({"active": true}), true),
        (json!({"state": "waiting"}), true),
        (json!({"state": "failed"}), true),
        (json!({"state": "lost"}), false),
        (json!({"name": "odd"}), true),
        (json!({"label": "kind=rare"}), true),
        (json!({"name": "odd", "state": "failed"}), false),
        (json!({"name": "odd", "label": "kind=even"}), false),
        (json!({"until": long_ago}), true),
        (json!({"before": middle}), true),
    ] {
        let query: JobQuery = serde_json::from_value(filter.clone())?;
        let list = async || match user.client.jobs(&query).await?.is_empty() == is_met {
            true => Err(format!("the list of {filter} is wrong").into()),
            false => Ok(()),
        };
        let times = repeat(samples, async || time(list()).await).await?;
        report.row(&format!("List of {filter}"), "ms", &times).goal(QUICK_ENOUGH);
    }

    let tab = Tab::signed_in(&user).await?;
    let fixed = [
        "/",
        "/?show=active",
        "/?show=failed",
        "/?find=odd",
        "/plan",
        "/sites",
        "/usage",
        "/submit",
    ];
    let pages = fixed.map(|path| (path, path.to_owned())).into_iter().chain([
        ("of jobs 40 days old", format!("/?before={middle}")),
        ("of an old job", format!("/jobs/{middle}")),
        ("of a waiting job", format!("/jobs/{}", waiting[WAITING - 1])),
    ]);
    for (name, path) in pages {
        let times = repeat(samples, async || time(tab.page(&path)).await).await?;
        report.row(&format!("Page {name}"), "ms", &times).goal(QUICK_ENOUGH);
    }

    for (which, ids) in [("old", &old), ("waiting", &waiting)] {
        let status = async |n: usize| Ok(user.client.status(ids[n % ids.len()].as_str()).await?);
        let rates = repeat(3, async || rate(options.size(30_000, 300), status).await).await?;
        let measure =
            format!("Statuses of {which} jobs, from {CLIENTS} clients, with {jobs} stored");
        report.row(&measure, "requests/s", &rates).goal(Goal::MedianOver(5000.0));
    }
    Ok(())
}

async fn run_to_its_end(user: &User, job: &Value) -> Result<JobStatus> {
    let id = user.submit(job).await?.id;
    until(async || {
        let job = user.client.status(id.as_str()).await?;
        if job.state.is_final() { Ok(job) } else { Err("the job does not end".into()) }
    })
    .await
}
