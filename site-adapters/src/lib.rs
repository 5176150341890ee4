//! One module for each batch system, behind one trait.
//!
//! A gatekeeper opens an [`Adapter`] from its [`BatchConfig`]. `fork` runs jobs on the
//! gatekeeper's own machine, in the order that a [`ForkQueue`] chooses. Every other adapter is
//! the one `driver`, which runs commands, with one of the `dialects`, which only spells them and
//! reads their replies.

mod adapter;
mod config;
mod dialects;
mod discovery;
mod driver;
mod fork;
#[cfg(feature = "fuzzing")]
pub mod fuzzing;
mod script;

pub use adapter::{Adapter, ConfigError};
pub use config::BatchConfig;
pub use discovery::Installation;
pub use fork::{ForkJob, ForkQueue};
pub use script::not_started;
