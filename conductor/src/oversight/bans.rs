//! The bans that admins have ordered. They are kept in the store, beside those of the `bans` file.

use std::sync::{PoisonError, RwLock};

use downbeat_api::admin::Ban;
use downbeat_identity::same_subject;
use downbeat_schemas::Subject;
use downbeat_store::{Change, Record, Store, StoreError};

const TOPIC: &str = "bans";

#[derive(Default)]
pub struct Bans(RwLock<Vec<Ban>>);

impl Bans {
    pub async fn recall(&self, store: &Store) -> Result<(), StoreError> {
        let stored = store.notes(TOPIC).await?.pop().unwrap_or_default();
        *self.0.write().unwrap_or_else(PoisonError::into_inner) = stored;
        Ok(())
    }

    pub fn contains(&self, subject: &Subject) -> bool {
        let bans = self.0.read().unwrap_or_else(PoisonError::into_inner);
        bans.iter().any(|ban| same_subject(&ban.subject, subject))
    }

    pub(crate) fn all(&self) -> Vec<Ban> {
        self.0.read().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// Replaces or lifts their ban, and gives what to store.
    pub(crate) fn set(&self, subject: &Subject, ban: Option<Ban>) -> Result<Change, StoreError> {
        let mut bans = self.0.write().unwrap_or_else(PoisonError::into_inner);
        bans.retain(|ban| !same_subject(&ban.subject, subject));
        bans.extend(ban);
        Ok(Change::Note { topic: TOPIC, name: String::new(), record: Record::of(&*bans)? })
    }
}
