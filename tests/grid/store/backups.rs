//! A restore runs nothing again, whatever has happened since the backup.

use std::fs;

use downbeat_schemas::{JobState, SubjobState};
use serde_json::json;

use super::{assert_input_survives, held_with_input, store};
use crate::harness::{BROKER, Grid, Job, Site, assert_says, eventually};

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
fn a_restored_workflow_goes_on_from_where_its_sites_are_and_an_array_that_has_ended_is_done() {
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
    assert_eq!(array.succeeds().array.unwrap().done, 2);
    eventually("the agents are gone", || grid.processes("agent").is_empty());
    assert_eq!(ran.sorted(), ["1", "2", "a", "b", "c", "d"]);
}

#[test]
fn a_restored_array_keeps_what_its_tasks_have_done_and_runs_the_rest() {
    let mut grid = Grid::of([Site::fork("north", 2)]);
    let (ran, gate) = (grid.trace(), grid.gate());
    let (note, wait) = (ran.note("$DOWNBEAT_TASK"), gate.wait());
    let command = format!("{note}; {wait}; test $DOWNBEAT_TASK != 3 && echo > out-$DOWNBEAT_TASK");
    let array =
        grid.user.submit(json!({"command": command, "array": "1-9", "outputs": "out-{task}"}));
    ran.reaches(2);
    back_up(&grid, BROKER);
    gate.admit(3);
    ran.reaches(5);

    lose_and_restore(&mut grid, BROKER);
    grid.start(BROKER);
    eventually("it waits for its tasks", || {
        array.status().reason.is_some_and(|it| it.contains("tasks that are running"))
    });
    gate.open();
    array.fails(&["1 of 9 tasks failed; task 3: exited with code 1"]);
    assert_eq!(ran.sorted().concat(), "123456789");
    let got = grid.user.sh(&format!("downbeat get {} --to got >&2; cd got; echo out-*", array.id));
    assert_eq!(got.text(), "out-1 out-2 out-4 out-5 out-6 out-7 out-8 out-9\n");
    assert_ne!(array.command(&["usage", "--json"]).json(), json!([]));
}

#[test]
fn jobs_that_were_submitted_after_the_backup_are_taken_back_from_their_sites() {
    let mut grid = Grid::of([Site::fork("north", 3), Site::fork("south", 3)]);
    grid.user.submit(json!({"command": "true"})).succeeds();
    back_up(&grid, BROKER);
    let (ran, gate, never) = (grid.trace(), grid.gate(), grid.gate());
    let submit = |job| grid.user.submit(job);
    let done = submit(json!({"command": ran.note("done") + "; echo made > out", "outputs": "out"}));
    let array = submit(
        json!({"command": ran.note("task") + "; echo > made", "array": "1-3", "outputs": "made"}),
    );
    done.succeeds();
    array.succeeds();
    let command = format!("{}; {}", ran.note("pair"), gate.wait());
    let pair =
        submit(json!({"command": command, "subjobs": [{"site": "north"}, {"site": "south"}]}));
    let workflow = submit(json!({"steps": [{"name": "a", "command": never.wait()}]}));
    let cancelled = submit(json!({"command": ran.note("cancelled"), "hold_barrier": true}));
    pair.reaches(JobState::Running);
    workflow.reaches(JobState::Running);
    cancelled.parts_reach([SubjobState::Ready]);
    cancelled.command(&["cancel"]).exits(0);

    lose_and_restore(&mut grid, BROKER);
    grid.start(BROKER);
    eventually("they are back", || {
        grid.user.downbeat(&["status", "--json"]).json().as_array().unwrap().len() == 5
    });
    pair.reaches(JobState::Running);
    gate.open();
    for job in [&pair, &done, &array] {
        job.succeeds();
    }
    grid.user
        .sh(&format!(
            "downbeat get {}; downbeat get {}; cat out task-1/made task-3/made",
            done.id, array.id
        ))
        .exits(0);
    eventually("its owner is to decide", || {
        let status = cancelled.status();
        status.state == JobState::Held && !status.reason.is_some_and(|it| it.contains("waits for"))
    });
    eventually("the workflow is stopped", || grid.processes("agent").is_empty());
    let audit = fs::read_to_string(grid[BROKER].directory.join("state/audit.log")).unwrap();
    assert!(audit.lines().any(|it| it.contains("abandoned") && it.contains(&workflow.id)));
    assert_eq!(ran.sorted(), ["done", "pair", "pair", "task", "task", "task"]);
}

