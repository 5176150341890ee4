//! What GRAM's job manager is to its client: one task for each contact.
//!
//! It waits for the commit, stages in, hands the job to the conductor, passes on its states and
//! output, stages out, and tidies up. Any step can be repeated, so after a restart it begins again.

mod callbacks;
mod following;
mod record;
mod states;
mod tools;

use std::future::pending;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use downbeat_identity::{Credential, Peer};
use downbeat_schemas::gram::{Code, Failure, Message, Standing, State};
use downbeat_schemas::{JobId, Moment};
use downbeat_store::Change;
pub(super) use record::{Commit, Record};
pub(super) use states::refusal;
use tokio::sync::{Mutex, watch};
use tokio::time::sleep;

use super::Door;
use super::plan::Work;
use crate::worker::errands::{Answer, Chore, Deed, Errand};

pub(super) const TOPIC: &str = "gram";
/// What has been told is stored this much later, by when a short job needs no record any more.
const SAVE_AFTER: Duration = Duration::from_millis(250);

pub(super) struct Manager {
    pub door: Arc<Door>,
    pub id: JobId,
    record: watch::Sender<Record>,
    is_unsaved: AtomicBool,
    /// Held while the record or the proxy is written, so that neither comes back once it is gone.
    kept: Mutex<Kept>,
}

#[derive(PartialEq, Eq)]
enum Kept {
    ProxyAndRecord,
    Record,
    Nothing,
}

impl Manager {
    /// From now on its contact answers.
    pub fn enlist(door: &Arc<Door>, record: Record) -> Arc<Self> {
        let manager = Arc::new(Self {
            door: door.clone(),
            id: record.id.clone(),
            record: watch::Sender::new(record),
            is_unsaved: true.into(),
            kept: Mutex::new(Kept::ProxyAndRecord),
        });
        door.managers.lock().insert(manager.id.clone(), manager.clone());
        manager
    }

    pub fn receipt(&self) -> Message {
        self.read(|Record { contact, plan, .. }| {
            let waiting = plan.two_phase.map(|_| {
                Code::AWAITING_COMMIT.because("the job manager is waiting for a commit signal")
            });
            Message::receipt(Some(contact), waiting.as_ref())
        })
    }

    pub async fn run(self: Arc<Self>) {
        tokio::select! {
            () = self.see_through() => {}
            () = self.keep_saving() => {}
            () = self.watch_proxy() => {}
        }
        self.retire().await;
    }

    async fn see_through(&self) {
        if self.read(|it| it.end.is_none()) {
            let end = self.work().await.map_or_else(Standing::from, |()| State::Done.into());
            self.change(|record| {
                // Whoever never committed to the start will not to the end.
                let is_awaited = record.plan.two_phase.is_some() && record.commit == Commit::None;
                let by = Moment::now() + record.plan.expiration;
                record.commit = if is_awaited { Commit::End { by } } else { Commit::None };
                record.end = Some(end);
            });
            if self.read(|it| it.commit != Commit::None) {
                let _ = self.save().await;
            }
        }
        self.clean_up().await;
        self.announce().await;
        self.forget(self.read(|it| it.plan.keeps_output)).await;
        self.committed().await;
    }

    async fn work(&self) -> Result<(), Failure> {
        self.unless_cancelled_first(async {
            self.committed().await.then_some(()).ok_or(Code::COMMIT_TIMED_OUT.into())
        })
        .await?;
        if self.read(|it| it.plan.two_phase.is_some()) {
            // A job must not run while its record says that it may still be dropped.
            self.save().await?;
        }
        match self.read(|it| it.plan.work.clone()) {
            Work::Run(description) => self.run_job(*description).await,
            Work::Tool(tool) => self.unless_cancelled_first(self.stand_in_for(tool)).await,
        }
    }

    /// Waits for the signal that is due, if one is. False if it is late.
    async fn committed(&self) -> bool {
        loop {
            let commit = self.read(|it| it.commit);
            let (Commit::Start { by } | Commit::End { by }) = commit else { return true };
            tokio::select! {
                () = self.until(|it| it.commit != commit) => {}
                () = sleep((by - Moment::now()).duration()) => return false,
            }
        }
    }

    /// Work that is ready at once is not cancelled.
    async fn unless_cancelled_first(
        &self,
        work: impl Future<Output = Result<(), Failure>>,
    ) -> Result<(), Failure> {
        tokio::select! {
            biased;
            done = work => done,
            () = self.until(|it| it.is_cancelled) => Err(Code::CANCELLED.into()),
        }
    }

