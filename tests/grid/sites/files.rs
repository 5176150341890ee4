//! What the commands do to the files, with no server running.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use super::admin;
use crate::harness::{BROKER, Grid, Site, assert_says};

fn stopped() -> Grid {
    let mut grid = Grid::of([]);
    grid.found_stranger(Site::fork("north", 1));
    grid.kill(BROKER);
    grid.kill("north");
    grid
}

#[test]
fn comments_line_ends_and_the_mode_stay() {
    let grid = stopped();
    let (file, keys) = (grid[BROKER].config_file(), grid[BROKER].config());
    for line_end in ["\n", "\r\n"] {
        let saved = |text: String| text.replace('\n', line_end);
        let before = format!("# Ours\n{keys}users = ['*'] # all\n# silence = '1m'\n");
        fs::write(&file, saved(before.clone())).unwrap();
        fs::set_permissions(&file, Permissions::from_mode(0o640)).unwrap();
        let added = admin(&grid, BROKER, &["add-site", "north", "gate.example"]);
        assert_says(added.stderr(), "not running");
        added.text();
        admin(&grid, BROKER, &["add-site", "west", "--subject", "/CN=West"]).text();
        let sites = "\n[sites.north]\nurl = \"https://gate.example:2119\"\n\n\
                     [sites.west]\nsubject = \"/CN=West\"\n";
        assert_eq!(grid[BROKER].config(), saved(before.clone() + sites));
        admin(&grid, BROKER, &["remove-site", "north"]).text();
        admin(&grid, BROKER, &["remove-site", "west"]).text();
        assert_eq!(grid[BROKER].config(), saved(before));
        assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o640);
    }
}

#[test]
fn sites_may_be_written_in_any_way_that_toml_allows() {
    let grid = stopped();
    let keys = grid[BROKER].config();
    for sites in
        ["sites = { a = { url = 'a' } }", "sites.a.url = 'a'", "[sites]\na = { url = 'a' }"]
    {
        fs::write(grid[BROKER].config_file(), format!("\u{feff}{keys}{sites}")).unwrap();
        admin(&grid, BROKER, &["add-site", "b", "b:1"]).text();
        admin(&grid, BROKER, &["add-site", "a", "--subject", "/CN=A"]).text();
        let config: toml::Table = grid[BROKER].config().parse().unwrap();
        let wanted: toml::Table = "a.subject = '/CN=A'\nb.url = 'https://b:1'".parse().unwrap();
        assert_eq!(config["sites"], wanted.into(), "{sites}");
    }
}

#[test]
fn each_broker_keeps_its_comment() {
    let grid = stopped();
    let rest = grid["north"].config();
    let list = |lines: &str| format!("brokers = [\n{lines}]\n{rest}");
    let (first, second) = ("    '/CN=A', # first\n", "    '/CN=B', # second\n");
    fs::write(grid["north"].config_file(), list(&format!("{first}{second}"))).unwrap();
    admin(&grid, "north", &["add-broker", "/CN=C", "--dial", "one:1,two:2"]).text();
    admin(&grid, "north", &["remove-broker", "/CN=B"]).text();
    let dial = "\n[dial]\n\"/CN=C\" = \"https://one:1,https://two:2\"\n";
    let wanted = list(&format!("{first}    \"/CN=C\",\n"));
    assert_eq!(grid["north"].config(), format!("{}\n{dial}", wanted.trim_end()));
    admin(&grid, "north", &["remove-broker", "/CN=C"]).text();
    assert!(grid["north"].config().starts_with(list(first).trim_end()));
    assert!(!grid["north"].config().contains("/CN=C"));
}

#[test]
fn a_change_that_would_not_work_is_not_made() {
    let grid = stopped();
    let rest = grid["north"].config();
    let before = format!("brokers = ['/CN=A']\n{rest}[[disclose]]\nto = '/CN=A'\n");
    fs::write(grid["north"].config_file(), &before).unwrap();
    admin(&grid, "north", &["remove-broker", "/CN=A"]).is_refused("applies to none of `brokers`");
    admin(&grid, "north", &["remove-broker", "/CN=B"]).is_refused("lists no broker");
    admin(&grid, "north", &["add-site", "a", "a"]).is_refused("it takes `add-broker`");
    admin(&grid, BROKER, &["add-broker", "/CN=A"]).is_refused("it takes `add-site`");
    grid.user.downbeat(&["admin", "add-site", "a", "a"]).is_refused("--config");
    assert_eq!(grid["north"].config(), before);
}
