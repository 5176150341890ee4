//! The stock `globusrun`, against GRAM5 and against a gatekeeper that stands in its place.

use std::time::Duration;

use tokio::time::sleep;

use crate::report::{Goal, Report};
use crate::rig::{CLIENTS, Gram5, Grid, rate, repeat, time};
use crate::{Options, Result};

/// Ours are short, so each of GRAM5's has several beside it.
const OURS_PER_ROUND: usize = 10;
/// Each job finds the server idle.
const REST: Duration = Duration::from_millis(20);

pub async fn run(options: &Options, report: &mut Report) -> Result {
    let mut grid = Grid::new(options).await?;
    let gram5 = Gram5::start(&grid.sandbox).await?;
    let resource = grid.add_site_like(&gram5, CLIENTS).await?;
    let (theirs, ours) = (async |_| gram5.run().await, async |_| gram5.run_at(&resource).await);
    // The first job also starts the user's job manager, or worker.
    theirs(0).await?;
    ours(0).await?;

    let (mut peer, mut own) = (vec![], vec![]);
    for _ in 0..options.size(10, 1) {
        peer.push(time(theirs(0)).await?);
        sleep(REST * 10).await;
        for _ in 0..OURS_PER_ROUND {
            own.push(time(ours(0)).await?);
            sleep(REST).await;
        }
    }
    let row = report.row("`globusrun` of `/bin/true`", "ms", &own);
    row.beside("GRAM5", &peer).goal(Goal::RatioAtMost(1.0 / 10.0));

    let (rounds, jobs) = (options.size(3, 1), options.size(4 * CLIENTS, CLIENTS));
    let own = repeat(rounds, async || rate(4 * jobs, ours).await).await?;
    let peer = repeat(rounds, async || rate(jobs, theirs).await).await?;
    let row = report.row(&format!("The same, from {CLIENTS} clients"), "jobs/s", &own);
    row.beside("GRAM5", &peer).goal(Goal::RatioAtLeast(5.0));
    Ok(())
}
