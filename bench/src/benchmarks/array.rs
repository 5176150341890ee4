//! An array of trivial tasks beside HyperQueue and a bare loop, and the cost of a very large one.

use std::process::Stdio;
use std::time::Instant;

use downbeat_schemas::JobState;
use serde_json::{Value, json};
use tokio::process::Command;

use crate::report::{Goal, Report};
use crate::rig::{Grid, Site, checkout, output, repeat, time, until};
use crate::{Options, Result};

const UNIT: &str = "tasks/s";
/// Tasks at once, for all three.
const SLOTS: usize = 8;
const HYPERQUEUE: &str = "hyperqueue==0.27.0";

pub async fn run(options: &Options, report: &mut Report) -> Result {
    let (rounds, tasks) = (options.size(3, 1), options.size(10_000, 1000));
    let mut grid = Grid::new(options).await?;
    let peer = hyperqueue(&grid, tasks).await?;
    let bare = repeat(rounds, async || bare_rate(tasks)).await?;

    let user = grid.raise([Site::fork("north", SLOTS)]).await?;
    let range = format!("1-{tasks}");
    let whole = async || {
        let command = ["run", "--array", &range, "--", "/bin/true"];
        Ok(tasks as f64 * 1e3 / time(user.downbeat(&command)).await?)
    };
    user.downbeat(&["run", "--array", "1-100", "--", "/bin/true"]).await?;
    let rates = repeat(rounds, whole).await?;
    // The results must be on disk by the time that the command returns.
    grid.server("broker")?.kill().await?;
    grid.server("broker")?.start_again().await?;
    let last = until(async || Ok(user.client.status("last").await?)).await?;
    if last.array.as_ref().map(|array| array.done as usize) != Some(tasks) {
        return Err(format!("results were lost with the broker: {:?}", last.array).into());
    }
    let measure = format!("`downbeat run --array {range} -- /bin/true`");
    report.row(&measure, UNIT, &rates).beside("HyperQueue", &[peer]).goal(Goal::RatioAtLeast(2.0));
    report.row(&measure, UNIT, &rates).beside("a bare loop", &bare);

    let before = grid.server("broker")?.memory()?.rss;
    let million = json!({"command": ["/bin/true"], "array": "1-1000000"});
    let accepted = time(user.submit(&million)).await?;
    report.row("A million tasks accepted", "ms", &[accepted]).goal(Goal::MedianUnder(100.0));
    until(async || {
        let job = user.client.status("last").await?;
        let is_far = job.array.is_some_and(|array| array.done as usize >= 2 * tasks);
        (is_far && job.state == JobState::Running).then_some(()).ok_or("it stalls".into())
    })
    .await?;
    let added = grid.server("broker")?.memory()?.rss - before;
    let measure = format!("The broker's growth for them, once {} are done", 2 * tasks);
    report.row(&measure, "MB", &[added]).goal(Goal::MedianUnder(50.0));
    Ok(())
}

/// With no journal, and with all output thrown away: its fastest form.
async fn hyperqueue(grid: &Grid, tasks: usize) -> Result<f64> {
    let venv = grid.sandbox.path("hyperqueue");
    output(Command::new("python3").args(["-m", "venv"]).arg(&venv)).await?;
    output(Command::new(venv.join("bin/pip")).args(["install", "--quiet", HYPERQUEUE])).await?;
    let mut script = Command::new(venv.join("bin/python"));
    script.arg(checkout("bench/peers/time-hyperqueue.py"));
    let printed = output(script.args([tasks.to_string(), SLOTS.to_string()])).await?;
    let result: Value = serde_json::from_str(printed.lines().last().unwrap_or_default())?;
    Ok(result["tasks_per_second"].as_f64().ok_or("HyperQueue gave no rate")?)
}

/// A thread for each slot, which starts `/bin/true` and waits for it, and does nothing else.
fn bare_rate(tasks: usize) -> Result<f64> {
    let each = tasks / SLOTS;
    let spawn = |_| std::process::Command::new("/bin/true").stdin(Stdio::null()).status().map(drop);
    let begun = Instant::now();
    let threads: Vec<_> =
        (0..SLOTS).map(|_| std::thread::spawn(move || (0..each).try_for_each(spawn))).collect();
    for thread in threads {
        thread.join().map_err(|_| "a thread panicked")??;
    }
    Ok((each * SLOTS) as f64 / begun.elapsed().as_secs_f64())
}
