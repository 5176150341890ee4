//! Has an account's worker do a part's chore, and vouches for what comes of it.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use downbeat_coalloc::part::{Chore, ChoreDone};
use downbeat_files::errands::ToConductor;
use downbeat_files::{Answerer, FileError, FileResult, from_json};
use downbeat_identity::sign_receipt;
use downbeat_schemas::files::{FilePath, Receipt, Results};
use downbeat_schemas::link::{Placement, Share};
use downbeat_schemas::{Moment, Outcome, Size, Subject};
use downbeat_store::AttemptKey;
use serde::de::DeserializeOwned;
use tokio::time::{sleep, timeout};

use super::Porter;
use super::supply::Staging;
use crate::admission::{Refusal, SECOND_LOOK, vet_passed};
use crate::worker::PartName;
use crate::worker::files::{Gathered, Kept, SMALL, ToAccount, Warrant};

/// For a worker that has died, or a disk that is full.
const PAUSES: [u64; 10] = [0, 1, 1, 2, 2, 4, 5, 10, 15, 20];
/// Of one part's small outputs, the conductor gets a copy of this much.
const COPIED: Size = Size::from_mib(256);
const LONGEST_COPY: Duration = Duration::from_secs(60);

/// The part that a chore is for.
pub(crate) struct Task {
    pub name: PartName,
    pub key: AttemptKey,
    pub account: Option<String>,
    pub conductor: Subject,
    pub share: Share,
    pub arrived: Moment,
}

impl Porter {
    pub async fn carry_out(&self, task: Task, chore: Chore) -> ChoreDone {
        let gathered = match chore {
            Chore::Stage => return ChoreDone::Staged(self.stage(&task).await),
            Chore::Gather { succeeded } => self.gather(&task, succeeded).await,
            Chore::Discard => {
                let discarded = self.insist(&task, || ToAccount::Discard(task.name.clone())).await;
                discarded.map(|()| (None, None))
            }
        };
        let (results, failure) = gathered.unwrap_or_else(|error| {
            tracing::warn!(placement = %task.name.placement, ?chore, %error, "not done");
            (None, Some(format!("its outputs could not be gathered: {error}")))
        });
        ChoreDone::Gathered { results, failure }
    }

    async fn warrant(&self, task: &Task) -> FileResult<Warrant> {
        let envelope = self.store.part_envelope(&task.name.placement).await.ok().flatten();
        let envelope = envelope.ok_or_else(|| FileError::refused("the store cannot be read"))?;
        Ok(Warrant {
            name: task.name.clone(),
            sender: task.conductor.clone(),
            placement: Placement { envelope, share: task.share.clone() },
            arrived: task.arrived,
            is_direct: self.is_own(&task.conductor),
        })
    }

    async fn insist<T: DeserializeOwned>(
        &self,
        task: &Task,
        request: impl Fn() -> ToAccount,
    ) -> FileResult<T> {
        let mut pauses = PAUSES.into_iter();
        loop {
            match (self.ask(task.account.as_ref(), request()).await, pauses.next()) {
                (Err(error @ (FileError::Retry(_) | FileError::Full(_))), Some(pause)) => {
                    tracing::info!(placement = %task.name.placement, %error, "trying again");
                    sleep(Duration::from_secs(pause)).await
                }
                (answer, _) => return from_json(&answer?),
            }
        }
    }

    async fn stage(&self, task: &Task) -> Result<(), Outcome> {
        let broken =
            |error| Outcome::SiteFailure { detail: format!("cannot stage inputs: {error}") };
        let warrant = self.warrant(task).await.map_err(broken)?;
        let admitted = loop {
            match self.gate.admit(&warrant.sender, &warrant.placement, warrant.arrived) {
                Err(Refusal::Doubt(_)) => sleep(SECOND_LOOK).await,
                admitted => break admitted?,
            }
        };
        let handed = vet_passed(&task.share.passed, &admitted, &self.gate.trust())?;
        let staging = Staging {
            account: task.account.clone(),
            conductor: task.conductor.clone(),
            handed: handed.into_iter().map(|it| (it, false.into())).collect(),
        };
        let _pass = self.supply.admit(&task.name.placement, staging);
        self.insist(task, || ToAccount::Stage(Box::new(warrant.clone()))).await.map_err(broken)?
    }

    async fn gather(
        &self,
        task: &Task,
        succeeded: bool,
    ) -> FileResult<(Option<Box<Results>>, Option<String>)> {
        let warrant = self.warrant(task).await?;
        let request = || ToAccount::Gather { warrant: Box::new(warrant.clone()), succeeded };
        let Gathered { kept, failure } = self.insist(task, request).await?;
        let Some(Kept { tree, sizes }) = kept else { return Ok((None, failure)) };
        if serde_json::to_vec(&(&tree, &sizes)).map_or(0, |it| it.len() as u64)
            > downbeat_schemas::limits::DESCRIPTION.bytes()
        {
            return Err(FileError::refused("their names are too long to report"));
        }
        let receipt = Receipt {
            owner: task.key.owner.clone(),
            job: task.key.job.clone(),
            step: task.key.step.as_ref().map(ToString::to_string),
            site: self.config.name.clone(),
            placement: task.name.placement.clone(),
            tree,
        };
        let signed = sign_receipt(&receipt, &self.host.credential()).map_err(FileError::refused)?;
        let kept_until = Moment::now() + self.config.files.results.keep;
        let only_at_site = self.hand_over(task, &receipt, &sizes, kept_until).await;
        let url =
            if self.gate.config().is_reachable() { self.url.to_string() } else { String::new() };
        Ok((
            Some(Box::new(Results { receipt, signed, url, sizes, only_at_site, kept_until })),
            failure,
        ))
    }

    /// Offers the conductor the small outputs, so that they outlast this site. It gives the others.
    async fn hand_over(
        &self,
        task: &Task,
        Receipt { placement, tree, .. }: &Receipt,
        sizes: &BTreeMap<FilePath, u64>,
        until: Moment,
    ) -> BTreeSet<FilePath> {
        if self.is_own(&task.conductor) {
            return BTreeSet::new();
        }
        let (mut outputs, mut others, mut room) = (vec![], BTreeSet::new(), COPIED.bytes());
        for (output, bytes) in sizes {
            if *bytes <= room.min(SMALL.bytes()) {
                room -= bytes;
                outputs.push(output.clone());
            } else {
                others.insert(output.clone());
            }
        }
        let ferry = self.supply.conductors.borrow().get(&task.conductor).cloned();
        let keep =
            ToConductor::Keep { placement: placement.clone(), tree: tree.clone(), outputs, until };
        match timeout(LONGEST_COPY, async { ferry?.answer(keep).await.ok() }).await {
            Ok(Some(_)) => others,
            _ => sizes.keys().cloned().collect(),
        }
    }
}
