//! Steps that run one after another.

mod files;
mod prying;
mod recorded;
mod simulated;
mod trust;

use downbeat_schemas::{Control, JobState, JobStatus};
use serde_json::{Value, json};

use crate::harness::{BROKER, Grid, Job, Site, assert_says, block_on, eventually};

fn states(status: &JobStatus) -> String {
    let states = status.steps.iter().map(|step| format!("{}:{}", step.name, step.state));
    states.collect::<Vec<_>>().join(" ")
}

fn site_of<'a>(status: &'a JobStatus, step: &str) -> &'a str {
    let step = status.steps.iter().find(|it| it.name.as_str() == step).unwrap();
    step.subjobs[0].site.as_ref().unwrap().as_str()
}

#[track_caller]
fn gets_to(job: &Job, done: u32, running: u32) {
    job.until(|it| it.progress.is_some_and(|it| (it.done, it.running) == (done, running)));
}

fn diamond([first, left, right, last]: [String; 4]) -> Value {
    json!({"steps": [
        {"name": "last", "after": ["left", "right"], "command": last},
        {"name": "left", "after": ["first"], "command": left},
        {"name": "right", "after": ["first"], "command": right},
        {"name": "first", "command": first},
    ]})
}

#[test]
fn steps_run_in_order_and_one_may_span_sites() {
    let grid = Grid::compass(2);
    let mut flow = diamond(["a", "b", "b", "c"].map(|word| format!("echo {word}")));
    flow["steps"][1]["subjobs"] = json!([{"site": "north"}, {"site": "west"}]);
    let file = grid.user.write(&flow);
    let full = grid.user.downbeat(&["check", "--json", &file]).json();
    assert_eq!(full["steps"][1]["subjobs"][1]["site"], "west");
    let drawing = "○   first\n├─● left\n● │ right\n└─● last\n";
    let without_spaces = |text: String| text.replace(' ', "");
    let drawn = grid.user.downbeat(&["graph", &file]).text();
    assert_eq!(without_spaces(drawn), without_spaces(drawing.into()));
    assert_says(grid.user.downbeat(&["submit", "--dry-run", &file]).text(), "step `first`");

    let job = grid.user.job(grid.user.downbeat(&["submit", "--wait", &file]).text().trim());
    assert_eq!(job.logs(), "a\nb\nb\nb\nc\n");
    assert_eq!(job.command(&["logs", "--step", "left"]).text(), "b\nb\n");
    let status = job.command(&["status", "--json"]).json();
    assert_eq!((&status["state"], &status["progress"]["done"]), (&json!("done"), &json!(4)));
    assert_eq!(status["steps"][0]["after"], json!(["left", "right"]));
    assert_says(job.command(&["graph"]).text(), "left done at north,west");
    assert_says(job.command(&["graph", "--dot"]).text(), "\"right\" -> \"last\"");
    assert_eq!(grid.user.downbeat(&["status", "--json"]).json().as_array().unwrap().len(), 1);
}

#[test]
fn a_step_may_be_an_array() {
    let grid = Grid::compass(1);
    let mut flow = diamond(["a", "b", "b", "c"].map(|word| format!("echo {word}")));
    for step in [1, 2] {
        flow["steps"][step]["array"] = json!("1-3");
    }
    let job = grid.user.submit(flow);
    job.succeeds();
    assert_eq!(job.logs(), "a\nb\nb\nb\nb\nb\nb\nc\n");
    assert_eq!(job.status().steps[1].array.as_ref().unwrap().done, 3);
}

#[test]
fn a_cycle_or_a_step_that_fits_nowhere_is_refused() {
    let grid = Grid::of([Site::fork("north", 2)]);
    let mut flow = diamond(["true"; 4].map(String::from));
    flow["steps"][0]["count"] = json!(3);
    grid.user.try_submit(flow.clone()).is_refused("step `last`: no site can run it");
    flow["steps"][3]["after"] = json!(["last"]);
    grid.user.try_submit(flow).is_refused("cycle: `last` -> `first` -> `left` -> `last`");
}

#[test]
fn it_outlives_its_broker() {
    outlives(BROKER);
}

#[test]
fn it_outlives_the_gatekeeper_that_it_was_handed_to() {
    outlives("north");
}

fn outlives(server: &str) {
    let mut grid = Grid::of([Site::fork("north", 2)]);
    let (trace, gate) = (grid.trace(), grid.gate());
    let (note, wait) = (|word| trace.note(word), gate.wait());
    let flow = diamond([note("a"), note("b"), format!("{wait}; {}", note("c")), note("d")]);
    let job = grid.user.at(&grid[server]).submit(flow);
    gets_to(&job, 2, 1);
    grid.kill(server);
    gate.open();
    trace.reaches(3);
    grid.start(server);
    assert_eq!(job.succeeds().progress.unwrap().done, 4);
    assert_eq!(trace.lines(), ["a", "b", "c", "d"]);
}

