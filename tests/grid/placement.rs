//! Where and when the broker places jobs, and the barrier that starts them.

use downbeat_schemas::{JobState, SubjobState};
use serde_json::{Value, json};

use crate::harness::{Grid, Site, assert_says, on_compass};

#[test]
fn a_job_that_no_site_can_run_is_refused_with_each_reason() {
    let short = "adapter = 'fork'\ncores = 4\nmemory = '1GiB'\nmax_walltime = '10m'";
    let grid = Grid::of([Site::fork("north", 2), Site::new("south", short)]);
    let refused = |mut job: Value, reasons: &[&str]| {
        job["command"] = "true".into();
        let answer = grid.user.try_submit(job);
        reasons.iter().for_each(|reason| answer.is_refused(reason));
    };
    refused(
        json!({"count": 3, "walltime": "1h"}),
        &["at north: the job needs 3 cores", "at south: the job needs 1h of walltime"],
    );
    refused(json!({"memory": "2GiB", "site": "south"}), &["2GiB of memory"]);
    refused(json!({"gpus": 1}), &["at north, south: the job needs 1 GPUs"]);
    refused(json!({"count": 2, "nodes": 2}), &["2 nodes"]);
    refused(json!({"queue": "gpu"}), &["no queue named `gpu`"]);
    refused(json!({"site": "east"}), &["no site named `east`"]);
    refused(json!({"count": 3, "subjobs": [{}, {}]}), &["cannot hold all of them at once"]);
    assert_eq!(grid.user.downbeat(&["status", "--json"]).json(), json!([]));
}

#[test]
fn the_broker_keeps_jobs_until_cores_are_free_and_starts_them_in_order() {
    let grid = Grid::of([Site::fork("north", 2)]);
    let (order, blocker) = (grid.trace(), grid.occupy(&grid.user, "north", 2));
    let submit = |name| grid.user.submit(json!({"command": order.note(name), "count": 2}));
    let jobs = ["a", "b", "c", "d"].map(submit);
    for status in jobs.iter().map(|job| job.status()) {
        assert_eq!((status.state, &status.subjobs[0].site), (JobState::Waiting, &None));
        assert_says(status.reason.unwrap(), "cores");
    }
    blocker.open();
    jobs.iter().for_each(|job| drop(job.succeeds()));
    assert_eq!(order.lines().concat(), "aabbccdd");
}

#[test]
fn no_process_starts_until_every_part_holds_its_cores() {
    let grid = Grid::compass_with_quiet_west(2);
    let (ran, blocker) = (grid.trace(), grid.occupy_locally("west", 2));
    let job = grid.user.submit(on_compass(&ran.note("$DOWNBEAT_SITE")));
    let waiting = job.parts_reach([SubjobState::Ready, SubjobState::Ready, SubjobState::Queued]);
    assert_eq!(waiting.state, JobState::Queued);
    ran.assert_empty();
    blocker.open();
    let parts = job.succeeds().subjobs;
    assert!(parts.iter().all(|part| part.started > parts[2].checked_in), "{parts:#?}");
    assert_eq!(ran.sorted(), ["north", "south", "west"]);
}

#[test]
fn parts_are_held_back_while_another_queues_at_a_site_that_is_seen_to_be_busy() {
    let grid = Grid::compass(2);
    let blocker = grid.occupy_locally("west", 2);
    grid.sites_until(|site| {
        let free = site.view.as_ref().and_then(|it| it.load.as_ref()).map(|it| it.free_cores);
        site.name.as_str() != "west" || free == Some(0)
    });
    let job = grid.user.submit(on_compass("true"));
    let parts = job.until(|status| status.subjobs[2].queued.is_some()).subjobs;
    assert_eq!([parts[0].state, parts[1].state], [SubjobState::Waiting; 2]);
    blocker.open();
    job.succeeds();
}

#[test]
fn jobs_that_each_need_the_whole_grid_do_not_block_each_other() {
    let grid = Grid::compass(1);
    let ran = grid.trace();
    let file = grid.user.write(&on_compass(&ran.note("$DOWNBEAT_JOB")));
    grid.user.downbeat(&[&["submit", "--wait"], &[file.as_str(); 6][..]].concat()).exits(0);
    let mut jobs = ran.lines();
    assert_eq!(jobs.len(), 18);
    jobs.dedup();
    assert_eq!(jobs.len(), 6);
}

#[test]
fn two_parallel_jobs_handed_to_one_gatekeeper_do_not_block_each_other() {
    let grid = Grid::of([Site::fork("north", 3)]);
    let (user, blocker) = (grid.user.at(&grid["north"]), grid.occupy_locally("north", 3));
    let job = json!({"command": "true", "barrier_timeout": "20s", "subjobs": [{"count": 2}, {}]});
    let jobs = [(); 4].map(|()| user.submit(job.clone()));
    blocker.open();
    jobs.iter().for_each(|job| drop(job.succeeds()));
}

#[test]
fn a_job_that_one_site_refuses_goes_to_another() {
    let charge = "adapter = 'fork'\ncores = 4\n[[charge]]\nsubject = '*'\nprojects = ['geo']";
    let grid = Grid::of([Site::new("north", charge), Site::fork("south", 1)]);
    let ran = grid.trace();
    grid.user.submit(json!({"command": ran.note("$DOWNBEAT_SITE"), "project": "bio"})).succeeds();
    assert_eq!(ran.lines(), ["south"]);
}

#[test]
fn a_site_that_is_down_holds_up_only_the_jobs_that_need_it() {
    let mut grid = Grid::of([Site::fork("north", 4), Site::fork("south", 1)]);
    grid.kill("north");
    grid.sites_until(|site| site.unreachable.is_some() == (site.name.as_str() == "north"));
    let pinned = grid.user.submit(json!({"command": "true", "site": "north"}));
    grid.user.submit(json!({"command": "true"})).succeeds();
    assert_says(pinned.status().reason.unwrap(), "north");
    grid.start("north");
    pinned.succeeds();
}
