//! One user opens more connections than the server has descriptors, and keeps them.

use std::io::Write;
use std::net::TcpStream;

use downbeat_schemas::JobState;
use serde_json::json;

use super::{MIB, gets_work_done, neighbours, restart_capped};
use crate::harness::{BROKER, Grid, Site, User};

const DESCRIPTORS: usize = 128;
const UPLOAD: &str = "POST /v1/files?name=a HTTP/1.1\r\nHost: x\r\nContent-Length: 9999999\r\n\
                      Content-Type: application/octet-stream\r\n\r\nthe start";

/// `hog` says each of `openings` on many connections, and then neither writes nor reads.
fn outlast(grid: &mut Grid, server: &str, hog: &User, openings: &[&str], victim: (&User, &str)) {
    restart_capped(grid, server, &[&format!("-n {DESCRIPTORS}")]);
    let (gate, (victim, site)) = (grid.gate(), victim);
    let mut before = victim.ask("GET /v1/events", &[]);
    let running = victim.submit(json!({"command": gate.wait(), "site": site}));
    running.reaches(JobState::Running);
    gate.open();
    for opening in ["", "\x16\x03\x01\x10"] {
        let open = |_| {
            let mut tcp = TcpStream::connect(hog.url.authority()).unwrap();
            let _ = tcp.write_all(opening.as_bytes());
            tcp
        };
        let _held = Vec::from_iter((0..DESCRIPTORS).map(open));
        gets_work_done(victim, site);
    }
    for opening in openings {
        let open = |_| {
            let mut tls = hog.dial();
            tls.write_all(opening.as_bytes()).unwrap();
            tls
        };
        let _held = Vec::from_iter((0..DESCRIPTORS).map(open));
        gets_work_done(victim, site);
    }
    // The victim's own idle connection is older than all of those, and is still there.
    let last = victim.submit(json!({"command": "true", "site": site}));
    while before.event().1["id"] != last.id {}
    assert!(!grid[server].log().contains("Too many open files"));
}

#[test]
fn idle_and_slow_connections_to_a_broker_displace_only_their_own_user_s() {
    let (mut grid, other) = neighbours("");
    let hog = grid.user.clone();
    let printer =
        hog.submit(json!({"command": format!("head -c {} /dev/zero", MIB / 4), "site": "north"}));
    printer.succeeds();
    let get = |path: &str| format!("GET {path} HTTP/1.1\r\nHost: x\r\n\r\n");
    let logs = get(&format!("/v1/jobs/{}/updates?output=true", printer.id));
    let openings = ["", "GET /v1/jobs HTTP/1.1\r\nHo", UPLOAD, &get("/v1/events"), &logs];
    outlast(&mut grid, BROKER, &hog, &openings, (&other, "south"));
}

#[test]
fn a_stranger_with_a_trusted_certificate_cannot_crowd_a_gatekeeper() {
    let mut grid = Grid::of([Site::fork("north", 2)]);
    let owner = grid.user.at(&grid["north"]);
    let stranger = grid.user_with(&grid.certify("Stranger")).at(&grid["north"]);
    let upgrade = |path| {
        format!(
            "GET {path} HTTP/1.1\r\nHost: x\r\nConnection: upgrade\r\nUpgrade: downbeat\r\n\r\n"
        )
    };
    let [ferry, relay, agent] = ["/v1/ferry", "/v1/relay", "/v1/agent"].map(upgrade);
    outlast(&mut grid, "north", &stranger, &["", &ferry, &relay, &agent], (&owner, "north"));
    gets_work_done(&grid.user, "north");
}
