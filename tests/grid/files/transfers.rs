//! What crosses the network, and what does not.

use downbeat_schemas::SubjobState;
use nix::sys::signal::Signal;
use serde_json::json;

use super::meter::{MIB, Meter};
use super::one_site;
use crate::harness::{BROKER, Grid, Site, User, assert_says, eventually};

const SIZE: u64 = 80 * MIB;
const CUT: u64 = 64 * MIB;
/// Starting again would take `CUT + SIZE`. Only the pieces that were under way may be lost.
const WITH_ONE_CUT: std::ops::Range<u64> = SIZE..SIZE + 28 * MIB;

fn random(user: &User, name: &str, bytes: u64) {
    user.sh(&format!("head -c {bytes} /dev/urandom > {name}")).exits(0);
}

fn metered_user(grid: &Grid) -> (User, Meter) {
    let meter = Meter::before(&grid[BROKER].url);
    let mut user = grid.user.clone();
    user.url = meter.url.clone();
    (user, meter)
}

/// Between the broker and a site.
fn metered_site(grid: &mut Grid, site: &str) -> Meter {
    let (url, meter) = (grid[site].url.to_string(), Meter::before(&grid[site].url));
    grid.reconfigure(BROKER, |toml| toml.replace(&url, &meter.url.to_string()));
    grid.sites_until(|site| site.unreachable.is_none());
    meter
}

#[test]
fn a_second_job_with_the_same_input_sends_none_of_it_again() {
    let mut grid = one_site();
    let to_site = metered_site(&mut grid, "north");
    let (user, to_broker) = metered_user(&grid);
    random(&user, "data", 10 * MIB);
    let sum = user.sh("cksum data").text();
    // What a job does to its copy reaches no other job.
    let job = json!({"command": "cksum data; echo spoilt > data", "inputs": "data"});
    for expected in [10 * MIB..11 * MIB, 0..MIB / 4] {
        let job = user.submit(job.clone());
        job.succeeds();
        assert_eq!(job.logs(), sum);
        for bytes in [to_broker.take(), to_site.take()] {
            assert!(expected.contains(&bytes), "{bytes} is not in {expected:?}");
        }
    }
}

#[test]
fn a_transfer_that_is_cut_resumes_on_every_leg() {
    let mut grid = one_site();
    let to_site = metered_site(&mut grid, "north");
    let (user, to_broker) = metered_user(&grid);
    random(&user, "data", SIZE);
    let file = user.write(&json!({"command": "mv data back", "inputs": "data", "outputs": "back"}));
    // The client is killed, so that the second one knows nothing of the first.
    let twice = |arguments: &[&str]| {
        to_broker.take();
        to_broker.cut_after(CUT);
        let first = user.start(arguments);
        eventually("the transfer is cut", || to_broker.is_cut());
        first.signal(Signal::SIGKILL);
        drop(first.finish());
        to_broker.mend();
        let (printed, bytes) = (user.downbeat(arguments).text(), to_broker.take());
        assert!(WITH_ONE_CUT.contains(&bytes), "{arguments:?} moved {bytes} bytes");
        printed
    };
    to_site.cut_after(CUT);
    let job = grid.user.job(twice(&["submit", &file]).trim());
    eventually("the way to the site is cut", || to_site.is_cut());
    to_site.mend();
    job.succeeds();
    let bytes = to_site.take();
    assert!(WITH_ONE_CUT.contains(&bytes), "staging moved {bytes} bytes");
    twice(&["get", &job.id, "--to", "got"]);
    assert_eq!(user.sh("cmp data got/back; ls -A got").text(), "back\n");
}

#[test]
fn no_core_is_held_until_the_inputs_are_there() {
    let mut grid = Grid::of([Site::fork("north", 1)]);
    let to_site = metered_site(&mut grid, "north");
    random(&grid.user, "data", 8 * MIB);
    to_site.cut_after(2 * MIB);
    let job = grid.user.submit(json!({"command": "wc -c < data", "inputs": "data"}));
    eventually("the way to the site is cut", || to_site.is_cut());
    assert_eq!(
        grid.user.at(&grid["north"]).downbeat(&["run", "--", "echo", "free"]).text(),
        "free\n"
    );
    assert_eq!(job.status().subjobs[0].state, SubjobState::Queued);
    grid.restart("north");
    to_site.mend();
    job.succeeds();
    assert_eq!(job.logs().trim(), (8 * MIB).to_string());
}

#[test]
fn inputs_that_wait_for_a_broker_keep_no_other_files_back() {
    let mut grid = Grid::of([Site::fork("north", 1)]);
    let (to_site, names) = (metered_site(&mut grid, "north"), ["a", "b", "c"]);
    names.iter().for_each(|name| random(&grid.user, name, 16 * MIB));
    to_site.cut_after(2 * MIB);
    grid.user.submit(json!({"command": "true", "inputs": names}));
    eventually("the way to the site is cut", || to_site.is_cut());
    let direct = json!({"command": "cp a copy", "inputs": "a", "outputs": "copy"});
    grid.user.at(&grid["north"]).submit(direct).succeeds();
}

#[test]
fn a_large_file_between_steps_goes_from_site_to_site() {
    let mut grid = Grid::of([Site::fork("north", 1), Site::fork("south", 1)]);
    let meters = ["north", "south"].map(|site| metered_site(&mut grid, site));
    let make = format!("head -c {} /dev/urandom > large; cksum < large > sum", 20 * MIB);
    let job = grid.user.submit(json!({"steps": [
        {"name": "make", "site": "north", "command": make, "outputs": ["large", "sum"]},
        {"name": "use", "site": "south", "command": "cksum < large | cmp - sum", "inputs": ["large", "sum"]},
    ]}));
    job.succeeds();
    assert!(meters.iter().all(|meter| meter.take() < MIB));
    assert_says(job.command(&["status"]).text(), "kept until");
}

#[test]
fn small_outputs_outlast_their_site() {
    let mut grid = one_site();
    let job = grid.user.submit(json!({"command": "echo 42 > answer", "outputs": "answer"}));
    job.succeeds();
    grid.kill("north");
    job.command(&["get"]).exits(0);
    assert_eq!(grid.user.read("answer"), "42\n");
}

#[test]
fn the_plan_prefers_the_site_that_has_the_input() {
    let grid = Grid::of([Site::fork("north", 1), Site::fork("south", 1)]);
    random(&grid.user, "data", 30 * MIB);
    grid.user.submit(json!({"command": "true", "inputs": "data", "site": "south"})).succeeds();
    let status = grid.user.submit(json!({"command": "true", "inputs": "data"})).succeeds();
    assert_eq!(status.subjobs[0].site.as_ref().unwrap().as_str(), "south");
}
