//! Where a broker keeps its records and files. `docs/store.md` describes each key.

use std::path::{Path, PathBuf};

use downbeat_api::ServerUrl;
use downbeat_files::{BucketConfig, FileStore};
use downbeat_store::Database;
use serde::Deserialize;

use crate::StartError;

/// `[store]`. What it leaves out is in the state directory.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct StoreConfig {
    /// A PostgreSQL URL.
    pub database: Option<String>,
    /// Where other brokers on that database reach this one.
    pub advertise: Option<ServerUrl>,
    pub files: Option<PathBuf>,
    pub s3: Option<BucketConfig>,
}

impl StoreConfig {
    pub fn database(&self, state: &Path) -> Result<Database, StartError> {
        Ok(match &self.database {
            Some(url) => Database::postgres(url)?,
            None => Database::sqlite(&state.join("store"))?,
        })
    }

    pub fn files(&self, state: &Path) -> Result<FileStore, StartError> {
        match (&self.files, &self.s3) {
            (Some(_), Some(_)) => Err(StartError::Storage("give `files` or `s3`, not both".into())),
            (Some(directory), None)
                if self.has_files_elsewhere(state)
                    && real(directory).starts_with(real(&state.join("files"))) =>
            {
                Err(StartError::Storage(
                    "`files` cannot lie inside `files` in the state directory".into(),
                ))
            }
            (Some(directory), None) => Ok(FileStore::directory(directory.clone())),
            (None, Some(bucket)) => Ok(FileStore::bucket(bucket)?),
            (None, None) => Ok(FileStore::directory(state.join("files"))),
        }
    }

    pub fn has_files_elsewhere(&self, state: &Path) -> bool {
        self.files.as_ref().is_some_and(|files| real(files) != real(&state.join("files")))
            || self.s3.is_some()
    }

    /// Refuses a store that cannot be used, or that would leave what the broker has behind.
    pub async fn check(&self, state: &Path) -> Result<(), StartError> {
        let has_records =
            self.database.is_some() && Database::file_in(&state.join("store")).exists();
        if has_records || (self.has_files_elsewhere(state) && state.join("files").exists()) {
            return Err(StartError::Storage(format!(
                "{} still holds this broker's data; `downbeat store move` takes it to the new place",
                state.display()
            )));
        }
        if self.has_files_elsewhere(state) {
            self.files(state)?.try_out().await?;
        }
        Ok(())
    }

    /// In words that are the same for two brokers if they share their files.
    pub(crate) fn whereabouts_of_files(&self, state: &Path, host: &str) -> String {
        let real = |path: &Path| real(path).display().to_string();
        match (&self.files, &self.s3) {
            (Some(directory), _) => real(directory),
            (None, Some(it)) => format!("s3://{}/{}", it.bucket, it.prefix.trim_matches('/')),
            (None, None) => format!("{host}:{}/files", real(state)),
        }
    }
}

/// Without links, as far as it exists.
fn real(path: &Path) -> PathBuf {
    let path = std::path::absolute(path).unwrap_or(path.into());
    let resolved =
        |above: &Path| Some(above.canonicalize().ok()?.join(path.strip_prefix(above).ok()?));
    path.ancestors().find_map(resolved).map_or(path.clone(), |it| it.components().collect())
}
