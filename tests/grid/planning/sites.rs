//! Which site gets a job.

use downbeat_schemas::{JobState, SubjobState};
use serde_json::{Value, json};

use super::{shares, verdict};
use crate::harness::{BROKER, Grid, Site, assert_says};

#[test]
fn the_faster_site_wins_until_it_is_full() {
    let grid = Grid::of([Site::fork("north", 1), Site::fork("south", 1).with("speed = 1.5")]);
    let (gate, job) = (grid.gate(), json!({"command": "true"}));
    let first = grid.user.submit(json!({"command": gate.wait()}));
    assert_eq!(shares(&first.reaches(JobState::Running)), "1@south");
    assert_eq!(shares(&grid.user.submit(job).succeeds()), "1@north");
}

#[test]
fn a_site_that_its_own_users_fill_is_passed_over() {
    let grid =
        Grid::of([Site::fork("north", 1).disclosing("level = 'full'"), Site::fork("south", 1)]);
    let _blocker = grid.occupy_locally("north", 1);
    grid.sites_until(|site| {
        let free = site.view.as_ref().and_then(|it| it.load.as_ref()).map(|it| it.free_cores);
        site.name.as_str() == "south" || free == Some(0)
    });
    assert_eq!(shares(&grid.user.submit(json!({"command": "true"})).succeeds()), "1@south");
}

#[test]
fn requirements_select_a_site_and_each_other_one_gives_its_reason() {
    let special = "adapter = 'fork'\ncores = 1\ngpus = 1\n[attributes]\ngbit = 100\n\
                   [software]\ngromacs = 'export GMX=ready'";
    let south = Site::new("south", special).with("arch = 'riscv64'\nspeed = 0.5");
    let grid = Grid::of([Site::fork("north", 1), south]);
    let with = |mut job: Value| {
        job["command"] = "echo \"$DOWNBEAT_SITE $GMX\"".into();
        job
    };
    for (requirement, reason) in [
        (json!({"arch": "riscv64"}), "architecture is not riscv64"),
        (json!({"attributes": {"gbit": ">=50"}}), "attribute `gbit`"),
        (json!({"gpus": 1}), "1 GPUs"),
    ] {
        let job = grid.user.submit(with(requirement));
        assert_eq!(shares(&job.succeeds()), "1@south");
        assert_says(verdict(&job.command(&["explain", "--json"]).json(), "north"), reason);
    }
    let job = grid.user.submit(with(json!({"software": ["gromacs"]})));
    job.succeeds();
    assert_eq!(job.logs(), "south ready\n");

    let refusal = grid.user.try_submit(with(json!({"software": ["gromacs"], "min_speed": 1})));
    refusal.is_refused("at north: it does not offer the software `gromacs`");
    refusal.is_refused("at south: its speed is below 1");
}

#[test]
fn quiet_sites_get_work_and_what_they_refuse_goes_elsewhere() {
    let east = Site::fork("east", 1).disclosing("level = 'none'");
    let grid = Grid::of([east, Site::fork("north", 2).disclosing("level = 'static'\ncap = 2")]);
    assert_eq!(shares(&grid.user.submit(json!({"command": "true"})).succeeds()), "1@east");
    let wide = grid.user.submit(json!({"command": "true", "count": 2}));
    assert_eq!(shares(&wide.succeeds()), "2@north");
    assert_says(verdict(&wide.command(&["explain", "--json"]).json(), "east"), "refused");

    let table = grid.user.downbeat(&["sites"]).text();
    let cells =
        |row, count| Vec::from_iter(table.lines().nth(row).unwrap().split_whitespace().take(count));
    assert_eq!(cells(1, 6), ["east", "up", "none", "-", "-", "-"]);
    assert_eq!(cells(2, 7), ["north", "up", "static", "fork", "2", "-", "2"]);
}

#[test]
fn a_job_stuck_behind_local_users_moves_and_runs_once() {
    let north = Site::fork("north", 1).disclosing("level = 'static'");
    let mut grid = Grid::of([north, Site::fork("south", 1)]);
    grid.add_tables(BROKER, "[planning]\nmove_after = '100ms'");
    let (local, ours) = (grid.occupy_locally("north", 1), grid.occupy(&grid.user, "south", 1));
    let ran = grid.trace();
    let job = grid.user.submit(json!({"command": ran.note("$DOWNBEAT_SITE")}));
    assert_eq!(shares(&job.parts_reach([SubjobState::Queued])), "1@north");
    ours.open();
    assert_eq!(job.succeeds().attempt, 1);
    local.open();
    grid.user.at(&grid["north"]).submit(json!({"command": "true"})).succeeds();
    assert_eq!(ran.lines(), ["south"]);
}

#[test]
fn an_optional_part_that_no_site_can_run_is_left_out() {
    let grid = Grid::of([Site::fork("north", 2)]);
    let parts = json!([{}, {"barrier": "optional", "gpus": 1}]);
    let done = grid.user.submit(json!({"command": "true", "subjobs": parts})).succeeds();
    let states = Vec::from_iter(done.subjobs.iter().map(|part| part.state));
    assert_eq!(states, [SubjobState::Done, SubjobState::Cancelled]);
}
