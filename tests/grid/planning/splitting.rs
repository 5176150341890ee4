//! One subjob over several sites.

use downbeat_schemas::JobState;
use serde_json::{Value, json};

use super::shares;
use crate::harness::{Grid, Site};

fn split(count: u32, max_sites: u32) -> Value {
    json!({"command": "echo $DOWNBEAT_RANK", "count": count, "split": {"max_sites": max_sites}})
}

#[test]
fn a_subjob_takes_no_more_sites_than_it_needs() {
    let grid = Grid::of([Site::fork("north", 2), Site::fork("south", 3), Site::fork("west", 2)]);
    assert_eq!(shares(&grid.user.submit(split(3, 3)).succeeds()), "3@south");
    let job = grid.user.submit(split(4, 3));
    assert_eq!(shares(&job.succeeds()), "3@south 1@north");
    let mut ranks: Vec<String> = job.logs().lines().map(Into::into).collect();
    ranks.sort();
    assert_eq!(ranks, ["0", "1", "2", "3"]);
    grid.user.try_submit(split(6, 2)).is_refused("no 2 sites can run it between them");
}

#[test]
fn a_waiting_subjob_is_divided_anew_when_cores_come_free() {
    let grid = Grid::compass(2);
    let blockers = ["north", "south", "west"].map(|site| grid.occupy(&grid.user, site, 2));
    let job = grid.user.submit(split(4, 2));
    blockers[2].open();
    assert_eq!(job.status().state, JobState::Waiting);
    blockers[1].open();
    assert_eq!(shares(&job.succeeds()), "2@south 2@west");
}

#[test]
fn a_refused_piece_goes_to_a_site_that_has_no_other() {
    let fussy = "level = 'summary'\n[[charge]]\nsubject = '*'\nprojects = ['geo']";
    let grid = Grid::of([
        Site::fork("north", 3),
        Site::fork("south", 3).disclosing(fussy),
        Site::fork("west", 1),
    ]);
    let mut job = split(4, 2);
    job["project"] = "bio".into();
    assert_eq!(shares(&grid.user.submit(job).succeeds()), "3@north 1@west");
}
