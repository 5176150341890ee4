//! The gatekeeper: the one door to a site's batch system.
//!
//! [`admission`] decides what may run, and as whom. [`site`] sees admitted parts through, by way of
//! a [`worker`] for each account. In multi-user mode, [`privilege`] keeps these apart from root.
//! The [`relay`] joins a job's parts through their declared ports, and [`gram`] is the door for
//! Globus clients.

mod admission;
mod agent_key;
mod config;
mod daemon;
mod dialling;
mod direct;
mod disk;
mod error;
mod files;
mod gram;
mod gram_wire;
mod inspection;
mod live_config;
mod privilege;
mod relay;
mod reload;
mod site;
mod worker;

pub use agent_key::AGENT_KEY_FILE;
pub use config::Config;
pub use daemon::{Gatekeeper, become_daemon};
pub use error::StartError;
pub use live_config::LiveConfig;
pub use privilege::{Account, Launcher, Programs, only_root_can_change};
pub use worker::{make_private, serve_account};
