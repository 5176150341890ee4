//! Two users at one site, with the default settings. The disks are far smaller than the quotas.

use std::path::PathBuf;
use std::process::Command;

use downbeat_schemas::JobState;
use nix::sys::statvfs::statvfs;
use serde_json::json;

use super::{MIB, bulky, flood, gets_work_done};
use crate::harness::{BROKER, Grid, Site, User, assert_says, eventually};
use crate::multi_user::shared;

const SHARE: &str = "one user's share of the free disk space";

struct SmallDisk(PathBuf);

impl SmallDisk {
    fn at(path: PathBuf, mib: usize) -> Self {
        std::fs::create_dir_all(&path).unwrap();
        let mut mount = Command::new("mount");
        mount.args(["-t", "tmpfs", "-o", &format!("size={mib}m"), "small"]).arg(&path);
        assert!(mount.status().unwrap().success());
        Self(path)
    }

    fn free(&self) -> usize {
        let disk = statvfs(&self.0).unwrap();
        (disk.blocks_available() * disk.fragment_size()) as usize
    }
}

impl Drop for SmallDisk {
    fn drop(&mut self) {
        let _ = Command::new("umount").arg("--lazy").arg(&self.0).status();
    }
}

fn two_users(cores: u32) -> (Grid, User, User) {
    let (grid, [(one, _), (two, _)]) = shared(Site::fork("north", cores));
    (grid, one, two)
}

fn with_small_broker() -> (SmallDisk, Grid, User, User) {
    let (mut grid, hog, other) = two_users(2);
    let disk = SmallDisk::at(grid.directory.join("small"), 64);
    let state = format!("state = {:?}", disk.0);
    grid.reconfigure(BROKER, |config| config.replace("state = 'state'", &state));
    (disk, grid, hog, other)
}

#[test]
#[ignore = "needs root"]
fn as_root_endless_output_and_large_jobs_leave_room_on_a_small_disk() {
    let (disk, _grid, hog, other) = with_small_broker();
    let endless = "while head -c 1000000 /dev/zero; do sleep 0.3; done";
    hog.submit(json!({"command": endless})).fails(&["more than the server has room for"]);
    assert_says(flood(&hog, &bulky(100_000), 1000).1.unwrap(), SHARE);
    gets_work_done(&other, "north");
    assert!(disk.free() > 4 * MIB, "{}", disk.free());
}

#[test]
#[ignore = "needs root"]
fn as_root_a_disk_that_something_else_fills_costs_no_job_its_output() {
    let (disk, grid, user, _) = with_small_broker();
    let gate = grid.gate();
    let job = user.submit(json!({"command": format!("{}; echo printed", gate.wait())}));
    user.submit(json!({"command": "head -c 24M /dev/zero"})).succeeds();
    // The store can still write, but by its share the user has far too much.
    let (ballast, bytes) = (disk.0.join("ballast"), disk.free() - MIB / 2);
    std::fs::write(&ballast, vec![0; bytes]).unwrap();
    gate.open();
    job.succeeds();
}

#[test]
#[ignore = "needs root"]
fn as_root_a_site_whose_disk_is_filling_lets_a_job_wait() {
    let mut grid = Grid::of([Site::fork("north", 4)]);
    let disk = SmallDisk::at(grid.directory.join("small"), 96);
    let state = format!("state = {:?}", disk.0);
    grid.reconfigure("north", |config| config.replace("state = 'state'", &state));
    let large =
        json!({"command": "true", "env": {"A": "x".repeat(100_000), "B": "x".repeat(100_000)}});
    assert_eq!(flood(&grid.user, &large, 110).0.len(), 110);
    eventually("they are done", || {
        grid["north"].log().matches("outcome=\"succeeded\"").count() == 110
    });
    // Too much is left for the disk to count as full, and too little for the user's 29 MB.
    let (ballast, bytes) = (disk.0.join("ballast"), disk.free() - 5 * MIB);
    std::fs::write(&ballast, vec![0; bytes]).unwrap();
    let job = grid.user.submit(json!({"command": "true"}));
    eventually("it is put off", || grid["north"].log().contains("put off"));
    std::fs::remove_file(ballast).unwrap();
    job.succeeds();
}

#[test]
#[ignore = "needs root"]
fn as_root_uploads_leave_room_on_a_small_disk() {
    let (disk, _grid, hog, other) = with_small_broker();
    hog.sh("head -c 80M /dev/urandom > large; echo small > small").exits(0);
    let job = |input| json!({"command": "true", "inputs": [input]});
    assert_eq!(hog.try_submit(job("large")).exits(1), b"");
    other.submit(job("small")).succeeds();
    assert!(disk.free() > 4 * MIB, "{}", disk.free());
}

#[test]
#[ignore = "needs root"]
fn as_root_running_jobs_leave_room_on_a_small_disk() {
    let (mut grid, hog, other) = two_users(3);
    let disk = SmallDisk::at(grid.directory.join("small"), 64);
    grid["north"].edit_config(|config| format!("jobs = {:?}\n{config}", disk.0.join("{account}")));
    grid.restart("north");
    let gate = grid.gate();
    let writing =
        |mib| json!({"command": format!("head -c {mib}M /dev/zero > data; {}", gate.wait())});
    let neighbour = other.submit(writing(1));
    let (smaller, larger) = (hog.submit(writing(20)), hog.submit(writing(36)));
    larger.fails(&["its scratch directory has outgrown", SHARE]);
    eventually("its directory has made room", || disk.free() > 36 * MIB);
    gate.open();
    smaller.succeeds();
    neighbour.succeeds();
}

#[test]
#[ignore = "needs root"]
fn as_root_a_job_does_not_wait_for_all_of_another_user_s_flood() {
    for server in [BROKER, "north"] {
        let (grid, hog, other) = two_users(1);
        let [hog, other] = [hog, other].map(|user| user.at(&grid[server]));
        let (gate, order) = (grid.occupy(&hog, "north", 1), grid.trace());
        let job = |who| json!({"command": order.note(who), "walltime": "1m"});
        assert_eq!(flood(&hog, &job("hog"), 300).0.len(), 300);
        let late = other.submit(job("other"));
        late.until(|status| status.reason.is_some() || status.state == JobState::Queued);
        gate.open();
        late.succeeds();
        let place = order.lines().iter().position(|who| who == "other").unwrap();
        assert!(place < 200, "{place} jobs went first at {server}");
    }
}
