//! What a running gatekeeper takes from its configuration file anew.

use std::path::Path;
use std::sync::Arc;

use downbeat_api::{ConfigFile, Reloadable, Reloaded};
use downbeat_conductor::{Configured, Terms};
use downbeat_identity::Credential;
use downbeat_schemas::Subject;
use tokio::sync::watch;

use crate::admission::Gate;
use crate::privilege::{Bulletin, LauncherLine};
use crate::{Config, StartError};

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

/// The configuration in force, in one of a gatekeeper's processes.
pub struct LiveConfig {
    file: ConfigFile<Config>,
    /// Where a launcher says what is in force. A personal gatekeeper reads the file itself.
    bulletin: Option<Bulletin>,
}

impl LiveConfig {
    pub(crate) fn own(file: ConfigFile<Config>) -> Self {
        Self { file, bulletin: None }
    }

    /// For a process that a launcher has started. `path` is the launcher's file.
    pub fn inherited(path: &Path) -> Result<Self, StartError> {
        let bulletin = Bulletin::from_stdout()?;
        let file = ConfigFile::new(path, &bulletin.news().unwrap_or_default());
        let file = file.map_err(|why| StartError::Config(why.message().into()))?;
        Ok(Self { file, bulletin: Some(bulletin) })
    }

    pub(crate) fn current(&self) -> Arc<Config> {
        if let Some(text) = self.bulletin.as_ref().and_then(Bulletin::news)
            && let Err(error) = self.file.adopt(&text)
        {
            tracing::error!(error = error.message(), "cannot follow the launcher's configuration");
        }
        self.file.current()
    }

    pub(crate) fn watch(&self) -> watch::Receiver<Arc<Config>> {
        self.file.watch()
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
