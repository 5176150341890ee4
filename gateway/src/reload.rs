//! What a running gatekeeper takes from its configuration file anew.

use std::sync::Arc;

use downbeat_api::{Reloadable, Reloaded};
use downbeat_conductor::{Configured, Terms};
use downbeat_identity::Credential;
use downbeat_schemas::Subject;

use crate::admission::Gate;
use crate::privilege::LauncherLine;
use crate::{Config, LiveConfig};

impl Reloadable for Config {
    const LIVE: &[&str] = &[
        "admins",
        "apptainer",
        "arch",
        "attributes",
        "brokers",
        "charge",
        "commands",
        "default_walltime",
        "dial",
        "queues",
        "relay",
        "retention",
        "shells",
        "software",
        "speed",
    ];

    fn vet(&self) -> Result<(), String> {
        let host = Credential::load(&self.certificate, &self.key).map_err(|why| why.to_string())?;
        Gate::open(self, host.subject().clone()).map(drop).map_err(|why| why.to_string())
    }
}

/// The daemon's configuration, as its admins see it.
pub(crate) struct Rules {
    pub live: Arc<LiveConfig>,
    pub gate: Arc<Gate>,
    pub launcher: Option<Arc<LauncherLine>>,
}

impl Configured for Rules {
    fn terms(&self) -> Terms {
        let config = self.live.current();
        let owner = config.personal_owner().map(Subject::to_string);
        Terms {
            admins: config.admins.iter().cloned().chain(owner).collect(),
            retention: config.retention,
            audit: config.audit.clone().unwrap_or_else(|| config.state.join("audit.log")),
            certificate: config.certificate.clone(),
            trust: config.trust.clone(),
        }
    }

    fn bans(&self, subject: &Subject) -> bool {
        self.gate.is_in_bans_file(subject)
    }

    fn reload(&self) -> Result<Reloaded, String> {
        let Some(launcher) = &self.launcher else { return self.live.file.reload() };
        let done = launcher.request_reload();
        self.live.current();
        done
    }
}
