//! The broker's queues and policies.

use downbeat_schemas::JobState;
use serde_json::json;

use crate::harness::{BROKER, Grid, Site, assert_says};

const QUEUES: &str = "
[groups]
physics = ['/O=Test/CN=Us*']
[[planning.queues]]
name = 'main'
route = ['short', 'long']
[[planning.queues]]
name = 'short'
max_walltime = '10m'
[[planning.queues]]
name = 'long'
groups = ['physics']
per_user = { jobs = 2, running = 1 }
";

#[test]
fn queues_route_limit_and_keep_out() {
    let mut grid = Grid::of([Site::fork("north", 4)]);
    grid.add_tables(BROKER, QUEUES);
    let gate = grid.gate();
    let long = json!({"command": gate.wait(), "walltime": "2h"});
    let [first, second] = [(); 2].map(|()| grid.user.submit(long.clone()));
    first.reaches(JobState::Running);
    assert_eq!(first.command(&["explain", "--json"]).json()["queue"], "long");
    assert_says(second.status().reason.unwrap(), "at the queue's limit");
    grid.user.try_submit(long.clone()).is_refused("queue `long` allows 2 jobs for each user");
    second.command(&["hold"]).exits(0);
    grid.user.try_submit(long.clone()).is_refused("allows 2 jobs");
    second.command(&["release"]).exits(0);

    let outsider = grid.user_with(&grid.certify("Outsider"));
    outsider.try_submit(long).is_refused("queue `long` is not open to this user");
    let named = |queue| json!({"command": "true", "walltime": "1h", "grid_queue": queue});
    grid.user.try_submit(named("short")).is_refused("queue `short` allows 10m");
    grid.user.try_submit(named("gpu")).is_refused("no queue named \"gpu\"");
    grid.user.submit(json!({"command": "true", "walltime": "1m"})).succeeds();

    assert_eq!(second.status().state, JobState::Waiting);
    gate.open();
    second.succeeds();
}

#[test]
fn an_admin_switches_policy_with_jobs_waiting_and_the_switch_lasts() {
    let mut grid = Grid::of([Site::fork("north", 2)]);
    grid[BROKER].edit_config(|old| format!("admins = ['/O=Test/CN=Admin']\n{old}"));
    grid.add_tables(BROKER, "[planning]\npolicy = 'fifo'");
    let (admin, blocker) =
        (grid.user_with(&grid.certify("Admin")), grid.occupy(&grid.user, "north", 1));
    let wide = grid.user.submit(json!({"command": "true", "count": 2}));
    let narrow = grid.user.submit(json!({"command": "true", "walltime": "1m"}));
    grid.user.downbeat(&["policy", "easy"]).is_refused("not among this server's `admins`");
    admin.downbeat(&["policy", "lottery"]).is_refused("is not a policy");
    admin.downbeat(&["policy", "easy", "--queue", "gpu"]).is_refused("no queue named");
    assert_eq!(narrow.status().state, JobState::Waiting);

    admin.downbeat(&["policy", "easy"]).exits(0);
    narrow.succeeds();
    grid.restart_linked(BROKER);
    assert_eq!(grid.user.downbeat(&["policy", "--json"]).json()["policy"], "easy");
    assert_eq!(wide.status().state, JobState::Waiting);
    blocker.open();
    wide.succeeds();
}

#[test]
fn the_manuals_configuration_is_one_that_a_broker_takes() {
    let example =
        |page: &str| page.split("```toml").nth(1).unwrap().split("```").next().unwrap().to_owned();
    let text = example(include_str!("../../../docs/broker.md"))
        + &example(include_str!("../../../docs/planning.md"));
    let config: downbeat_broker::Config = toml::from_str(&text).unwrap();
    assert_eq!(config.planning.queues.len(), 3);
    config.planning.check().unwrap();
}

#[test]
fn optional_subjobs_count_against_a_limit_of_cores() {
    let mut grid = Grid::of([Site::fork("north", 8)]);
    grid.add_tables(BROKER, "[[planning.queues]]\nname = 'all'\nper_user = { cores = 6 }");
    let gate = grid.gate();
    let job = json!({"command": gate.wait(), "subjobs": [{}, {"count": 3, "barrier": "optional"}]});
    let first = grid.user.submit(job.clone());
    first.reaches(JobState::Running);
    let second = grid.user.submit(job);
    assert_says(second.status().reason.unwrap(), "at the queue's limit");
    gate.open();
    second.succeeds();
}
