//! A site runs each attempt of each task at most once, whatever its conductor leases.

use downbeat_coalloc::part::{Action, Event};
use downbeat_schemas::array::Lease;
use downbeat_schemas::{Outcome, PlacementId};
use downbeat_store::{AttemptKey, Change, TaskChange};

use super::Site;
use super::commit::Round;
use super::placing::unreadable;
use crate::admission::Refusal;

impl Site {
    pub(super) async fn vet_lease(&mut self, id: &PlacementId, lease: Lease) -> Event {
        let record = self.parts.get(id).map(|entry| &entry.record);
        let Some(record) = record.filter(|it| it.part.takes(&lease)) else { return Event::Tick };
        if !record.array.as_ref().is_some_and(|extent| extent.covers(&lease)) {
            let what = format!("a lease of attempt {} of these tasks", lease.attempt);
            return Event::Stop(Refusal::BeyondMandate(what).into());
        }
        // The node gives the lease back when it closes, for want of work.
        if !lease.tasks.is_empty() && self.around.gate.check_bans(&record.key.owner).is_err() {
            return Event::Tick;
        }
        let key = AttemptKey { attempt: lease.attempt, ..record.key.clone() };
        match self.use_up(key, &lease).await {
            Ok(()) => Event::Lease(lease),
            Err(outcome) => Event::Stop(outcome),
        }
    }

    pub(super) fn store_unused_tasks(&self, round: &mut Round) {
        for (id, action) in &round.actions {
            if let Action::Unused { attempt, tasks } = action
                && let Some(entry) = self.parts.get(id)
            {
                let key = AttemptKey { attempt: *attempt, ..entry.record.key.clone() };
                let unused = |run| Change::Tasks(TaskChange::Unused(key.clone(), run));
                round.changes.extend(tasks.runs().map(unused));
            }
        }
    }

    async fn use_up(&mut self, key: AttemptKey, lease: &Lease) -> Result<(), Outcome> {
        let this_round = self.round.leased.entry(key.clone()).or_default();
        let is_repeated = !this_round.take(&lease.tasks).is_empty();
        this_round.extend(lease.tasks.runs());
        if is_repeated
            || self.around.store.has_used(&key, &lease.tasks).await.map_err(unreadable)?
        {
            return Err(Refusal::ReplayedTask { attempt: key.attempt }.into());
        }
        let used = |run| Change::Tasks(TaskChange::Used(key.clone(), run));
        self.round.changes.extend(lease.tasks.runs().map(used));
        Ok(())
    }
}
