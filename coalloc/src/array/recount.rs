//! An array's accounts, made anew from what its sites remember.

use downbeat_schemas::array::{Attempted, Tasks};
use downbeat_schemas::{Outcome, SiteName};

use super::{Action, Fault, Sweep};

impl Sweep {
    /// Allocations so far.
    pub fn opened(&self) -> u32 {
        self.opened
    }

    /// For a new machine: goes on after `opened` allocations, in which this has happened.
    pub fn recount(
        &mut self,
        opened: u32,
        mut history: Vec<(&SiteName, Attempted)>,
    ) -> Vec<Action> {
        self.opened = opened;
        history.sort_by_key(|(_, it)| it.attempt);
        let mut actions = vec![];
        for (site, Attempted { attempt, tasks, outcome }) in history {
            let mut open = Tasks::default();
            self.pending.take(&tasks).iter().for_each(|(_, tasks)| open.extend(tasks.runs()));
            match outcome {
                _ if open.is_empty() => {}
                Outcome::Succeeded => self.done += open.count(),
                failure => actions.extend(self.fail(attempt, open, site, &Fault::of(&failure))),
            }
        }
        actions
    }
}
