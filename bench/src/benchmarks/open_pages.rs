//! What open portal pages cost a site. Its own polls are an hour apart, so any command is theirs.

use std::fs;
use std::time::Duration;

use futures_util::future::try_join_all;
use tokio::time::sleep;

use crate::report::{Goal, Report};
use crate::rig::{Grid, Site, Tab, checkout};
use crate::{Options, Result};

const SITE: &str = "cluster";
/// All that the stand-in for PBS has.
const CORES: usize = 16;
const WAITING: usize = 100;
/// People do not open their pages at one instant.
const ARRIVAL: Duration = Duration::from_secs(5);

pub async fn run(options: &Options, report: &mut Report) -> Result {
    let (pages, watch) = (options.size(200, 50), Duration::from_secs(options.size(30, 6) as u64));
    let mut grid = Grid::new(options).await?;
    let calls = grid.sandbox.write("calls", "", 0o666)?;
    for entry in fs::read_dir(checkout("site-adapters/tests/stand-ins/bin/pbs"))? {
        let (name, real) = entry.map(|it| (it.file_name(), it.path()))?;
        let wrapper = format!("#!/bin/sh\necho >>{calls:?}\nexec {real:?} \"$@\"\n");
        grid.sandbox.write(&name.to_string_lossy(), &wrapper, 0o755)?;
    }
    let (bin, state) = (grid.sandbox.path(""), grid.sandbox.path("pbs"));
    fs::create_dir(&state)?;
    let batch = format!("adapter = 'pbs'\nbin = {bin:?}\nenvironment.STAND_IN_STATE = {state:?}\n");
    let site = Site { keys: "poll_interval = '1h'".into(), ..Site::new(SITE, &batch) };
    let user = grid.raise([site]).await?;
    let running = user.occupy(SITE, CORES).await?;
    let mut waiting = running.clone();
    for _ in 0..WAITING {
        waiting = user.submit_trivial(SITE).await?;
    }
    // For whatever the submissions have set off.
    sleep(watch).await;

    let (tab, before) = (Tab::signed_in(&user).await?, fs::read(&calls)?.len());
    if before == 0 {
        return Err("the site's commands are not being counted".into());
    }
    let [running, waiting] = [running, waiting].map(|job| format!("/jobs/{job}"));
    let paths = ["/", "/plan", "/sites", "/usage", &running, &waiting];
    let open = async |(number, path): (usize, &&str)| {
        sleep(ARRIVAL.mul_f64(number as f64 / pages as f64)).await;
        tab.keep_open(path, watch).await
    };
    let times = try_join_all(paths.iter().cycle().take(pages).enumerate().map(open)).await?;
    let commands = fs::read(&calls)?.len() - before;
    let measure = format!("At the site, with {pages} pages open for {} s", watch.as_secs());
    report.row(&measure, "commands", &[commands as f64]).goal(Goal::MedianUnder(1.0));
    report.row("A page, meanwhile", "ms", &times.concat()).goal(Goal::P99Under(50.0));
    for (number, name) in
        ["/", "/plan", "/sites", "/usage", "running", "waiting"].iter().enumerate()
    {
        let of_page = times.iter().skip(number).step_by(paths.len()).flatten();
        report.row(&format!("Of those, `{name}`"), "ms", &Vec::from_iter(of_page.copied()));
    }
    Ok(())
}
