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

use std::path::Path;
use std::sync::Arc;

pub use account::Account;
pub(crate) use bulletin::Bulletin;
use downbeat_api::HostCredential;
use downbeat_identity::{Credential, CredentialError};
pub use launcher::{Launcher, Programs};
pub(crate) use line::LauncherLine;
pub use root_owned::only_root_can_change;
pub(crate) use root_owned::trusted_paths;

use crate::config::{Mode, MultiUser};
use crate::{Config, Gatekeeper, LiveConfig, StartError};

/// The first step of the daemon that a [`Launcher`] starts: it gives up root for good. The
/// launcher reads the host's key for it. Call it before starting any thread.
pub fn become_daemon(live: LiveConfig) -> Result<Gatekeeper, StartError> {
    let config = live.current();
    Account::for_daemon(rules(&config)?)?.assume()?;
    let launcher = Arc::new(LauncherLine::from_stdin()?);
    let line = launcher.clone();
    let reader = move |_: &Path, key: &Path| {
        let pem = line.request_credential();
        Credential::from_pem(
            &pem.map_err(|reason| CredentialError::Read { path: key.into(), reason })?,
        )
    };
    let host = HostCredential::read_by(&config.certificate, &config.key, Box::new(reader))?;
    Ok(Gatekeeper::new(live, host, Some(launcher)))
}

pub(crate) fn rules(config: &Config) -> Result<&MultiUser, StartError> {
    match config.mode()? {
        Mode::MultiUser(rules) => Ok(rules),
        Mode::Personal(_) => {
            Err(StartError::Config("a personal gatekeeper has no launcher".into()))
        }
    }
}
