//! `docs/personal-grid.md`, with each machine a directory, and an `ssh` that only goes there.

use std::net::Ipv4Addr;

use tokio::net::TcpSocket;

use crate::harness::Grid;
use crate::manual::blocks;

const SSH: &str = r#"
elsewhere=$HOME
ssh() { (mkdir -p "$elsewhere/$1" && cd "$elsewhere/$1" && env -i HOME="$PWD" PATH="$PATH" sh -c "$2"); }
"#;

#[test]
fn the_guide_to_a_personal_grid_runs_as_written() {
    let grid = Grid::empty();
    // Bound but not listening, so that the port stays ours.
    let held = TcpSocket::new_v4().unwrap();
    held.set_reuseaddr(true).unwrap();
    held.bind((Ipv4Addr::LOCALHOST, 0).into()).unwrap();
    let broker = held.local_addr().unwrap().to_string();
    let script = blocks(include_str!("../../../docs/personal-grid.md"), "sh")
        .concat()
        .replace("desk.example.org:8443", &broker)
        .replace("0.0.0.0:8443", &broker)
        .replace("0.0.0.0:22119", "127.0.0.1:0 --adapter fork");
    let printed = grid.user.sh(&format!("{SSH}{script}")).text();
    assert!(
        printed.contains("rank 0 at north\n") && printed.contains("rank 1 at south\n"),
        "{printed}"
    );
}
