//! A conductor's files: inputs that users have sent, and copies of small results.
//!
//! All of it happens beside the desk. Sites are reached over a [`Ferry`] each, not over their links.

mod api;
mod inputs;
mod sites;

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use downbeat_api::Origin;
use downbeat_files::errands::{ToSite, Wish};
use downbeat_files::{
    Answerer, Ferry, FileError, FileResult, FileStore, Piece, ShelfRules, Shelves, Source,
};
use downbeat_schemas::files::Digest;
use downbeat_schemas::{SiteName, Size, Span, Subject};
use serde::Deserialize;
use tokio::sync::watch;
use tokio::time::timeout;

/// A ferry comes up a moment after its link.
const RECONNECTION: Duration = Duration::from_secs(3);
/// Time for a full piece on a slow and crowded line.
const PATIENCE: Duration = Duration::from_secs(120);

/// A broker's `[files]`.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct FileRules {
    /// For each user's inputs, and as much again for copies of results.
    pub quota: Size,
    /// How long inputs stay after their last job.
    pub keep: Span,
}

impl Default for FileRules {
    fn default() -> Self {
        Self { quota: Size::from_gib(100), keep: Span::from_hours(14 * 24) }
    }
}

pub struct Depot {
    rules: FileRules,
    inputs: Shelves,
    copies: Shelves,
    ferries: watch::Sender<HashMap<SiteName, Arc<Ferry<ToSite>>>>,
}

impl Depot {
    pub fn new(state: &Path, rules: FileRules) -> Arc<Self> {
        Self::within(&FileStore::directory(state.join("files")), rules)
    }

    pub fn within(store: &FileStore, rules: FileRules) -> Arc<Self> {
        let shelves = |name: &str, keep| {
            let rules = ShelfRules { quota: rules.quota, keep, is_durable: true };
            Shelves::within(store.join(name), rules)
        };
        Arc::new(Self {
            rules,
            inputs: shelves("inputs", rules.keep),
            copies: shelves("results", rules.keep.min(Span::from_hours(1))),
            ferries: watch::Sender::default(),
        })
    }
}

/// One part's files, at its site.
#[derive(Clone)]
struct Remote {
    depot: Arc<Depot>,
    owner: Subject,
    origin: Origin,
}

impl Remote {
    async fn ask(&self, wish: Wish) -> FileResult<Bytes> {
        let site = &self.origin.site;
        let away = || FileError::Retry(format!("{site} has the files, and is out of reach"));
        let mut ferries = self.depot.ferries.subscribe();
        let open = async {
            ferries
                .wait_for(|it| it.get(site).is_some_and(|it| it.is_open()))
                .await
                .ok()?
                .get(site)
                .cloned()
        };
        let ferry = timeout(RECONNECTION, open).await.ok().flatten().ok_or_else(away)?;
        let errand =
            ToSite { owner: self.owner.clone(), placement: self.origin.part.clone(), wish };
        timeout(PATIENCE, ferry.answer(errand)).await.map_err(|_| away())?
    }

    /// Our copy, or else the site's.
    async fn result(&self, digest: Digest) -> FileResult<Bytes> {
        match self.depot.copies.of(&self.owner).read_pinned(self.pin(), digest).await {
            Err(_) => self.ask(Wish::Result(digest)).await,
            copy => copy,
        }
    }

    fn pin(&self) -> String {
        self.origin.part.to_string()
    }
}

#[async_trait]
impl Source for Remote {
    async fn get(&self, digest: Digest) -> FileResult<Piece> {
        Piece::checked(digest, self.result(digest).await?).await
    }
}
