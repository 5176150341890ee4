//! Brings workers the pieces of the inputs that they are staging, and no others.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use downbeat_api::{HostCredential, ServerUrl, ferry_to_site};
use downbeat_files::errands::{ToConductor, ToSite, Wish};
use downbeat_files::{Answerer, Ferry, FileError, FileResult};
use downbeat_identity::Trust;
use downbeat_schemas::files::Digest;
use downbeat_schemas::{PlacementId, Subject};
use futures_util::FutureExt;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

use super::pool::Pool;
use crate::admission::Handed;
use crate::worker::files::ToDaemon;

const PAUSE: Duration = Duration::from_millis(250);
/// Time for a full piece on a slow and crowded line.
const PATIENCE: Duration = Duration::from_secs(120);
/// A site that made an input has this long to come back. Then it is quicker to make that again.
const ABSENCE: Duration = Duration::from_secs(15);

pub(super) struct Supply {
    host: Arc<HostCredential>,
    trust: Arc<Trust>,
    pub conductors: watch::Sender<HashMap<Subject, Arc<Ferry<ToConductor>>>>,
    peers: Pool<(Subject, String), ToSite>,
    staging: Mutex<HashMap<PlacementId, Arc<Staging>>>,
}

pub(super) struct Staging {
    pub account: Option<String>,
    pub conductor: Subject,
    /// Each with whether its site has failed to answer us directly.
    pub handed: Vec<(Handed, AtomicBool)>,
}

/// While it lives, the part's worker is answered.
pub(super) struct Pass<'a>(&'a Supply, PlacementId);

impl Drop for Pass<'_> {
    fn drop(&mut self) {
        self.0.staging().remove(&self.1);
    }
}

impl Supply {
    pub fn new(host: Arc<HostCredential>, trust: Arc<Trust>) -> Self {
        Self {
            host,
            trust,
            conductors: watch::Sender::default(),
            peers: Pool::default(),
            staging: Mutex::default(),
        }
    }

    fn staging(&self) -> MutexGuard<'_, HashMap<PlacementId, Arc<Staging>>> {
        self.staging.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn admit(&self, placement: &PlacementId, staging: Staging) -> Pass<'_> {
        self.staging().insert(placement.clone(), Arc::new(staging));
        Pass(self, placement.clone())
    }

    /// Waits for a conductor that is away, however long: a part without its inputs holds no cores.
    async fn ask_conductor(&self, conductor: &Subject, errand: &ToConductor) -> FileResult<Bytes> {
        let mut conductors = self.conductors.subscribe();
        loop {
            let open = conductors.wait_for(|it| it.get(conductor).is_some_and(|it| it.is_open()));
            let ferry = open.await.ok().and_then(|it| it.get(conductor).cloned());
            let ferry = ferry.ok_or_else(|| FileError::refused("the gatekeeper is stopping"))?;
            // A connection can die without a word. That shows when the conductor opens another.
            let is_replaced =
                |all: &HashMap<_, _>| all.get(conductor).is_none_or(|it| !Arc::ptr_eq(it, &ferry));
            tokio::select! {
                answer = ferry.answer(errand.clone()) => if ferry.is_open() { return answer },
                () = conductors.wait_for(is_replaced).map(drop) => {}
            }
        }
    }

    async fn ask_site(
        &self,
        Handed { receipt, signer, url, .. }: &Handed,
        digest: Digest,
    ) -> FileResult<Bytes> {
        let dial = async {
            let url: ServerUrl = url.parse().map_err(FileError::refused)?;
            let stream = ferry_to_site(&url, signer, &self.host.credential(), &self.trust).await?;
            Ok(Ferry::open::<ToConductor>(stream, Arc::new(Nobody), 1))
        };
        let ferry = self.peers.get(&(signer.clone(), url.clone()), dial).await?;
        let (owner, placement) = (receipt.owner.clone(), receipt.placement.clone());
        let answer = timeout(
            PATIENCE,
            ferry.answer(ToSite { owner, placement, wish: Wish::Result(digest) }),
        );
        answer.await.map_err(|_| FileError::Retry("it did not answer".into()))?
    }
}

/// The supply, as one account's worker sees it.
pub(super) struct ForAccount(pub Arc<Supply>, pub Option<String>);

#[async_trait]
impl Answerer<ToDaemon> for ForAccount {
    async fn answer(
        &self,
        ToDaemon { placement, digest, passed, is_large }: ToDaemon,
    ) -> FileResult<Bytes> {
        let Self(supply, account) = self;
        let unknown = || FileError::Missing("no such part is waiting for inputs".into());
        let staging = supply.staging().get(&placement).filter(|it| it.account == *account).cloned();
        let staging = staging.ok_or_else(unknown)?;
        let handed =
            passed.map(|index| staging.handed.get(index).ok_or_else(unknown)).transpose()?;
        if let Some((handed, has_failed)) = handed
            && is_large
            && !handed.url.is_empty()
            && !has_failed.load(Ordering::Relaxed)
        {
            match supply.ask_site(handed, digest).await {
                Err(error) if !has_failed.swap(true, Ordering::Relaxed) => {
                    let site = &handed.receipt.site;
                    tracing::info!(%placement, %site, %error, "no direct path for files");
                }
                Err(_) => {}
                piece => return piece,
            }
        }
        let errand = match handed {
            None => ToConductor::Input { placement, digest },
            Some((Handed { receipt, .. }, _)) => {
                let (site, producer) = (receipt.site.clone(), receipt.placement.clone());
                ToConductor::Passed { placement, site, producer, digest }
            }
        };
        let mut failing_since = None;
        loop {
            match supply.ask_conductor(&staging.conductor, &errand).await {
                Err(FileError::Retry(_))
                    if handed.is_none()
                        || failing_since.get_or_insert_with(Instant::now).elapsed() < ABSENCE => {}
                answer => return answer,
            }
            sleep(PAUSE).await;
        }
    }
}

/// A site that we have dialled has nothing to ask of us.
struct Nobody;

#[async_trait]
impl Answerer<ToConductor> for Nobody {
    async fn answer(&self, _: ToConductor) -> FileResult<Bytes> {
        Err(FileError::refused("this is no conductor"))
    }
}
