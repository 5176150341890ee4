//! The web pages. A test with `browser_` in its name drives Chromium.

mod guards;
mod signing_in;
mod visitor;

use std::fs;

use crate::harness::{BROKER, Grid};

/// It would show as an image, and run a script, if it were ever taken for HTML.
const MARKUP: &str = "<img src=x onerror=alert(1)>";

/// Adds tables to the broker's configuration.
fn reconfigure(grid: &mut Grid, tables: &str) {
    let file = grid[BROKER].config_file();
    fs::write(&file, format!("{}\n{tables}", fs::read_to_string(&file).unwrap())).unwrap();
    grid.restart(BROKER);
    grid.sites_until(|site| site.unreachable.is_none());
}
