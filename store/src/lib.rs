//! What is kept, durably, in SQLite.
//!
//! A server gathers the [`Change`]s of everything that happened since its last commit, writes them
//! in one transaction, and only then answers or acts. Under load the groups grow, so that one flush
//! to disk serves many jobs. Each commit checks the epoch: a writer that has been replaced fails.

mod change;
mod error;
mod jobs;
mod open;
mod outbox;
mod parts;
mod retention;
mod search;
mod tasks;
mod usage;

use std::sync::Arc;
use std::time::Duration;

pub use change::{AttemptKey, Change, JobRow, PartRow, Record, TagRow};
use downbeat_schemas::link::Epoch;
pub use error::StoreError;
pub use jobs::StoredOutput;
pub use retention::Forget;
pub use search::{Search, Tag};
use serde::de::DeserializeOwned;
use sqlx::{Connection, SqliteConnection, SqlitePool};
pub use tasks::TaskChange;
use tokio::sync::Mutex;

#[derive(Clone)]
pub struct Store {
    writer: Arc<Mutex<SqliteConnection>>,
    readers: SqlitePool,
    epoch: Epoch,
}

impl Store {
    /// Names this store, and this opening of it.
    pub fn epoch(&self) -> &Epoch {
        &self.epoch
    }

    /// All or nothing, and on disk when it returns.
    pub async fn commit(&self, changes: &[Change]) -> Result<(), StoreError> {
        if changes.is_empty() {
            return Ok(());
        }
        let mut writer = self.writer.lock().await;
        let mut transaction = writer.begin_with("BEGIN IMMEDIATE").await?;
        let epoch: i64 =
            sqlx::query_scalar("SELECT epoch FROM store").fetch_one(&mut *transaction).await?;
        if epoch != signed(self.epoch.number) {
            return Err(StoreError::Deposed);
        }
        for change in changes {
            change.apply(&mut transaction).await?;
        }
        Ok(transaction.commit().await?)
    }

    /// Commits, waiting out a full or failing disk. The caller's memory is ahead of the store, so
    /// it can do nothing else meanwhile.
    pub async fn insist(&self, changes: &[Change]) -> Result<(), StoreError> {
        loop {
            match self.commit(changes).await {
                Err(StoreError::Unavailable(error)) => {
                    tracing::error!(%error, "cannot write to the store; trying again");
                    tokio::time::sleep(Duration::from_secs(1)).await;
                }
                done => return done,
            }
        }
    }

    pub async fn notes<T: DeserializeOwned>(&self, topic: &str) -> Result<Vec<T>, StoreError> {
        let query = sqlx::query_scalar("SELECT record FROM notes WHERE topic = $1").bind(topic);
        decode_all(query.fetch_all(&self.readers).await?)
    }
}

fn decode<T: DeserializeOwned>(record: &str) -> Result<T, StoreError> {
    serde_json::from_str(record).map_err(|error| StoreError::Corrupt(error.to_string()))
}

fn decode_all<T: DeserializeOwned>(records: Vec<String>) -> Result<Vec<T>, StoreError> {
    records.iter().map(|record| decode(record)).collect()
}

/// SQL has no unsigned integers.
fn signed(number: u64) -> i64 {
    i64::try_from(number).unwrap_or(i64::MAX)
}
