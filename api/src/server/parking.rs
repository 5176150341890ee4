//! Where the spare connections of [dialling](super::dialling) sites wait at a broker.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use axum::extract::{Path, RawQuery, Request, State};
use axum::response::Response;
use axum::routing::get;
use axum::{Extension, Router};
use downbeat_identity::{Trust, same_subject};
use downbeat_schemas::link::{FromSite, ToSite};
use downbeat_schemas::{SiteName, Subject, limits};
use tokio::io::AsyncWriteExt;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use super::caller::PresentedChain;
use super::dialling::{BEAT, BEAT_EVERY, CALL, ROUTE, Reversed};
use super::upgrades::upgrade;
use crate::dial::upgrade_over;
use crate::{ApiError, Duplex, Link};

pub struct Parking {
    trust: Arc<Trust>,
    bays: Mutex<HashMap<SiteName, Weak<Bay>>>,
}

/// One site may dial in for as long as this lives.
pub struct Bay {
    name: SiteName,
    subject: Subject,
    trust: Arc<Trust>,
    /// Only the newest, since the site has given up any before it.
    spare: tokio::sync::Mutex<Option<(Process, Reversed)>>,
    arrived: Notify,
    /// Whose link is open. Until that ends, no other is heard.
    tenant: Mutex<Weak<Process>>,
}

/// What a gatekeeper calls itself for as long as it runs.
type Process = Option<String>;

impl Parking {
    pub fn new(trust: Arc<Trust>) -> Arc<Self> {
        Arc::new(Self { trust, bays: Mutex::default() })
    }

    pub fn reserve(&self, name: &SiteName, subject: &Subject) -> Arc<Bay> {
        let bay = Arc::new(Bay {
            name: name.clone(),
            subject: subject.clone(),
            trust: self.trust.clone(),
            spare: Default::default(),
            arrived: Notify::new(),
            tenant: Mutex::default(),
        });
        self.bays().insert(name.clone(), Arc::downgrade(&bay));
        tokio::spawn(keep_beating(Arc::downgrade(&bay)));
        bay
    }

    pub(super) fn routes(self: Arc<Self>) -> Router {
        Router::new().route(&format!("{ROUTE}/{{site}}"), get(arrive)).with_state(self)
    }

    fn bays(&self) -> MutexGuard<'_, HashMap<SiteName, Weak<Bay>>> {
        self.bays.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

async fn arrive(
    State(parking): State<Arc<Parking>>,
    Path(name): Path<SiteName>,
    RawQuery(process): RawQuery,
    Extension(chain): Extension<PresentedChain>,
    request: Request,
) -> Result<Response, ApiError> {
    let caller = chain.verify(&parking.trust)?.subject;
    let bay = parking.bays().get(&name).and_then(Weak::upgrade);
    let bay = bay.filter(|bay| same_subject(&bay.subject, &caller)).ok_or_else(|| {
        ApiError::Forbidden(format!(
            "the broker does not expect {caller} to dial in as `{name}`; its admin can add that \
             with `downbeat admin add-site`, giving this name and subject, and no URL"
        ))
    })?;
    if !bay.is_open_to(&process) {
        return Err(ApiError::Conflict(format!(
            "another gatekeeper is linked as `{name}`; stop one of the two, or give each its own name"
        )));
    }
    upgrade(request, move |stream| {
        tokio::spawn(async move {
            *bay.spare.lock().await = Some((process, Reversed { stream: Box::new(stream), chain }));
            bay.arrived.notify_waiters();
        });
    })
}

async fn keep_beating(bay: Weak<Bay>) {
    loop {
        sleep(BEAT_EVERY).await;
        let Some(bay) = bay.upgrade() else { return };
        let mut parked = bay.spare.lock().await;
        if let Some((_, spare)) = &mut *parked
            && !spare.takes(BEAT).await
        {
            *parked = None;
        }
    }
}

impl Reversed {
    async fn takes(&mut self, signal: u8) -> bool {
        let sending = async { self.stream.write_u8(signal).await.and(self.stream.flush().await) };
        matches!(timeout(BEAT_EVERY, sending).await, Ok(Ok(())))
    }
}

impl Bay {
    /// As [`connect_site`](crate::connect_site), once the site has dialled.
    pub async fn link(&self) -> Result<(Link<ToSite, FromSite>, Subject), ApiError> {
        let (process, Reversed { stream, chain }) = self.call("/v1/link").await?;
        let (subject, trust) = (chain.verify(&self.trust)?.subject, self.trust.clone());
        let tenancy = Arc::new(process);
        *self.tenant() = Arc::downgrade(&tenancy);
        let still_trusted = Box::new(move || {
            let _lasts_as_long_as_the_link = &tenancy;
            chain.verify(&trust).is_ok()
        });
        Ok((Link::remote(stream, limits::MESSAGE, still_trusted), subject))
    }

    /// As [`ferry_to_site`](crate::ferry_to_site), once the site has dialled.
    pub async fn ferry(&self) -> Result<Box<dyn Duplex>, ApiError> {
        Ok(self.call("/v1/ferry").await?.1.stream)
    }

    fn tenant(&self) -> MutexGuard<'_, Weak<Process>> {
        self.tenant.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn is_open_to(&self, process: &Process) -> bool {
        self.tenant().upgrade().is_none_or(|tenant| *tenant == *process)
    }

    async fn call(&self, path: &str) -> Result<(Process, Reversed), ApiError> {
        loop {
            let arrival = self.arrived.notified();
            let Some((process, mut spare)) = self.spare.lock().await.take() else {
                arrival.await;
                continue;
            };
            // It may have been revoked while it waited.
            spare.chain.verify(&self.trust)?;
            if self.is_open_to(&process) && spare.takes(CALL).await {
                let stream = upgrade_over(spare.stream, self.name.as_str(), path).await?;
                return Ok((process, Reversed { stream, chain: spare.chain }));
            }
        }
    }
}
