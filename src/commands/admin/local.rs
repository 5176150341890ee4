//! Calls the server on this machine as itself.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use downbeat_api::{Client, GATEKEEPER_PORT, HostCredential, ServerUrl, without_passwords};
use downbeat_identity::{Credential, Trust};
use miette::{Result, miette};
use serde::Deserialize;

use crate::terminal::failure;

/// The keys that say where a server is. The others are for the server to judge.
#[derive(Deserialize)]
struct Whereabouts {
    listen: Option<SocketAddr>,
    #[serde(default = "HostCredential::usual_certificate")]
    certificate: PathBuf,
    #[serde(default = "HostCredential::usual_key")]
    key: PathBuf,
    #[serde(default = "Trust::default_directory")]
    trust: PathBuf,
}

pub async fn connect(config: &Path) -> Result<Client> {
    let (name, directory) = (config.display(), config.parent().unwrap_or(config));
    let text =
        std::fs::read_to_string(config).map_err(|why| miette!("cannot read {name}: {why}"))?;
    let Whereabouts { listen, certificate, key, trust } = toml::from_str(&text)
        .map_err(|why| miette!("{name}: {}", without_passwords(&why.to_string())))?;
    let host =
        Credential::load(&directory.join(certificate), &directory.join(key)).map_err(failure)?;
    let trust = Arc::new(Trust::open(&directory.join(trust)).map_err(failure)?);
    let url = ServerUrl::local(listen.unwrap_or((Ipv4Addr::UNSPECIFIED, GATEKEEPER_PORT).into()));
    Client::connect_to_own(url, &host, trust).await.map_err(failure)
}
