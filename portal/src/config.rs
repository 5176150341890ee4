//! The `[portal]` table of both servers. `docs/portal.md` describes each key.

use std::path::PathBuf;

use downbeat_api::{HostCredential, ServerUrl, StartError};
use serde::Deserialize;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    /// Browsers on this machine get the pages without TLS, and so without a warning or a prompt.
    pub(crate) loopback_http: bool,
    pub(crate) openid: Option<OpenId>,
    pub(crate) web: Option<Web>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct OpenId {
    /// One of the server's token issuers.
    pub issuer: String,
    pub client_id: String,
    pub client_secret_file: Option<PathBuf>,
    #[serde(default = "just_openid")]
    pub scope: String,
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
    #[error("`[portal.openid]` names the issuer {0}; list it under `[[tokens.issuers]]` too")]
    UnknownIssuer(String),
    #[error("cannot read the portal's client secret from {}: {error}", path.display())]
    Secret { path: PathBuf, error: std::io::Error },
    #[error("in `[portal.web]`: {0}")]
    Web(#[from] StartError),
}

impl Web {
    pub fn load(&self) -> Result<(String, HostCredential), BadConfig> {
        Ok((self.url.host.clone(), HostCredential::load(&self.certificate, &self.key)?))
    }
}

fn just_openid() -> String {
    "openid".into()
}
