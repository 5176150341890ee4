//! A disk that is full for a while costs no job. It is a small one in the test's own namespace.

use std::fs;
use std::process::Command;

use nix::sched::{CloneFlags, unshare};
use serde_json::json;

use crate::harness::{Grid, Site, eventually};

#[test]
#[ignore = "needs root"]
fn as_root_jobs_outlast_a_full_disk_for_job_directories() {
    let disk = tempfile::tempdir().unwrap();
    let on_disk = |script: &str| {
        assert!(
            Command::new("sh").args(["-c", script]).arg(disk.path()).status().unwrap().success()
        );
    };
    unshare(CloneFlags::CLONE_NEWNS).expect("this needs root");
    on_disk("mount --make-rprivate / && mount -t tmpfs -o size=1m,mode=755 tmpfs \"$0\"");
    let grid = Grid::of([Site::fork("north", 3).with(&format!("jobs = {:?}", disk.path()))]);
    let (gate, ran, ballast) = (grid.gate(), grid.trace(), disk.path().join("ballast"));
    let command = format!("{}; {}; seq 20000", ran.note("ran"), gate.wait());
    let running = grid.user.submit(json!({"command": command}));
    ran.reaches(1);

    fs::write(&ballast, vec![0; 2 << 20]).unwrap_err();
    grid.user.save("input", "some words");
    let staging = grid.user.submit(json!({"command": "cat input", "inputs": ["input"]}));
    let waiting = grid.user.submit(json!({"command": "true"}));
    eventually("it is turned back", || grid["north"].log().contains("No space left"));
    gate.open();
    running.succeeds();
    assert_eq!(running.logs().lines().count(), 20_000);

    fs::remove_file(ballast).unwrap();
    waiting.succeeds();
    staging.succeeds();
    assert_eq!(staging.logs(), "some words");
    on_disk("umount --lazy \"$0\"");
}
