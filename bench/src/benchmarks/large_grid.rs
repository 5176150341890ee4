//! The CPU time that a job costs in `downbeat simulate`, on a grid of Grid'5000's size, and on 10 and
//! 100 times that. Each cluster is a site to the planner, and each job may go to any of them.

use std::fmt::Write;

use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;
use serde_json::Value;
use tokio::process::Command;

use crate::report::{Goal, Report};
use crate::rig::{Sandbox, output};
use crate::{Options, Result};

/// The cores of 26 clusters, 7,400 in all.
const CLUSTERS: [u32; 26] = [
    48, 64, 64, 96, 96, 112, 128, 128, 144, 160, 192, 200, 224, 240, 256, 256, 288, 320, 352, 368,
    400, 480, 512, 640, 736, 896,
];
const SPEEDS: [f64; 4] = [1.0, 0.8, 1.25, 1.0];
const DISCLOSURES: [&str; 3] = ["full", "summary", "full"];
const USERS: u32 = 100;
/// What the grid's jobs and the sites' own ask for, as parts of all the cores.
const LOADS: [(f64, f64); 2] = [(0.4, 0.3), (0.9, 0.0)];
/// Times the smallest grid, and its jobs: those of over four hours, so that it has time to fill.
const SIZES: [(u32, usize); 3] = [(1, 100_000), (10, 200_000), (100, 500_000)];
const WIDTHS: [u32; 10] = [1, 1, 2, 4, 4, 8, 12, 16, 32, 48];
const MINUTES: [u32; 7] = [1, 2, 5, 10, 20, 45, 120];

pub async fn run(options: &Options, report: &mut Report) -> Result {
    let sandbox = Sandbox::new()?;
    let sizes = if options.quick { &[(1, 2000), (10, 2000)][..] } else { &SIZES };
    for (load, local_load) in LOADS {
        let mut smallest = None;
        for &(times, jobs) in sizes {
            let (cores, sites) = (CLUSTERS.iter().sum::<u32>() * times, 26 * times);
            let grid = sandbox.write("grid.toml", &grid(times, local_load)?, 0o644)?;
            sandbox.write("local.swf", &log(48, 1.0, 5, 400)?, 0o644)?;
            let log = sandbox.write("log.swf", &log(cores, load, USERS * times, jobs)?, 0o644)?;
            let mut simulate = Command::new(options.binary()?);
            simulate.args(["simulate", "--policy=plan", "--json", "--grid"]).arg(grid).arg(log);
            let before = cpu_micros()?;
            let metrics: Value = serde_json::from_str(&output(&mut simulate).await?)?;
            let cost = [(cpu_micros()? - before) / jobs as f64];
            let wait = metrics["mean_wait"].as_f64().ok_or("there is no mean wait")?;
            let setting =
                format!("{sites} clusters, {cores} cores, load {load} + {local_load} local");
            let row = report.row(&format!("CPU time for a job: {setting}"), "µs", &cost);
            match &smallest {
                None => smallest = Some(cost),
                Some(smallest) => {
                    let logarithms = (f64::from(sites).log(26.0) * 100.0).floor() / 100.0;
                    row.beside("26 clusters", smallest).goal(Goal::RatioAtMost(logarithms));
                }
            }
            row.show();
            report.row("Their mean wait", "s", &[wait]).show();
        }
    }
    Ok(())
}

fn cpu_micros() -> Result<f64> {
    let used = getrusage(UsageWho::RUSAGE_CHILDREN)?;
    Ok((used.user_time() + used.system_time()).num_microseconds() as f64)
}

fn grid(times: u32, local_load: f64) -> Result<String> {
    let mut text = String::new();
    for (number, cores) in CLUSTERS.repeat(times as usize).into_iter().enumerate() {
        let (speed, disclosure) = (SPEEDS[number % 26 % 4], DISCLOSURES[number % 26 % 3]);
        write!(
            text,
            "[[sites]]\nname = 'c{number}'\ncores = {cores}\nspeed = {speed:?}\n\
             disclosure = '{disclosure}'\nlocal_load = {local_load:?}\nlocal_log = 'local.swf'\n"
        )?;
    }
    Ok(text)
}

/// Jobs that arrive at random, so as to keep `load` of the cores busy.
fn log(cores: u32, load: f64, users: u32, jobs: usize) -> Result<String> {
    let mean = |all: &[u32]| f64::from(all.iter().sum::<u32>()) / all.len() as f64;
    let gap = mean(&WIDTHS) * mean(&MINUTES) * 60.0 / (load * f64::from(cores));
    let (mut random, mut now) = (fastrand::Rng::with_seed(5000), 0.0);
    let mut text = format!("; MaxProcs: {cores}\n");
    for id in 1..=jobs {
        now -= gap * (1.0 - random.f64()).ln();
        let (width, user) = (WIDTHS[random.usize(..WIDTHS.len())], random.u32(..users));
        let usual = MINUTES[random.usize(..MINUTES.len())] * 60;
        let (run, limit) = (random.u32(usual / 2..=usual * 3 / 2), usual * random.u32(2..6));
        writeln!(text, "{id} {now:.0} 0 {run} {width} -1 -1 {width} {limit} -1 1 {user}")?;
    }
    Ok(text)
}
