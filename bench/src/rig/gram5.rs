//! Globus GRAM5, with its fork job manager. Needs root.

use tokio::process::Command;

use super::peer::Peer;
use super::processes::{self, Memory, output};
use super::{Sandbox, until};
use crate::Result;

pub(super) const USER: &str = "/O=GRAM5 Peer/CN=Test User";
const DAEMONS: [&str; 2] = ["globus-gatekeeper", "globus-job-manager"];

pub struct Gram5(pub(super) Peer);

impl Gram5 {
    pub async fn start(sandbox: &Sandbox) -> Result<Self> {
        Ok(Self(Peer::start("gram5", sandbox).await?))
    }

    /// Runs `/bin/true`, and waits for its end.
    pub async fn run(&self) -> Result {
        self.run_at(self.0.variable("GRAM5_CONTACT")?).await
    }

    /// The same client and user, at any server.
    pub async fn run_at(&self, contact: &str) -> Result {
        let mut globusrun = Command::new("globusrun");
        globusrun.envs(&self.0.environment).env("LD_PRELOAD", self.0.directory.join("loopback.so"));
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
