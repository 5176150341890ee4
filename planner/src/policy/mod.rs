//! One planning step: each line's policy, then moves, then work for busy sites' queues.

mod backfill;
mod conservative;
mod late_binding;
mod overdue;
mod pass;
mod plan;
mod search;

use downbeat_schemas::Moment;
use pass::Pass;
pub use pass::{Decision, Veto};
pub use plan::merit;

use crate::Policy;
use crate::index::JobIndex;
use crate::line::Lines;
use crate::state::State;

/// Decides what to place, and when to look again. The sites must have been surveyed. `fresh` jobs
/// are looked at however long the lines are. Placed jobs are left in their lines.
pub fn decide(
    state: &mut State,
    lines: &Lines,
    fresh: &[JobIndex],
    veto: Veto,
) -> (Vec<Decision>, Option<Moment>) {
    let mut pass = Pass::new(state, veto);
    let lines = lines.in_order();
    overdue::protect(&mut pass, &lines);
    for &(policy, line) in &lines {
        match policy {
            Policy::Fifo => backfill::fifo(&mut pass, line),
            Policy::Easy => backfill::easy(&mut pass, line),
            Policy::Conservative => conservative::run(&mut pass, line),
            Policy::FairShare => backfill::fair_share(&mut pass, line),
            Policy::Plan => plan::run(&mut pass, line),
        }
    }
    backfill::latecomers(&mut pass, fresh);
    late_binding::move_the_stuck(&mut pass);
    late_binding::queue_at_busy_sites(&mut pass, &lines);
    pass.finish()
}
