//! A disk that is full for a while costs no job. It is a small one in the test's own namespace.

use std::fs;
use std::path::Path;
use std::process::Command;

use nix::sched::{CloneFlags, unshare};
use serde_json::json;
use tempfile::TempDir;

use crate::harness::{Grid, Site, eventually};

struct SmallDisk(TempDir);

impl SmallDisk {
    fn of(mebibytes: u32) -> Self {
        let disk = Self(tempfile::tempdir().unwrap());
        unshare(CloneFlags::CLONE_NEWNS).expect("this needs root");
        let mount = format!("mount -t tmpfs -o size={mebibytes}m,mode=755 tmpfs \"$0\"");
        assert!(disk.run(&format!("mount --make-rprivate / && {mount}")));
        disk
    }

    fn path(&self) -> &Path {
        self.0.path()
    }

    fn run(&self, script: &str) -> bool {
        Command::new("sh").args(["-c", script]).arg(self.path()).status().unwrap().success()
    }

    fn leave_2_mib_free(&self) {
        assert!(self.run(r#"cd "$0"; cat /dev/zero > ballast 2>&-; truncate -s -2M ballast"#));
    }
}

impl Drop for SmallDisk {
    fn drop(&mut self) {
        self.run("umount --lazy \"$0\"");
    }
}

#[test]
#[ignore = "needs root"]
fn as_root_jobs_outlast_a_full_disk_for_job_directories() {
    let disk = SmallDisk::of(1);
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
}

#[test]
#[ignore = "needs root"]
fn as_root_a_restart_does_not_blame_running_jobs_for_a_full_disk() {
    let disk = SmallDisk::of(128);
    let keys =
        format!("jobs = {:?}\nfiles.scratch = {{ quota = '5MiB', keep = '1d' }}", disk.path());
    let mut grid = Grid::of([Site::fork("north", 9).with(&keys)]);
    let (end, growth, ran) = (grid.gate(), grid.gate(), grid.trace());
    let holds = format!("head -c 4500K /dev/zero > data; {}", ran.note("it"));
    let jobs =
        [(); 8].map(|()| grid.user.submit(json!({"command": format!("{holds}; {}", end.wait())})));
    let grows = format!("{holds}; {}; head -c 1M /dev/zero > more; {}", growth.wait(), end.wait());
    let over_its_quota = grid.user.submit(json!({"command": grows}));
    ran.reaches(9);
    disk.leave_2_mib_free();
    grid.restart("north");
    growth.open();
    over_its_quota.fails(&["outgrown the quota"]);
    end.open();
    jobs.iter().for_each(|job| drop(job.succeeds()));
}

#[test]
#[ignore = "needs root"]
fn as_root_an_output_waits_for_room_beside_earlier_results() {
    let disk = SmallDisk::of(128);
    let grid = Grid::of([Site::fork("north", 1).with(&format!("jobs = {:?}", disk.path()))]);
    let large = json!({"command": "head -c 20M /dev/urandom > result", "outputs": ["result"]});
    grid.user.submit(large).succeeds();
    grid.becomes_idle();
    disk.leave_2_mib_free();
    let job = grid.user.submit(json!({"command": "echo kept > result", "outputs": ["result"]}));
    eventually("it is turned back", || grid["north"].log().contains("is full"));
    fs::remove_file(disk.path().join("ballast")).unwrap();
    job.succeeds();
}
