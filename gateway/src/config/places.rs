//! The paths and addresses that follow from the keys.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use downbeat_api::ServerUrl;
use downbeat_identity::Credential;

use super::Config;
use crate::StartError;
use crate::disk::own_name;
use crate::error::cannot;

impl Config {
    /// For the process that runs as `account`, which is `None` in personal mode.
    pub fn jobs_directory(&self, account: Option<&str>) -> Result<PathBuf, StartError> {
        let jobs = match (&self.jobs, account) {
            (Some(pattern), _) => {
                let name = account.map(String::from).or_else(own_name).unwrap_or_default();
                pattern.replace("{account}", &name).into()
            }
            (None, Some(_)) => Path::new("~/.downbeat").join(self.name.as_str()),
            (None, None) => self.state.join("jobs"),
        };
        match (jobs.strip_prefix("~"), std::env::home_dir()) {
            (Ok(inside), Some(home)) => Ok(home.join(inside)),
            _ => std::path::absolute(&jobs).map_err(cannot("find the `jobs` directory")),
        }
    }

    /// `None` where the queue's nodes see this program at its own path.
    pub fn agent_for(&self, queue: &str) -> Option<&Path> {
        self.queues.get(queue).and_then(|queue| queue.agent.as_deref()).or(self.agent.as_deref())
    }

    /// Where other gatekeepers are told to reach it. They take only a name that `host` has.
    pub fn public_url(
        &self,
        listening: SocketAddr,
        host: &Credential,
    ) -> Result<ServerUrl, StartError> {
        let (mut url, names) = (own_url(listening)?, host.host_names());
        let may_cover = |name: &String| name.contains('*') || name.eq_ignore_ascii_case(&url.host);
        if !names.iter().any(may_cover) {
            url.host = names.into_iter().next().unwrap_or(url.host);
        }
        Ok(self.url.clone().unwrap_or(url))
    }

    pub(crate) fn agents_socket(&self) -> Result<PathBuf, StartError> {
        std::path::absolute(self.state.join("agents.socket"))
            .map_err(cannot("find the state directory"))
    }
}

pub(crate) fn own_url(listening: SocketAddr) -> Result<ServerUrl, StartError> {
    let host = match listening.ip().is_unspecified() {
        true => nix::unistd::gethostname()
            .map_err(cannot("find this host's name"))?
            .to_string_lossy()
            .into(),
        false => listening.ip().to_string(),
    };
    Ok(ServerUrl { host, port: listening.port() })
}
