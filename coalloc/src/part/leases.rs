//! An array's allocation: leases on their way to its nodes, and tallies on their way back.

use downbeat_schemas::Outcome;
use downbeat_schemas::agent::ToAgent;
use downbeat_schemas::array::{Attempted, Lease, Tally, Tasks};
use downbeat_schemas::link::Report;

use super::{Action, Part, Step, bounded};

impl Part {
    /// Whether it is the next lease for a node that may yet run it. Others are repeats, or too late.
    pub fn takes(&self, lease: &Lease) -> bool {
        let holding = self.nodes.get(&lease.node).and_then(|node| node.holding.as_ref());
        self.ended.is_none()
            && holding.is_some_and(|it| {
                !it.is_closed && it.on_its_way.is_none() && lease.serial > it.serial
            })
    }

    pub(super) fn lend(&mut self, lease: Lease, step: &mut Step) {
        if !self.takes(&lease) {
            return;
        }
        let Some(node) = self.nodes.get_mut(&lease.node) else { return };
        node.holding.get_or_insert_default().lend(&lease);
        step.tell(lease.node, ToAgent::Lease(lease));
    }

    /// The tasks of which no node has told the end. They are taken to share the part's own.
    pub fn unfinished_tasks(&self) -> impl Iterator<Item = Attempted> {
        let outcome = self.ending().map(|it| &it.outcome).filter(|it| **it != Outcome::Succeeded);
        let outcome = outcome.cloned().unwrap_or_else(|| Outcome::Lost {
            detail: "its allocation did not account for it".into(),
        });
        let holdings = self.nodes.values().filter_map(|node| node.holding.as_ref());
        let held = holdings.flat_map(|holding| holding.held.clone().take_all());
        held.map(move |(attempt, tasks)| Attempted { attempt, tasks, outcome: outcome.clone() })
    }

    pub(super) fn take_tally(&mut self, index: u32, mut tally: Tally, step: &mut Step) {
        let Some(node) = self.nodes.get_mut(&index) else { return };
        tally.failed.iter_mut().for_each(|it| it.outcome = bounded(it.outcome.clone()));
        let settled = node.holding.get_or_insert_default().settle(&tally);
        let unused = |(attempt, tasks)| Action::Unused { attempt, tasks };
        step.actions.extend(settled.returned.into_iter().map(unused));
        let succeeded = |(attempt, tasks): (u32, Tasks)| (attempt, tasks, Outcome::Succeeded);
        let ended = settled.succeeded.into_iter().map(succeeded).chain(settled.failed);
        let attempted = |(attempt, tasks, outcome)| Attempted { attempt, tasks, outcome };
        step.actions.extend(ended.map(attempted).map(Action::Attempted));
        step.report(Report::Tally(Box::new(Tally { node: index, ..tally })));
    }
}
