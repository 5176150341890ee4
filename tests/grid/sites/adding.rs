//! Sites come and go while the servers run.

use std::fs;

use downbeat_schemas::{JobState, Moment, Span};
use serde_json::json;

use super::{DOUBLE, admin, all_are_linked, listed};
use crate::harness::{BROKER, Grid, Site, assert_says, block_on, eventually};

fn add(grid: &Grid, site: &str) {
    admin(grid, site, &["add-broker", Grid::subject(BROKER).as_str()]).text();
    admin(grid, BROKER, &["add-site", site, &grid[site].url.to_string()]).text();
}

#[test]
fn a_broker_starts_with_no_site_and_gains_one_by_a_command_on_each_side() {
    let mut grid = Grid::of([]);
    grid.user.try_submit(json!({"command": "true"})).is_refused("downbeat sites");
    grid.found_stranger(Site::fork("north", 1));
    add(&grid, "north");
    all_are_linked(&grid, 1);
    grid.user.submit(json!({"command": "true"})).succeeds();
    add(&grid, "north");
    assert_eq!(grid[BROKER].log().matches("linked").count(), 1);
}

#[test]
fn the_server_on_this_machine_is_known_by_its_subject_and_not_by_a_name() {
    let mut grid = Grid::of([]);
    grid.found_stranger(Site::fork("north", 1));
    let (now, hour, north) = (Moment::now(), Span::from_hours(1), Grid::subject("north"));
    let nameless = grid.authority.issue_host(&north, &["login.invalid"], now - hour, now + hour);
    nameless.unwrap().save(&grid["north"].credential_file()).unwrap();
    eventually("it shows that certificate", || {
        let shown = block_on(downbeat_api::sound(&grid["north"].url)).unwrap().chain;
        shown[0] == grid["north"].credential().chain()[0]
    });
    admin(&grid, "north", &["add-broker", Grid::subject(BROKER).as_str()]).text();

    let (own, other) = (grid["north"].url.authority(), grid[BROKER].url.authority());
    grid["north"].edit_config(|old| old.replace(&own, &other));
    admin(&grid, "north", &["reload"]).is_refused("and not as /O=Test/CN=north");
}

#[test]
fn a_waiting_job_uses_a_new_site_once_its_owner_signs_for_that() {
    let mut grid = Grid::of([Site::fork("north", 1)]);
    let _busy = grid.occupy(&grid.user, "north", 1);
    let job = grid.user.submit(json!({"command": "echo $DOWNBEAT_SITE"}));
    grid.found_stranger(Site::fork("south", 1));
    add(&grid, "south");
    all_are_linked(&grid, 2);
    grid.user.submit(json!({"command": "true"})).succeeds();
    assert_eq!(job.logs(), "");
    job.command(&["modify", "--new-sites"]).text();
    job.succeeds();
    assert_eq!(job.logs(), "south\n");
}

#[test]
fn a_site_with_a_live_part_goes_only_by_force_and_comes_back_with_all_of_it() {
    let grid = Grid::of([Site::fork("north", 1), Site::fork("south", 1)]);
    let (gate, ran) = (grid.gate(), grid.trace());
    let command = format!("echo before; {}; echo after | tee out; {}", gate.wait(), ran.note("it"));
    let job = grid.user.submit(json!({"command": command, "site": "north", "outputs": ["out"]}));
    eventually("it has printed", || job.logs() == "before\n");
    admin(&grid, BROKER, &["remove-site", "north"]).is_refused("jobs still have parts at north");
    let broker = Grid::subject(BROKER);
    admin(&grid, "north", &["remove-broker", broker.as_str()]).is_refused("still have parts here");

    admin(&grid, BROKER, &["remove-site", "north", "--force"]).text();
    all_are_linked(&grid, 1);
    gate.open();
    ran.reaches(1);
    grid.user.submit(json!({"command": "true"})).succeeds();
    assert_eq!(job.status().state, JobState::Running);

    add(&grid, "north");
    job.succeeds();
    assert_eq!(job.logs(), "before\nafter\n");
    assert_eq!(grid.user.downbeat(&["cat", &job.id, "out"]).text(), "after\n");
    assert_eq!(ran.lines().len(), 1);
}

#[test]
fn a_site_is_taken_out_by_hand_and_only_the_jobs_that_need_it_fail() {
    let grid = Grid::of([Site::fork("north", 1), Site::fork("south", 1)]);
    let busy = grid.occupy(&grid.user, "north", 1);
    admin(&grid, BROKER, &["drain", "south"]).text();
    let free = grid.user.submit(json!({"command": "true"}));
    let bound = grid.user.submit(json!({"command": "true", "site": "south"}));
    let (file, config) = (grid[BROKER].config_file(), grid[BROKER].config());
    fs::write(&file, config.split("[sites.south]").next().unwrap()).unwrap();
    assert_says(admin(&grid, BROKER, &["reload"]).text(), "reloaded `sites`");
    bound.fails(&["no such site"]);
    assert_eq!(listed(&grid).len(), 1);
    busy.open();
    free.succeeds();

    add(&grid, "south");
    all_are_linked(&grid, 2);
    grid.user.submit(json!({"command": "true", "site": "south"})).succeeds();
    admin(&grid, "south", &["remove-broker", Grid::subject(BROKER).as_str(), "--force"]).text();
    grid.sites_until(|site| site.name.as_str() == "north" || site.unreachable.is_some());
}

#[test]
fn a_site_with_a_live_part_is_not_taken_over_by_another_gatekeeper() {
    let mut grid = Grid::of([Site::fork("north", 1)]);
    let (gate, ran) = (grid.gate(), grid.trace());
    let command = format!("{}; {}", ran.note("it"), gate.wait());
    let job = grid.user.submit(json!({"command": command, "retries": 1}));
    job.reaches(JobState::Running);
    super::found_double(&mut grid, "north");
    let [own, other] = ["north", DOUBLE].map(|it| grid[it].url.to_string());
    admin(&grid, BROKER, &["add-site", "north", &other])
        .is_refused("jobs still have parts at north");

    admin(&grid, BROKER, &["add-site", "north", &other, "--force"]).text();
    grid.sites_until(|site| {
        site.unreachable.as_ref().is_some_and(|it| it.contains("another `state`"))
    });
    admin(&grid, BROKER, &["add-site", "north", &own, "--force"]).text();
    gate.open();
    assert_eq!((job.succeeds().attempt, ran.lines().len()), (1, 1));
}

#[test]
fn a_gatekeeper_that_has_lost_its_state_is_linked_after_the_silence() {
    let mut grid = Grid::of([Site::fork("north", 1)]);
    grid.add_keys(BROKER, "silence = '1s'");
    let gate = grid.gate();
    let job = grid.user.submit(json!({"command": gate.wait()}));
    job.reaches(JobState::Running);
    super::found_double(&mut grid, "north");
    admin(&grid, BROKER, &["add-site", "north", &grid[DOUBLE].url.to_string(), "--force"]).text();
    job.reaches(JobState::Lost);
    grid.user.submit(json!({"command": "true"})).succeeds();
    gate.open();
}
