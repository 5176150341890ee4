//! What is kept, durably, in SQLite or PostgreSQL.
//!
//! A server gathers the [`Change`]s of everything that happened since its last commit, writes them
//! in one transaction, and only then answers or acts. Under load the groups grow, so that one flush
//! to disk serves many jobs. Each commit checks the epoch: a writer that has been replaced fails.

mod change;
mod copy;
mod database;
mod error;
mod jobs;
mod lease;
mod open;
mod outbox;
mod parts;
mod record;
mod retention;
mod running;
mod search;
mod sql;
mod sqlite;
mod tasks;
mod usage;
mod weight;

use std::sync::Arc;
use std::time::Duration;

pub use change::{Change, JobRow, PartRow, TagRow};
pub use copy::RESTORED;
pub use database::Database;
use database::{Connection, in_time};
use downbeat_schemas::link::Epoch;
pub use error::StoreError;
pub use jobs::StoredOutput;
pub use lease::{Candidate, Election, Outcome};
pub use record::{AttemptKey, Record};
pub use retention::Forget;
pub use search::{Search, Tag};
use serde::de::DeserializeOwned;
use sql::query;
pub use tasks::TaskChange;
use tokio::sync::Mutex;
pub use weight::{weigh_envelope, weigh_output};

#[derive(Clone)]
pub struct Store {
    /// `None` after a commit that failed.
    writer: Arc<Mutex<Option<Connection>>>,
    database: Database,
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
        let mut connection = match writer.take() {
            Some(connection) => connection,
            None => self.database.connect().await?,
        };
        let patience = connection.patience();
        in_time(patience, connection.begin()).await?;
        // The epoch cannot be raised between this check and the commit.
        let check =
            self.database.says("SELECT epoch FROM store", "SELECT epoch FROM store FOR SHARE");
        let epoch: Vec<(i64,)> = in_time(patience, query(check).rows_on(&mut connection)).await?;
        if epoch != [(signed(self.epoch.number),)] {
            return Err(StoreError::Deposed);
        }
        for change in changes {
            in_time(patience, change.apply(&mut connection)).await?;
        }
        in_time(patience, connection.commit()).await?;
        *writer = Some(connection);
        Ok(())
    }

    /// Commits, waiting out a full or failing disk. The caller's memory is ahead of the store, so
    /// it can do nothing else meanwhile. A commit whose answer was lost is harmless to repeat.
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
        let query = query("SELECT record FROM notes WHERE topic = $1").bind(topic);
        decode_all(query.texts(&self.database).await?)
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
