//! What conductors ask of the site.

use std::collections::HashMap;
use std::sync::Arc;

use downbeat_api::admin::AuditEntry;
use downbeat_coalloc::part::Event;
use downbeat_identity::recheck_envelope;
use downbeat_schemas::link::{Cursor, Epoch, Instruction, Report};
use downbeat_schemas::{Ending, Moment, Outcome, PlacementId, SiteView, Subject};
use downbeat_store::{Change, Record, Store, StoreError};
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use super::{Site, Surroundings};
use crate::admission::{Admitted, Refusal};

const FOLLOWERS_TOPIC: &str = "conductor";

/// For a `Place`: when it was judged, and how.
pub(super) type Admission = Option<(Moment, Result<Box<Admitted>, Refusal>)>;

/// A conductor that follows this site, or once did.
#[derive(Serialize, Deserialize)]
pub(super) struct Follower {
    subject: Subject,
    epoch: Epoch,
    /// The number of its newest report.
    sequence: u64,
    #[serde(skip)]
    acknowledged: Option<u64>,
    #[serde(skip)]
    feed: watch::Sender<Feed>,
    /// Of the load that its view shows.
    #[serde(skip)]
    version: u64,
}

/// What a conductor's connection may send, as of the last commit.
#[derive(Clone, Default)]
pub(super) struct Feed {
    pub link: u64,
    pub sequence: u64,
    pub view: Arc<SiteView>,
}

impl Follower {
    pub async fn load_all(store: &Store) -> Result<HashMap<Subject, Self>, StoreError> {
        let followers: Vec<Self> = store.notes(FOLLOWERS_TOPIC).await?;
        Ok(followers.into_iter().map(|follower| (follower.subject.clone(), follower)).collect())
    }

    pub fn link(&self) -> u64 {
        self.feed.borrow().link
    }

    pub fn acknowledge(&mut self, sequence: u64) {
        self.acknowledged = Some(sequence.min(self.sequence));
    }

    pub fn next_sequence(&mut self) -> u64 {
        self.sequence = self.sequence.saturating_add(1);
        self.sequence
    }

    /// An acknowledgement is worth no commit of its own, so it waits for this.
    pub fn changes(&mut self) -> Result<impl Iterator<Item = Change>, StoreError> {
        let conductor = self.subject.clone();
        let note = Change::Note {
            topic: FOLLOWERS_TOPIC,
            name: conductor.to_string(),
            record: Record::of(self)?,
        };
        let dropped =
            self.acknowledged.take().map(|sequence| Change::Acknowledged { conductor, sequence });
        Ok(dropped.into_iter().chain([note]))
    }

    /// `view` is asked for only if the load that this conductor may see has changed.
    pub fn publish(&mut self, version: u64, view: impl FnOnce() -> Option<SiteView>) {
        let view = (std::mem::replace(&mut self.version, version) != version).then(view).flatten();
        self.feed.send_if_modified(|feed| {
            let view =
                view.filter(|view| *view != *feed.view).map(|view| feed.view = Arc::new(view));
            std::mem::replace(&mut feed.sequence, self.sequence) != self.sequence || view.is_some()
        });
    }
}

impl Surroundings {
    pub(super) fn judge(&self, conductor: &Subject, instruction: &Instruction) -> Admission {
        let (Instruction::Place(placement), now) = (instruction, Moment::now()) else {
            return None;
        };
        Some((now, self.gate.admit_start(conductor, placement, now).map(Box::new)))
    }
}

impl Site {
    pub(super) fn welcome(
        &mut self,
        conductor: Subject,
        link: u64,
        epoch: Epoch,
        cursor: Option<Cursor>,
    ) -> Result<watch::Receiver<Feed>, String> {
        let view = Arc::new(self.load.view(&self.around.config, &conductor, &[])?);
        let follower = self.followers.entry(conductor.clone()).or_insert_with(|| Follower {
            subject: conductor.clone(),
            epoch: epoch.clone(),
            sequence: 0,
            acknowledged: None,
            feed: watch::Sender::default(),
            version: 0,
        });
        if follower.epoch.supersedes(&epoch) {
            return Err("it has heard from a newer run of this broker".into());
        }
        follower.epoch = epoch;
        // Should our store have gone back in time, new reports must not pass for old ones.
        follower.sequence = follower.sequence.max(cursor.map_or(0, |cursor| cursor.sequence));
        follower.feed.send_replace(Feed { link, sequence: follower.sequence, view });
        self.round.changed_followers.insert(conductor);
        Ok(follower.feed.subscribe())
    }

