//! The modes of a server's files, and the disk of its database.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use downbeat_files::free_space;
use downbeat_store::Database;
use nix::unistd::{AccessFlags, User, access, getegid, geteuid};

use super::Check;
use super::report::Report;
use super::server::Server;
use crate::mounts::{Disk, nearest};
use crate::word;

const LEAST_FREE_MIB: u64 = 256;

/// With the path as a word that leads there from any directory.
fn mode(path: &Path) -> (u32, String) {
    let full = std::path::absolute(path).unwrap_or_default();
    (path.metadata().map_or(0, |it| it.mode()), word(full.display()))
}

pub(super) fn check_secret(path: &Path, what: &str, report: &Report) {
    let (user, group) = (geteuid(), getegid().as_raw());
    let owners = path.metadata().map_or((user.as_raw(), group), |it| (it.uid(), it.gid()));
    // `chmod go=` would shut a service's account out of a file of root's.
    let reads_by_group = !user.is_root() && owners.0 != user.as_raw();
    let (mode, path) = mode(path);
    let remedy = match reads_by_group {
        true => format!("run `chgrp {group} {path}` and `chmod 640 {path}`"),
        false => format!("run `chmod go= {path}`"),
    };
    if mode & 0o006 != 0 {
        let remedy = format!("{remedy}, and replace the secret if others may have copied it");
        report.fault(Check::Files, format!("anybody has access to {what} in {path}"), remedy);
    } else if mode & 0o060 != 0 && !(reads_by_group && owners.1 == group) {
        let remedy = format!("{remedy}, unless only the server's account is in that group");
        report.warn(Check::Files, format!("a group has access to {what} in {path}"), remedy);
    }
}

/// A multi-user gatekeeper has a stricter rule of its own.
pub(super) fn check_unchangeable(server: &Server, report: &Report) {
    let cas = server.trust.read_dir().into_iter().flatten().flatten().map(|it| it.path());
    let named = [server.file, server.trust].into_iter().chain(server.bans);
    named.map(Into::into).chain(cas).for_each(|path| check_not_open(&path, report));
}

fn check_not_open(path: &Path, report: &Report) {
    let (mode, path) = mode(path);
    if mode & 0o002 != 0 {
        let text = format!("anybody can change {path}, which the server relies on");
        report.fault(Check::Files, text, format!("run `chmod o-w {path}`"));
    }
}

pub(super) fn check_modes(server: &Server, report: &Report) {
    check_secret(server.key, "the host's key", report);
    if let Some(password) = server.mail.and_then(|mail| mail.password_file.as_ref()) {
        check_secret(password, "the mail password", report);
    }
    check_not_open(server.state, report);
    let (store_mode, store) = mode(&server.state.join("store"));
    if store_mode & 0o007 != 0 {
        let text = format!("anybody can get at the jobs and their output in {store}");
        report.fault(Check::Files, text, format!("run `chmod 700 {store}`"));
    }
}

/// For the account that the server runs as.
pub(super) fn check_writable(server: &Server, report: &Report) {
    let (store, audit) = (server.state.join("store"), server.state.join("audit.log"));
    let account =
        User::from_uid(geteuid()).ok().flatten().map_or(geteuid().to_string(), |it| it.name);
    for path in [server.state, &store, &Database::file_in(&store), server.audit.unwrap_or(&audit)] {
        let nearest = nearest(path);
        if let Err(why) = access(&nearest, AccessFlags::W_OK) {
            let text = format!("`{account}` cannot write to {}: {}", nearest.display(), why.desc());
            let path = mode(path).1;
            let remedy = format!("make {path} that account's, with `chown -R {account} {path}`");
            report.fault(Check::Files, text, remedy);
            break;
        }
    }
}

pub(super) fn check_disk(state: &Path, report: &Report) {
    let (store, name) = (state.join("store"), mode(state).1);
    let remedy = "stop the server, move the directory to a local disk, and set `state`. At a \
                  personal gatekeeper, also set `jobs` to a directory that the nodes share";
    match Disk::of(&store) {
        Some(Disk::Local(kind)) => {
            report
                .ok(Check::Storage, format!("the database in {name} is on a local disk ({kind})"));
        }
        Some(Disk::Shared(kind)) => {
            let text = format!(
                "the database in {name} is on {kind}, where its locks fail and it can be corrupted"
            );
            report.fault(Check::Storage, text, remedy);
        }
        Some(Disk::Memory(kind)) => {
            let text = format!("the database in {name} is on {kind}, so a reboot loses every job");
            report.warn(Check::Storage, text, remedy);
        }
        None => report.warn(
            Check::Storage,
            format!("cannot tell what {name} is on"),
            "make sure that it is a local disk",
        ),
    }
    let free = free_space(&store).map(|(free, _)| free >> 20);
    if let Some(free) = free.filter(|free| *free < LEAST_FREE_MIB) {
        let text = format!("only {free} MiB are free in {name}");
        report.warn(Check::Storage, text, "make room, or move `state` to a larger disk");
    }
}
