//! One trivial job, from the start of the user's command to its exit, in turn with GRAM5.

use std::time::Duration;

use tokio::time::{Instant, sleep, sleep_until};

use crate::report::{Goal, Report};
use crate::rig::{ArcCe, Gram5, Grid, Sandbox, Site, time};
use crate::{Options, Result};

const RUN: [&str; 3] = ["run", "--", "/bin/true"];
/// Ours are short, so each of GRAM5's has several beside it.
const OURS_PER_ROUND: usize = 10;
/// Each job finds the servers idle.
const REST: Duration = Duration::from_millis(20);
const GRAM5_POLLS: Duration = Duration::from_secs(1);

pub async fn run(options: &Options, report: &mut Report) -> Result {
    let rounds = options.size(10, 1);
    let arc = arc(rounds).await?;
    let mut grid = Grid::new(options).await?;
    let gram5 = Gram5::start(&grid.sandbox).await?;
    let at_broker = grid.raise(["north", "south", "west"].map(|name| Site::fork(name, 2))).await?;
    let at_site = grid.user(0, "north").await?;
    // GRAM5's first job also starts the user's job manager.
    gram5.run().await?;
    let mut polled = Instant::now();
    at_broker.downbeat(&RUN).await?;

    let (mut globusrun, mut brokered, mut direct) = (vec![], vec![], vec![]);
    for round in 0..rounds {
        // Else our own speed would decide how long before its next poll each of its jobs comes.
        let phase = GRAM5_POLLS.mul_f64((round as f64 + 0.5) / rounds as f64);
        sleep_until(polled + GRAM5_POLLS * (polled.elapsed().as_secs() as u32 + 1) + phase).await;
        globusrun.push(time(gram5.run()).await?);
        polled = Instant::now();
        sleep(REST * 10).await;
        for _ in 0..OURS_PER_ROUND {
            for (user, samples) in [(&at_broker, &mut brokered), (&at_site, &mut direct)] {
                samples.push(time(user.downbeat(&RUN)).await?);
                sleep(REST).await;
            }
        }
    }
    for (peer, theirs) in [("GRAM5", &globusrun), ("ARC", &arc)] {
        let row = report.row("`downbeat run -- /bin/true` through the broker", "ms", &brokered);
        row.beside(peer, theirs).goal(Goal::RatioAtMost(1.0 / 20.0));
    }
    report.row("The same, directly at a gatekeeper", "ms", &direct).beside("GRAM5", &globusrun);
    Ok(())
}

/// On an open connection. It runs apart from the others, as its short timers keep a core busy.
async fn arc(rounds: usize) -> Result<Vec<f64>> {
    let sandbox = Sandbox::new()?;
    let arc = ArcCe::start(&sandbox).await?;
    let mut samples = vec![];
    for jobs in 1..=rounds + 1 {
        let job = async {
            arc.submit().await?;
            arc.finish(jobs).await
        };
        samples.push(time(job).await?);
    }
    Ok(samples.split_off(1))
}
