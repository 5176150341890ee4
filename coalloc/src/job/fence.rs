//! Joins what the parts' MPI ranks publish, once all of them have reached the same fence.

use downbeat_schemas::limits;
use downbeat_schemas::link::{Fence, Instruction};

use super::{Job, Phase, Step, Verdict};

impl Job {
    pub(super) fn pass_fence(&mut self, step: &mut Step) {
        let world =
            || self.members.iter().filter(|it| it.is_in_world()).filter_map(|it| it.part.as_ref());
        let Some(round) = world().find_map(|part| Some(part.fence.as_ref()?.round)) else { return };
        if self.phase != Phase::Granted {
            return;
        }
        if let Some(gone) = world().find(|part| part.fence.is_none() && part.ended.is_some()) {
            let reason =
                format!("the part at {} ended while other MPI ranks wait for it", gone.site);
            return self.stop(Verdict::failed(reason), step);
        }
        if world().any(|part| part.fence.is_none()) {
            return;
        }
        let parts = self.members.iter_mut().filter_map(|member| member.part.as_mut());
        let puts =
            parts.filter_map(|part| part.fence.take()).flat_map(|fence| fence.puts).collect();
        let fence = Fence { round, puts };
        if !fence.is_within_limit() {
            return self.stop(
                Verdict::failed(format!("its MPI ranks published over {} at once", limits::FENCE)),
                step,
            );
        }
        self.awaited().for_each(|(_, part)| step.tell(part, Instruction::Fence(fence.clone())));
        self.fence = Some(fence.into());
    }
}
