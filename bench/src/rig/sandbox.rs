//! A directory, with the accounts and processes that last as long as it does.

use std::fs::{self, File, Permissions};
use std::net::{Ipv4Addr, TcpListener};
use std::ops::Range;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use tempfile::TempDir;
use tokio::process::Command;

use super::processes::{self, output};
use crate::Result;

/// Below Linux's ephemeral range, so that no outgoing connection takes one meanwhile.
const PORTS: Range<u16> = 25_000..32_000;

/// Its end is that of every descendant of this process, so several must end together.
pub struct Sandbox {
    directory: TempDir,
    accounts: Vec<String>,
}

impl Sandbox {
    pub fn new() -> Result<Self> {
        // Daemons that detach stay our descendants.
        nix::sys::prctl::set_child_subreaper(true)?;
        let directory = tempfile::Builder::new().prefix("downbeat-bench-").tempdir()?;
        fs::set_permissions(&directory, Permissions::from_mode(0o755))?;
        Ok(Self { directory, accounts: vec![] })
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    pub fn write(&self, name: &str, text: &str, mode: u32) -> Result<PathBuf> {
        let path = self.path(name);
        fs::write(&path, text)?;
        fs::set_permissions(&path, Permissions::from_mode(mode))?;
        Ok(path)
    }

    /// Makes a local account, and gives its name. Needs root.
    pub async fn account(&mut self) -> Result<String> {
        let name = format!("dbbench{:08x}", u32::from_be_bytes(downbeat_identity::random()));
        self.accounts.push(name.clone());
        let mut useradd = Command::new("/usr/sbin/useradd");
        useradd.args(["--create-home", "--user-group", "--base-dir"]).arg(self.directory.path());
        output(useradd.arg(&name)).await?;
        Ok(name)
    }

    /// For a script that leaves daemons behind, which would hold a pipe open.
    pub async fn run_script(&self, script: &mut Command) -> Result {
        let log = File::create(self.path("script.log"))?;
        script.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log);
        if !script.status().await?.success() {
            return Err(fs::read_to_string(self.path("script.log"))?.into());
        }
        Ok(())
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        let killed = processes::descendants();
        processes::end_descendants();
        // What `faketime` would have removed at an orderly exit.
        for name in ["faketime_shm", "sem.faketime_sem"] {
            killed.iter().for_each(|pid| _ = fs::remove_file(format!("/dev/shm/{name}_{pid}")));
        }
        for account in &self.accounts {
            let _ = std::process::Command::new("/usr/sbin/userdel").args(["-f", account]).output();
        }
    }
}

/// A file of the source tree.
pub fn checkout(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path)
}

/// The first of `count` consecutive free ports.
pub fn free_ports(count: u16) -> Result<u16> {
    for _ in PORTS {
        let offset = u16::from_be_bytes(downbeat_identity::random());
        let first = PORTS.start + offset % (PORTS.end - PORTS.start);
        let is_free = |port| TcpListener::bind((Ipv4Addr::LOCALHOST, port)).is_ok();
        if (first..first + count).all(is_free) {
            return Ok(first);
        }
    }
    Err("no port is free".into())
}
