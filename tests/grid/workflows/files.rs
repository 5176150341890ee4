//! Files between steps.

use std::fs;

use serde_json::{Value, json};

use super::{gets_to, site_of, states};
use crate::harness::{BROKER, Grid, Job, Site, eventually};
use crate::manual::blocks;

/// Too large to be copied to the broker.
const LARGE: &str = "head -c 17000000 /dev/zero";

#[test]
fn the_manual_and_the_example_run_as_written() {
    let (grid, page) = (Grid::compass(2), include_str!("../../../docs/workflows.md"));
    let home = &grid.user.home;
    fs::write(home.join("forecast.yaml"), blocks(page, "yaml")[0]).unwrap();
    assert!(grid.user.sh(blocks(page, "sh")[0]).text().contains(&"4096 cells\n".repeat(3)));
    assert_eq!(fs::read_to_string(home.join("results/mesh.txt")).unwrap(), "4096 cells\n");

    fs::write(home.join("primes.yaml"), include_str!("../../../examples/workflow.yaml")).unwrap();
    grid.user.at(&grid["west"]).downbeat(&["submit", "--wait", "primes.yaml"]).text();
    assert_eq!(fs::read_to_string(home.join("count.txt")).unwrap().trim(), "430");
}

#[test]
fn files_go_to_and_from_an_array() {
    let grid = Grid::compass(1);
    grid.user.save("word", "task");
    let each = "mkdir -p out; echo $(cat prefix) $DOWNBEAT_TASK > out/$DOWNBEAT_TASK";
    let job = grid.user.submit(json!({"steps": [
        {"name": "first", "command": "cp word prefix", "inputs": ["word"], "outputs": ["prefix"]},
        {"name": "each", "array": "1-4", "command": each, "inputs": ["prefix"], "outputs": ["out"]},
        {"name": "last", "command": "cat task-*/out/*", "inputs": ["out"]},
    ]}));
    job.succeeds();
    assert_eq!(job.logs(), "task 1\ntask 2\ntask 3\ntask 4\n");
}

#[test]
fn files_of_one_name_from_several_parts_all_reach_the_next_step() {
    let grid = Grid::compass(1);
    let part = |site| json!({"name": site, "site": site, "command": "echo $DOWNBEAT_SITE > a.log", "outputs": "*.log"});
    let job = grid.user.submit(json!({"steps": [
        {"name": "make", "subjobs": [part("north"), part("south")]},
        {"name": "read", "command": "sort a.log also-*/a.log", "inputs": "*.log"},
    ]}));
    job.succeeds();
    assert_eq!(job.logs(), "north\nsouth\n");
}

#[test]
fn a_step_follows_its_data() {
    let grid = Grid::compass(1);
    for site in ["west", "south"] {
        let job = grid.user.submit(json!({"steps": [
            {"name": "make", "site": site, "command": format!("{LARGE} > big"), "outputs": ["big"]},
            {"name": "read", "command": "true", "inputs": ["big"]},
        ]}));
        job.succeeds();
        assert_eq!(site_of(&job.status(), "read"), site);
    }
}

#[test]
fn a_resubmitted_workflow_has_the_files_of_its_finished_steps() {
    let grid = Grid::compass(1);
    let (trace, mended) = (grid.trace(), grid.user.home.join("mended"));
    let make = format!("{}; {LARGE} > big; echo small > small", trace.note("made"));
    let read = format!("[ -e {mended:?} ] && wc -c < big && cat small");
    let job = grid.user.submit(json!({"steps": [
        {"name": "make", "site": "north", "command": make, "outputs": ["big", "small"]},
        {"name": "read", "site": "south", "command": read, "inputs": ["big", "small"]},
    ]}));
    job.fails(&["`read`"]);
    fs::write(mended, "").unwrap();
    let again = grid.user.job(job.command(&["resubmit"]).text().trim());
    again.succeeds();
    assert_eq!((again.logs(), trace.lines().len()), ("17000000\nsmall\n".into(), 1));
    again.command(&["get", "--to", "got"]).text();
    assert_eq!(fs::metadata(grid.user.home.join("got/big")).unwrap().len(), 17_000_000);
}

#[test]
fn a_step_that_takes_its_file_from_another_runs_again() {
    let grid = Grid::compass(1);
    let make = |name| json!({"name": name, "command": format!("echo {name} > x"), "outputs": "x"});
    let flow = |after| {
        let read = json!({"name": "read", "after": after, "command": "cat x", "inputs": "x"});
        json!({"steps": [make("one"), make("other"), read]})
    };
    grid.user.submit(flow("one")).succeeds();
    grid.user.downbeat(&["resubmit", "--wait", "last", &grid.user.write(&flow("other"))]).text();
    assert_eq!(grid.user.job("last").logs(), "other\n");
}

/// `make` runs at the fast site, which is lost before `read` can start.
fn lose_the_large_file(retries: u32, prepare: fn(&mut Grid, &mut Value)) -> (Grid, Job) {
    let mut grid = Grid::of([Site::fork("north", 1).with("speed = 4"), Site::fork("south", 1)]);
    let gate = grid.gate();
    let mut steps: [Value; 3] = [
        json!({"name": "make", "command": format!("{LARGE} > big"), "outputs": ["big"]}),
        json!({"name": "pause", "after": "make", "site": "south", "command": gate.wait()}),
        json!({"name": "read", "after": "pause", "command": "wc -c < big", "inputs": ["big"]}),
    ];
    prepare(&mut grid, &mut steps[2]);
    let job = grid.user.submit(json!({"retries": retries, "steps": steps}));
    gets_to(&job, 1, 1);
    assert_eq!(site_of(&job.status(), "make"), "north");
    grid.kill("north");
    gate.open();
    (grid, job)
}

#[test]
fn a_lost_file_is_made_again() {
    let (_grid, job) = lose_the_large_file(1, |_, _| {});
    job.succeeds();
    assert_eq!((job.logs().as_str(), site_of(&job.status(), "make")), ("17000000\n", "south"));
}

#[test]
fn a_lost_file_is_made_again_for_an_array() {
    let (_grid, job) = lose_the_large_file(1, |_, reader| reader["array"] = json!("1-20"));
    job.succeeds();
    assert_eq!(site_of(&job.status(), "make"), "south");
}

#[test]
fn without_retries_a_lost_file_waits_for_resubmit() {
    let (grid, job) = lose_the_large_file(0, |grid, _| grid.add_keys(BROKER, "silence = '1s'"));
    job.fails(&["step `make` failed: its outputs are lost"]);
    assert_eq!(states(&job.status()), "make:lost pause:done read:cancelled");
    job.command(&["resubmit", "--wait"]).text();
    assert_eq!(grid.user.job("last").logs(), "17000000\n");
}

#[test]
fn without_retries_a_site_is_waited_for() {
    let (mut grid, job) = lose_the_large_file(0, |_, _| {});
    eventually("a fetch has failed", || grid[BROKER].log().contains("north has the files"));
    grid.start("north");
    job.succeeds();
    assert_eq!(job.logs(), "17000000\n");
}
