//! The scripts in `browser/` drive Chromium. `npm install` there provides what they import.

use std::net::TcpListener;
use std::path::Path;
use std::process::Command;
use std::{env, fs};

use downbeat_schemas::JobState;
use serde_json::json;

use crate::harness::{BROKER, Grid, Site};

#[track_caller]
fn run(grid: &Grid, script: &str, arguments: &[&str]) {
    let scripts = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/grid/portal/browser");
    let mut node = Command::new("node");
    node.arg(scripts.join(script)).args(arguments).current_dir(&grid.user.home).env_clear();
    node.env("PATH", env::var_os("PATH").unwrap()).env("HOME", &grid.user.home);
    node.env("DOWNBEAT", env!("CARGO_BIN_EXE_downbeat"));
    node.env("DOWNBEAT_URL", grid.user.url.to_string());
    node.env("X509_USER_PROXY", &grid.user.proxy_file);
    node.env("X509_CERT_DIR", &grid.user.trust_directory);
    let output = node.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

#[test]
#[ignore = "needs chromium, node and the packages in browser/package.json"]
fn browser_signs_in_submits_watches_downloads_and_cancels() {
    let grid = Grid::demo("grid", &[]);
    let later = json!({"name": "later", "command": "true", "start_after": "+1h"});
    grid.user.save("later.json", later.to_string());
    run(&grid, "journey.js", &[]);
}

#[test]
#[ignore = "needs chromium, node and the packages in browser/package.json"]
fn browser_lends_its_cookie_to_another_origin_in_vain() {
    let mut grid = Grid::of([Site::fork("north", 1)]);
    grid.add_tables(BROKER, "[portal]\nloopback_http = true");
    grid.user.submit(json!({"command": grid.gate().wait()})).reaches(JobState::Running);
    run(&grid, "other_origin.js", &[]);
}

#[test]
#[ignore = "needs chromium, node and the packages in browser/package.json"]
fn browser_signs_in_at_an_independent_openid_provider() {
    let mut grid = Grid::of([Site::fork("north", 1)]);
    let issuer =
        format!("http://{}", TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap());
    let (portal, secret) = (grid[BROKER].url.to_string(), "a secret: 100% + more");
    fs::write(grid[BROKER].directory.join("secret"), format!("{secret}\n")).unwrap();
    let tables = format!(
        "[tokens]\naudiences = ['{portal}']\nissuers = [{{url = '{issuer}'}}]\n\
         [portal]\nloopback_http = true\n\
         openid = {{issuer = '{issuer}', client_id = 'portal', client_secret_file = 'secret'}}"
    );
    grid.add_tables(BROKER, &tables);
    run(&grid, "openid.js", &[&issuer, secret, &portal, &portal.replace("https", "http")]);
}
