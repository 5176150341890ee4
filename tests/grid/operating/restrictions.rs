//! A site that runs only certain commands.

use serde_json::{Value, json};

use super::{admin, reload_with};
use crate::harness::{Grid, Site};

const RULES: &str = "commands = { allow = ['/bin/echo', '/usr/bin/print*'], env = ['OMP_*'] }";

#[test]
fn a_job_can_bring_no_code_of_its_own() {
    let grid = Grid::of([Site::fork("north", 2).with("gram = false")]);
    reload_with(&grid, "north", RULES);
    let run = |job: Value| {
        let job = grid.user.submit(job);
        job.succeeds();
        job.logs()
    };
    grid.user.save("echo", "#!/bin/sh\n/bin/echo uploaded");
    grid.user.save("table.csv", "GCONV_PATH\n.\n");
    assert_eq!(run(json!({"command": ["echo", "hi"], "inputs": ["echo"]})), "hi\n");
    assert_eq!(
        run(json!({"command": ["/usr/bin/printenv", "OMP_X"], "env": {"OMP_X": "1"}})),
        "1\n"
    );
    assert_eq!(run(json!({"command": ["echo", "{task}"], "array": "7-7"})), "7\n");

    let echo = ["/bin/echo"];
    for (job, why) in [
        (json!({"command": ["/bin/true"]}), "is none of"),
        (json!({"command": ["./echo"], "inputs": ["echo"]}), "is none of"),
        (json!({"command": ["/usr/bin/printf/../true"]}), "is none of"),
        (json!({"command": "/bin/echo; true"}), "as a list"),
        (json!({"command": echo, "per_site": {"north": {"command": ["/bin/true"]}}}), "is none of"),
        (json!({"command": echo, "setup": "true"}), "`setup`"),
        (json!({"command": echo, "env": {"LD_PRELOAD": "./echo"}}), "LD_PRELOAD"),
        (json!({"command": echo, "directory": "somewhere"}), "`directory`"),
        (json!({"command": echo, "array": {"table": "table.csv"}}), "table"),
    ] {
        grid.user.submit(job).fails(&["runs only certain commands", why]);
    }
    let refusals = admin(&grid, "north", &["audit", "--user", &grid.user.subject()]).text();
    assert!(refusals.contains("LD_PRELOAD"), "{refusals}");
}

#[test]
fn the_manuals_rules_load() {
    let page = include_str!("../../../docs/operating.md");
    let grid = Grid::of([Site::fork("north", 1).with(crate::manual::blocks(page, "toml")[0])]);
    grid.user.downbeat(&["run", "--", "hostname"]).text();
    grid.user.downbeat(&["run", "--", "true"]).is_refused("is none of");
}

#[test]
fn gram_would_be_a_way_around_them() {
    let grid = Grid::of([Site::fork("north", 1)]);
    grid["north"].edit_config(|old| format!("{RULES}\n{old}"));
    admin(&grid, "north", &["reload"]).is_refused("needs `gram = false`");
}
