//! How things travel: the TLS listener, the job API with its routes and client, the
//! long-lived links between conductors, sites and agents, and tunnels for declared ports.

mod addresses;
pub mod admin;
mod client;
mod dial;
mod error;
mod files;
mod jobs;
mod link;
mod live;
mod protocol;
mod reload;
mod secrets;
mod server;
mod sounding;
mod tokens;
mod tunnel;
mod url;

pub use addresses::Addresses;
pub use client::{Client, Updates};
pub use dial::{connect_agent, connect_site, ferry_to_site, tunnel_to_gatekeeper, tunnel_to_site};
pub use error::ApiError;
pub use files::{
    ByteRange, ByteStream, FileApi, FileBody, FileChoice, FileInfo, FileQuery, Origin, PartOutputs,
};
pub use jobs::{
    Attachment, EventStream, Follow, JobApi, JobEvent, JobQuery, Unsigned, UpdateStream,
};
pub use link::{Link, LinkSender, PeerClock};
pub use live::{Exchange, LiveLink, LiveSource, OutOfStep};
pub use protocol::{Stamped, check_protocol};
pub use reload::{ConfigFile, Reloadable, Reloaded, locate};
pub use secrets::without_passwords;
pub use server::{
    AgentListener, FerryHost, Guest, HostCredential, Hosts, HttpSettings, Identity, LinkHost,
    Server, StartError, TunnelHost, descriptor_limit, require_scope, upload_stream,
};
pub use server::{Bay, Dialler, Parking};
pub use server::{Busy, Traffic, monitor_standby, serve_monitor};
pub use server::{Invitation, Pages, PortalLink, Rates, Recheck, Unencrypted};
pub use server::{Planner, SideDoor, Visit};
pub use sounding::{Sounding, sound};
pub use tokens::{
    DeviceGrant, Issuer, Login, Metadata, Provider, TokenRequest, TokenSettings, Tokens,
};
pub use tunnel::{Duplex, Tunnel};
pub use url::{BadUrl, GATEKEEPER_PORT, ServerUrl};
