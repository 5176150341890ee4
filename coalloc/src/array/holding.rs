//! The tasks that one node has. Its site and its conductor each keep this account.

use std::collections::BTreeMap;

use downbeat_schemas::Outcome;
use downbeat_schemas::array::{Lease, Tally, Tasks};
use serde::{Deserialize, Serialize};

/// Tasks, by the attempt that each is on. No set is empty.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct ByAttempt(BTreeMap<u32, Tasks>);

impl ByAttempt {
    pub fn add(&mut self, attempt: u32, tasks: &Tasks) {
        if !tasks.is_empty() {
            self.0.entry(attempt).or_default().extend(tasks.runs());
        }
    }

    pub fn count(&self) -> u32 {
        self.0.values().map(Tasks::count).sum()
    }

    pub fn latest(&self) -> Option<u32> {
        self.0.keys().last().copied()
    }

    /// Up to `most` of those on the latest attempt, so that retries do not pile up.
    pub fn take_next(&mut self, most: u32) -> Option<(u32, Tasks)> {
        let (attempt, mut tasks) = self.0.pop_last()?;
        let next = tasks.take_first(most, Tally::MOST_RUNS);
        self.0.extend((!tasks.is_empty()).then_some((attempt, tasks)));
        Some((attempt, next))
    }

    pub fn take_all(&mut self) -> BTreeMap<u32, Tasks> {
        std::mem::take(&mut self.0)
    }

    pub fn take(&mut self, wanted: &Tasks) -> Vec<(u32, Tasks)> {
        let taken = self.0.iter_mut().map(|(attempt, tasks)| (*attempt, tasks.take(wanted)));
        let taken = taken.filter(|(_, tasks)| !tasks.is_empty()).collect();
        self.0.retain(|_, tasks| !tasks.is_empty());
        taken
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Holding {
    pub held: ByAttempt,
    /// Of the last lease.
    pub serial: u32,
    /// The last lease, until the node shows that it has it.
    pub on_its_way: Option<Lease>,
    /// The node has made its last tally.
    pub is_closed: bool,
}

/// What a tally says of tasks that the node really had, each with their attempt.
#[derive(Default)]
pub(crate) struct Settled {
    pub succeeded: Vec<(u32, Tasks)>,
    pub failed: Vec<(u32, Tasks, Outcome)>,
    pub returned: Vec<(u32, Tasks)>,
}

impl Holding {
    pub fn lend(&mut self, lease: &Lease) {
        self.held.add(lease.attempt, &lease.tasks);
        (self.serial, self.on_its_way) = (lease.serial, Some(lease.clone()));
    }

    pub fn settle(&mut self, tally: &Tally) -> Settled {
        let mut settled = Settled::default();
        if std::mem::replace(&mut self.is_closed, true) {
            return settled;
        }
        self.is_closed = tally.is_last;
        self.on_its_way.take_if(|lease| lease.serial <= tally.taken);
        settled.succeeded = self.held.take(&tally.succeeded);
        for failure in &tally.failed {
            let failed = self.held.take(&failure.tasks).into_iter();
            settled.failed.extend(failed.map(|(it, tasks)| (it, tasks, failure.outcome.clone())));
        }
        settled.returned = self.held.take(&tally.returned);
        if let Some(too_late) = self.on_its_way.take_if(|_| tally.is_last) {
            settled.returned.extend(self.held.take(&too_late.tasks));
        }
        settled
    }
}
