//! An array's allocation: leases on their way to its nodes, and tallies on their way back.

use downbeat_schemas::agent::ToAgent;
use downbeat_schemas::array::{Lease, Tally};
use downbeat_schemas::link::Report;

use super::verdict::bounded;
use super::{Action, Part, Step};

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

    pub(super) fn take_tally(&mut self, index: u32, mut tally: Tally, step: &mut Step) {
        let Some(node) = self.nodes.get_mut(&index) else { return };
        let settled = node.holding.get_or_insert_default().settle(&tally);
        let unused = |(attempt, tasks)| Action::Unused { attempt, tasks };
        step.actions.extend(settled.returned.into_iter().map(unused));
        tally.failed.iter_mut().for_each(|it| it.outcome = bounded(it.outcome.clone()));
        step.report(Report::Tally(Box::new(Tally { node: index, ..tally })));
    }
}
