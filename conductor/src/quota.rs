//! What each user's jobs take of a server's store, and how much they may.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use downbeat_files::Ceiling;
use downbeat_schemas::{Size, Subject};
use downbeat_store::{Change, Record, Store, StoreError};
use serde::Deserialize;

/// A sum is stored only when it has grown this much, so that most commits need no more writes.
const GRAIN: u64 = 1 << 20;

/// Either server's `[quota]`. Both are for each user.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Quota {
    /// Jobs' records and printed output, until they are forgotten.
    pub stored: Size,
    /// The memory of the jobs that have not ended.
    pub unfinished: Size,
}

impl Default for Quota {
    fn default() -> Self {
        Self { stored: Size::from_gib(100), unfinished: Size::from_gib(1) }
    }
}

pub struct Holdings {
    topic: &'static str,
    quota: Size,
    /// On the disk that is shared out.
    directory: PathBuf,
    users: Mutex<HashMap<Subject, Holding>>,
}

#[derive(Default)]
struct Holding {
    bytes: u64,
    /// As the store has it.
    noted: u64,
}

impl Holdings {
    pub async fn open(
        store: &Store,
        topic: &'static str,
        quota: Size,
        directory: PathBuf,
    ) -> Result<Arc<Self>, StoreError> {
        let notes: Vec<(Subject, u64)> = store.notes(topic).await?;
        let users = notes.into_iter().map(|(user, bytes)| (user, Holding { bytes, noted: bytes }));
        Ok(Arc::new(Self { topic, quota, directory, users: Mutex::new(users.collect()) }))
    }

    /// What the user has, and may have.
    pub fn of(&self, user: &Subject) -> (u64, Ceiling) {
        let bytes = self.users().get(user).map_or(0, |it| it.bytes);
        (bytes, Ceiling::at(&self.directory, self.quota, bytes))
    }

    /// The ceiling, if the user has reached it.
    pub fn reached_by(&self, user: &Subject) -> Option<Ceiling> {
        let (bytes, ceiling) = self.of(user);
        (bytes >= ceiling.bytes()).then_some(ceiling)
    }

    #[must_use = "it is to be committed with what was added"]
    pub fn add(&self, user: &Subject, bytes: u64) -> Option<Change> {
        self.change(user, |before| before.saturating_add(bytes))
    }

    #[must_use = "it is to be committed with the deletion"]
    pub fn remove(&self, user: &Subject, bytes: u64) -> Option<Change> {
        self.change(user, |before| before.saturating_sub(bytes))
    }

    fn change(&self, user: &Subject, change: impl FnOnce(u64) -> u64) -> Option<Change> {
        let mut users = self.users();
        let Holding { bytes, noted } = users.entry(user.clone()).or_default();
        *bytes = change(*bytes);
        // After a crash, the sum may be a little low, but is never too high.
        if bytes.checked_sub(*noted).is_some_and(|growth| growth < GRAIN) {
            return None;
        }
        *noted = *bytes - *bytes % GRAIN;
        let record = Record::of(&(user, *noted)).ok()?;
        Some(Change::Note { topic: self.topic, name: user.to_string(), record })
    }

    fn users(&self) -> MutexGuard<'_, HashMap<Subject, Holding>> {
        self.users.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
