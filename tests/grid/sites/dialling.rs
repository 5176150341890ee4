//! Sites that dial their broker.

use std::fs;
use std::io::ErrorKind;
use std::net::TcpStream;
use std::time::Duration;

use downbeat_schemas::{Moment, Span};
use serde_json::json;

use super::{DOUBLE, admin, all_are_linked, dial, expect, listed};
use crate::harness::{BROKER, Detour, Grid, Network, Site, eventually};

/// `north` is dialled by the broker, and `west` is yet to be joined to it.
fn with_stranger() -> Grid {
    let mut grid = Grid::of([Site::fork("north", 1)]);
    grid.found_stranger(Site::fork("west", 1));
    grid
}

fn join(grid: &Grid, addresses: &str) {
    dial(grid, "west", addresses);
    expect(grid, BROKER, "west");
    all_are_linked(grid, 2);
}

/// Of several pieces, so that the outputs stay at the sites until they are fetched.
fn a_job_across_both_has_files_and_live_logs(grid: &Grid) {
    let (gate, home) = (grid.gate(), &grid.user.home);
    let data: Vec<u8> = (0..5 << 20).map(|index: u32| (index % 251) as u8).collect();
    fs::write(home.join("data"), &data).unwrap();
    let part = |site: &str| {
        let command =
            format!("echo $DOWNBEAT_SITE $DOWNBEAT_SIZE; cp data {site}; {}", gate.wait());
        json!({"site": site, "command": command, "inputs": ["data"], "outputs": [site]})
    };
    let job = grid.user.submit(json!({"subjobs": [part("north"), part("west")]}));
    eventually("both have printed", || {
        let logs = job.logs();
        logs.contains("north 2\n") && logs.contains("west 2\n")
    });
    gate.open();
    job.succeeds();
    for site in ["north", "west"] {
        assert!(grid.user.downbeat(&["cat", &job.id, site]).exits(0) == data, "{site}");
    }
}

#[test]
fn a_dialling_site_does_all_that_another_does() {
    let grid = with_stranger();
    join(&grid, &format!("127.0.0.1:1,{}", grid[BROKER].url));
    a_job_across_both_has_files_and_live_logs(&grid);
    assert_eq!(grid.user.sh("echo in | downbeat run --site west -- cat").text(), "in\n");
    assert!(
        grid.user
            .sh("echo 'echo $((6*7)); exit' | downbeat shell --site west")
            .text()
            .contains("42")
    );

    let make = json!({"name": "make", "site": "west", "outputs": ["zeros"],
        "command": "head -c 9000000 /dev/zero > zeros"});
    let count =
        json!({"name": "count", "site": "north", "inputs": ["zeros"], "command": "wc -c < zeros"});
    let job = grid.user.submit(json!({"steps": [make, count]}));
    job.succeeds();
    assert_eq!(job.logs().trim(), "9000000");
}

#[test]
fn it_outlives_a_restart_of_either_end_and_a_gateway_that_forgets_its_connections() {
    let (mut grid, gateway) = (with_stranger(), Detour::on_free_port());
    gateway.lead_to(&grid[BROKER]);
    join(&grid, &gateway.address.to_string());
    fs::write(grid.user.home.join("word"), "kept\n").unwrap();
    let work = json!({"command": "cat word", "inputs": ["word"], "site": "west"});
    for fault in [BROKER, "west", "gateway"] {
        match fault {
            "gateway" => gateway.forget_connections(),
            server => grid.restart(server),
        }
        let job = grid.user.submit(work.clone());
        job.succeeds();
        assert_eq!(job.logs(), "kept\n", "{fault}");
    }
}

