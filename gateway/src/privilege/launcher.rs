//! The only part that stays root.

use std::fs::DirBuilder;
use std::io::Write;
use std::os::fd::OwnedFd;
use std::os::unix::fs::DirBuilderExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Stdio};

use downbeat_identity::{Credential, Lease, Pools};
use downbeat_schemas::Subject;
use nix::sys::stat::{Mode, umask};
use nix::unistd::{chown, geteuid};

use super::root_owned::only_root_can_change;
use super::{Account, LauncherLine, rules};
use crate::config::MultiUser;
use crate::error::cannot;
use crate::{Config, StartError};

/// The arguments that make this program play its other parts.
pub trait Programs {
    /// They lead to [`become_daemon`](crate::become_daemon).
    fn daemon(&self) -> Vec<String>;

    /// They lead to [`serve_account`](crate::serve_account).
    fn worker(&self, account: &str, site: &Subject) -> Vec<String>;
}

pub struct Launcher {
    program: PathBuf,
    rules: MultiUser,
    site: Subject,
    host_files: [PathBuf; 2],
}

impl Launcher {
    /// `source` is the file that `config` came from, and that the other parts will read again.
    pub fn new(config: &Config, source: &Path) -> Result<Self, StartError> {
        if !geteuid().is_root() {
            let why = "`[multi_user]` needs root; to run jobs as yourself, use `[personal]`";
            return Err(StartError::Config(why.into()));
        }
        let rules = rules(config)?.clone();
        let program = std::env::current_exe().map_err(cannot("find this program"))?;
        let trusted =
            [source, &program, &config.trust, &rules.gridmap, &rules.gridmapdir, &config.vomsdir];
        trusted.into_iter().chain(config.bans.as_deref()).try_for_each(only_root_can_change)?;
        let lsc_files = inside(&config.vomsdir).flat_map(|vo| inside(&vo).chain([vo]));
        inside(&config.trust).chain(lsc_files).try_for_each(|it| only_root_can_change(&it))?;
        // Root's own might lock agents out of the state directory, or leave jobs' files open to all.
        umask(Mode::S_IWGRP | Mode::S_IWOTH);
        let (uid, gid) = Account::for_daemon(&rules)?.ids();
        let failed = || format!("use {} for state", config.state.display());
        DirBuilder::new()
            .recursive(true)
            .mode(0o711)
            .create(&config.state)
            .map_err(cannot(failed()))?;
        config.state.parent().map_or(Ok(()), only_root_can_change)?;
        chown(&config.state, Some(uid), Some(gid)).map_err(cannot(failed()))?;
        let host = Credential::load(&config.certificate, &config.key);
        let site = host.map_err(downbeat_api::StartError::from)?.subject().clone();
        Ok(Self {
            program,
            rules,
            site,
            host_files: [config.certificate.clone(), config.key.clone()],
        })
    }

    /// Starts the daemon, serves it until it ends, and says how it did.
    pub fn run(self, programs: &impl Programs) -> Result<ExitStatus, StartError> {
        let (line, daemon_end) = LauncherLine::pair().map_err(cannot("make a socket"))?;
        let account = Account::for_daemon(&self.rules)?;
        let daemon = self.command(&account, programs.daemon(), daemon_end).spawn();
        let mut daemon = daemon.map_err(cannot("start the daemon"))?;
        while let Some((account, socket)) = line.next_request() {
            if account.is_empty() {
                if let Err(why) = self.send_credential(socket) {
                    tracing::warn!(%why, "cannot give the daemon the host's credential");
                }
            } else if let Some(lease) = Lease::parse(&account) {
                match Pools::at(&self.rules.gridmapdir).take(&lease) {
                    Ok(account) => tracing::info!(%lease, account, "asked for a pool account"),
                    Err(why) => tracing::warn!(%lease, %why, "cannot lease a pool account"),
                }
            } else if let Err(why) = self.start_worker(&account, socket, programs) {
                tracing::warn!(account, why, "no worker was started");
            }
        }
        drop(line);
        daemon.wait().map_err(cannot("wait for the daemon"))
    }

    /// Only this site's own, wherever the files may lead by now.
    fn send_credential(&self, socket: OwnedFd) -> Result<(), Box<dyn std::error::Error>> {
        let [certificate, key] = &self.host_files;
        let host = Credential::load(certificate, key)?;
        if *host.subject() != self.site {
            return Err("it has another subject now; restart to use it".into());
        }
        Ok(UnixStream::from(socket).write_all(&host.to_pem()?)?)
    }

    fn start_worker(
        &self,
        name: &str,
        socket: OwnedFd,
        programs: &impl Programs,
    ) -> Result<(), String> {
        let account = Account::for_jobs(name, &self.rules)?;
        let arguments = programs.worker(account.name(), &self.site);
        let worker = self.command(&account, arguments, socket).spawn();
        let mut worker = worker.map_err(|error| error.to_string())?;
        let reaper = std::thread::Builder::new().spawn(move || worker.wait());
        reaper.map(drop).map_err(|error| error.to_string())
    }

    fn command(&self, account: &Account, arguments: Vec<String>, socket: OwnedFd) -> Command {
        let mut command = Command::new(&self.program);
        command.args(arguments).env_clear().envs(account.environment());
        command.stdin(socket).stdout(Stdio::null());
        command
    }
}

fn inside(directory: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    directory.read_dir().into_iter().flatten().flatten().map(|entry| entry.path())
}
