//! The safety net: one poll at a time for each account, whatever the number of its jobs.

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;

use downbeat_coalloc::part::{Event, Part};
use downbeat_schemas::batch::{BatchError, BatchJob, BatchState};
use downbeat_schemas::{Moment, PlacementId, Span};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::{Input, Site};
use crate::worker::{Reply, Request};

/// The least time between two polls, however urgent.
const SHORTEST_GAP: Span = Span::from_secs(1);
const LONGEST_GAP: Span = Span::from_minutes(5);
/// A batch system spends at most one part in this many of its time on our polls.
const DUTY: u32 = 4;
const CALLS_AT_ONCE: usize = 16;

/// One account's dealings with the batch system.
pub(super) struct Poller {
    tracked: HashSet<PlacementId>,
    is_urgent: bool,
    in_flight: bool,
    last_began: Moment,
    last_took: Span,
    failures: u32,
    submissions: Arc<Semaphore>,
    /// Those whose submissions wait for that.
    pub unsent: VecDeque<PlacementId>,
    /// Apart from submissions, so that a cancel never waits behind a backlog of them.
    pub other_calls: Arc<Semaphore>,
}

impl Default for Poller {
    fn default() -> Self {
        Self {
            tracked: HashSet::new(),
            is_urgent: false,
            in_flight: false,
            last_began: Moment::EPOCH,
            last_took: Span::ZERO,
            failures: 0,
            submissions: Arc::new(Semaphore::new(CALLS_AT_ONCE)),
            unsent: VecDeque::new(),
            other_calls: Arc::new(Semaphore::new(CALLS_AT_ONCE)),
        }
    }
}

impl Poller {
    pub fn track(&mut self, id: &PlacementId, part: &Part) {
        match part.batch_id() {
            Some(_) if self.tracked.contains(id) => {}
            Some(_) => drop(self.tracked.insert(id.clone())),
            None => drop(self.tracked.remove(id)),
        }
    }

    pub fn hurry(&mut self) {
        self.is_urgent = true;
    }

    pub fn next_submission(&mut self) -> Option<(PlacementId, OwnedSemaphorePermit)> {
        self.unsent.front()?;
        let turn = self.submissions.clone().try_acquire_owned().ok()?;
        Some((self.unsent.pop_front()?, turn))
    }

    fn due(&self, interval: Span, now: Moment) -> Option<Moment> {
        let usual = if self.is_urgent { SHORTEST_GAP.min(interval) } else { interval };
        let gap = (usual * (1 << self.failures.min(8))).min(LONGEST_GAP.max(usual));
        let due = self.last_began + gap.max(self.last_took * DUTY);
        // A poll that began in the future means that the clock was set back.
        (!self.in_flight && !self.tracked.is_empty()).then_some(if self.last_began > now {
            now
        } else {
            due
        })
    }
}

impl Site {
    /// Returns when the next one is due.
    pub(super) fn start_polls(&mut self) -> Option<Moment> {
        let (now, interval) = (Moment::now(), self.around.config.poll_interval());
        for (account, poller) in &mut self.pollers {
            if poller.due(interval, now).is_none_or(|due| due > now) {
                continue;
            }
            (poller.in_flight, poller.is_urgent, poller.last_began) = (true, false, now);
            let tracked = poller.tracked.iter();
            let jobs: Vec<BatchJob> =
                tracked.filter_map(|id| self.parts.get(id)?.record.batch_job()).collect();
            let (around, inbox, account) =
                (self.around.clone(), self.inbox.clone(), account.clone());
            tokio::spawn(async move {
                let ids: Vec<PlacementId> =
                    jobs.iter().map(|job| job.tag.placement().clone()).collect();
                let states =
                    match around.workers.call(account.as_deref(), Request::Poll(jobs)).await {
                        Ok(Ok(Reply::Polled(states))) => Ok((ids, states)),
                        Ok(Err(error)) => Err(Some(error)),
                        Ok(Ok(_)) | Err(_) => Err(None),
                    };
                let _ = inbox.send(Input::Polled { account, states }).await;
            });
        }
        self.pollers.values().filter_map(|poller| poller.due(interval, now)).min()
    }

    /// A poll that failed changes no part.
    pub(super) fn take_poll(
        &mut self,
        account: &Option<String>,
        states: Result<(Vec<PlacementId>, Vec<BatchState>), Option<BatchError>>,
    ) {
        let Some(poller) = self.pollers.get_mut(account) else { return };
        (poller.in_flight, poller.last_took) = (false, Moment::now() - poller.last_began);
        poller.failures = if states.is_ok() { 0 } else { poller.failures.saturating_add(1) };
        match states {
            Ok((ids, states)) => {
                self.load.polled(true);
                ids.iter().zip(states).for_each(|(id, state)| self.step(id, Event::Polled(state)));
            }
            Err(Some(error)) => {
                tracing::warn!(account, %error, "a poll failed");
                self.load.polled(false);
            }
            Err(None) => tracing::warn!(account, "the account's worker did not answer a poll"),
        }
    }
}

#[cfg(test)]
mod tests {
    use downbeat_schemas::Ticket;

    use super::*;

    const INTERVAL: Span = Span::from_secs(15);

    fn gap(change: impl FnOnce(&mut Poller)) -> Option<Span> {
        let mut poller = Poller::default();
        poller.tracked.insert(PlacementId { ticket: Ticket::from_random([1; 16]), serial: 1 });
        change(&mut poller);
        poller.due(INTERVAL, Moment::EPOCH).map(|due| due - Moment::EPOCH)
    }

    #[test]
    fn polls_slow_down_when_the_batch_system_does() {
        assert_eq!(gap(|_| {}), Some(INTERVAL));
        assert_eq!(gap(Poller::hurry), Some(SHORTEST_GAP));
        assert_eq!(
            gap(|it| (it.is_urgent, it.last_took) = (true, Span::from_secs(10))),
            Some(Span::from_secs(40))
        );
        assert_eq!(gap(|it| it.failures = 2), Some(Span::from_secs(60)));
        assert_eq!(gap(|it| it.failures = 99), Some(LONGEST_GAP));
    }

    #[test]
    fn no_poll_starts_beside_another_or_for_nothing() {
        assert_eq!(gap(|it| it.in_flight = true), None);
        assert_eq!(gap(|it| it.tracked.clear()), None);
    }
}
