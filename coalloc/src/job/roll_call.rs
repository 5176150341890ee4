//! A grant is final, and a part that it does not reach in time spoils the attempt. A site or an agent
//! may have been stopped or cut off long before its link is given up. So when some check-in is old,
//! the parts are asked once more, by a probe with no targets. Until all have answered, waiting is free.

use downbeat_schemas::Span;
use downbeat_schemas::link::{Instruction, Probe};

use super::{Job, Placed, Role, Step};

/// How old a sign of life may be, beyond the slowest link. It doubles with each roll call, so that
/// parts which are all there start in the end, however slowly they answer.
const FRESH: Span = Span::from_millis(100);

impl Job {
    /// Calls the roll if it cannot tell.
    pub(super) fn all_are_still_there(&mut self, step: &mut Step) -> bool {
        let membership = self.membership;
        let round_trips = || self.live_parts().filter_map(|part| part.touch.present);
        let touches = || self.awaited().map(|(_, part)| &part.touch);
        if round_trips().count() < 2 {
            return true;
        }
        if touches().any(|touch| touch.called == Some(membership)) {
            return false;
        }
        let calls = touches().map(|touch| touch.calls).max().unwrap_or_default();
        let oldest = round_trips().max().unwrap_or_default() + FRESH * (1 << calls.min(20));
        if touches().all(|touch| step.now - touch.seen <= oldest) {
            return true;
        }
        // All of them, since the others' check-ins age meanwhile.
        let awaited = self.members.iter_mut().filter(|member| member.role != Role::Outside);
        let is_live = |part: &&mut Placed| part.ended.is_none();
        for part in awaited.filter_map(|member| member.part.as_mut().filter(is_live)) {
            (part.touch.called, part.touch.calls) = (Some(membership), calls.saturating_add(1));
            step.tell(part, Instruction::Probe(Probe { membership, targets: vec![] }));
        }
        false
    }
}
