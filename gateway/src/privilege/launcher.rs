//! The only part that stays root.

use std::fs::DirBuilder;
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::DirBuilderExt;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus};

use downbeat_api::{ConfigFile, Reloaded};
use downbeat_conductor::Signals;
use downbeat_identity::{Credential, Lease, Pools};
use downbeat_schemas::Subject;
use nix::sys::signal::{SIGHUP, SIGTERM, kill};
use nix::sys::stat::{Mode, umask};
use nix::unistd::{Pid, chown, geteuid};
use serde::Serialize;

use super::bulletin::Board;
use super::line::{IS_LOCKED, RELOAD};
use super::root_owned::{only_root_can_change, trusted_paths};
use super::{Account, LauncherLine, locks};
use crate::config::MultiUser;
use crate::error::cannot;
use crate::{Config, StartError};

/// Left alone, glibc keeps the memory of a long listing for good, and once for each thread.
const THRIFTY_MALLOC: [(&str, &str); 3] = [
    ("MALLOC_ARENA_MAX", "1"),
    ("MALLOC_MMAP_THRESHOLD_", "1500000"),
    ("MALLOC_TRIM_THRESHOLD_", "3000000"),
];

/// The arguments that make this program play its other parts.
pub trait Programs {
    /// They lead to [`become_daemon`](crate::become_daemon).
    fn daemon(&self) -> Vec<String>;

    /// They lead to [`serve_account`](crate::serve_account).
    fn worker(&self, account: &str, site: &Subject) -> Vec<String>;
}

pub struct Launcher {
    program: PathBuf,
    file: ConfigFile<Config>,
    board: Board,
    rules: MultiUser,
    site: Subject,
    host_files: [PathBuf; 2],
}

impl Launcher {
    pub fn new(file: ConfigFile<Config>) -> Result<Self, StartError> {
        let (config, source) = (&*file.current(), file.path());
        if !geteuid().is_root() {
            let why = "`[multi_user]` needs root; to run jobs as yourself, use `[personal]`";
            return Err(StartError::Config(why.into()));
        }
        let rules = config.multi_user()?.clone();
        let program = std::env::current_exe().map_err(cannot("find this program"))?;
        let trusted = trusted_paths(config, &rules, source, &program);
        trusted.iter().try_for_each(|it| only_root_can_change(it))?;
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
        let board = Board::new().and_then(|board| board.post(&file.text()).map(|()| board));
        Ok(Self {
            board: board.map_err(cannot("share the configuration"))?,
            file,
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
        let daemon = self.command(&account, programs.daemon(), daemon_end);
        let daemon = daemon.and_then(|mut it| it.spawn());
        let mut daemon = daemon.map_err(cannot("start the daemon"))?;
        pass_on_signals(&daemon).map_err(cannot("catch signals"))?;
        while let Some((account, socket)) = line.next_request() {
            if account == RELOAD {
                answer(socket, &self.reload());
            } else if let Some(name) = account.strip_prefix(IS_LOCKED) {
                let account = Account::for_jobs(name, &self.rules);
                answer(socket, &account.and_then(|_| locks::in_shadow(name).map_or(Ok(()), Err)));
            } else if account.is_empty() {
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

    fn reload(&self) -> Result<Reloaded, String> {
        only_root_can_change(self.file.path()).map_err(|why| why.to_string())?;
        let done = self.file.reload()?;
        if !done.applied.is_empty() {
            self.board.post(&self.file.text()).map_err(|why| why.to_string())?;
        }
        Ok(done)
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
        let worker = self.command(&account, arguments, socket).and_then(|mut it| it.spawn());
        let mut worker = worker.map_err(|error| error.to_string())?;
        let reaper = std::thread::Builder::new().spawn(move || worker.wait());
        reaper.map(drop).map_err(|error| error.to_string())
    }

    fn command(
        &self,
        account: &Account,
        arguments: Vec<String>,
        socket: OwnedFd,
    ) -> io::Result<Command> {
        let mut command = Command::new(&self.program);
        command.args(arguments).env_clear().envs(account.environment()).envs(THRIFTY_MALLOC);
        command.stdin(socket).stdout(self.board.reader()?);
        Ok(command)
    }
}

fn answer(socket: OwnedFd, answer: &impl Serialize) {
    let _ = UnixStream::from(socket).write_all(&serde_json::to_vec(answer).unwrap_or_default());
}

/// The daemon acts on them, and the launcher ends when the daemon does.
fn pass_on_signals(daemon: &Child) -> io::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
    let mut signals = runtime.block_on(async { Signals::catch() })?;
    let daemon = Pid::from_raw(daemon.id().cast_signed());
    let passing = async move {
        loop {
            let signal = if signals.next_is_reload().await { SIGHUP } else { SIGTERM };
            if kill(daemon, signal).is_err() {
                break;
            }
        }
    };
    std::thread::Builder::new().spawn(move || runtime.block_on(passing)).map(drop)
}
