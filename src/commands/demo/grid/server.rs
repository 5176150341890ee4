//! One server of the grid: its files, and its process.

use std::fmt;
use std::fs::{self, File};
use std::io::Write;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use downbeat_api::{Client, ServerUrl};
use downbeat_schemas::SiteName;
use miette::{Report, Result, miette};
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::Pid;
use tokio::time::{sleep, timeout};

use super::credentials::{self, Issuer, User};
use super::processes::{self, Process};
use super::{GLANCE, at, config, replace};
use crate::terminal::escaped;

pub const SITES: &str = "sites";
/// For a server to answer, and for the broker to reach a site.
pub const PATIENCE: Duration = Duration::from_secs(60);
/// Whoever else holds the port may never answer.
const HANDSHAKE: Duration = Duration::from_secs(3);
/// One that was killed a moment ago may still hold its port, or its store.
const STARTS: u32 = 3;
const LOG_LINES: usize = 16;
/// Opens each run of a server in its log.
const LOG_RULE: &str = "--- started by `downbeat demo` ---";

pub struct Server {
    /// `None` for the broker and the issuer.
    pub site: Option<SiteName>,
    command: &'static str,
    directory: PathBuf,
}

/// A server that has answered.
pub struct Running {
    pub pid: Pid,
    pub url: ServerUrl,
    pub client: Client,
}

impl Server {
    pub fn broker(grid: &Path) -> Self {
        Self { site: None, command: "broker", directory: grid.join("broker") }
    }

    pub fn issuer(grid: &Path) -> Self {
        Self { site: None, command: "issuer", directory: grid.join("issuer") }
    }

    pub fn site(grid: &Path, name: SiteName) -> Self {
        Self {
            directory: grid.join(SITES).join(name.as_str()),
            site: Some(name),
            command: "gatekeeper",
        }
    }

    pub fn config_file(&self) -> PathBuf {
        self.directory.join(self.command).with_extension("toml")
    }

    fn log_file(&self) -> PathBuf {
        self.directory.join("log")
    }

    pub fn is_configured(&self) -> bool {
        self.config_file().exists()
    }

    pub fn config_text(&self) -> Result<String> {
        fs::read_to_string(self.config_file()).map_err(at(&self.config_file()))
    }

    pub fn config(&self) -> Result<toml::Table> {
        self.config_text()?.parse().map_err(at(&self.config_file()))
    }

    fn url(&self) -> Result<ServerUrl> {
        let config = self.config()?;
        let listen = config.get("listen").and_then(|it| it.as_str()?.parse::<SocketAddr>().ok());
        let listen = listen.ok_or("`listen` must be like \"127.0.0.1:2119\"");
        let listen = listen.map_err(at(&self.config_file()))?;
        let host =
            if listen.ip().is_unspecified() { Ipv4Addr::LOCALHOST.into() } else { listen.ip() };
        Ok(ServerUrl { host: host.to_string(), port: listen.port() })
    }

    pub fn is(&self, process: &Process) -> bool {
        process.path_after(&[self.command, "--config"]) == Some(self.config_file())
    }

    pub fn pid(&self) -> Option<Pid> {
        processes::ours().find(|process| self.is(process)).map(|process| process.pid)
    }

    /// Gives it a certificate, a port and a configuration, and starts it.
    pub async fn found(
        &self,
        issuer: &Issuer,
        user: &User,
        config: impl Fn(u16) -> String,
    ) -> Result<Running> {
        fs::create_dir_all(&self.directory).map_err(at(&self.directory))?;
        let subject =
            self.site.as_ref().map_or(credentials::BROKER.into(), credentials::site_subject);
        issuer.certify_host(&subject, &self.directory.join("host.pem"))?;
        loop {
            let port = config::free_port()?;
            replace(&self.config_file(), &config(port))?;
            match self.revive(user).await {
                // Another program took the port first.
                Err(_) if self.pid().is_none() && !config::is_free(port) => {}
                result => return result,
            }
        }
    }

    /// Starts it unless it runs, and waits until it answers.
    pub async fn revive(&self, user: &User) -> Result<Running> {
        let (url, begun) = (self.url()?, Instant::now());
        let (mut child, mut starts) = (None, 0);
        loop {
            child = child.filter(|pid| {
                waitpid(*pid, Some(WaitPidFlag::WNOHANG)) == Ok(WaitStatus::StillAlive)
            });
            let Some(pid) = child.or_else(|| self.pid()) else {
                if starts == STARTS {
                    return Err(self.failure("does not start"));
                }
                sleep(GLANCE * 5 * starts).await;
                (child, starts) = (Some(self.start()?), starts + 1);
                continue;
            };
            let _ = kill(pid, Signal::SIGCONT);
            let reason = match timeout(HANDSHAKE, user.connect(&url)).await {
                Ok(Ok(client)) => return Ok(Running { pid, url, client }),
                Ok(Err(error)) => error.to_string(),
                Err(silence) => silence.to_string(),
            };
            if begun.elapsed() > PATIENCE {
                return Err(self.failure(format!("does not answer ({reason})")));
            }
            sleep(GLANCE).await;
        }
    }

    fn start(&self) -> Result<Pid> {
        let config = self.config_file();
        let arguments = [self.command.as_ref(), "--config".as_ref(), config.as_os_str()];
        let log = File::options().append(true).create(true).open(self.log_file());
        let log = log.and_then(|mut log| writeln!(log, "{LOG_RULE}").map(|()| log));
        let log = log.map_err(at(&self.log_file()))?;
        processes::detach(&arguments, &log).map_err(|error| self.failure(error))
    }

    /// With the last lines of its log.
    pub fn failure(&self, what: impl fmt::Display) -> Report {
        let log = fs::read(self.log_file()).unwrap_or_default();
        let log = String::from_utf8_lossy(&log);
        let latest_run = log.lines().rev().take_while(|line| *line != LOG_RULE);
        let mut last: Vec<String> = latest_run.take(LOG_LINES).map(escaped).collect();
        last.reverse();
        let (what, file) = (escaped(what), self.log_file());
        miette!("{self} {what}; {} ends:\n{}", file.display(), last.join("\n"))
    }
}

impl fmt::Display for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.site {
            Some(name) => write!(f, "the gatekeeper of `{name}`"),
            None => write!(f, "the {}", self.command),
        }
    }
}
