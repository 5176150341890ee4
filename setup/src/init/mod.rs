//! `downbeat init`. The `layout` says where things go, `gatekeeper`, `broker` and `unit` draft
//! the files, and `install` writes all of them or none.

mod broker;
mod gatekeeper;
mod install;
mod layout;
mod unit;

use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;

pub use broker::{BrokerOptions, broker};
use downbeat_identity::{CredentialError, Rejection, TrustError};
use downbeat_schemas::Subject;
pub use gatekeeper::{GatekeeperOptions, gatekeeper};

#[derive(clap::Args)]
pub struct Options {
    /// The address and port to listen on [default: 0.0.0.0:2119; for a broker, 0.0.0.0:8443]
    #[arg(long, value_name = "ADDRESS:PORT")]
    listen: Option<SocketAddr>,
    /// A subject that may operate the server, in which * and ? are wildcards. May be repeated
    #[arg(long = "admin", value_name = "PATTERN")]
    admins: Vec<String>,
    /// The host's certificate [default: hostcert.pem in /etc/grid-security; if personal, beside
    /// the configuration or in ~/.globus]
    #[arg(long, value_name = "FILE")]
    certificate: Option<PathBuf>,
    /// Its key, if that is in another file
    #[arg(long, value_name = "FILE", requires = "certificate")]
    key: Option<PathBuf>,
    /// The directory of trusted CAs [default: $X509_CERT_DIR, or else the usual places]
    #[arg(long, value_name = "DIR")]
    trust: Option<PathBuf>,
    /// Where to keep the store, on a local disk
    #[arg(long, value_name = "DIR")]
    state: Option<PathBuf>,
    /// Put the configuration, the unit and the state here, and not in the usual places
    #[arg(long, value_name = "DIR")]
    dir: Option<PathBuf>,
    /// The service's account, which is made if there is none [default: downbeat, or
    /// downbeat-broker]
    #[arg(long, value_name = "NAME", conflicts_with_all = ["personal", "owner"])]
    account: Option<String>,
    /// Run under your own login, and admit only you. This is the default unless you are root
    #[arg(long)]
    personal: bool,
    /// The one user of a personal server [default: the subject of your proxy]
    #[arg(long, value_name = "SUBJECT")]
    owner: Option<Subject>,
    /// Replace files that differ, and keep each as FILE.old
    #[arg(long)]
    force: bool,
}

#[derive(Default)]
pub struct Outcome {
    /// Those that were written, or were the same already.
    pub files: Vec<PathBuf>,
    /// What was found, and what else was done.
    pub notes: Vec<String>,
    /// What to do next, and the command for it.
    pub steps: Vec<(String, String)>,
}

#[derive(Debug, thiserror::Error)]
pub enum InitError {
    #[error("{0}")]
    Refused(String),
    #[error(transparent)]
    Credential(#[from] CredentialError),
    #[error(transparent)]
    Trust(#[from] TrustError),
    #[error("nobody would accept the host's certificate: {0}")]
    Untrusted(#[from] Rejection),
    #[error("the gatekeeper would not start: {0}")]
    Gatekeeper(#[from] downbeat_gateway::StartError),
    #[error("cannot {doing}: {error}")]
    System { doing: String, error: io::Error },
}

/// For `map_err`.
fn cannot<E: Into<io::Error>>(doing: impl Into<String>) -> impl FnOnce(E) -> InitError {
    |error| InitError::System { doing: doing.into(), error: error.into() }
}

/// A string in TOML.
fn quoted(text: impl ToString) -> toml::Value {
    text.to_string().into()
}

/// A list of strings in TOML.
fn list(items: impl IntoIterator<Item: ToString>) -> toml::Value {
    toml::Value::Array(items.into_iter().map(quoted).collect())
}
