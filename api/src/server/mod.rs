//! The listening side.

mod admin_routes;
mod agent_socket;
mod caller;
mod dialling;
mod events;
mod extract;
mod file_routes;
mod forwarding;
mod host;
mod http_settings;
mod job_files;
mod job_routes;
mod large_answers;
mod listener;
mod live_routes;
mod lobby;
mod monitor;
mod openapi;
mod pages;
mod parking;
mod room;
mod routes;
mod scopes;
mod side_door;
mod streams;
mod traffic;
mod upgrades;
mod usage_routes;

use std::net::SocketAddr;
use std::path::PathBuf;

pub use agent_socket::AgentListener;
pub use caller::Identity;
pub use dialling::Dialler;
pub use file_routes::upload_stream;
pub use forwarding::Planner;
pub use host::HostCredential;
pub use http_settings::{HttpSettings, Rates};
pub use listener::{Server, descriptor_limit};
pub use lobby::Guest;
pub use monitor::{monitor_standby, serve_monitor};
pub use pages::{Invitation, Pages, PortalLink, Recheck, Unencrypted};
pub use parking::{Bay, Parking};
pub use scopes::require_scope;
pub use side_door::{SideDoor, Visit};
pub use traffic::{Busy, Traffic};
pub use upgrades::{FerryHost, Hosts, LinkHost, TunnelHost};

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error(transparent)]
    Credential(#[from] downbeat_identity::CredentialError),
    #[error("in `[tokens]`: {0}")]
    Tokens(String),
    #[error("the host credential is unfit for TLS: {0}")]
    Tls(#[from] openssl::error::ErrorStack),
    #[error("cannot listen on {address}: {error}")]
    Listen { address: SocketAddr, error: std::io::Error },
    #[error("cannot listen on {}: {error}", path.display())]
    Socket { path: PathBuf, error: std::io::Error },
}
