//! Peers of another release, played by what they would send.

use std::fs;

use downbeat_api::Tunnel;
use downbeat_schemas::agent::ORDERS_FILE;
use downbeat_schemas::link::PROTOCOL;
use serde_json::json;
use tokio::net::UnixStream;

use crate::harness::{BROKER, Grid, Site, assert_says, block_on};

const NEXT: u32 = PROTOCOL + 1;

#[test]
fn every_door_of_a_server_refuses_another_protocol_and_says_whom_to_upgrade() {
    let grid = Grid::of([Site::fork("north", 1)]);
    let at_site = ["jobs", "link", "ferry", "relay", "agent"].map(|route| ("north", route));
    for (server, route) in at_site.into_iter().chain([(BROKER, "jobs"), (BROKER, "dial-in/north")])
    {
        let headers = ["Upgrade: downbeat", &format!("Downbeat-Protocol: {NEXT}")];
        let reply = grid.user.at(&grid[server]).ask(&format!("GET /v1/{route}"), &headers);
        assert_eq!(reply.status, 400);
        assert_eq!(reply.header("downbeat-protocol"), Some(PROTOCOL.to_string()));
        let words = format!("its caller protocol {NEXT}; upgrade the server");
        assert_says(&reply.json()["detail"], &words);
    }
    for socket in ["agents.socket", "relay.socket"] {
        let answer: Result<(), String> = block_on(async {
            let path = grid["north"].directory.join("state").join(socket);
            let mut stream = Tunnel::over(UnixStream::connect(path).await.unwrap());
            stream.say(&(PROTOCOL - 1)).await.unwrap();
            stream.hear().await.unwrap()
        });
        assert_says(answer.unwrap_err(), "upgrade its caller");
    }
    grid.user.at(&grid["north"]).ask("GET /v1/jobs", &[&format!("Downbeat-Protocol: {NEXT}")]);
    for complaint in ["upgrade its caller", "upgrade the server"] {
        assert_eq!(grid["north"].log().matches(complaint).count(), 1);
    }
}

#[test]
fn a_program_that_was_replaced_beside_a_running_gatekeeper_says_so() {
    let grid = Grid::empty();
    let orders = json!({"protocol": PROTOCOL - 1, "of": ["another", "shape"]});
    fs::write(grid.user.home.join(ORDERS_FILE), orders.to_string()).unwrap();
    assert_says(
        grid.user.downbeat(&["agent", "."]).stderr(),
        "upgrade the gatekeeper, or restart it",
    );

    let protocol = format!("--protocol={}", PROTOCOL - 1);
    let worker = ["worker", "--config=none", "--account=none", "--site=/CN=north", &protocol];
    grid.user.downbeat(&worker).is_refused("upgrade the running gatekeeper, or restart it");
}

#[test]
fn a_job_fails_with_the_reason_where_the_nodes_have_another_release() {
    let mut grid = Grid::of([]);
    let (agent, program) = (grid.user.home.join("agent"), &grid.user.program);
    let restamp =
        format!(r#"sed -i 's/"protocol":{PROTOCOL}/"protocol":{NEXT}/' "$2/{ORDERS_FILE}""#);
    grid.user.save("script", format!("#!/bin/sh\n{restamp}\nexec {program:?} \"$@\"\n"));
    grid.user.sh("install script agent").text();
    grid.found_stranger(Site::fork("north", 1).with(&format!("agent = {agent:?}")));
    let job = grid.user.at(&grid["north"]).submit(json!({"command": "true"}));
    let reason = job.until(|it| it.state.is_final()).reason.unwrap_or_default();
    assert_says(reason, "upgrade the agent's program");
}
