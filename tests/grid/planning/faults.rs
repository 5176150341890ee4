//! Black holes, silent sites, and a broker that dies.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use downbeat_schemas::{JobState, SubjobState};
use serde_json::json;

use super::{shares, verdict};
use crate::harness::{BROKER, Grid, Site, assert_says, eventually};

#[test]
fn a_black_hole_is_shunned_and_tried_again_unaided() {
    let directory = tempfile::tempdir().unwrap();
    let (agent, mended) = (directory.path().join("agent"), directory.path().join("mended"));
    let program = env!("CARGO_BIN_EXE_downbeat");
    fs::write(&agent, format!("#!/bin/sh\ntest -e {mended:?} && exec {program:?} \"$@\"\n"))
        .unwrap();
    fs::set_permissions(&agent, Permissions::from_mode(0o755)).unwrap();
    let hole = Site::fork("north", 4)
        .with(&format!("speed = 4\nagent = {agent:?}\nrecord_delay = '100ms'"));
    let grid = Grid::of([hole, Site::fork("south", 4)]);
    let (job, file) = (json!({"command": "true"}), grid.user.write(&json!({"command": "true"})));
    let dry_run = || grid.user.downbeat(&["submit", "--dry-run", "--json", &file]).json();

    for _ in 0..3 {
        let job = grid.user.submit(job.clone());
        assert_eq!(shares(&job.succeeds()), "1@south");
        assert_says(
            verdict(&job.command(&["explain", "--json"]).json(), "north"),
            "failed to run it",
        );
    }
    assert_says(verdict(&dry_run(), "north"), "failed at once there");
    fs::write(&mended, "").unwrap();
    eventually("the site is trusted again", || dry_run()["subjobs"][0]["site"] == "north");
    assert_eq!(shares(&grid.user.submit(job).succeeds()), "1@north");
}

#[test]
fn a_users_bad_script_counts_against_no_site() {
    let grid = Grid::of([Site::fork("north", 4).with("speed = 4"), Site::fork("south", 4)]);
    let failed = grid.user.submit(json!({"command": "exit 1", "retries": 4})).fails(&["code 1"]);
    assert_eq!((failed.attempt, &*shares(&failed)), (5, "1@north"));
}

#[test]
fn a_silent_site_keeps_its_jobs_unless_they_may_run_again() {
    let mut grid = Grid::of([Site::fork("north", 2).with("speed = 4"), Site::fork("south", 2)]);
    grid.add_keys(BROKER, "silence = '1s'");
    let (gate, started, old) = (grid.gate(), grid.trace(), grid.trace());
    let patient = grid.user.submit(json!({"command": started.note("once") + ";" + &gate.wait()}));
    let at_north = format!("{}; exec sleep 600", old.note("$$"));
    let command = format!("test $DOWNBEAT_SITE = south || {{ {at_north}; }}");
    let restless = grid.user.submit(json!({"command": command, "retries": 1}));
    for job in [&patient, &restless] {
        assert_eq!(shares(&job.reaches(JobState::Running)), "1@north");
    }
    old.reaches(1);

    grid.kill("north");
    grid.restart(BROKER);
    let rerun = restless.succeeds();
    assert_eq!((rerun.attempt, &*shares(&rerun)), (2, "1@south"));
    assert_eq!(patient.status().state, JobState::Running);

    grid.start("north");
    eventually("the old attempt is stopped", || old.living().is_empty());
    gate.open();
    assert_eq!(patient.succeeds().attempt, 1);
    assert_eq!(started.lines(), ["once"]);
    assert_eq!(restless.status(), rerun);
}

#[test]
fn a_restart_finds_jobs_in_every_state_and_overbooks_nothing() {
    let mut grid =
        Grid::of([Site::fork("north", 2), Site::fork("south", 1).disclosing("level = 'static'")]);
    let (ran, local) = (grid.trace(), grid.occupy_locally("south", 1));
    let submit = |name, site| grid.user.submit(json!({"command": ran.note(name), "site": site}));
    submit("done", "north").succeeds();
    let running = grid.occupy(&grid.user, "north", 1);
    let gathered = json!({"command": ran.note("gathered"), "site": "north", "hold_barrier": true});
    let gathered = grid.user.submit(gathered);
    gathered.parts_reach([SubjobState::Ready]);
    let [queued, waiting, held] = [("queued", "south"), ("waiting", "north"), ("held", "north")]
        .map(|(name, site)| submit(name, site));
    queued.parts_reach([SubjobState::Queued]);
    held.command(&["hold"]).exits(0);

    grid.restart_linked(BROKER);
    let states = [&gathered, &queued, &waiting, &held].map(|job| job.status().state);
    assert_eq!(states, [JobState::Queued, JobState::Queued, JobState::Waiting, JobState::Held]);
    assert_eq!(ran.lines(), ["done"]);
    [running, local].iter().for_each(|gate| gate.open());
    gathered.command(&["barrier", "release"]).exits(0);
    held.command(&["release"]).exits(0);
    [gathered, queued, waiting, held].iter().for_each(|job| drop(job.succeeds()));
    assert_eq!(ran.sorted(), ["done", "gathered", "held", "queued", "waiting"]);
}
