//! Inputs that go to a job, and outputs that come back.

mod keeping;
mod meter;
mod transfers;
mod trust;
mod web;

use downbeat_schemas::{JobState, Moment};
use serde_json::json;

use crate::harness::{BROKER, Grid, Site, assert_says};
use crate::manual::blocks;

fn one_site() -> Grid {
    Grid::of([Site::fork("north", 2)])
}

#[test]
fn a_program_and_its_data_go_and_outputs_come_back_through_a_broker_or_directly() {
    let grid = one_site();
    grid.user.sh(r#"mkdir -p work/data/empty; cd work; echo mesh > mesh.nc; echo 1 > "data/a b"; echo in > feed
        printf '#!/bin/sh\ntest -d data/empty; mkdir out; cat - mesh.nc data/a* > result.nc; cp ocean out/x.bin; echo said; echo warned >&2' > ocean
        chmod +x ocean"#).exits(0);
    let job = json!({
        "command": ["./ocean"], "inputs": ["ocean", "mesh.nc", "data/"], "stdin": "feed",
        "outputs": ["result.nc", "out/*.bin"],
    });
    grid.user.save("work/job.json", job.to_string());
    for server in [BROKER, "north"] {
        let user = grid.user.at(&grid[server]);
        let job = user.job(user.downbeat(&["submit", "work/job.json"]).text().trim());
        assert!(job.succeeds().results_until > Some(Moment::now()));
        assert_says(job.command(&["status"]).text(), "kept until");
        job.command(&["get", "--to", server]).exits(0);
        assert_eq!(user.read(&format!("{server}/result.nc")), "in\nmesh\n1\n");
        assert_eq!(user.read(&format!("{server}/downbeat-{}.out", job.id)), "said\n");
        assert_eq!(user.read(&format!("{server}/downbeat-{}.err", job.id)), "warned\n");
        user.sh(&format!("test -x {server}/out/x.bin; ! test -x {server}/result.nc")).exits(0);
    }
}

#[test]
fn run_sends_a_local_program_and_brings_outputs_here() {
    let grid = one_site();
    let script = r#"printf '#!/bin/sh\necho ran; cat "$1" "$1" > twice' > prog; chmod +x prog; echo x > once
        downbeat run --input once --output twice -- ./prog once; cat twice
        mkdir below; cd below; downbeat run -- ../prog /dev/null"#;
    assert_eq!(grid.user.sh(script).text(), "ran\nx\nx\nran\n");
}

#[test]
fn wait_brings_each_subjobs_outputs_and_keeps_those_of_one_name_apart() {
    let grid = Grid::compass(1);
    let part = |name: &str, site| {
        let command = format!("cat shared > {name}.txt; echo $DOWNBEAT_SITE > where");
        json!({"name": name, "site": site, "command": command, "outputs": ["*"]})
    };
    let job =
        json!({"inputs": "shared", "subjobs": [part("ocean", "north"), part("air", "south")]});
    let script =
        format!("echo s > shared; downbeat submit --wait --to got {} >&2", grid.user.write(&job));
    let found = grid.user.sh(&format!("{script}; cd got; grep -r . | sort")).text();
    assert_eq!(found, "air.txt:s\nair/where:south\nocean.txt:s\nocean/where:north\n");
}

#[test]
fn no_output_is_moved_onto_another() {
    let grid = one_site();
    let job = grid.user.submit(json!({"outputs": ["*"], "subjobs": [
        {"name": "ocean", "command": "echo 1 > log; mkdir air; echo 2 > air/log"},
        {"name": "air", "command": "echo 3 > log"},
    ]}));
    job.command(&["get", "--wait", "--to", "got"]).exits(0);
    let found = grid.user.sh("cd got; grep -r . | sort").text();
    assert_eq!(found, "air/log:3\nocean/air/log:2\nocean/log:1\n");

    let job = grid.user.submit(json!({"outputs": ["*"], "subjobs": [
        {"name": "model", "command": "echo 1 > log; echo 2 > model"},
        {"name": "plot", "command": "echo 3 > log"},
    ]}));
    job.command(&["get", "--wait", "--to", "again"]).exits(0);
    assert_eq!(grid.user.read("again/model/model"), "2\n");
}

#[test]
fn a_pattern_is_not_met_by_an_input_s_directory_and_does_not_stand_for_the_program() {
    let grid = one_site();
    grid.user.save("data/a", "1\n");
    let idle = json!({"command": "true", "inputs": ["data"], "outputs": ["*"]});
    grid.user.submit(idle).fails(&["`*` is missing"]);
    let script = "mkdir work; cd work; printf '#!/bin/sh\\ncat a' > count; chmod +x count
        downbeat run --input '../data/*' -- ./count";
    assert_eq!(grid.user.sh(script).text(), "1\n");
}

#[test]
fn an_input_that_another_has_replaced_comes_back() {
    let script = "echo new > new; echo old > old
        downbeat run --input new --input old --output '*' -- mv new old; cat old";
    assert_eq!(one_site().user.sh(script).text(), "new\n");
}

#[test]
fn a_missing_output_fails_the_job_by_name_and_the_others_are_kept() {
    let grid = one_site();
    let outputs = json!(["made", "forgotten.nc", {"from": "spare", "optional": true}]);
    let job = grid.user.submit(json!({"command": "echo 1 > made", "outputs": outputs}));
    let reason = job.fails(&["output `forgotten.nc` is missing"]).reason.unwrap();
    assert!(!reason.contains("spare"), "{reason}");
    job.command(&["get"]).exits(0);
    assert_eq!(grid.user.read("made"), "1\n");

    let job = grid.user.submit(json!({"command": "echo 2 > made; exit 3", "outputs": outputs}));
    assert_eq!(job.fails(&["code 3"]).exit_code, Some(3));
    job.command(&["get"]).exits(0);
    assert_eq!(grid.user.read("made"), "2\n");
    grid.user
        .try_submit(json!({"command": "true", "inputs": "absent"}))
        .is_refused("input `absent`");
}

#[test]
fn a_running_jobs_files_are_listed_and_read_by_range() {
    let grid = one_site();
    let (gate, written) = (grid.gate(), grid.trace());
    let command = format!(
        "printf 0123456789 > progress; {}; {}; echo > done",
        written.note("1"),
        gate.wait()
    );
    let job = grid.user.submit(json!({"command": command, "outputs": "done"}));
    job.reaches(JobState::Running);
    written.reaches(1);
    let listed = job.command(&["ls", "--json"]).json();
    assert_eq!((&listed["path"], &listed["bytes"]), (&json!("progress"), &json!(10)));
    let cat = |path, range| grid.user.downbeat(&["cat", &job.id, path, "--bytes", range]);
    for (range, bytes) in [("2-4", "234"), ("-3", "789"), ("8-", "89"), ("10-", "")] {
        assert_eq!(cat("progress", range).text(), bytes);
    }
    cat("done", "0-").is_refused("no file `done`");
    gate.open();
    job.succeeds();
    assert_eq!(job.command(&["ls", "--json"]).json()["path"], "done");
    assert_eq!(cat("done", "0-").text(), "\n");
    assert_eq!(cat("progress", "0-0").text(), "0");
}

#[test]
fn a_file_at_a_site_draws_the_job_there_and_an_output_may_stay() {
    let grid = Grid::compass(1);
    grid.user.sh("echo big > archive.dat").exits(0);
    let place = |name| format!("site://west{}/{name}", grid.user.home.display());
    let job = grid.user.submit(json!({
        "command": "test -L archive.dat && cat archive.dat > copy",
        "inputs": place("archive.dat"), "outputs": place("kept/copy"),
    }));
    assert_eq!(job.succeeds().subjobs[0].site.as_ref().unwrap().as_str(), "west");
    assert_eq!(grid.user.read("kept/copy"), "big\n");
    let elsewhere = json!({"command": "true", "site": "north", "inputs": place("archive.dat")});
    grid.user.try_submit(elsewhere).is_refused("west");
    grid.user.submit(json!({"command": "true", "inputs": place("absent")})).fails(&["absent"]);
}

#[test]
fn the_manuals_example_runs() {
    let (grid, page) = (one_site(), include_str!("../../../docs/files.md"));
    grid.user.save("count.yaml", blocks(page, "yaml")[0]);
    grid.user.sh("mkdir books; echo one two > books/a.txt; printf '#!/bin/sh\\nmkdir counts; for f; do wc -w < $f > counts/${f##*/}; done' > count; chmod +x count").exits(0);
    grid.user.sh(blocks(page, "sh")[0]).exits(0);
    assert_eq!(grid.user.read("results/counts/a.txt"), "2\n");
    grid.user.save("forms.yaml", blocks(page, "yaml")[1]);
    let full = grid.user.downbeat(&["check", "--json", "forms.yaml"]).json();
    assert_eq!(grid.user.downbeat(&["check", "--json", &grid.user.write(&full)]).json(), full);
}
