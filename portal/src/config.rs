//! The `[portal]` table of both servers. `docs/portal.md` describes each key.

use std::path::PathBuf;

use downbeat_api::{HostCredential, ServerUrl, StartError};
use serde::Deserialize;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    /// Browsers on this machine get the pages without TLS, and so without a warning or a prompt.
    pub(crate) loopback_http: bool,
    pub(crate) web: Option<Web>,
}

/// A second name of the server, with a certificate that browsers trust.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Web {
    pub url: ServerUrl,
    certificate: PathBuf,
    key: PathBuf,
}

#[derive(Debug, thiserror::Error)]
pub enum BadConfig {
    #[error("in `[portal.web]`: {0}")]
    Web(#[from] StartError),
}

impl Web {
    pub fn load(&self) -> Result<(String, HostCredential), BadConfig> {
        Ok((self.url.host.clone(), HostCredential::load(&self.certificate, &self.key)?))
    }
}
