//! Joining sites and brokers: what `docs/sites.md` describes.

mod adding;
mod dialling;
mod files;
mod personal_grid;
mod versions;

use downbeat_schemas::SiteStatus;

use crate::harness::{BROKER, Grid, Site, block_on};
use crate::operating::admin;

const DOUBLE: &str = "double";

/// Starts `grid[DOUBLE]`, with the name and certificate of `site`, and a state of its own.
fn found_double(grid: &mut Grid, site: &str) {
    let brokers = format!("brokers = ['{}']", Grid::subject(BROKER));
    grid.found_stranger(Site::fork(DOUBLE, 1).with(&brokers));
    grid.kill(DOUBLE);
    std::fs::copy(grid[site].credential_file(), grid[DOUBLE].credential_file()).unwrap();
    grid[DOUBLE]
        .edit_config(|old| old.replace(&format!("name = '{DOUBLE}'"), &format!("name = '{site}'")));
    grid.restart(DOUBLE);
}

fn listed(grid: &Grid) -> Vec<SiteStatus> {
    block_on(async { grid.user.connect().await?.sites().await }).unwrap()
}

#[track_caller]
fn all_are_linked(grid: &Grid, count: usize) {
    crate::harness::eventually("the sites are listed", || listed(grid).len() == count);
    grid.sites_until(|site| site.unreachable.is_none() && site.view.is_some());
}

/// The site's half.
pub fn dial(grid: &Grid, site: &str, addresses: &str) {
    let broker = Grid::subject(BROKER);
    admin(grid, site, &["add-broker", broker.as_str(), "--dial", addresses]).text();
}

/// The broker's half.
pub fn expect(grid: &Grid, broker: &str, site: &str) {
    admin(grid, broker, &["add-site", site, "--subject", Grid::subject(site).as_str()]).text();
}
