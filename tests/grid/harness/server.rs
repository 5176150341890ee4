//! A broker or a gatekeeper, laid out as `downbeat demo up` does.

use std::fs::{self, File};
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use downbeat_api::{GATEKEEPER_PORT, ServerUrl};
use downbeat_identity::Credential;
use nix::unistd::Pid;
use tokio::net::TcpSocket;

use super::namespaces::Host;
use super::processes;

/// Stands for the broker, wherever a server is named.
pub const BROKER: &str = "broker";
pub const SECOND_BROKER: &str = "second-broker";

/// What a test chooses of a gatekeeper's configuration.
pub struct Site {
    pub(super) name: String,
    pub(super) keys: String,
    pub(super) batch: String,
    /// Beside the grid's own.
    pub(super) brokers: Vec<String>,
    pub(super) host: Option<Host>,
}

impl Site {
    /// `batch` is the body of the `[batch]` table. Other tables may follow it.
    pub fn new(name: &str, batch: &str) -> Self {
        let (keys, brokers, host) = Default::default();
        Self { name: name.into(), keys, batch: batch.into(), brokers, host }
    }

    pub fn fork(name: &str, cores: u32) -> Self {
        Self::new(name, &format!("adapter = 'fork'\ncores = {cores}"))
    }

    /// What it tells everybody. `rule` is the rest of a `[[disclose]]` table.
    pub fn disclosing(self, rule: &str) -> Self {
        Self { batch: format!("{}\n[[disclose]]\nto = '*'\n{rule}", self.batch), ..self }
    }

    /// Lists more brokers, by the names that [`Grid::certify`](super::Grid::certify) takes.
    pub fn also_for(self, brokers: &[&str]) -> Self {
        Self { brokers: brokers.iter().map(|name| name.to_string()).collect(), ..self }
    }

    /// Adds top-level keys.
    pub fn with(self, keys: &str) -> Self {
        Self { keys: format!("{}{keys}\n", self.keys), ..self }
    }
}

pub struct Server {
    pub url: ServerUrl,
    pub directory: PathBuf,
    pub pid: Option<Pid>,
    role: &'static str,
    host: Option<Host>,
    child: Option<Child>,
    /// Bound but not listening, so that the port stays ours while the server is down.
    _port: Option<TcpSocket>,
}

impl Server {
    pub(super) fn on_free_port(grid: &Path, name: &str) -> Self {
        let port = TcpSocket::new_v4().unwrap();
        port.set_reuseaddr(true).unwrap();
        port.bind((Ipv4Addr::LOCALHOST, 0).into()).unwrap();
        let url = port.local_addr().unwrap().to_string().parse().unwrap();
        Self { _port: Some(port), ..Self::at(grid, name, url) }
    }

    pub(super) fn on_host(grid: &Path, name: &str, host: Host) -> Self {
        let url = ServerUrl { host: host.address.to_string(), port: GATEKEEPER_PORT };
        Self { host: Some(host), ..Self::at(grid, name, url) }
    }

    pub(super) fn at(grid: &Path, name: &str, url: ServerUrl) -> Self {
        let (role, directory) = match name {
            BROKER | SECOND_BROKER => ("broker", grid.join(name)),
            _ => ("gatekeeper", grid.join("sites").join(name)),
        };
        fs::create_dir_all(&directory).unwrap();
        Self { url, directory, pid: None, role, host: None, child: None, _port: None }
    }

    pub fn config_file(&self) -> PathBuf {
        self.directory.join(self.role).with_extension("toml")
    }

    pub fn config(&self) -> String {
        fs::read_to_string(self.config_file()).unwrap()
    }

    pub fn credential_file(&self) -> PathBuf {
        self.directory.join("host.pem")
    }

    pub fn credential(&self) -> Credential {
        Credential::load(&self.credential_file(), &self.credential_file()).unwrap()
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.directory.join("log")).unwrap_or_default()).into()
    }

    /// Changes the file, and tells the server nothing.
    pub fn edit_config(&self, change: impl FnOnce(String) -> String) {
        fs::write(self.config_file(), change(self.config())).unwrap();
    }

    /// Replaces its list of banned subjects.
    pub fn ban(&self, subjects: &str) {
        fs::write(self.directory.join("bans"), subjects).unwrap();
    }

    pub(super) fn configure(&self, grid: &Path, rest: &str) {
        let (ServerUrl { host, port }, trust) = (&self.url, grid.join("certificates"));
        let common = format!(
            "listen = '{host}:{port}'\nstate = 'state'\ncertificate = 'host.pem'\nkey = 'host.pem'\n\
             trust = {trust:?}\nbans = 'bans'\n"
        );
        fs::write(self.config_file(), common + rest).unwrap();
    }

    pub(super) fn spawn(&mut self, program: &Path) {
        let log = File::options().append(true).create(true).open(self.directory.join("log"));
        let mut command =
            self.host.as_ref().map_or(Command::new(program), |it| it.command(program));
        command.args([self.role, "--log=debug", "--config"]).arg(self.config_file());
        // Jobs must not inherit this.
        command.env("SERVER_SECRET", "1");
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(log.unwrap());
        let child = self.child.insert(command.spawn().unwrap());
        self.pid = Some(Pid::from_raw(child.id().try_into().unwrap()));
    }

    pub(super) fn kill(&mut self) {
        if let Some(pid) = self.pid.take() {
            processes::kill(pid);
        }
        self.reap();
    }

    pub(super) fn reap(&mut self) {
        if let Some(mut child) = self.child.take() {
            child.wait().unwrap();
        }
    }
}