#[test]
fn a_site_that_stays_away_after_a_restore_keeps_nothing_running_or_held() {
    let mut grid = Grid::of([Site::fork("north", 2), Site::fork("south", 1)]);
    let (first, never, pids, ran) = (grid.gate(), grid.gate(), grid.trace(), grid.trace());
    let stays = format!("{}; {}", pids.note("$$"), never.wait());
    let workflow = grid.user.submit(json!({"steps": [
        {"name": "a", "site": "north", "command": first.wait()},
        {"name": "b", "site": "north", "after": "a", "command": stays},
        {"name": "c", "site": "south", "after": "b", "command": "true"},
    ]}));
    workflow.reaches(JobState::Running);
    back_up(&grid, BROKER);
    first.open();
    pids.reaches(1);
    grid.kill("south");
    grid.sites_until(|site| site.unreachable.is_some() == (site.name.as_str() == "south"));
    let cancelled = grid.user.submit(json!({"command": ran.note("it"), "hold_barrier": true}));
    cancelled.parts_reach([SubjobState::Ready]);
    cancelled.command(&["cancel"]).exits(0);
    cancelled.reaches(JobState::Cancelled);

    lose_and_restore(&mut grid, BROKER);
    grid.start(BROKER);
    let awaits_south = |job: &Job| job.status().reason.is_some_and(|it| it.contains("for south"));
    eventually("only south has yet to report", || awaits_south(&workflow));
    workflow.command(&["cancel"]).exits(0);
    eventually("its step is stopped", || pids.living().is_empty());

    eventually("it is back", || grid[BROKER].log().contains("took back a job"));
    eventually("only south has yet to report", || awaits_south(&cancelled));
    grid.restart(BROKER);
    eventually("it is so again", || awaits_south(&cancelled));
    crate::operating::admin(&grid, BROKER, &["remove-site", "south"]).exits(0);
    eventually("it waits no more", || !awaits_south(&cancelled));
    assert_eq!(cancelled.status().state, JobState::Held);
}

#[test]
fn a_job_that_is_cancelled_in_doubt_is_stopped_when_its_site_is_back_also_after_a_restart() {
    let mut grid = Grid::of([Site::fork("north", 1)]);
    let (pids, never) = (grid.trace(), grid.gate());
    let stays = format!("{}; {}", pids.note("$$"), never.wait());
    grid.kill("north");
    let job = grid.user.submit(json!({"command": stays}));
    back_up(&grid, BROKER);
    grid.start("north");
    pids.reaches(1);
    grid.kill("north");
    lose_and_restore(&mut grid, BROKER);
    grid.start(BROKER);
    job.command(&["cancel"]).exits(0);
    job.reaches(JobState::Cancelled);
    grid.restart(BROKER);
    assert_eq!(pids.living().len(), 1);
    grid.start("north");
    eventually("it is stopped", || pids.living().is_empty());
}

#[test]
fn a_backup_is_private_and_whole_or_is_refused() {
    let mut grid = Grid::of([Site::fork("north", 1)]);
    let job = held_with_input(&mut grid, "kept");
    back_up(&grid, BROKER);
    assert_eq!(grid.user.sh("stat -c %a backup").text(), "700\n");
    grid.kill(BROKER);
    fs::remove_dir_all(grid[BROKER].directory.join("state")).unwrap();
    let restore = store(&grid, BROKER, "restore backup");
    grid.user.sh(&format!("mv backup/files aside; {restore}")).is_refused("has lost its `files`");
    grid.user.sh(&format!("mv aside backup/files; {restore}")).exits(0);
    assert_says(
        fs::read_to_string(grid[BROKER].directory.join("state/audit.log")).unwrap(),
        &job.id,
    );

    // To name the place where they are moves nothing.
    grid.reconfigure(BROKER, |config| config + "[store]\nfiles = 'state/files'\n");
    grid.user.sh(&store(&grid, BROKER, "move")).is_refused("nothing to move");
    let file = grid[BROKER].config_file();
    fs::write(&file, fs::read_to_string(&file).unwrap().replace("state/files", "shared")).unwrap();
    grid.user.sh(&store(&grid, BROKER, "move")).is_refused("stop it first");
    grid.user.sh(&store(&grid, BROKER, "backup other")).is_refused("is that mounted?");
    eventually("it is held by its owner alone", || {
        job.status().reason.is_none_or(|it| !it.contains("restored"))
    });
    assert_input_survives(&job, "kept");
}

#[test]
fn no_message_quotes_a_password() {
    let grid = Grid::empty();
    let url = "postgres://grid:hunter2@db.example.org/grid";
    for config in [
        format!("[store]\ndatabase = '{url}'\nfils = 'x'"),
        format!("store = '{url}'"),
        format!("[store]\ndatabase = '{url}"),
        "[store]\ndatabase = 'postgres://db/grid?password=hunter2".into(),
    ] {
        fs::write(
            grid.user.home.join("broker.toml"),
            format!("listen = '127.0.0.1:1'\nstate = 'state'\n{config}\n"),
        )
        .unwrap();
        for command in [
            "broker",
            "store backup backup",
            "admin status",
            "admin add-site north --subject /CN=north",
            "doctor",
        ] {
            let refused = grid.user.sh(&format!("downbeat {command} --config broker.toml"));
            let said = String::from_utf8_lossy(refused.exits(1)).into_owned() + &refused.stderr();
            assert!(!said.contains("hunter2"), "{said}");
        }
    }
}

#[test]
fn a_restored_gatekeeper_leaves_it_to_the_owner_whether_a_waiting_job_runs() {
    let mut grid = Grid::of([Site::fork("north", 1)]);
    let user = grid.user.at(&grid["north"]);
    let done = user.submit(json!({"command": "echo kept"}));
    done.succeeds();
    let waiting = user.submit(json!({"command": "true", "start_after": "+1h"}));
    // As a site has it whose agents call over the network.
    let key_file = grid["north"].directory.join("state/agents.pem");
    grid.certify("agents").save(&key_file).unwrap();
    let agents_key = fs::read(&key_file).unwrap();
    back_up(&grid, "north");
    fs::remove_file(&key_file).unwrap();
    lose_and_restore(&mut grid, "north");
    grid.start("north");
    assert_eq!(fs::read(&key_file).unwrap(), agents_key);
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
