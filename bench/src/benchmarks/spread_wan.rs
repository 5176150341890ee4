//! The spread of a job's starts, over long links and between clocks that disagree.

use std::time::Duration;

use downbeat_schemas::Moment;
use serde_json::json;

use crate::report::{Goal, Report};
use crate::rig::{Grid, Site, Stamp, faked_clock};
use crate::{Options, Result};

/// Sites take these in turn: milliseconds each way, and seconds ahead of the broker's clock.
const PLACES: [(u64, i64); 3] = [(5, 7), (25, -15), (50, 15)];

pub async fn run(options: &Options, report: &mut Report) -> Result {
    for (sites, full, quick) in [(3, 100, 5), (8, 15, 2), (32, 10, 1)] {
        let [ours, local] = spreads(options, sites, options.size(full, quick)).await?;
        let row = report.row(&format!("{sites} sites x 2 processes"), "ms", &ours);
        row.beside("local loop", &local);
        if sites == PLACES.len() {
            row.goal(Goal::MedianUnder(5.0)).goal(Goal::P99Under(20.0));
        }
    }
    Ok(())
}

async fn spreads(options: &Options, sites: usize, count: usize) -> Result<[Vec<f64>; 2]> {
    let mut grid = Grid::new(options).await?;
    let stamp = Stamp::build(&grid.sandbox).await?;
    let names = Vec::from_iter((0..sites).map(|number| format!("site{number}")));
    let places = || names.iter().map(String::as_str).zip(PLACES.into_iter().cycle());
    let user =
        grid.raise(places().map(|(name, (delay, skew))| far_site(name, delay, skew))).await?;
    for (name, (_, skew)) in places() {
        check_clocks(&grid, name, skew).await?;
    }
    stamp.spreads(&user, &Vec::from_iter(places().map(|(name, _)| name)), count).await
}

fn far_site(name: &str, delay: u64, skew: i64) -> Site {
    let (environment, prologue) = faked_clock([("FAKETIME", format!("{skew:+}"))]);
    let mut site = Site::fork(name, 2);
    site.batch += &format!("prologue = {prologue:?}");
    Site { environment, delay: Some(Duration::from_millis(delay)), ..site }
}

/// Fails unless the gatekeeper, and what its agents start, really see the skewed time.
async fn check_clocks(grid: &Grid, site: &str, skew: i64) -> Result {
    let user = grid.user(0, site).await?;
    let before = Moment::now().secs();
    let job = user.submit(&json!({"command": ["/bin/date", "+%s"]})).await?;
    let printed = user.finish(&job.id).await?;
    let expected = before + skew..=Moment::now().secs() + skew;
    let is_skewed = |seen: i64| expected.contains(&seen);
    if !is_skewed(job.submitted.secs()) || !printed.trim().parse().is_ok_and(is_skewed) {
        return Err(
            format!("the clocks of {site} are not {skew:+} s off; install libfaketime").into()
        );
    }
    Ok(())
}