#[test]
fn it_can_be_held_renewed_and_cancelled() {
    let grid = Grid::of([Site::fork("north", 2)]);
    let (first, rest) = (grid.gate(), grid.gate());
    let job = grid.user.submit(diamond([first.wait(), rest.wait(), rest.wait(), "true".into()]));
    gets_to(&job, 0, 1);
    job.command(&["hold"]).text();
    job.command(&["renew"]).text();
    first.open();
    gets_to(&job, 1, 0);
    assert_eq!(states(&job.status()), "last:waiting left:waiting right:waiting first:done");
    job.command(&["release"]).text();
    gets_to(&job, 1, 2);
    job.command(&["cancel"]).text();
    job.reaches(JobState::Cancelled);
    assert_eq!(states(&job.status()), "last:cancelled left:cancelled right:cancelled first:done");
    grid.becomes_idle();
}

#[test]
fn a_step_that_fails_during_a_hold_tries_again_only_after_it() {
    let grid = Grid::of([Site::fork("north", 1)]);
    let (gate, ran) = (grid.gate(), grid.trace());
    let command = format!("{}; {}; false", ran.note("it"), gate.wait());
    let job = grid.user.submit(json!({"retries": 1, "steps": [{"name": "a", "command": command}]}));
    ran.reaches(1);
    job.command(&["hold"]).text();
    gate.open();
    eventually("the step is held", || states(&job.status()) == "a:held");
    assert_eq!(ran.lines().len(), 1);
    job.command(&["release"]).text();
    job.fails(&[]);
    assert_eq!(ran.lines().len(), 2);
}

#[test]
fn a_signal_that_cannot_reach_a_step_is_refused() {
    let mut grid = Grid::of([Site::fork("north", 1)]);
    let gate = grid.gate();
    let job = grid.user.submit(json!({"steps": [{"name": "a", "command": gate.wait()}]}));
    gets_to(&job, 0, 1);
    grid.kill("north");
    grid.sites_until(|site| site.unreachable.is_some());
    let signal = Control::Signal("USR1".parse().unwrap());
    let answer = block_on(async { grid.user.connect().await?.control(&job.id, signal).await });
    assert_says(answer.unwrap_err(), "north is out of reach");
}

#[test]
fn a_failed_step_is_tried_again_at_another_site() {
    let grid = Grid::of([Site::fork("north", 2).with("speed = 4"), Site::fork("south", 2)]);
    let step = json!({"name": "picky", "command": "echo $DOWNBEAT_STEP $DOWNBEAT_SITE; [ $DOWNBEAT_SITE = south ]"});
    let job = grid.user.submit(json!({"retries": 1, "steps": [step]}));
    job.succeeds();
    assert_eq!(job.logs(), "picky north\npicky south\n");
    assert_eq!((site_of(&job.status(), "picky"), job.status().steps[0].attempt), ("south", 2));
}

#[test]
fn the_longest_path_goes_first() {
    for estimate in [Value::Null, json!("1s")] {
        let grid = Grid::of([Site::fork("north", 1)]);
        let step = |name: &str, after: &[&str]| json!({"name": name, "after": after, "command": ["echo", name], "estimate": estimate});
        let steps = [step("alone", &[]), step("head", &[]), step("tail", &["head"])];
        let job = grid.user.submit(json!({"steps": steps}));
        job.succeeds();
        assert!(job.logs().starts_with("head\n"), "{}", job.logs());
    }
}

#[test]
fn resubmit_goes_on_from_a_failure() {
    let grid = Grid::of([Site::fork("north", 2)]);
    let (trace, mended) = (grid.trace(), grid.user.home.join("mended"));
    let fragile = format!("[ -e {mended:?} ] || exit 7; {}", trace.note("left"));
    let mut flow = diamond([trace.note("first"), fragile, trace.note("right"), trace.note("last")]);
    let job = grid.user.submit(flow.clone());
    assert_eq!(job.fails(&["step `left` failed"]).exit_code, Some(7));
    assert_eq!(states(&job.status()), "last:cancelled left:failed right:done first:done");

    job.command(&["resubmit", "--wait"]).exits(1);
    std::fs::write(mended, "").unwrap();
    grid.user.downbeat(&["resubmit", "--wait", "last"]).text();
    assert_eq!(trace.lines(), ["first", "right", "left", "last"]);
    let status = grid.user.job("last").status();
    assert_eq!(status.steps[3].done_in.as_ref().unwrap().as_str(), job.id);
    grid.user.downbeat(&["resubmit", "last"]).is_refused("give --all");

    flow["steps"][2]["command"] = json!(trace.note("changed"));
    grid.user.downbeat(&["resubmit", "--wait", "last", &grid.user.write(&flow)]).text();
    assert_eq!(trace.lines()[4..], ["changed", "last"]);

    flow["steps"][1]["done_in"] = json!(job.id);
    grid.user.try_submit(flow).is_refused("has done step `left`");
}

#[test]
fn resubmit_runs_any_ended_job_again() {
    let grid = Grid::of([Site::fork("north", 1)]);
    let gate = grid.gate();
    let job = grid.user.submit(json!({"command": format!("{}; echo again", gate.wait())}));
    job.command(&["resubmit"]).is_refused("wait for it, or cancel it");
    gate.open();
    job.succeeds();
    assert_eq!(grid.user.job(job.command(&["resubmit", "--wait"]).text().trim()).logs(), "again\n");
}
