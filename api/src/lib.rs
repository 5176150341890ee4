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
mod traffic;
mod tunnel;
mod url;

pub use addresses::Addresses;
pub use client::{Client, Updates};
pub use dial::{connect_agent, connect_site, ferry_to_site, tunnel_to_gatekeeper, tunnel_to_site};
pub use error::{ApiError, StartError};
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
    ADMIT_EVERY, AgentListener, Bay, Dialler, FerryHost, Guest, HostCredential, Hosts,
    HttpSettings, Identity, Invitation, LinkHost, Pages, Parking, Planner, PortalLink, Rates,
    Recheck, Server, SideDoor, TunnelHost, Unencrypted, Visit, descriptor_limit, monitor_standby,
    require_scope, serve_monitor, upload_stream,
};
pub use sounding::{Sounding, sound};
pub use tokens::{
    DeviceGrant, Issuer, Login, Metadata, Provider, TokenRequest, TokenSettings, Tokens,
};
pub use traffic::{Busy, Traffic};
pub use tunnel::{Duplex, Tunnel};
pub use url::{BadUrl, GATEKEEPER_PORT, ServerUrl};
