//! Real workflows, with stand-ins for their tasks, on a grid that loses a site.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use downbeat_planner::workflow::{Flow, Task};
use downbeat_simulator::workflow::read_workflow;
use serde_json::{Value, json};

use super::simulated::recorded;
use crate::harness::{BROKER, Grid, Site, side_by_side};

/// Too large to be copied to the broker.
const LARGE: u64 = 17_000_000;
/// All the tasks of a workflow sleep this many seconds between them.
const WORK: f64 = 10.0;

#[test]
#[ignore = "needs ../shared"]
fn shared_workflows_run_over_three_sites_and_survive_the_loss_of_one() {
    for files in recorded().chunks(2) {
        side_by_side(files.iter().map(|file| (file.to_str().unwrap(), || survives(file))));
    }
}

fn survives(file: &Path) {
    let flow = read_workflow(&fs::read_to_string(file).unwrap()).unwrap();
    let mut grid = Grid::of([
        Site::fork("north", 1).with("speed = 2"),
        Site::fork("south", 2),
        Site::fork("west", 4).disclosing("level = 'summary'").with("speed = 0.75"),
    ]);
    grid.add_keys(BROKER, "silence = '1s'");

    // The third task to run at `north` never ends.
    let (stuck, never, count) = (grid.trace(), grid.gate(), grid.user.home.join("count"));
    let trap = format!(
        "if [ $DOWNBEAT_SITE = north ] && echo >> {count:?} && [ $(wc -l < {count:?}) = 3 ]; then {}; {}; fi",
        stuck.note("stuck"),
        never.wait()
    );
    let stand_ins = StandIns::of(&flow);
    for (index, _) in flow.files.iter().enumerate().filter(|(_, file)| file.maker.is_none()) {
        let content = format!("f{index}\n").into_bytes().into_iter().cycle();
        let content: Vec<u8> = content.take(stand_ins.sizes[index] as usize).collect();
        fs::write(grid.user.home.join(format!("f{index}")), content).unwrap();
    }
    let steps: Vec<_> = flow.tasks.iter().enumerate().map(|it| stand_ins.step(it, &trap)).collect();
    let job = grid.user.submit(json!({"retries": 2, "steps": steps}));
    stuck.reaches(1);
    grid.kill("north");

    // Each wait is bounded, and the whole may take longer.
    let mut seen = job.status();
    while !seen.state.is_final() {
        seen = job.until(|status| status.progress != seen.progress || status.state.is_final());
    }
    job.succeeds();
    let logs = job.logs();
    let (tasks, sites): (BTreeSet<_>, BTreeSet<_>) =
        logs.lines().filter_map(|it| it.split_once(' ')).unzip();
    assert_eq!((tasks.len(), sites.len()), (flow.tasks.len(), 3), "{file:?}");
    assert!(job.status().steps.iter().any(|step| step.attempt > 1), "{file:?}");
}

/// File `fN` is its own name over and over, and a task fails on an input with any other content.
struct StandIns<'a> {
    flow: &'a Flow,
    sizes: Vec<u64>,
    pace: f64,
}

impl<'a> StandIns<'a> {
    /// The largest file between two tasks stays large, so that it goes from site to site.
    fn of(flow: &'a Flow) -> Self {
        let mut sizes: Vec<u64> = flow.files.iter().map(|file| 16 + file.bytes / 10_000).collect();
        let read = flow.tasks.iter().flat_map(|task| &task.reads);
        let passed = read.filter(|file| flow.files[**file].maker.is_some());
        sizes[*passed.max_by_key(|file| flow.files[**file].bytes).unwrap()] = LARGE;
        let work: f64 = flow.tasks.iter().map(|task| task.length.secs_f64()).sum();
        Self { flow, sizes, pace: WORK / work }
    }

    fn step(&self, (index, task): (usize, &Task), trap: &str) -> Value {
        let files = 0..self.flow.files.len();
        let writes: Vec<usize> =
            files.filter(|it| self.flow.files[*it].maker == Some(index)).collect();
        let content = |file: &usize| format!("yes f{file} | head -c {}", self.sizes[*file]);
        let secs = task.length.secs_f64() * self.pace;
        let mut script = vec!["set -e".into(), trap.into(), format!("sleep {secs:.3}")];
        script.extend(task.reads.iter().map(|it| format!("{} | cmp - f{it}", content(it))));
        script.extend(writes.iter().map(|it| format!("{} > f{it}", content(it))));
        script.push(format!("echo t{index} $DOWNBEAT_SITE"));
        let name = |file: &usize| format!("f{file}");
        let sizes = writes.iter().map(|it| (name(it), json!(format!("{}B", self.sizes[*it]))));
        // Files alone must make the edges, where there are any.
        let sends_none =
            |it: &&usize| task.reads.iter().all(|file| self.flow.files[*file].maker != Some(**it));
        json!({
            "name": format!("t{index}"),
            "after": task.before.iter().filter(sends_none).map(|it| format!("t{it}")).collect::<Vec<_>>(),
            "command": script.join("\n"),
            "inputs": task.reads.iter().map(name).collect::<Vec<_>>(),
            "outputs": writes.iter().map(name).collect::<Vec<_>>(),
            "estimate": format!("{}ms", 200 + (secs * 1000.0) as u64),
            "output_sizes": Value::Object(sizes.collect()),
        })
    }
}
