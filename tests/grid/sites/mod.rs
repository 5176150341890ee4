//! Joining sites and brokers: what `docs/sites.md` describes.

mod adding;
mod dialling;
mod files;
mod personal_grid;
mod versions;

use downbeat_schemas::SiteStatus;

use crate::harness::{BROKER, Grid, block_on};
use crate::operating::admin;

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
