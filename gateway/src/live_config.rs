//! How each process of a gatekeeper follows its configuration.

use std::path::Path;
use std::sync::Arc;

use downbeat_api::ConfigFile;
use tokio::sync::watch;

use crate::privilege::Bulletin;
use crate::{Config, StartError};

/// The configuration in force, in one of a gatekeeper's processes.
pub struct LiveConfig {
    pub(crate) file: ConfigFile<Config>,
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
