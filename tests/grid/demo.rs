//! `downbeat demo`, `demo up` and `demo down`.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use downbeat_schemas::JobState;
use serde_json::json;

use crate::harness::{BROKER, Grid};

#[test]
fn the_demo_computes_across_three_sites_and_cleans_up() {
    let grid = Grid::empty();
    let shown = grid.user.downbeat(&["demo", "--json"]).json();
    assert_eq!(shown["job"]["state"], "done");
    let parts = shown["job"]["subjobs"].as_array().unwrap();
    let mut sites: Vec<_> = parts.iter().map(|part| part["site"].as_str().unwrap()).collect();
    sites.sort();
    assert_eq!(sites, ["north", "south", "west"]);
    assert!((shown["pi"].as_f64().unwrap() - std::f64::consts::PI).abs() < 1e-6);
    assert_eq!(shown["processes"].as_array().unwrap().len(), 6);
    assert!(shown["spread_ms"].is_number());
    assert_eq!(grid.all_processes(), []);
    assert_eq!(grid.user.home.read_dir().unwrap().count(), 1, "only the proxy is left");
}

#[test]
fn up_again_restarts_what_died_with_its_state_and_port() {
    let mut grid = Grid::demo("demo", &[]);
    let sites = grid.user.downbeat(&["sites", "--json"]).json();
    for (site, name) in sites.as_array().unwrap().iter().zip(["north", "south", "west"]) {
        assert_eq!((&site["name"], &site["view"]["hardware"]["cores"]), (&json!(name), &json!(8)));
    }
    let gate = grid.gate();
    let job = grid.user.submit(json!({"command": gate.wait() + "; echo whole", "site": "north"}));
    job.reaches(JobState::Running);
    let urls = |grid: &Grid| [BROKER, "north", "south"].map(|name| grid[name].url.to_string());
    let (before, survivor) = (urls(&grid), grid["south"].pid);
    grid.kill(BROKER);
    grid.kill("north");

    grid.demo_up(&[]);
    assert_eq!((urls(&grid), grid["south"].pid), (before, survivor));
    gate.open();
    job.succeeds();
    assert_eq!(job.logs(), "whole\n");
}

#[test]
fn down_leaves_no_process() {
    let grid = Grid::demo("demo", &["--site", "lab=fork:2"]);
    let (gate, pids) = (grid.gate(), grid.trace());
    let job = json!({"command": format!("{}; {}", pids.note("$$"), gate.wait())});
    grid.user.submit(job.clone());
    grid.user.at(&grid["lab"]).submit(job.clone());
    pids.reaches(2);
    grid.user.submit(job);

    assert_eq!(grid.demo_command("down", &["--json"]).json(), json!({"cancelled": 3}));
    assert_eq!(pids.living(), []);
    assert_eq!(grid.all_processes(), []);
}

#[test]
fn arguments_and_variables_arrive_byte_for_byte() {
    let grid = Grid::demo("my runs/50%j", &["--site", "lab=fork:2"]);
    let directory = grid.directory.to_str().unwrap();
    let script = r#"printf '%s\0' "$@" "$A" "$(pwd)""#;
    let job = grid.user.submit(json!({
        "name": "fit (v2)",
        "command": ["sh", "-c", script, "sh", "it's", "$HOME", "", "a\nb", "`id` %j \\ \"*\""],
        "env": {"A": "x, y\n"},
        "directory": directory,
    }));
    assert_eq!(job.succeeds().name.unwrap(), "fit (v2)");
    assert_eq!(job.logs(), format!("it's\0$HOME\0\0a\nb\0`id` %j \\ \"*\"\0x, y\n\0{directory}\0"));

    let every_byte: Vec<u8> = (1..=255).collect();
    let variable = [b"A=", &every_byte[..]].concat();
    let script = br#"printf '%s\0' "$1" "$A""#;
    let words: [&[u8]; 9] =
        [b"run", b"--env", &variable, b"--", b"sh", b"-c", script, b"sh", &every_byte];
    let run = grid.user.start(&words.map(OsStr::from_bytes)).finish();
    assert_eq!(run.exits(0), [&every_byte[..], b"\0"].concat().repeat(2));
}

#[test]
fn it_keeps_out_of_a_directory_that_is_not_its_own() {
    let grid = Grid::empty();
    grid.user.save("mine/ca/index", "real");
    grid.user.save("mine/proxy.pem", "real");
    grid.user.downbeat(&["demo", "up", "--dir", "mine"]).is_refused("holds other files");
    grid.user.downbeat(&["demo", "down", "--dir", "mine"]).is_refused("holds no grid");
    assert_eq!(grid.user.sh("find mine -type f | xargs cat").text(), "realreal");
}
