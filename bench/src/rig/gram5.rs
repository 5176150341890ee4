//! Globus GRAM5, with its fork job manager. Needs root.

use std::collections::BTreeMap;
use std::path::PathBuf;

use tokio::process::Command;

use super::processes::{self, Memory, output};
use super::{Sandbox, checkout, free_ports, until};
use crate::Result;

pub(super) const USER: &str = "/O=GRAM5 Peer/CN=Test User";
const DAEMONS: [&str; 2] = ["globus-gatekeeper", "globus-job-manager"];

pub struct Gram5 {
    pub(super) directory: PathBuf,
    environment: BTreeMap<String, String>,
}

impl Gram5 {
    pub async fn start(sandbox: &Sandbox) -> Result<Self> {
        let (directory, port) = (sandbox.path("gram5"), free_ports(1)?);
        let script = |action| {
            let mut script = Command::new(checkout("bench/peers/gram5.sh"));
            script.arg(action).env("PEER_DIR", &directory).env("PEER_PORT", port.to_string());
            script
        };
        sandbox.run_script(&mut script("start")).await?;
        let exports = shlex::split(&output(&mut script("env")).await?).unwrap_or_default();
        let variables = exports.iter().filter_map(|word| word.split_once('='));
        let environment = variables.map(|(name, value)| (name.into(), value.into())).collect();
        Ok(Self { directory, environment })
    }

    /// Runs `/bin/true`, and waits for its end.
    pub async fn run(&self) -> Result {
        let contact = self.environment.get("GRAM5_CONTACT").ok_or("GRAM5 has no contact")?;
        self.run_at(contact).await
    }

    /// The same client and user, at any server.
    pub async fn run_at(&self, contact: &str) -> Result {
        let mut globusrun = Command::new("globusrun");
        globusrun.envs(&self.environment).env("LD_PRELOAD", self.directory.join("loopback.so"));
        let said = output(globusrun.args(["-r", contact, "&(executable=/bin/true)"])).await?;
        if !said.contains("JOB_STATE_DONE") {
            return Err(format!("{contact} did not finish its job: {said}").into());
        }
        Ok(())
    }

    /// Of the gatekeeper and at most one job manager. Its Perl helper leaves only after a while, and
    /// is not counted.
    pub async fn idle_memory(&self) -> Result<Memory> {
        let is_daemon = |pid: &_| {
            let program = std::fs::read_link(format!("/proc/{pid}/exe")).unwrap_or_default();
            DAEMONS.iter().any(|name| program.ends_with(name))
        };
        until(async || {
            let mut daemons = processes::descendants();
            daemons.retain(is_daemon);
            match daemons.len() {
                ..=2 => Memory::of(&daemons),
                count => Err(format!("GRAM5 keeps {count} processes").into()),
            }
        })
        .await
    }
}
