//! SIGHUP and `admin reload`.

use nix::sys::signal::Signal;
use serde_json::json;

use super::{admin, reload_with, signal};
use crate::harness::{BROKER, Grid, Site, assert_says, eventually};

#[test]
fn a_bad_file_changes_nothing_and_says_why() {
    let grid = Grid::of([Site::fork("north", 1)]);
    grid[BROKER].edit_config(|old| format!("users = []\nsilense = '1m'\n{old}"));
    admin(&grid, BROKER, &["reload"]).is_refused("line 2: unknown field `silense`");
    grid["north"].edit_config(|old| format!("[broken\n{old}"));
    signal(&grid, "north", Signal::SIGHUP);
    eventually("it complains", || grid["north"].log().contains("the old settings stay in force"));
    grid.user.submit(json!({"command": "true"})).succeeds();
    assert_says(admin(&grid, BROKER, &["status"]).text(), "silense");

    grid[BROKER].edit_config(|old| old.replace("silense = '1m'", ""));
    signal(&grid, BROKER, Signal::SIGHUP);
    eventually("it reloads", || grid[BROKER].log().contains("reloaded"));
    grid.user.try_submit(json!({"command": "true"})).is_refused("`users`");
}

#[test]
fn a_key_that_needs_a_restart_is_named_each_time_and_the_others_count() {
    let grid = Grid::of([Site::fork("north", 1)]);
    let keys = "software = { hello = 'export GREETING=hello' }\npoll_interval = '2s'";
    grid["north"].edit_config(|old| format!("{keys}\n{old}"));
    let first = admin(&grid, "north", &["reload"]);
    assert_eq!(first.exits(1), b"reloaded `software`\n");
    assert_says(first.stderr(), "restart the server for the change to `poll_interval`");
    assert_says(admin(&grid, "north", &["reload"]).stderr(), "`poll_interval`");
    grid.sites_until(|site| format!("{:?}", site.view).contains("hello"));
    let job = grid.user.submit(json!({"command": "echo $GREETING", "software": ["hello"]}));
    job.succeeds();
    assert_eq!(job.logs(), "hello\n");
}

#[test]
fn a_reload_turns_shells_off() {
    let grid = Grid::of([Site::fork("north", 1)]);
    reload_with(&grid, "north", "shells = { allow = false }");
    grid.sites_until(|site| site.view.as_ref().is_some_and(|view| view.refuses_shells));
}

#[test]
fn a_running_job_keeps_its_outputs_when_the_site_changes_what_it_offers() {
    let grid = Grid::of([Site::fork("north", 1).with("attributes.disk = 'fast'")]);
    let gate = grid.gate();
    let command = format!("{}; echo > out", gate.wait());
    let job = json!({"command": command, "outputs": "out", "attributes": {"disk": "fast"}, "project": "old"});
    let job = grid.user.submit(job);
    job.reaches(downbeat_schemas::JobState::Running);
    grid["north"].edit_config(|old| old.replace("'fast'", "'slow'"));
    reload_with(&grid, "north", "charge = [{subject = '*', projects = ['new']}]");
    gate.open();
    job.succeeds();
}

#[test]
fn a_job_stays_accepted_when_its_owner_is_left_out_of_users() {
    let grid = Grid::of([Site::fork("north", 1)]);
    let (busy, ran) = (grid.occupy(&grid.user, "north", 1), grid.trace());
    grid.user.submit(json!({"command": ran.note("it")}));
    reload_with(&grid, BROKER, "users = ['/CN=Typo']");
    grid.user.try_submit(json!({"command": "true"})).is_refused("not among");
    busy.open();
    ran.reaches(1);
}
