//! Another system, started by its script in `bench/peers/`.

use std::collections::BTreeMap;
use std::path::PathBuf;

use tokio::process::Command;

use super::processes::output;
use super::{Sandbox, checkout, free_ports};
use crate::Result;

/// It lasts as long as its sandbox.
pub(super) struct Peer {
    pub directory: PathBuf,
    /// For its clients.
    pub environment: BTreeMap<String, String>,
}

impl Peer {
    pub async fn start(name: &str, sandbox: &Sandbox) -> Result<Self> {
        let (directory, port) = (sandbox.path(name), free_ports(1)?);
        let script = |action| {
            let mut script = Command::new(checkout(&format!("bench/peers/{name}.sh")));
            script.arg(action).env("PEER_DIR", &directory).env("PEER_PORT", port.to_string());
            script
        };
        sandbox.run_script(&mut script("start")).await?;
        let exports = shlex::split(&output(&mut script("env")).await?).unwrap_or_default();
        let variables = exports.iter().filter_map(|word| word.split_once('='));
        let environment = variables.map(|(name, value)| (name.into(), value.into())).collect();
        Ok(Self { directory, environment })
    }

    pub fn variable(&self, name: &str) -> Result<&str> {
        Ok(self.environment.get(name).ok_or_else(|| format!("the peer's script gave no {name}"))?)
    }
}
