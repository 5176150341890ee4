//! Somebody with a credential and a home directory, who talks to one server.

use std::ffi::OsStr;
use std::fs;
use std::path::PathBuf;
use std::process::{Output, Stdio};
use std::sync::Arc;

use downbeat_api::{ApiError, Client, ServerUrl};
use downbeat_identity::{Credential, Trust};
use downbeat_schemas::Ticket;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;
use tokio::io::AsyncReadExt;
use tokio::process::{Child, Command};

use super::server::Server;
use super::{Job, RUNTIME, assert_says, block_on};

#[derive(Clone)]
pub struct User {
    pub home: PathBuf,
    pub proxy_file: PathBuf,
    pub trust_directory: PathBuf,
    pub url: ServerUrl,
    /// More of the commands' environment.
    pub variables: Vec<(&'static str, String)>,
    pub program: PathBuf,
}

impl User {
    /// The same user, talking to another server.
    pub fn at(&self, server: &Server) -> Self {
        Self { url: server.url.clone(), ..self.clone() }
    }

    pub fn credential(&self) -> Credential {
        Credential::load(&self.proxy_file, &self.proxy_file).unwrap()
    }

    pub fn subject(&self) -> String {
        self.credential().subject().to_string()
    }

    pub fn trust(&self) -> Arc<Trust> {
        Arc::new(Trust::open(&self.trust_directory).unwrap())
    }

    pub fn set_profile(&self, profile: &str) {
        self.save(".config/downbeat/profile.yaml", profile);
    }

    /// Writes a file below the home directory.
    pub fn save(&self, path: &str, contents: impl AsRef<[u8]>) {
        let path = self.home.join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, contents).unwrap();
    }

    #[track_caller]
    pub fn read(&self, path: &str) -> String {
        fs::read_to_string(self.home.join(path)).unwrap()
    }

    /// Saves a job file in the home directory, and gives its name.
    pub fn write(&self, description: &Value) -> String {
        let name = format!("{}.json", Ticket::from_random(downbeat_identity::random()));
        self.save(&name, description.to_string());
        name
    }

    pub fn start(&self, arguments: &[impl AsRef<OsStr>]) -> Running {
        self.spawn(self.command(&self.program).args(arguments))
    }

    /// Runs a line of shell, in which `downbeat` is the binary.
    #[track_caller]
    pub fn sh(&self, script: &str) -> Finished {
        let path = format!("{}:/usr/bin:/bin", self.program.parent().unwrap().display());
        self.spawn(self.command("/bin/sh").args(["-ec", script]).env("PATH", path)).finish()
    }

    /// The command keeps no pipe open afterwards.
    pub fn spawn(&self, command: &mut Command) -> Running {
        let _inside = RUNTIME.enter();
        let running = Running(command.spawn().unwrap());
        command.stdin(Stdio::null());
        running
    }

    /// Any program, in this user's surroundings.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.current_dir(&self.home).env_clear().kill_on_drop(true);
        command.env("PATH", "/usr/bin:/bin").env("HOME", &self.home).env("TMPDIR", &self.home);
        command.env("X509_USER_PROXY", &self.proxy_file);
        command.env("X509_CERT_DIR", &self.trust_directory);
        command.env("DOWNBEAT_URL", self.url.to_string()).envs(self.variables.clone());
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    #[track_caller]
    pub fn downbeat(&self, arguments: &[&str]) -> Finished {
        self.start(arguments).finish()
    }

    #[track_caller]
    pub fn try_submit(&self, description: Value) -> Finished {
        self.downbeat(&["submit", "--json", &self.write(&description)])
    }

    #[track_caller]
    pub fn submit(&self, description: Value) -> Job {
        self.job(self.try_submit(description).json()["id"].as_str().unwrap())
    }

    pub fn job(&self, id: &str) -> Job {
        Job { id: id.into(), owner: self.clone() }
    }

    /// For what the commands would not send.
    pub async fn connect(&self) -> Result<Client, ApiError> {
        Client::connect(&self.url, &self.credential(), self.trust()).await
    }
}

pub struct Running(pub(super) Child);

impl Running {
    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.0.id().unwrap().try_into().unwrap()), signal).unwrap();
    }

    pub fn has_exited(&mut self) -> bool {
        self.0.try_wait().unwrap().is_some()
    }

    /// Takes the next line of its standard error.
    pub fn note(&mut self) -> String {
        let stderr = self.0.stderr.as_mut().unwrap();
        let bytes = std::iter::repeat_with(|| block_on(stderr.read_u8()).unwrap());
        String::from_utf8(bytes.take_while(|byte| *byte != b'\n').collect()).unwrap()
    }

    /// Takes this from the start of its output.
    #[track_caller]
    pub fn prints(&mut self, text: &str) {
        let mut start = vec![0; text.len()];
        block_on(self.0.stdout.as_mut().unwrap().read_exact(&mut start)).unwrap();
        assert_eq!(start, text.as_bytes());
    }

    #[track_caller]
    pub fn finish(self) -> Finished {
        Finished(block_on(self.0.wait_with_output()).unwrap())
    }
}

#[must_use]
pub struct Finished(Output);

impl Finished {
    pub fn stderr(&self) -> String {
        String::from_utf8_lossy(&self.0.stderr).into()
    }

    /// Gives the standard output.
    #[track_caller]
    pub fn exits(&self, code: i32) -> &[u8] {
        assert_eq!(self.0.status.code(), Some(code), "{:?}", self.0);
        &self.0.stdout
    }

    /// The standard output of a success.
    #[track_caller]
    pub fn text(&self) -> String {
        String::from_utf8(self.exits(0).into()).unwrap()
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_slice(self.exits(0)).unwrap()
    }

    #[track_caller]
    pub fn is_refused(&self, words: &str) {
        assert_eq!(self.exits(1), b"");
        assert_says(self.stderr(), words);
    }
}
