//! Carries a part's call to its account's worker, and the answer back.

use std::sync::Arc;

use downbeat_coalloc::part::{Answer, Call, Event};
use downbeat_schemas::PlacementId;
use downbeat_schemas::batch::{BatchError, BatchJob, Tag};
use downbeat_schemas::link::{Placement, Share};
use downbeat_store::{Store, StoreError};
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, ready};
use tokio::sync::OwnedSemaphorePermit;

use super::{Input, PartRecord, Site, Surroundings};
use crate::worker::{Reply, Request, Submission};

impl Site {
    pub(super) fn start_call(&mut self, id: &PlacementId, call: Call) {
        let Some(record) = self.parts.get(id).map(|entry| &entry.record) else { return };
        if let Some(answer) = self.turns.answer_for_fork(record, &call) {
            let (inbox, placement) = (self.inbox.clone(), id.clone());
            let events = vec![Event::Answered(answer)];
            return drop(tokio::spawn(async move {
                inbox.send(Input::Answered { placement, events }).await.is_ok()
            }));
        }
        let poller = self.pollers.entry(record.caller(&self.around.config)).or_default();
        if call != Call::Submit {
            let turn = poller.other_calls.clone().acquire_owned();
            return self.call(id, call, turn.map(Result::ok));
        }
        poller.unsent.push_back(id.clone());
        if let Some((id, turn)) = poller.next_submission() {
            self.call(&id, Call::Submit, ready(Some(turn)));
        }
    }

    /// Thousands may be waiting, so a submission gets its task only when its turn has come.
    pub(super) fn start_submissions(&mut self) {
        let pollers = self.pollers.values_mut();
        let due = pollers.flat_map(|poller| std::iter::from_fn(|| poller.next_submission()));
        for (id, turn) in due.collect::<Vec<_>>() {
            self.call(&id, Call::Submit, ready(Some(turn)));
        }
    }

    fn call(
        &self,
        id: &PlacementId,
        call: Call,
        turn: impl Future<Output = Option<OwnedSemaphorePermit>> + Send + 'static,
    ) {
        let Some(record) = self.parts.get(id).map(|entry| &entry.record) else { return };
        let (around, inbox) = (self.around.clone(), self.inbox.clone());
        let (placement, account) = (id.clone(), record.caller(&around.config));
        let request = request(&around, record, &call);
        tokio::spawn(async move {
            if matches!(call, Call::Collect) {
                around.backlog.room_for(&placement).await;
            }
            let turn = turn.await;
            // What is not begun now is taken up by the next start.
            let _busy = around.oversight.traffic.busy();
            if around.oversight.traffic.is_stopping() {
                return;
            }
            let reply = async {
                let reply = around.workers.call(account.as_deref(), request.await?).await;
                reply.unwrap_or_else(|silence| Err(BatchError::Unknown(silence.to_string())))
            };
            let reply = reply
                .await
                .inspect_err(|error| tracing::info!(%placement, ?call, %error, "not done"));
            // Before the answer, which has the site look for the next.
            drop(turn);
            let _ = inbox.send(Input::Answered { placement, events: events(call, reply) }).await;
        });
    }
}

fn request(
    around: &Arc<Surroundings>,
    record: &PartRecord,
    call: &Call,
) -> BoxFuture<'static, Result<Request, BatchError>> {
    let (tag, since, name) = (Tag::new(record.id.clone()), record.arrived, record.name());
    let request = match call {
        Call::Find if record.part.window().is_some() => Request::FindReservation(tag),
        Call::Act(id, _) if record.part.window().is_some() => {
            Request::Unreserve(BatchJob { tag, id: id.clone(), since })
        }
        Call::Find => Request::Find { tag, since },
        Call::Act(id, action) => Request::Act(BatchJob { tag, id: id.clone(), since }, *action),
        Call::Collect => Request::Collect(name, record.part.journal_positions()),
        Call::Clean => Request::Clean(name),
        Call::Submit => {
            let (around, share) = (around.clone(), record.share.clone());
            let (sender, booking, secret) =
                (record.conductor.clone(), (*record.booking).clone(), record.secret.clone());
            let slots = record.slots.as_deref().map(|(_, slots)| slots.clone());
            return Box::pin(async move {
                let placement = stored_placement(&around.store, &name.placement, share).await;
                let placement = placement.map_err(|error| BatchError::Retry(error.to_string()))?;
                let gatekeeper = around.contact.clone();
                let submission = Submission {
                    name,
                    sender,
                    placement,
                    arrived: since,
                    booking,
                    slots,
                    gatekeeper,
                    secret,
                };
                Ok(Request::Submit(Box::new(submission)))
            });
        }
    };
    ready(Ok(request)).boxed()
}

pub(super) async fn stored_placement(
    store: &Store,
    id: &PlacementId,
    share: Share,
) -> Result<Placement, StoreError> {
    let envelope = store.part_envelope(id).await?;
    let envelope =
        envelope.ok_or_else(|| StoreError::Corrupt(format!("placement {id} has no envelope")))?;
    Ok(Placement { envelope, share })
}

fn events(call: Call, reply: Result<Reply, BatchError>) -> Vec<Event> {
    let failure = |reply: Result<Reply, BatchError>| {
        reply
            .err()
            .unwrap_or_else(|| BatchError::Unknown("the worker answered another question".into()))
    };
    let answer = match (call, reply) {
        (Call::Submit, Ok(Reply::Submitted(id))) => Answer::Submitted(Ok(id)),
        (Call::Submit, Ok(Reply::Busy(earliest))) => Answer::Busy(earliest),
        (Call::Submit, other) => Answer::Submitted(Err(failure(other))),
        (Call::Find, Ok(Reply::Found(id))) => Answer::Found(Ok(id)),
        (Call::Find, other) => Answer::Found(Err(failure(other))),
        (Call::Act(_, action), reply) => Answer::Acted(action, reply.map(drop)),
        (Call::Collect, Ok(Reply::Collected { entries, log })) => {
            let done = Event::Answered(Answer::Collected { more: !entries.is_empty(), log });
            let entries = entries.into_iter().map(|(node, entry)| Event::Journal(node, entry));
            return entries.chain([done]).collect();
        }
        (Call::Clean, Ok(_)) => Answer::Cleaned,
        (Call::Collect | Call::Clean, _) => Answer::Failed,
    };
    vec![Event::Answered(answer)]
}
