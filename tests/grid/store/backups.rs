//! A restore runs nothing again, whatever has happened since the backup.

use std::fs;

use downbeat_schemas::JobState;
use serde_json::json;

use super::{assert_input_survives, held_with_input, store};
use crate::harness::{BROKER, Grid, Site, assert_says, eventually};

fn back_up(grid: &Grid, server: &str) {
    grid.user.sh(&store(grid, server, "backup backup")).exits(0);
}

/// Leaves the server stopped.
fn lose_and_restore(grid: &mut Grid, server: &str) {
    grid.kill(server);
    let state = grid[server].directory.join("state");
    fs::remove_dir_all(state.join("store")).unwrap();
    let _ = fs::remove_dir_all(state.join("files"));
    grid.user.sh(&store(grid, server, "restore backup")).exits(0);
}

#[test]
fn a_backup_under_load_restores_holds_jobs_and_runs_none_again() {
    let mut grid = Grid::of([Site::fork("north", 3), Site::fork("south", 3)]);
    let (ran, early, late) = (grid.trace(), grid.gate(), grid.gate());
    let note = ran.note("$DOWNBEAT_JOB $DOWNBEAT_RANK");
    let with_input = held_with_input(&mut grid, "kept");
    let across = grid.user.submit(json!({"command": format!("{note}; {}", late.wait())}));
    across.reaches(JobState::Running);
    let lone = json!({"command": format!("{note}; {}; echo made > out", early.wait()), "outputs": ["out"]});
    let pair = json!({"command": note, "subjobs": [{"site": "north"}, {"site": "south"}]});
    let failing = json!({"command": format!("{note}; exit 3")});
    let [lone, pair, failing] = [lone, pair, failing].map(|it| grid.user.write(&it));
    let files = [[&*lone; 12].as_slice(), &[&*pair; 3], &[&*failing]].concat();
    let ids = grid.user.downbeat(&[&["submit"], &files[..]].concat()).text();
    let jobs: Vec<_> = ids.lines().map(|id| grid.user.job(id)).collect();
    early.admit(4);
    ran.reaches(7);
    back_up(&grid, BROKER);

    // Sites see later epochs than the backup's, and nearly all the jobs end.
    early.open();
    let ends: Vec<_> = jobs.iter().map(|job| job.until(|it| it.state.is_final()).state).collect();
    for _ in 0..2 {
        grid.restart(BROKER);
        grid.sites_until(|site| site.unreachable.is_none());
    }
    let (before, last_lone) = (ran.sorted(), &jobs[11]);
    assert_eq!(before.len(), 20);
    grid.kill("south");
    lose_and_restore(&mut grid, BROKER);
    for _ in 0..2 {
        grid.restart(BROKER);
        let north = json!({"command": "true", "site": "north"});
        grid.user.submit(north).succeeds();
        let status = last_lone.status();
        assert_eq!(status.state, JobState::Held);
        assert_says(status.reason.unwrap(), "waits for south to say");
    }

    grid.start("south");
    across.reaches(JobState::Running);
    late.open();
    across.succeeds();
    for (job, end) in jobs.iter().zip(ends) {
        assert_eq!(job.reaches(end).attempt, 1);
    }
    assert_eq!(jobs[15].status().exit_code, Some(3));
    last_lone.command(&["get", "--to", "got"]).exits(0);
    assert_eq!(grid.user.read("got/out"), "made\n");
    assert_input_survives(&with_input, "kept");
    eventually("the agents are gone", || grid.processes("agent").is_empty());
    assert_eq!(ran.sorted(), before);
}

#[test]
fn a_restored_workflow_goes_on_from_where_its_sites_are_and_an_array_that_ran_is_lost() {
    let mut grid = Grid::of([Site::fork("north", 3), Site::fork("south", 3)]);
    let (ran, first, third) = (grid.trace(), grid.gate(), grid.gate());
    let workflow = grid.user.submit(json!({"steps": [
        {"name": "a", "command": format!("{}; {}", ran.note("a"), first.wait())},
        {"name": "b", "after": ["a"], "command": ran.note("b") + "; echo d > word", "outputs": ["word"]},
        {"name": "c", "after": ["b"], "command": format!("{}; {}", ran.note("c"), third.wait())},
        {"name": "d", "after": ["c"], "command": ran.note("$(cat word)"), "inputs": ["word"]},
    ]}));
    let task = format!("{}; {}", ran.note("$DOWNBEAT_TASK"), first.wait());
    let array = grid.user.submit(json!({"command": task, "array": "1-2"}));
    ran.reaches(2);
    back_up(&grid, BROKER);
    first.open();
    array.succeeds();
    ran.reaches(5);

    lose_and_restore(&mut grid, BROKER);
    grid.start(BROKER);
    workflow.reaches(JobState::Running);
    third.open();
    workflow.succeeds();
    assert_says(array.reaches(JobState::Lost).reason.unwrap(), "restored from a backup");
    eventually("the agents are gone", || grid.processes("agent").is_empty());
    assert_eq!(ran.sorted(), ["1", "2", "a", "b", "c", "d"]);
}

#[test]
fn a_restored_gatekeeper_leaves_it_to_the_owner_whether_a_waiting_job_runs() {
    let mut grid = Grid::of([Site::fork("north", 1)]);
    let user = grid.user.at(&grid["north"]);
    let done = user.submit(json!({"command": "echo kept"}));
    done.succeeds();
    let waiting = user.submit(json!({"command": "true", "start_after": "+1h"}));
    back_up(&grid, "north");
    lose_and_restore(&mut grid, "north");
    grid.start("north");
    user.submit(json!({"command": "true"})).succeeds();
    assert_eq!((done.logs(), waiting.status().state), ("kept\n".into(), JobState::Held));
    waiting.command(&["release"]).exits(0);
    assert_ne!(waiting.status().state, JobState::Held);
}

#[test]
fn nothing_is_overwritten() {
    let grid = Grid::of([Site::fork("north", 1)]);
    let refusal =
        |arguments, words| grid.user.sh(&store(&grid, BROKER, arguments)).is_refused(words);
    back_up(&grid, BROKER);
    refusal("backup backup", "name a new directory");
    refusal("restore backup", "there is a store there already");
    refusal("restore .", "is no backup");
    refusal("move", "nothing to move");
    grid.user.submit(json!({"command": "true"})).succeeds();
}
