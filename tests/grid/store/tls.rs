//! A database that wants TLS and a password.

use std::fs;

use serde_json::json;

use super::move_to;
use super::postgres::Postgres;
use crate::harness::{BROKER, Grid, Site};

#[test]
#[ignore = "needs PostgreSQL"]
fn real_postgres_is_verified_over_tls_and_its_password_is_never_shown() {
    let (database, mut grid) = (Postgres::new(), Grid::of([Site::fork("north", 1)]));
    database.secure(&grid.certify("Database").to_pem().unwrap(), "hunter2");
    let (ca, url) = (grid.ca_file(), database.url().replace('@', ":hunter2@"));
    let url = format!("{url}?sslmode=verify-full&sslrootcert={}", ca.display());
    move_to(&mut grid, &format!("[store]\ndatabase = '{url}'\n"));
    grid.user.submit(json!({"command": "true"})).succeeds();
    grid.kill(BROKER);
    assert!(!grid[BROKER].log().contains("hunter2"));

    let (file, stranger) = (grid[BROKER].config_file(), Grid::empty());
    let config = fs::read_to_string(&file).unwrap();
    fs::write(grid.user.home.join(".pgpass"), "hunter2\n").unwrap();
    grid.user.sh("chmod 600 .pgpass").exits(0);
    for (right, wrong, words) in [
        (ca.to_str().unwrap(), stranger.ca_file().to_str().unwrap(), "certificate verify failed"),
        ("@127.0.0.1", "@localhost", "certificate verify failed"),
        (":hunter2@", ":hunter22@", "password authentication failed"),
        (":hunter2@", "@", "password authentication failed"),
    ] {
        fs::write(&file, config.replace(right, wrong)).unwrap();
        let refused = grid.user.sh(&format!("downbeat broker --log debug --config {file:?}"));
        refused.is_refused(words);
        assert!(!refused.stderr().contains("hunter2"), "{}", refused.stderr());
    }
}
