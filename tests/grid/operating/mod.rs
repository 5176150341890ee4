//! Running a server: what `docs/operating.md` describes.

mod accounts;
mod orders;
mod reloading;
mod restrictions;
mod retention;
mod watching;

use nix::sys::signal::{Signal, kill};
use serde_json::Value;

use crate::harness::{Finished, Grid};

/// Runs `downbeat admin` as whoever holds the server's key.
pub fn admin(grid: &Grid, server: &str, words: &[&str]) -> Finished {
    let config = grid[server].config_file();
    grid.user.downbeat(&[&["admin", "--config", config.to_str().unwrap()], words].concat())
}

fn listed(grid: &Grid, server: &str, words: &[&str]) -> Vec<Value> {
    let answer = admin(grid, server, &[words, &["--json"]].concat()).json();
    answer.as_array().unwrap().clone()
}

/// Puts top-level keys in force.
fn reload_with(grid: &Grid, server: &str, keys: &str) {
    grid[server].edit_config(|old| format!("{keys}\n{old}"));
    admin(grid, server, &["reload"]).text();
}

fn signal(grid: &Grid, server: &str, signal: Signal) {
    kill(grid[server].pid.unwrap(), signal).unwrap();
}