    /// For a job that was never acknowledged.
    pub async fn abandon(&self) {
        self.change(|record| record.state = State::Unsubmitted);
        self.clean_up().await;
        self.forget(false).await;
        self.retire().await;
    }

    /// Files that are named for deletion stay if the job was never committed.
    async fn clean_up(&self) {
        let (chores, state) = self.read(|it| (it.plan.clean_up.clone(), it.state));
        for chore in chores {
            if state != State::Unsubmitted || chore.is_of_scratch() {
                let _ = self.have_done(vec![chore]).await;
            }
        }
        // Later files of the same names are not this job's.
        self.change(|record| record.plan.clean_up.clear());
    }

    /// Deletes the proxy, and whatever else is in the job's own directory.
    async fn forget(&self, keeps_output: bool) {
        let mut kept = self.kept.lock().await;
        let chore = Chore::new(Deed::Forget { keeps_output }, Code::IO);
        if let Err(Failure { detail, .. }) = self.insist(vec![chore]).await {
            tracing::warn!(job = %self.id, detail, "cannot delete a GRAM job's files");
        }
        *kept = Kept::Record;
    }

    async fn retire(&self) {
        self.door.managers.lock().remove(&self.id);
        *self.kept.lock().await = Kept::Nothing;
        let removal = Change::NoteRemoved { topic: TOPIC, name: self.id.to_string() };
        let _ = self.door.store.insist(&[removal]).await;
    }

    pub async fn replace_proxy(&self, proxy: &Credential) -> Result<(), Failure> {
        let kept = self.kept.lock().await;
        if *kept == Kept::ProxyAndRecord {
            self.have_done(vec![Chore::keep(proxy)?]).await?;
            self.change(|record| record.proxy_expires = proxy.expires());
        }
        drop(kept);
        self.save().await
    }

    pub fn peer(&self) -> Peer {
        self.read(|Record { owner, groups, proxy_expires, .. }| Peer {
            groups: groups.clone(),
            ..Peer::new(owner.clone(), *proxy_expires)
        })
    }

    pub fn read<T>(&self, read: impl FnOnce(&Record) -> T) -> T {
        read(&self.record.borrow())
    }

    /// It is saved soon, or by [`Self::save`].
    pub fn change(&self, change: impl FnOnce(&mut Record)) {
        self.record.send_modify(|record| {
            change(record);
            self.is_unsaved.store(true, Ordering::SeqCst);
        });
    }

    async fn until(&self, is_so: impl FnMut(&Record) -> bool) {
        if self.record.subscribe().wait_for(is_so).await.is_err() {
            pending().await
        }
    }

    pub async fn save(&self) -> Result<(), Failure> {
        let kept = self.kept.lock().await;
        if *kept == Kept::Nothing || !self.is_unsaved.swap(false, Ordering::SeqCst) {
            return Ok(());
        }
        let saving = async {
            let (name, record) = (self.id.to_string(), self.read(downbeat_store::Record::of)?);
            self.door.store.commit(&[Change::Note { topic: TOPIC, name, record }]).await
        };
        saving.await.map_err(|error| {
            tracing::error!(job = %self.id, %error, "cannot store a GRAM job");
            self.is_unsaved.store(true, Ordering::SeqCst);
            Code::CANNOT_STORE.into()
        })
    }

    async fn keep_saving(&self) {
        let mut changes = self.record.subscribe();
        while changes.changed().await.is_ok() {
            sleep(SAVE_AFTER).await;
            let _ = self.save().await;
        }
    }

    pub async fn have_done(&self, chores: Vec<Chore>) -> Result<Answer, Failure> {
        let account = self.read(|it| it.account.clone());
        self.door.send(account.as_deref(), Errand::Chores(self.id.clone(), chores)).await
    }

    /// Tries again for a minute, while the worker or the client is out of reach.
    async fn insist(&self, chores: Vec<Chore>) -> Result<Answer, Failure> {
        for seconds in [1, 4, 15, 40] {
            match self.have_done(chores.clone()).await {
                Err(failure) if failure.code == Code::UNREACHABLE => {
                    sleep(Duration::from_secs(seconds)).await
                }
                done => return done,
            }
        }
        self.have_done(chores).await
    }
}
