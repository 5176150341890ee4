//! The three layers of a multi-user gatekeeper.
//!
//! ```text
//! launcher (root)        reads only names of accounts and leases, and only from its own daemon
//!  |- daemon             faces the network, as an account that owns no job
//!  '- worker, worker...  one for each active account; checks each job for itself
//! ```

mod account;
mod bulletin;
mod launcher;
mod line;
mod locks;
mod root_owned;

pub use account::Account;
pub(crate) use bulletin::Bulletin;
pub use launcher::{Launcher, Programs};
pub(crate) use line::LauncherLine;
pub use root_owned::only_root_can_change;
pub(crate) use root_owned::trusted_paths;
