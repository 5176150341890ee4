//! What is particular to a multi-user site.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use nix::sys::signal::Signal;
use serde_json::json;

use super::{admin, listed, signal};
use crate::harness::{Grid, Site, eventually, processes};

#[test]
#[ignore = "needs root"]
fn as_root_a_locked_account_is_refused() {
    let mut grid = Grid::multi_user([Site::fork("north", 1)]);
    let locks: [&[&str]; 3] = [
        &["--shell", "/usr/sbin/nologin"],
        &["--expiredate", "2001-01-01"],
        &["--password", "!$6$salt$hash"],
    ];
    for lock in locks {
        let account = grid.account(lock);
        grid.map(&[(&grid.user, &account)]);
        grid.user.submit(json!({"command": "true"})).fails(&[&account, "is locked"]);
        grid.user.at(&grid["north"]).downbeat(&["status"]).is_refused("is locked");
    }
}

#[test]
#[ignore = "needs root"]
fn as_root_a_sites_program_maps_identities_and_the_audit_log_names_the_account() {
    let mut grid = Grid::multi_user([Site::fork("north", 1)]);
    let [by_program, by_file] = [(); 2].map(|()| grid.account(&[]));
    let [one, two, barred, root] =
        ["One", "Two", "Barred", "Root"].map(|name| grid.user_with(&grid.certify(name)));
    grid.map(&[(&two, &by_file), (&barred, &by_file)]);
    let program = grid.directory.join("map");
    let script = format!(
        "#!/bin/sh\ncase $1 in *=One) echo {by_program};; *=Barred) exit 1;; *=Root) echo root;; esac"
    );
    fs::write(&program, script).unwrap();
    fs::set_permissions(&program, Permissions::from_mode(0o755)).unwrap();
    grid["north"].edit_config(|old| {
        old.replace("[batch]", &format!("map_program = [{program:?}]\n[batch]"))
    });
    grid.restart("north");
    for (user, account) in [(&one, &by_program), (&two, &by_file)] {
        let job = user.submit(json!({"command": "id -un"}));
        let batch_id = job.succeeds().subjobs[0].batch_id.clone().unwrap();
        assert_eq!(job.logs().trim(), account);
        let entry = listed(&grid, "north", &["audit", &job.id]).pop().unwrap();
        let tied = [&entry["identity"], &entry["account"], &entry["batch_id"]];
        assert_eq!(tied, [&user.subject(), account, &batch_id]);
    }
    barred.submit(json!({"command": "true"})).fails(&["mapping program refuses"]);
    root.submit(json!({"command": "true"})).fails(&["system account"]);

    fs::set_permissions(&program, Permissions::from_mode(0o777)).unwrap();
    let mut second = Command::new(&grid.user.program);
    let second = second.args(["gatekeeper", "--config"]).arg(grid["north"].config_file()).output();
    assert!(String::from_utf8_lossy(&second.unwrap().stderr).contains("only root may"));
}

#[test]
#[ignore = "needs root"]
fn as_root_workers_follow_what_is_in_force_and_not_the_file() {
    let mut grid = Grid::multi_user([Site::fork("north", 1)]);
    let accounts = [(); 2].map(|()| grid.account(&[]));
    let [one, two] = ["One", "Two"].map(|name| grid.user_with(&grid.certify(name)));
    grid.map(&[(&one, &accounts[0]), (&two, &accounts[1])]);
    one.submit(json!({"command": "true"})).succeeds();
    fs::set_permissions(grid["north"].config_file(), Permissions::from_mode(0o600)).unwrap();
    grid["north"]
        .edit_config(|old| format!("software = {{ hello = 'export GREETING=hello' }}\n{old}"));
    signal(&grid, "north", Signal::SIGHUP);
    grid.sites_until(|site| format!("{:?}", site.view).contains("hello"));
    grid["north"].edit_config(|old| format!("nonsense = 1\n{old}"));
    admin(&grid, "north", &["reload"]).is_refused("unknown field `nonsense`");
    // The first has a worker from before, and the second gets a new one.
    for user in [one, two] {
        let job = user.submit(json!({"command": "echo $GREETING", "software": ["hello"]}));
        job.succeeds();
        assert_eq!(job.logs(), "hello\n");
    }
    signal(&grid, "north", Signal::SIGTERM);
    eventually("the launcher ends", || !processes::is_alive(grid["north"].pid.unwrap()));
    assert!(grid["north"].log().contains("shutting down"));
}