    pub(super) async fn obey(
        &mut self,
        conductor: Subject,
        id: PlacementId,
        instruction: Instruction,
        admission: Admission,
    ) {
        if matches!(admission, Some((_, Err(Refusal::Doubt(_)))))
            || self.is_in_doubt(&conductor, &id)
        {
            return self.put_off(conductor, id, instruction);
        }
        let is_theirs = self.parts.get(&id).is_some_and(|it| it.record.conductor == conductor);
        let is_held = self.parts.get(&id).is_some_and(|it| it.record.is_held);
        let event = match (instruction, is_theirs) {
            (Instruction::Place(_), true) | (Instruction::Signal(_), false) => return,
            (Instruction::Place(placement), false) => {
                let Some((arrived, admitted)) = admission else { return };
                let room = admitted.as_ref().map_or(Some(Ok(())), |it| self.room_for(&it.owner));
                let Some(room) = room else {
                    return self.put_off(conductor, id, Instruction::Place(placement));
                };
                let (admitted, envelope) =
                    (room.and(admitted.map_err(Outcome::from)), placement.envelope.clone());
                let placed =
                    async { self.place(&conductor, &id, placement, arrived, *admitted?).await };
                if let Err(outcome) = placed.await {
                    tracing::info!(placement = %id, %conductor, %outcome, "not admitted");
                    let signed =
                        recheck_envelope(&envelope, &self.around.gate.trust(), arrived, arrived);
                    self.round.audit.push(AuditEntry {
                        identity: signed.ok().map(|it| it.owner),
                        job: envelope.unverified_mandate().ok().map(|mandate| mandate.job),
                        placement: Some(id.to_string()),
                        via: Some(conductor.clone()),
                        detail: Some(outcome.to_string()),
                        ..AuditEntry::now("refused")
                    });
                    self.report_unknown(conductor, id, Ending { outcome, ran: false });
                }
                return;
            }
            (Instruction::Stop, false) => {
                return self.report_unknown(
                    conductor,
                    id,
                    Ending { outcome: Outcome::Stopped, ran: true },
                );
            }
            // If it has merely settled, the report of that is ahead of this one.
            (_, false) => {
                let outcome = Outcome::Lost { detail: "the site has no record of it".into() };
                return self.report_unknown(conductor, id, Ending { outcome, ran: true });
            }
            (Instruction::Start(_), true) if is_held => {
                Event::Stop(Outcome::Refused { detail: "the site's admin holds this job".into() })
            }
            (Instruction::Start(grant), true) => match self.vet_start(&id, grant.clone()).await {
                Event::Stop(Outcome::SiteFailure { .. }) => {
                    return self.put_off(conductor, id, Instruction::Start(grant));
                }
                event => event,
            },
            (Instruction::Lease(lease), true) => self.vet_lease(&id, lease).await,
            (Instruction::Confirm, true) => Event::Confirm,
            (Instruction::Commit, true) => Event::Commit,
            (Instruction::Press(presses), true) => {
                self.parts
                    .get(&id)
                    .into_iter()
                    .for_each(|it| self.contention.press(&id, &it.record.share, presses));
                Event::Tick
            }
            (Instruction::Probe(probe), true) => Event::Probe(probe),
            (Instruction::Fence(fence), true) => Event::Fence(fence),
            (Instruction::Pause(paused), true) => Event::Pause(paused || is_held),
            (Instruction::Signal(signal), true) => Event::Signal(signal),
            (Instruction::Stop, true) => Event::Stop(Outcome::Stopped),
        };
        self.step(&id, event);
    }

    fn report_unknown(&mut self, conductor: Subject, id: PlacementId, ending: Ending) {
        self.round.loose_reports.push((conductor, id, Report::Ended(ending)));
    }
}
