//! Rounds in which every node has its say before the conductor hears: probes, and MPI fences.

use downbeat_schemas::agent::ToAgent;
use downbeat_schemas::link::{Fence, Probe, Report};
use downbeat_schemas::{Outcome, limits};

use super::{Part, Step, clipped};

impl Part {
    pub(super) fn probe(&mut self, probe: Probe, step: &mut Step) {
        if self.waits_at_barrier() {
            self.probing = Some(probe.membership);
            self.nodes.values_mut().for_each(|node| node.has_probed = false);
            self.broadcast(&ToAgent::Probe(probe), step);
        }
    }

    pub(super) fn take_probed(
        &mut self,
        index: u32,
        membership: u32,
        failure: Option<String>,
        step: &mut Step,
    ) {
        if self.probing != Some(membership) {
            return;
        }
        self.nodes.entry(index).and_modify(|node| node.has_probed = true);
        if failure.is_some() || self.nodes.values().all(|node| node.has_probed) {
            self.probing = None;
            step.report(Report::Probed { membership, failure: failure.map(clipped) });
        }
    }

    pub(super) fn reach_fence(&mut self, index: u32, fence: Fence, step: &mut Step) {
        self.nodes.entry(index).and_modify(|node| node.fence = Some(fence));
        self.gather_fence(step);
    }

    pub(super) fn gather_fence(&mut self, step: &mut Step) {
        let Some(round) = self.nodes.values().find_map(|node| Some(node.fence.as_ref()?.round))
        else {
            return;
        };
        let fail = |detail| Outcome::CannotStart { detail, code: 1 };
        if self.nodes.values().any(|node| node.fence.is_none() && node.ended.is_some()) {
            return self.stop(
                fail("one node's ranks ended while other MPI ranks wait for them".into()),
                false,
                step,
            );
        }
        if self.nodes.values().any(|node| node.fence.is_none()) {
            return;
        }
        let puts = self
            .nodes
            .values_mut()
            .filter_map(|node| node.fence.take())
            .flat_map(|it| it.puts)
            .collect();
        let fence = Fence { round, puts };
        match fence.is_within_limit() {
            true => step.report(Report::Fence(fence)),
            false => self.stop(
                fail(format!("its MPI ranks published over {} at once", limits::FENCE)),
                false,
                step,
            ),
        }
    }

    pub(super) fn pass_fence(&mut self, fence: Fence, step: &mut Step) {
        if self.grant.is_some() && self.fence.as_ref().is_none_or(|last| last.round < fence.round) {
            self.broadcast(&ToAgent::Fence(fence.clone()), step);
            self.fence = Some(fence.into());
        }
    }
}
