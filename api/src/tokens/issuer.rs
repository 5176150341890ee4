//! One issuer's keys. They are kept on disk, so that its tokens are still taken while it is down.

use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, Once, PoisonError, Weak};
use std::time::Duration;
use std::{fs, io};

use downbeat_identity::{BadToken, Claims, Jwt, KeySet, sha256};
use downbeat_schemas::{Moment, Span};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::time::{Instant, sleep, sleep_until};

use super::provider::{Metadata, Provider, authorities};
use crate::{ApiError, StartError};

const REFRESH_AFTER: Span = Span::from_hours(1);
/// How long keys are used while the issuer cannot confirm them.
const KEEP_FOR: Span = Span::from_hours(48);
const LOOK_EVERY: Duration = Duration::from_secs(60);
/// Anybody can cause a fetch, by naming a key that we do not have.
const FETCH_GAP: Duration = Duration::from_secs(1);

pub struct Issuer {
    provider: Provider,
    file: PathBuf,
    known: Mutex<Option<Arc<Known>>>,
    /// When the latest fetch began, and how it went. Whoever holds the lock is fetching.
    latest: tokio::sync::Mutex<Option<(Instant, Fetched)>>,
    refresher: Once,
}

type Fetched = Result<Arc<Known>, ApiError>;

struct Known {
    record: Record,
    keys: KeySet,
}

#[derive(Serialize, Deserialize)]
struct Record {
    fetched: Moment,
    metadata: Metadata,
    keys: Vec<Value>,
}

#[derive(Deserialize)]
struct Published {
    keys: Vec<Value>,
}

impl Known {
    fn of(record: Record) -> Arc<Self> {
        Arc::new(Self { keys: KeySet::new(&record.keys), record })
    }

    fn age(&self) -> Span {
        Moment::now() - self.record.fetched
    }
}

impl Issuer {
    pub fn new(url: &str, ca: Option<&Path>, cache: &Path) -> Result<Arc<Self>, StartError> {
        let provider = Provider::new(url, ca).map_err(StartError::Tokens)?;
        ca.map(authorities).transpose().map_err(StartError::Tokens)?;
        let name = sha256(url.as_bytes()).map(|byte| format!("{byte:02x}")).concat();
        let file = cache.join(name).with_extension("json");
        let kept = fs::read(&file).ok().and_then(|json| serde_json::from_slice(&json).ok());
        let known = Mutex::new(kept.map(Known::of));
        Ok(Arc::new(Self { provider, file, known, latest: None.into(), refresher: Once::new() }))
    }

    pub fn http(&self) -> Result<reqwest::Client, ApiError> {
        self.provider.http()
    }

    /// Gives the answer's body, whatever its status.
    pub async fn exchange(&self, request: reqwest::RequestBuilder) -> Result<Vec<u8>, ApiError> {
        Ok(self.provider.exchange(request).await?.1)
    }

    pub async fn metadata(self: &Arc<Self>) -> Result<Metadata, ApiError> {
        let known = match self.usable() {
            Some(known) => known,
            None => self.refresh().await?,
        };
        Ok(known.record.metadata.clone())
    }

    /// Checks the algorithm, issuer, key, signature and dates, but not whom the token is for.
    pub async fn verify(self: &Arc<Self>, token: &str) -> Result<Claims, ApiError> {
        self.check(&Jwt::read(token)?).await
    }

    pub(super) async fn check(self: &Arc<Self>, token: &Jwt<'_>) -> Result<Claims, ApiError> {
        if token.unverified().iss != self.provider.name {
            return Err(token.unknown_issuer().into());
        }
        // The issuer may have a new key, even under an old name.
        let doubt = match self.usable().map(|known| known.keys.verify(token, Moment::now())) {
            Some(Err(why @ (BadToken::UnknownKey { .. } | BadToken::Signature { .. }))) => {
                Some(why)
            }
            Some(verdict) => return Ok(verdict?),
            None => None,
        };
        match (self.refresh().await, doubt, self.known()) {
            (Ok(known), ..) => Ok(known.keys.verify(token, Moment::now())?),
            (Err(_), Some(forged @ BadToken::Signature { .. }), _) => Err(forged.into()),
            (Err(down), Some(unknown), _) => Err(ApiError::Retry(format!("{unknown}; {down}"))),
            (Err(down), None, Some(old)) => Err(ApiError::Retry(format!(
                "{down}; the keys that were kept of it expired at {}",
                old.record.fetched + KEEP_FOR
            ))),
            (Err(down), None, None) => Err(down),
        }
    }

    fn known(&self) -> Option<Arc<Known>> {
        self.known.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// From the first use on, keys are refreshed whether or not tokens come.
    fn usable(self: &Arc<Self>) -> Option<Arc<Known>> {
        self.refresher.call_once(|| drop(tokio::spawn(keep_fresh(Arc::downgrade(self)))));
        self.known().filter(|known| known.age() < KEEP_FOR)
    }

    /// All who ask while they must wait share one fetch.
    async fn refresh(&self) -> Fetched {
        let asked = Instant::now();
        let mut latest = self.latest.lock().await;
        match &*latest {
            Some((began, outcome)) if *began >= asked => return outcome.clone(),
            Some((began, _)) => sleep_until(*began + FETCH_GAP).await,
            None => {}
        }
        // The gap holds even if our caller hangs up.
        let interrupted = Err(self.provider.failure("a fetch of its keys was interrupted"));
        let (_, outcome) = latest.insert((Instant::now(), interrupted));
        *outcome = self.fetch().await;
        outcome.clone().inspect_err(|why| tracing::warn!(%why, "cannot refresh an issuer's keys"))
    }

    async fn fetch(&self) -> Fetched {
        let http = self.provider.http()?;
        let metadata = self.provider.discover(&http).await?;
        let Published { keys } = self.provider.get(&http, metadata.jwks_uri.clone()).await?;
        let known = Known::of(Record { fetched: Moment::now(), metadata, keys });
        if known.keys.is_empty() {
            tracing::warn!(issuer = self.provider.name, "an issuer publishes no usable key");
        }
        if let Err(error) = self.save(&known.record) {
            tracing::warn!(file = %self.file.display(), %error, "cannot keep an issuer's keys");
        }
        *self.known.lock().unwrap_or_else(PoisonError::into_inner) = Some(known.clone());
        Ok(known)
    }

    fn save(&self, record: &Record) -> io::Result<()> {
        let draft = self.file.with_extension("new");
        let directory = self.file.parent().unwrap_or(&self.file);
        fs::DirBuilder::new().recursive(true).mode(0o700).create(directory)?;
        fs::write(&draft, serde_json::to_vec(record)?)?;
        fs::rename(&draft, &self.file)
    }
}

async fn keep_fresh(issuer: Weak<Issuer>) {
    while let Some(issuer) = issuer.upgrade() {
        if issuer.known().is_some_and(|known| known.age() >= REFRESH_AFTER) {
            let _logged = issuer.refresh().await;
        }
        drop(issuer);
        sleep(LOOK_EVERY).await;
    }
}
