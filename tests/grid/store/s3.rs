//! The file store in a bucket of SeaweedFS, on loopback.

use std::fs;
use std::net::{Ipv4Addr, TcpListener};

use serde_json::json;

use super::{assert_input_survives, held_with_input, move_to, store};
use crate::harness::{BROKER, Grid, Site, block_on, eventually};

/// Gives the `[store.s3]` of a server that lives for as long as the grid and the child.
fn seaweed(grid: &Grid) -> (tokio::process::Child, String) {
    let home = grid.directory.join("s3");
    fs::create_dir(&home).unwrap();
    let keys = json!({"identities": [{
        "name": "broker",
        "credentials": [{"accessKey": "access", "secretKey": "secret"}],
        "actions": ["Admin", "Read", "Write", "List"],
    }]});
    fs::write(home.join("keys.json"), keys.to_string()).unwrap();
    fs::write(home.join("secret"), "secret\r\n").unwrap();
    let free = [(); 8].map(|()| TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap());
    let ports = free.map(|it| it.local_addr().unwrap().port());
    let mut command = tokio::process::Command::new("weed");
    command.args(["server", "-ip=127.0.0.1", "-master.telemetry=false", "-dir=.", "-s3"]);
    command.args(["-s3.config=keys.json", "-s3.port.iceberg=0", "-master.volumeSizeLimitMB=64"]);
    command.args(["-s3.localSocket=s3.socket", "-filer.localSocket=filer.socket"]);
    for (name, ports) in ["s3", "filer", "master", "volume"].iter().zip(ports.chunks(2)) {
        command.arg(format!("-{name}.port={}", ports[0]));
        command.arg(format!("-{name}.port.grpc={}", ports[1]));
    }
    command.current_dir(&home).stderr(fs::File::create(home.join("log")).unwrap());
    let child = block_on(async { command.kill_on_drop(true).spawn() }).expect("needs SeaweedFS");
    let client = reqwest::Client::builder().no_proxy().build().unwrap();
    let bucket = format!("http://127.0.0.1:{}/buckets/grid/", ports[2]);
    eventually("the bucket is made", || {
        block_on(async { client.post(&bucket).send().await })
            .is_ok_and(|it| it.status().is_success())
    });
    let endpoint = format!("http://127.0.0.1:{}", ports[0]);
    eventually("S3 answers", || block_on(async { client.get(&endpoint).send().await }).is_ok());
    let secret = home.join("secret");
    let table = format!(
        "[store.s3]\nendpoint = '{endpoint}'\nbucket = 'grid'\nprefix = 'a/b'\n\
         access_key = 'access'\nsecret_key_file = {secret:?}\n"
    );
    (child, table)
}

#[test]
#[ignore = "needs SeaweedFS"]
fn real_s3_keeps_inputs_and_results_and_is_backed_up() {
    let mut grid = Grid::of([Site::fork("north", 1)]);
    let (_server, table) = seaweed(&grid);
    let moved = held_with_input(&mut grid, "moved");
    move_to(&mut grid, &table);
    let sent = held_with_input(&mut grid, "sent");
    grid.user.sh(&store(&grid, BROKER, "backup backup")).exits(0);
    grid.user.sh("grep -rqx sent backup/files; head -c 5000000 /dev/urandom > large").exits(0);
    grid.restart(BROKER);
    assert_input_survives(&moved, "moved");
    assert_input_survives(&sent, "sent");

    let command = "cksum < large > sum";
    let job =
        grid.user.submit(json!({"command": command, "inputs": ["large"], "outputs": ["sum"]}));
    job.succeeds();
    grid.kill("north");
    job.command(&["get", "--to", "got"]).exits(0);
    grid.user.sh("cksum < large | cmp - got/sum").exits(0);
    assert!(!grid[BROKER].directory.join("state/files").exists());

    grid.kill(BROKER);
    fs::write(grid.directory.join("s3/secret"), "wrong").unwrap();
    let start = format!("downbeat broker --config {:?}", grid[BROKER].config_file());
    grid.user.sh(&start).is_refused("cannot keep files in");
}
