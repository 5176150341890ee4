//! Metrics, health, logs, the audit log, warnings and shutdown.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpStream};

use downbeat_schemas::JobState;
use nix::sys::signal::Signal;
use serde_json::{Value, json};
use tokio::net::TcpSocket;

use super::{admin, listed, signal};
use crate::harness::{BROKER, Grid, Site, assert_says, eventually, processes};

const PAGE: &str = include_str!("../../../docs/operating.md");

fn get(address: SocketAddr, path: &str) -> String {
    let (mut stream, mut answer) = (TcpStream::connect(address).unwrap(), String::new());
    write!(stream, "GET {path} HTTP/1.1\r\nHost: monitor\r\n\r\n").unwrap();
    stream.read_to_string(&mut answer).unwrap();
    answer
}

#[test]
fn metrics_count_jobs_and_name_no_user_or_command() {
    let mut grid = Grid::of([Site::fork("north", 2)]);
    for server in [BROKER, "north"] {
        let port = TcpSocket::new_v4().unwrap();
        port.set_reuseaddr(true).unwrap();
        port.bind((Ipv4Addr::LOCALHOST, 0).into()).unwrap();
        let address = port.local_addr().unwrap();
        grid.reconfigure(server, |old| format!("monitor = '{address}'\n{old}"));
        let (user, gate) = (grid.user.at(&grid[server]), grid.gate());
        user.submit(json!({"command": "echo private", "name": "private"})).succeeds();
        let running = user.submit(json!({"command": gate.wait()}));
        running.reaches(JobState::Running);

        assert_says(get(address, "/healthz"), "200 OK");
        assert_says(get(address, "/readyz"), "200 OK");
        assert_says(get(address, "/v1/jobs"), "404");
        let metrics = get(address, "/metrics");
        for line in [
            "downbeat_jobs{state=\"running\"} 1\n",
            "downbeat_jobs_submitted_total 2\n",
            "downbeat_jobs_ended_total{state=\"done\"} 1\n",
            "downbeat_site_up{site=\"north\"} 1\n",
            "downbeat_expiry_timestamp_seconds{kind=\"host\"} 1",
        ] {
            assert_says(&metrics, line);
        }
        assert_eq!(metrics.contains("downbeat_parts{state=\"running\"} 1\n"), server == "north");
        assert!(!["private", "User", &running.id].iter().any(|it| metrics.contains(it)));
        for declared in metrics.lines().filter_map(|line| line.strip_prefix("# TYPE downbeat_")) {
            assert_says(PAGE, &format!("`{}", declared.split(' ').next().unwrap()));
        }
        gate.open();
        running.succeeds();
    }
    assert_eq!(grid.user.ask("GET /readyz", &[]).status, 200);
    assert_eq!(grid.user.ask("GET /metrics", &[]).status, 403);
    assert_eq!(grid.user.at(&grid["north"]).ask("GET /metrics", &[]).status, 200);
}

#[test]
fn a_site_whose_batch_system_does_not_answer_is_healthy_but_not_ready() {
    let mut grid = Grid::of([Site::fork("north", 1)]);
    grid["north"].edit_config(|old| {
        old.replace("adapter = 'fork'\ncores = 1", "adapter = 'slurm'\nbin = 'missing'")
    });
    grid.restart("north");
    let user = grid.user.at(&grid["north"]);
    eventually("it is not ready", || user.ask("GET /readyz", &[]).status == 503);
    assert_eq!(user.ask("GET /healthz", &[]).status, 200);
}

#[test]
fn the_audit_log_ties_identity_account_and_batch_id_together() {
    let grid = Grid::of([Site::fork("north", 1)]);
    let job = grid.user.submit(json!({"command": "id -un"}));
    let batch_id = job.succeeds().subjobs[0].batch_id.clone().unwrap();
    let trail = listed(&grid, "north", &["audit", &job.id]);
    for event in ["queued", "started", "ended"] {
        assert_eq!(trail.iter().filter(|it| it["event"] == event).count(), 1, "{trail:?}");
    }
    let entry = listed(&grid, "north", &["audit", &batch_id]).pop().unwrap();
    let tied = [&entry["identity"], &entry["account"], &entry["job"]];
    assert_eq!(tied, [grid.user.subject().as_str(), job.logs().trim(), &job.id]);
    let trail = listed(&grid, BROKER, &["audit", &job.id]);
    assert_eq!(
        Vec::from_iter(trail.iter().map(|it| &it["event"])),
        ["submitted", "ran", "finished"]
    );
}

#[test]
fn a_job_runs_on_through_an_orderly_shutdown() {
    let mut grid = Grid::of([Site::fork("north", 1)]);
    let gate = grid.gate();
    let job = grid.user.submit(json!({"command": format!("{}; echo after", gate.wait())}));
    job.reaches(JobState::Running);
    for server in [BROKER, "north"] {
        signal(&grid, server, Signal::SIGTERM);
        eventually("it ends", || !processes::is_alive(grid[server].pid.unwrap()));
        assert_says(grid[server].log(), "INFO stopped");
    }
    gate.open();
    [BROKER, "north"].into_iter().for_each(|server| grid.restart(server));
    job.succeeds();
    assert_eq!(job.logs(), "after\n");
}

#[test]
fn the_log_can_be_json_and_warns_of_a_certificate_that_runs_out() {
    let mut grid = Grid::of([Site::fork("north", 1)]);
    assert_says(admin(&grid, BROKER, &["status"]).text(), "host certificate host.pem expires in");
    grid.kill(BROKER);
    grid[BROKER].edit_config(|old| format!("audit = 'elsewhere/audit.log'\n{old}"));
    let config = grid[BROKER].config_file();
    let mut broker =
        grid.user.start(&["broker", "--log-format=json", "--config", config.to_str().unwrap()]);
    let warning = loop {
        let line: Value = serde_json::from_str(&broker.note()).unwrap();
        assert!(line["time"].is_string());
        if line["message"].as_str().unwrap().contains("host certificate") {
            break line;
        }
    };
    assert_eq!(warning["level"], "warn");
    broker.signal(Signal::SIGTERM);
    broker.finish().exits(0);
    assert!(grid[BROKER].directory.join("elsewhere/audit.log").exists());
}
