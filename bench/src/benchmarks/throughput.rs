//! Separately signed jobs a second, from 16 clients that share the machine with the servers.

use crate::report::{Goal, Report};
use crate::rig::{ArcCe, CLIENTS, Gram5, Grid, Sandbox, Site, concurrently, rate, repeat, time};
use crate::{Options, Result};

const UNIT: &str = "jobs/s";
const GOAL: Goal = Goal::RatioAtLeast(30.0);

pub async fn run(options: &Options, report: &mut Report) -> Result {
    let peer_jobs = options.size(6 * CLIENTS, 4);
    let (rounds, jobs) = (options.size(5, 1), options.size(500, 20));
    let (gram5, arc) = (gram5(peer_jobs).await?, arc(peer_jobs, 2 * jobs).await?);

    let mut grid = Grid::new(options).await?;
    let user = grid.raise(["free", "busy"].map(|name| Site::fork(name, CLIENTS))).await?;
    user.occupy("busy", CLIENTS).await?;
    let complete = async |_| user.run_trivial("free").await;
    // Opens the connections.
    concurrently(CLIENTS, complete).await?;

    let command = async |_| user.downbeat(&["run", "--site=free", "--", "/bin/true"]).await;
    let by_command = repeat(rounds, async || rate(jobs / 2, command).await).await?;
    report.row("Completed, a `downbeat run` each", UNIT, &by_command).beside("GRAM5", &[gram5]);
    let completed = repeat(rounds, async || rate(jobs, complete).await).await?;
    for (peer, theirs) in [("GRAM5", gram5), ("ARC", arc.completed)] {
        let row = report.row("Completed, through the API", UNIT, &completed);
        row.beside(peer, &[theirs]).goal(GOAL);
    }
    let accepted = repeat(rounds, async || user.acceptance_rate("busy", 2 * jobs).await).await?;
    let row = report.row("Accepted, to wait for a busy site", UNIT, &accepted);
    row.beside("ARC", &[arc.accepted]).goal(GOAL);
    let accepted = user.acceptance_rate("free", 2 * jobs).await?;
    report.row("Accepted, while the first run", UNIT, &[accepted]).beside("ARC", &[arc.flooded]);
    Ok(())
}

async fn gram5(jobs: usize) -> Result<f64> {
    let sandbox = Sandbox::new()?;
    let gram5 = Gram5::start(&sandbox).await?;
    gram5.run().await?;
    rate(jobs, async |_| gram5.run().await).await
}

struct Rates {
    /// Of a few, which it takes before it has begun to run any.
    accepted: f64,
    /// Of many.
    flooded: f64,
    completed: f64,
}

/// It gets all its jobs at once, which is in its favour.
async fn arc(jobs: usize, many: usize) -> Result<Rates> {
    let sandbox = Sandbox::new()?;
    let arc = ArcCe::start(&sandbox).await?;
    // Opens the connections.
    concurrently(CLIENTS, async |_| arc.submit().await).await?;
    arc.finish(CLIENTS).await?;
    let accepted = rate(jobs, async |_| arc.submit().await).await?;
    let rest = time(arc.finish(CLIENTS + jobs)).await? / 1e3;
    let flooded = rate(many, async |_| arc.submit().await).await?;
    Ok(Rates { accepted, flooded, completed: jobs as f64 / (jobs as f64 / accepted + rest) })
}
