//! Every stated limit, and one user against another.

mod connections;
mod disks;
mod files_read;
mod floods;
mod output;
mod requests;

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use downbeat_api::ApiError;
use downbeat_identity::sign;
use downbeat_schemas::{JobStatus, Mandate};
use futures_util::{StreamExt, stream};
use serde_json::{Value, json};

use crate::harness::{BROKER, Grid, Site, User, block_on, mandate};

const MIB: usize = 1 << 20;

/// A broker with two users: the grid's own, who has `north`, and the one given, who has `south`.
fn neighbours(broker_keys: &str) -> (Grid, User) {
    let mut grid = Grid::of([Site::fork("north", 4), Site::fork("south", 1)]);
    let other = grid.user_with(&grid.certify("Other"));
    grid["south"].edit_config(|config| config.replace("CN=User", "CN=Other"));
    grid.restart("south");
    grid.add_keys(BROKER, broker_keys);
    (grid, other)
}

#[track_caller]
fn gets_work_done(user: &User, site: &str) {
    assert_eq!(user.downbeat(&["run", "--site", site, "--", "echo", "served"]).text(), "served\n");
}

/// The user's `downbeat`, under these options of `ulimit`.
fn capped(user: &User, options: &[&str]) -> User {
    let (program, real) = (user.home.join("capped"), user.program.to_str().unwrap());
    let caps: String = options.iter().map(|option| format!("ulimit {option}\n")).collect();
    let script = format!("#!/bin/sh -e\n{caps}exec {} \"$@\"\n", shlex::try_quote(real).unwrap());
    // Written by another process, so that no thread of ours can hold it open while it is run.
    user.sh(&format!("printf %s {} > capped", shlex::try_quote(&script).unwrap())).exits(0);
    fs::set_permissions(&program, Permissions::from_mode(0o755)).unwrap();
    User { program, ..user.clone() }
}

fn restart_capped(grid: &mut Grid, server: &str, options: &[&str]) {
    let user = grid.user.clone();
    grid.user = capped(&user, options);
    grid.restart_linked(server);
    grid.user = user;
}

/// Submits to `north` on 16 connections, and stops at the first refusal.
fn flood(user: &User, description: &Value, most: usize) -> (Vec<JobStatus>, Option<ApiError>) {
    let (client, credential) = (block_on(user.connect()).unwrap(), user.credential());
    let submit = async |_| {
        let job =
            Mandate { server: client.server().clone(), ..mandate(description.clone(), &["north"]) };
        client.submit(&sign(&job, &credential).unwrap()).await
    };
    let (mut answers, mut taken) = (stream::iter(0..most).map(submit).buffered(16), vec![]);
    while let Some(answer) = block_on(answers.next()) {
        match answer {
            Ok(job) => taken.push(job),
            Err(refusal) => return (taken, Some(refusal)),
        }
    }
    (taken, None)
}

/// A description of about this many bytes.
fn bulky(bytes: usize) -> Value {
    json!({"command": "true", "start_after": "+1h", "env": {"BULK": "x".repeat(bytes)}})
}

fn bytes_in(path: &Path) -> usize {
    match fs::read_dir(path) {
        Ok(entries) => entries.flatten().map(|entry| bytes_in(&entry.path())).sum(),
        Err(_) => fs::metadata(path).map_or(0, |file| file.len() as usize),
    }
}
