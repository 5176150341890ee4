//! Numbers the changes to jobs, and wakes those who follow all of an owner's jobs.

use std::collections::HashMap;

use downbeat_schemas::Subject;
use downbeat_schemas::link::Epoch;
use tokio::sync::watch;

/// Each run of a server numbers from a block of its own, so numbers never go back.
const CHANGES_PER_EPOCH: u64 = 1 << 40;

pub(crate) struct Bulletin {
    last_change: u64,
    followers: HashMap<Subject, watch::Sender<()>>,
}

impl Bulletin {
    pub(super) fn new(epoch: &Epoch) -> Self {
        let last_change = epoch.number.saturating_mul(CHANGES_PER_EPOCH);
        Self { last_change, followers: HashMap::new() }
    }

    pub(super) fn next_change(&mut self) -> u64 {
        self.last_change += 1;
        self.last_change
    }

    /// The last change so far, and what tells of later ones.
    pub fn follow(&mut self, owner: Subject) -> (u64, watch::Receiver<()>) {
        self.followers.retain(|_, sender| !sender.is_closed());
        let sender = self.followers.entry(owner).or_insert_with(|| watch::Sender::new(()));
        (self.last_change, sender.subscribe())
    }

    pub(super) fn announce(&self, owner: &Subject) {
        if let Some(sender) = self.followers.get(owner) {
            sender.send_replace(());
        }
    }
}
