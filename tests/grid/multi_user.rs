//! A gatekeeper that runs each user's jobs as that user's account.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};

use downbeat_schemas::{JobState, SubjobState};
use nix::unistd::{Pid, getsid};
use serde_json::json;

use crate::harness::{BROKER, Grid, Site, User, eventually, processes};

/// A site with two users, each with the name of their account. The second is in the first's group.
pub fn shared(site: Site) -> (Grid, [(User, String); 2]) {
    let mut grid = Grid::multi_user([site]);
    let first = grid.account(&[]);
    let second = grid.account(&["--groups", &first]);
    let [one, two] = ["One", "Two"].map(|name| grid.user_with(&grid.certify(name)));
    grid.map(&[(&one, &first), (&two, &second)]);
    (grid, [(one, first), (two, second)])
}

fn shell(user: &User, script: &str) -> String {
    user.downbeat(&["run", "--", "sh", "-c", script]).text()
}

fn daemon(grid: &Grid) -> Pid {
    grid.processes("--daemon")[0]
}

#[test]
#[ignore = "needs root"]
fn as_root_two_users_run_as_two_accounts_with_nothing_of_the_servers() {
    let (grid, [(one, first), (two, second)]) = shared(Site::fork("north", 2));
    assert_eq!(shell(&one, "id -un; id -Gn"), format!("{first}\n{first}\n"));
    let direct = two.at(&grid["north"]);
    assert_eq!(shell(&direct, "id -un; id -Gn"), format!("{second}\n{second} {first}\n"));

    let environment = one.downbeat(&["run", "--", "env"]).text();
    assert!(environment.contains(&format!("\nUSER={first}\n")), "{environment}");
    assert!(!environment.contains("SERVER_SECRET") && !environment.contains("=/root"));
    assert_eq!(shell(&one, "cd; stat -c %U ."), format!("{first}\n"));
    assert_eq!(shell(&one, "ls /proc/$$/fd"), "0\n1\n2\n");
    // In the launcher's session, a job could type into the terminal that root started it from.
    let session = shell(&one, "cut -d ' ' -f 6 /proc/$$/stat");
    let launchers = getsid(grid["north"].pid).unwrap();
    assert_ne!(session.trim(), launchers.to_string());
    assert_ne!(getsid(Some(daemon(&grid))).unwrap(), launchers);
}

#[test]
#[ignore = "needs root"]
fn as_root_only_the_launcher_stays_root() {
    let (grid, [(one, _), _]) = shared(Site::fork("north", 1));
    let _running = grid.occupy(&one, "north", 1);
    let servers = [BROKER, "north"].map(|name| grid[name].pid.unwrap());
    let others =
        Vec::from_iter(grid.all_processes().into_iter().filter(|it| !servers.contains(it)));
    assert!(others.contains(&daemon(&grid)) && others.contains(&grid.processes("worker")[0]));
    for pid in others {
        for field in ["Uid", "Gid", "Groups"] {
            let ids = processes::status(pid, field).unwrap();
            assert!(ids.split_whitespace().all(|id| id != "0"), "{field} of {pid}: {ids}");
        }
    }
}

#[test]
#[ignore = "needs root"]
fn as_root_neither_user_can_see_read_or_cancel_the_others_job() {
    let (grid, [(one, _), (two, _)]) = shared(Site::fork("north", 2));
    for server in [BROKER, "north"] {
        let (owner, other) = (one.at(&grid[server]), two.at(&grid[server]));
        let (gate, place) = (grid.gate(), grid.trace());
        let command = format!("echo secret | tee file; {}; {}", place.note("$(pwd)"), gate.wait());
        let job = owner.submit(json!({"command": command}));
        place.reaches(1);
        assert_eq!(other.downbeat(&["status", "--json"]).json(), json!([]));
        for command in ["status", "logs", "wait", "cancel", "suspend", "renew"] {
            other.downbeat(&[command, &job.id]).is_refused("you have no job");
        }
        let (scratch, store) = (&place.lines()[0], grid["north"].directory.join("state/store"));
        let script = format!("cat {scratch}/file; ls {scratch}/..; ls {store:?}");
        let peek = other.downbeat(&["run", "--", "sh", "-c", &script]);
        assert_eq!(peek.exits(2), b"");
        assert_eq!(peek.stderr().matches("Permission denied").count(), 3, "{}", peek.stderr());
        gate.open();
        job.succeeds();
    }
}

#[test]
#[ignore = "needs root"]
fn as_root_a_half_written_gridmap_costs_no_job_and_gives_no_other_account() {
    let (grid, [(one, first), (_, second)]) = shared(Site::fork("north", 1));
    let write_until_put_off = |half: &str| {
        let times_put_off = || grid["north"].log().matches("put off").count();
        let before = times_put_off();
        eventually("the site waits for the rest", || {
            fs::write(grid.directory.join("grid-mapfile"), half).unwrap();
            times_put_off() > before
        });
        grid.map(&[(&one, &first)]);
    };
    // As if one account's name began with the other's.
    let cut = format!("\"{}\" {second}", one.subject());
    for half in ["", &cut] {
        fs::write(grid.directory.join("grid-mapfile"), half).unwrap();
        let job = one.submit(json!({"command": "id -un", "hold_barrier": true}));
        write_until_put_off(half);
        job.parts_reach([SubjobState::Ready]);
        fs::write(grid.directory.join("grid-mapfile"), half).unwrap();
        job.command(&["barrier", "release"]).exits(0);
        write_until_put_off(half);
        job.succeeds();
        assert_eq!(job.logs().trim(), first);
    }
}