#[test]
fn each_end_takes_only_the_certificate_that_it_lists() {
    let mut grid = with_stranger();
    let (broker, url) = (Grid::subject(BROKER), grid[BROKER].url.to_string());
    let complains = |words: &str| eventually(words, || grid["west"].log().contains(words));
    admin(&grid, BROKER, &["add-site", "west", "--subject", "/O=Test/CN=other"]).text();
    dial(&grid, "west", &url);
    complains("does not expect /O=Test/CN=west to dial in as `west`");

    admin(&grid, "west", &["remove-broker", broker.as_str()]).text();
    expect(&grid, BROKER, "west");
    admin(&grid, "west", &["add-broker", "/O=Test/CN=other", "--dial", &url]).text();
    complains("is /O=Test/CN=broker, and not /O=Test/CN=other");
    assert_eq!(listed(&grid)[1].unreachable.as_deref(), Some("it has not dialled in yet"));

    // A site that the broker dials cannot dial in, whatever its certificate.
    let north = grid.user_with(&grid["north"].credential());
    assert_eq!(north.ask("GET /v1/dial-in/north", &["Upgrade: downbeat"]).status, 403);

    join(&grid, &url);
    grid.revoke(&grid["west"].credential());
    eventually("it is cut off", || listed(&grid)[1].unreachable.is_some());
}

#[test]
fn a_broker_may_spell_the_subject_of_either_kind_of_site_in_another_case() {
    let grid = with_stranger();
    let url = grid["north"].url.to_string();
    admin(&grid, BROKER, &["add-site", "north", &url, "--subject", "/O=TEST/CN=North"]).text();
    admin(&grid, BROKER, &["add-site", "west", "--subject", "/O=TEST/CN=West"]).text();
    eventually("west is listed", || listed(&grid).len() == 2);
    // Until the site has dialled, jobs are signed for the broker's spelling.
    let command = "echo made > out";
    let early = grid.user.submit(json!({"command": command, "site": "west", "outputs": ["out"]}));
    dial(&grid, "west", &grid[BROKER].url.to_string());
    all_are_linked(&grid, 2);
    early.succeeds();
    assert_eq!(grid.user.downbeat(&["cat", &early.id, "out"]).text(), "made\n");
    grid.user.submit(json!({"command": "true", "site": "north"})).succeeds();
}

#[test]
fn a_second_gatekeeper_of_one_name_is_heard_only_when_the_first_has_gone() {
    let mut grid = with_stranger();
    let url = grid[BROKER].url.to_string();
    join(&grid, &url);
    super::found_double(&mut grid, "west");
    dial(&grid, DOUBLE, &url);
    eventually("it is told", || {
        grid[DOUBLE].log().contains("another gatekeeper is linked as `west`")
    });
    a_job_across_both_has_files_and_live_logs(&grid);
    assert!(!grid[DOUBLE].log().contains("dialled in"));

    grid.kill("west");
    eventually("it is heard", || grid[DOUBLE].log().contains("dialled in"));
}

#[test]
#[ignore = "needs root"]
fn a_site_that_accepts_no_connection_is_co_allocated_as_root() {
    let mut network = Network::new();
    let mut grid = Grid::of([network.host(Site::fork("north", 1))]);
    grid.found_stranger(network.host(Site::fork("west", 1)));
    let (hub, port, now) = (Network::HUB.to_string(), grid[BROKER].url.port, Moment::now());
    let (subject, until) = (Grid::subject(BROKER), now + Span::from_hours(1));
    let credential = grid.authority.issue_host(&subject, &["127.0.0.1", &hub], now, until).unwrap();
    credential.save(&grid[BROKER].credential_file()).unwrap();
    grid.reconfigure(BROKER, |old| old.replace("listen = '127.0.0.1", "listen = '0.0.0.0"));
    dial(&grid, "west", &format!("{hub}:{port}"));

    let knock = |port| {
        let address = (network.address("west"), port).into();
        TcpStream::connect_timeout(&address, Duration::from_secs(2)).err().map(|it| it.kind())
    };
    let ports = [grid["west"].url.port, 22];
    assert_eq!(ports.map(knock), [None, Some(ErrorKind::ConnectionRefused)]);
    network.wall_in("west", port);
    assert_eq!(ports.map(knock), [Some(ErrorKind::TimedOut); 2]);

    expect(&grid, BROKER, "west");
    all_are_linked(&grid, 2);
    a_job_across_both_has_files_and_live_logs(&grid);
    assert_eq!(ports.map(knock), [Some(ErrorKind::TimedOut); 2]);
}
