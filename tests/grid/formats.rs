//! Stores written by each released format still open, whole. The dumps in `formats/` never change.

use std::fs;
use std::path::Path;
use std::process::Command;

use downbeat_schemas::JobState;

use crate::harness::{BROKER, Grid};

const RESTORE: &str =
    "import sqlite3, sys; sqlite3.connect(sys.argv[1]).executescript(open(sys.argv[2]).read())";

/// A demo grid whose broker and site `north` have the stores of that format.
fn grid_from(format: &str) -> Grid {
    let mut grid = Grid::demo("grid", &["--site", "north=fork:8"]);
    for name in [BROKER, "north"] {
        grid.kill(name);
        // The dumps grow old, and their jobs must not be retired for it.
        grid[name].edit_config(|old| format!("retention = '36500d'\n{old}"));
        let store = grid[name].directory.join("state/store");
        fs::remove_dir_all(&store).unwrap();
        fs::create_dir(&store).unwrap();
        let dumps = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/grid/formats").join(format);
        let files = [store.join("downbeat.db"), dumps.join(name).with_extension("sql")];
        assert!(
            Command::new("python3").args(["-c", RESTORE]).args(files).status().unwrap().success()
        );
    }
    grid.demo_up(&[]);
    grid
}

#[test]
fn format_1() {
    let grid = grid_from("1");
    let listed = grid.user.downbeat(&["status", "--json"]).json();
    let job = |name: &str| {
        let found = listed.as_array().unwrap().iter().find(|job| job["name"] == name);
        grid.user.job(found.unwrap()["id"].as_str().unwrap())
    };
    assert_eq!(job("done").succeeds().subjobs.len(), 2);
    assert_eq!(job("done").logs(), "kept\nkept\n");
    assert_eq!(job("failed").fails(&["exited with code 3"]).exit_code, Some(3));
    let tasks = job("array").fails(&[]).array.unwrap();
    assert_eq!((tasks.done, tasks.failed), (2, 1));
    assert_eq!(job("workflow").logs(), "a\na\n");
    let labelled = grid.user.downbeat(&["status", "--json", "--label", "kept=yes"]).json();
    assert_eq!(labelled[0]["name"], "done");
    assert_eq!(job("held").status().state, JobState::Held);
    // Its processes were on another machine, and its site must still see it to an end.
    job("running").reaches(JobState::Lost);
}