#[test]
#[ignore = "needs root"]
fn as_root_the_gridmap_counts_at_once_and_never_gives_a_system_account() {
    let (mut grid, [(one, first), (_, second)]) = shared(Site::fork("north", 1));
    let (system, ran) = (grid.account(&["--system"]), grid.trace());
    let job = json!({"command": ran.note("$(id -un)")});
    let refused = |words: &str| {
        one.submit(job.clone()).fails(&["at north", words]);
        one.at(&grid["north"]).try_submit(job.clone()).is_refused(words);
    };
    grid.map(&[]);
    refused("is not mapped to an account");
    for account in ["root", "nobody", &system] {
        grid.map(&[(&one, account)]);
        refused("is a system account");
    }
    grid.map(&[(&one, "no-such-account")]);
    refused("no account named");
    for account in [&first, &second] {
        grid.map(&[(&one, account)]);
        one.submit(job.clone()).succeeds();
    }
    assert_eq!(ran.lines(), [first, second]);
}

#[test]
#[ignore = "needs root"]
fn as_root_a_user_who_is_unmapped_while_queued_does_not_start() {
    let (grid, [(one, _), (two, second)]) = shared(Site::fork("north", 1));
    let (ran, blocker) = (grid.trace(), grid.occupy(&two.at(&grid["north"]), "north", 1));
    let job = one.submit(json!({"command": ran.note("ran")}));
    job.parts_reach([SubjobState::Queued]);
    grid.map(&[(&two, &second)]);
    blocker.open();
    job.fails(&["is not mapped"]);
    ran.assert_empty();
}

#[test]
#[ignore = "needs root"]
fn as_root_users_charge_only_their_own_projects() {
    let batch = "adapter = 'fork'\ncores = 1\n\
                 [[charge]]\nsubject = '*/CN=One'\nprojects = ['geo', 'bio']\n\
                 [[charge]]\nsubject = '*'\nprojects = ['guest']";
    let (_grid, [(one, _), (two, _)]) = shared(Site::new("north", batch));
    let job = json!({"command": "true", "project": "bio"});
    one.submit(job.clone()).succeeds();
    two.submit(job).fails(&["project `bio` is not yours here; use guest"]);
    two.submit(json!({"command": "true"})).succeeds();
}

#[test]
#[ignore = "needs root"]
fn as_root_killing_any_layer_loses_nothing() {
    let (mut grid, [(one, _), (two, _)]) = shared(Site::fork("north", 1));
    for layer in ["worker", "daemon", "launcher"] {
        let (gate, ran) = (grid.gate(), grid.trace());
        let command = format!("{}; {}; echo whole", ran.note("$$"), gate.wait());
        let running = one.at(&grid["north"]).submit(json!({"command": command}));
        running.reaches(JobState::Running);
        let queued = two.submit(json!({"command": command}));
        queued.parts_reach([SubjobState::Queued]);
        let (launcher, daemon) = (grid["north"].pid.unwrap(), daemon(&grid));
        match layer {
            "worker" => grid.processes("worker").into_iter().for_each(processes::kill),
            "daemon" => processes::kill(daemon),
            _ => processes::kill(launcher),
        }
        gate.open();
        if layer != "worker" {
            let are_gone = || ![launcher, daemon].into_iter().any(processes::is_alive);
            eventually("the other layer has followed", are_gone);
            grid.restart("north");
        }
        for job in [running, queued] {
            job.succeeds();
            assert_eq!(job.logs(), "whole\n");
        }
        assert_eq!(ran.lines().len(), 2);
    }
}

#[test]
#[ignore = "needs root"]
fn as_root_a_renewed_host_certificate_is_used_though_only_root_can_read_its_key() {
    let (mut grid, [(one, _), _]) = shared(Site::fork("north", 1));
    let user = one.at(&grid["north"]);
    grid.revoke(&grid["north"].credential());
    user.downbeat(&["sites"]).is_refused("was revoked");
    grid.certify("north").save(&grid["north"].credential_file()).unwrap();
    user.downbeat(&["sites"]).exits(0);
}

#[test]
#[ignore = "needs root"]
fn as_root_files_that_others_can_change_keep_the_gatekeeper_from_starting() {
    let (mut grid, _) = shared(Site::fork("north", 1));
    grid.kill("north");
    let (config, trust) = (grid["north"].config_file(), &grid.user.trust_directory);
    let in_trust = trust.read_dir().unwrap().next().unwrap().unwrap().path();
    let start = || grid.user.downbeat(&["gatekeeper", "--config", config.to_str().unwrap()]);
    for path in [&config, &grid.directory.join("grid-mapfile"), trust, &in_trust] {
        let sound = path.metadata().unwrap().permissions();
        fs::set_permissions(path, Permissions::from_mode(sound.mode() | 0o002)).unwrap();
        start().is_refused(&format!("only root may be able to change {}", path.display()));
        fs::set_permissions(path, sound).unwrap();
    }

    // A list of bans that does not exist yet, where anybody could make it.
    let open = grid.directory.with_extension("open");
    symlink(open.join("bans"), config.with_file_name("bans")).unwrap();
    fs::create_dir(&open).unwrap();
    fs::set_permissions(&open, Permissions::from_mode(0o1777)).unwrap();
    start().is_refused("grid.open; move it");
}

#[test]
#[ignore = "needs root"]
fn as_root_a_shell_and_its_terminal_are_the_accounts_own() {
    let (_grid, [(one, first), _]) = shared(Site::fork("north", 2));
    let screen = one.sh("echo 'echo is $(id -un) on $(stat -c %U $(tty))' | downbeat shell").text();
    assert!(screen.contains(&format!("is {first} on {first}")), "{screen}");
}
