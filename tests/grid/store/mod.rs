//! Backups, PostgreSQL, several brokers and shared files.

mod backups;
mod brokers;
mod manual;
#[path = "../../../store/tests/store/databases/postgres.rs"]
mod postgres;
mod s3;
mod tls;

use serde_json::json;

use crate::harness::{BROKER, Grid, Job};

/// `downbeat store ACTION --config ... [DIRECTORY]`, for a server.
fn store(grid: &Grid, server: &str, arguments: &str) -> String {
    format!("downbeat store {arguments} --config {:?}", grid[server].config_file())
}

/// Stops the broker, gives it this `[store]`, moves what it has there, and starts it.
fn move_to(grid: &mut Grid, table: &str) {
    grid.kill(BROKER);
    let file = grid[BROKER].config_file();
    grid[BROKER].edit_config(|old| old + table);
    let start = format!("downbeat broker --log error --config {file:?}");
    grid.user.sh(&start).is_refused("`downbeat store move` takes it");
    grid.user.sh(&store(grid, BROKER, "move")).exits(0);
    grid.start(BROKER);
    grid.sites_until(|site| site.unreachable.is_none());
}

/// A held job that will print an input, which only the broker has.
fn held_with_input(grid: &mut Grid, text: &str) -> Job {
    grid.user.save("input", text);
    grid.kill("north");
    let job =
        grid.user.submit(json!({"command": "cat input", "inputs": ["input"], "site": "north"}));
    job.command(&["hold"]).exits(0);
    grid.start("north");
    grid.sites_until(|site| site.unreachable.is_none());
    job
}

fn assert_input_survives(job: &Job, text: &str) {
    job.command(&["release"]).exits(0);
    job.succeeds();
    assert_eq!(job.logs(), text);
}
