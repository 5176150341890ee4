//! What conductors, and the other sites of a job, ask of this one.

use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use downbeat_api::{Duplex, FerryHost};
use downbeat_files::errands::{ToSite, Wish};
use downbeat_files::{Answerer, Ferry, FileError, FileResult};
use downbeat_identity::same_subject;
use downbeat_schemas::{PlacementId, Subject};
use downbeat_store::StoreError;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, select};

use super::{Placed, Porter};
use crate::worker::PartName;
use crate::worker::files::ToAccount;

/// Pieces that one visitor may have on their way at once.
const AT_ONCE: usize = 12;
/// A user who stops their worker must not take all of a broker's turns for good.
const PATIENCE: std::time::Duration = std::time::Duration::from_secs(30);

impl FerryHost for Porter {
    fn take_ferry(
        self: Arc<Self>,
        caller: Subject,
        stream: Box<dyn Duplex>,
        lapse: BoxFuture<'static, ()>,
    ) {
        let visitor = Arc::new(Visitor { porter: self.clone(), subject: caller.clone() });
        let (ferry, at_work) = Ferry::open::<ToSite>(stream, visitor, AT_ONCE);
        let at_work = select(Box::pin(at_work), lapse).map(drop);
        if !self.is_conductor(&caller) {
            return drop(tokio::spawn(at_work));
        }
        let (ferry, mut conductors) = (Arc::new(ferry), self.supply.conductors.subscribe());
        self.supply.conductors.send_modify(|all| drop(all.insert(caller.clone(), ferry.clone())));
        // The newcomer may be a deposed planner, so the one that it displaces must notice and return.
        tokio::spawn(async move {
            tokio::select! {
                () = at_work => {}
                _ = conductors.wait_for(|all| !all.get(&caller).is_some_and(|it| Arc::ptr_eq(it, &ferry))) => {}
            }
        });
    }
}

impl Porter {
    fn is_conductor(&self, subject: &Subject) -> bool {
        self.is_own(subject) || self.gate.admit_broker(subject).is_ok()
    }
}

struct Visitor {
    porter: Arc<Porter>,
    subject: Subject,
}

#[async_trait]
impl Answerer<ToSite> for Visitor {
    async fn answer(&self, ToSite { owner, placement, wish }: ToSite) -> FileResult<Bytes> {
        let unknown = || FileError::Missing("the site has no such part".into());
        let part: Option<Placed> = self.porter.store.part(&placement).await.map_err(unreadable)?;
        let Placed { conductor, key, account } =
            part.filter(|it| it.key.owner == owner).ok_or_else(unknown)?;
        let is_its_conductor = conductor == self.subject && self.porter.is_conductor(&conductor);
        if !(is_its_conductor
            || (matches!(wish, Wish::Result(_)) && self.is_a_site_of(&placement).await?))
        {
            return Err(unknown());
        }
        let name = PartName { job: key.job, subjob: key.subjob, placement };
        let answer = self.porter.ask(account.as_ref(), ToAccount::Show { owner, name, wish });
        let late = |_| FileError::Retry("the account's worker did not answer".into());
        tokio::time::timeout(PATIENCE, answer).await.map_err(late)?
    }
}

impl Visitor {
    async fn is_a_site_of(&self, placement: &PlacementId) -> FileResult<bool> {
        let envelope = self.porter.store.part_envelope(placement).await.map_err(unreadable)?;
        let mandate = envelope.and_then(|envelope| envelope.unverified_mandate().ok());
        Ok(mandate
            .is_some_and(|it| it.sites.values().any(|site| same_subject(site, &self.subject)))
            && self.porter.gate.check_bans(&self.subject).is_ok())
    }
}

fn unreadable(error: StoreError) -> FileError {
    tracing::error!(%error, "cannot read the store");
    FileError::Retry("the gatekeeper cannot read its store".into())
}
