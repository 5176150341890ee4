//! One user submits, calls or uploads without end.

use std::io::{Read, Write};

use downbeat_schemas::Control;
use serde_json::json;

use super::{MIB, bulky, bytes_in, flood, gets_work_done, neighbours};
use crate::harness::{BROKER, Grid, Site, assert_says, block_on, eventually};

#[test]
fn unfinished_jobs_are_held_to_a_share_of_memory_which_comes_back() {
    let (mut grid, other) = neighbours("quota.unfinished = '256KiB'");
    let (taken, refusal) = flood(&grid.user, &bulky(1000), 1000);
    assert_says(refusal.unwrap(), "all of the 256KiB of memory that `quota.unfinished` gives");
    assert!((50..256).contains(&taken.len()), "{}", taken.len());
    gets_work_done(&other, "south");

    grid.restart_linked(BROKER);
    grid.user.try_submit(json!({"command": "true"})).is_refused("`quota.unfinished`");
    let client = block_on(grid.user.connect()).unwrap();
    for job in &taken[..20] {
        block_on(client.control(job.id.as_str(), Control::Cancel)).unwrap();
    }
    gets_work_done(&grid.user, "north");
}

#[test]
fn large_descriptions_are_held_to_the_quota_across_a_restart() {
    let (mut grid, other) = neighbours("quota.stored = '4MiB'");
    let (taken, refusal) = flood(&grid.user, &bulky(100_000), 200);
    assert_says(refusal.unwrap(), "take all of the quota of 4MiB here");
    assert!((25..=32).contains(&taken.len()), "{}", taken.len());
    grid.restart_linked(BROKER);
    assert_eq!(flood(&grid.user, &bulky(100_000), 200).0.len(), 0);
    gets_work_done(&other, "south");
    let stored = bytes_in(&grid[BROKER].directory.join("state"));
    assert!(stored < 16 * MIB, "{stored}");
}

#[test]
fn a_site_keeps_only_so_many_records_of_a_user_whatever_the_broker_takes() {
    let grid = Grid::of([Site::fork("north", 1).with("quota.stored = '200KiB'")]);
    let job = json!({"command": "true", "env": {"BULK": "x".repeat(100_000)}});
    grid.user.submit(job.clone()).succeeds();
    grid.user.submit(job.clone()).succeeds();
    grid.user.submit(job).fails(&["the records of your jobs take all of the quota of 200KiB"]);
}

#[test]
fn refused_calls_fill_no_log() {
    const CALLS: usize = 4000;
    let (grid, other) = neighbours("");
    grid[BROKER].ban(&grid.user.subject());
    eventually("the ban counts", || grid.user.ask("GET /v1/jobs", &[]).status == 403);
    let (mut tls, mut answers) = (grid.user.dial(), String::new());
    for _ in 0..CALLS / 50 {
        tls.write_all("GET /v1/jobs HTTP/1.1\r\nHost: x\r\n\r\n".repeat(50).as_bytes()).unwrap();
        answers.clear();
        while answers.matches("HTTP/1.1 403").count() < 50 {
            let mut more = [0; 16 << 10];
            let length = tls.read(&mut more).unwrap();
            assert_ne!(length, 0);
            answers += str::from_utf8(&more[..length]).unwrap();
        }
    }
    gets_work_done(&other, "south");
    eventually("the log says what it left out", || grid[BROKER].log().contains("left out lines"));
    let lines = grid[BROKER].log().matches("refused a caller").count();
    assert!((1000..CALLS * 3 / 4).contains(&lines), "{lines}");
}

#[test]
fn an_endless_upload_ends_at_the_quota() {
    let (grid, other) = neighbours("files.quota = '8MiB'");
    let mut tls = grid.user.dial();
    let head = "POST /v1/files?name=a HTTP/1.1\r\nHost: x\r\nTransfer-Encoding: chunked\r\n\
                Content-Type: application/octet-stream\r\n\r\n";
    tls.write_all(head.as_bytes()).unwrap();
    let mut send = |number: u8| {
        tls.write_all(&[format!("{MIB:x}\r\n").as_bytes(), &[number; MIB], b"\r\n"].concat())
    };
    assert!((0..100).any(|number| send(number).is_err()));
    gets_work_done(&other, "south");
    assert!(bytes_in(&grid[BROKER].directory.join("state/files")) < 9 * MIB);
}
