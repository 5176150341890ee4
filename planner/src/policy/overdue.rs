//! Keeps predictions from starving anybody: a job that might otherwise wait too long is booked by
//! limits, which no wrong prediction can upset.

use downbeat_schemas::Span;

use super::pass::Pass;
use crate::board::{Board, When};
use crate::index::JobIndex;
use crate::line::{Line, Skim};
use crate::record::Slot;
use crate::site::Basis;
use crate::state::State;
use crate::{Policy, seconds};

/// Patience is this many typical run times, within the bounds below, which are in seconds.
const PATIENCE: u32 = 100;
const LEAST_PATIENCE: i64 = 10;
const MOST_PATIENCE: i64 = 340_000;
/// The jobs at the front of the line that are watched.
const WATCHED: usize = 6;
/// The part of the patience for which a job is left to the plan, however long others' limits are.
const GRACE: f64 = 0.6;

/// The longest that any job should wait.
pub fn patience(state: &State) -> Span {
    let [least, most] = [LEAST_PATIENCE, MOST_PATIENCE].map(Span::from_secs);
    (state.predictor.typical_run() * PATIENCE).clamp(least, most)
}

pub fn protect(pass: &mut Pass, lines: &[(Policy, &Line)]) {
    let openings = pass.openings();
    let has_room = |(_, line): &(Policy, &Line)| line.classes().any(|it| it.fits(&openings));
    if pass.board.basis == Basis::Limits
        || openings.is_empty()
        || (pass.state.movable.is_empty() && !lines.iter().any(has_room))
    {
        return;
    }
    let (now, patience) = (pass.now, patience(pass.state));
    let mut watched = first_in_line(pass, lines);
    let State { sites, jobs, .. } = &*pass.state;
    let grace = seconds(patience.secs_f64() * GRACE);
    let is_old = |&job: &JobIndex| now >= jobs[job].shape.submitted + grace;
    let Some(last) = watched.iter().rposition(is_old) else { return };
    watched.truncate(last + 1);

    let mut firm = Board::firm(now);
    let book = |job: JobIndex| {
        let slot = firm.seek(sites, &jobs[job], When::Soonest)?;
        firm.book(sites, &slot);
        Some((job, slot))
    };
    let mut booked: Vec<_> = watched.into_iter().filter_map(book).collect();
    // Only a job that could be too late needs its booking, and so do those that outrank it.
    let is_safe =
        |(job, slot): &mut (JobIndex, Slot)| slot.start < jobs[*job].shape.submitted + patience;
    while let Some((_, slot)) = booked.pop_if(is_safe) {
        firm.lift(sites, &slot);
    }
    for (job, slot) in booked.iter().filter(|(_, slot)| slot.expected == now) {
        pass.place(*job, slot);
    }
    pass.firm = (!booked.is_empty()).then_some(firm);
}

fn first_in_line(pass: &mut Pass, lines: &[(Policy, &Line)]) -> Vec<JobIndex> {
    let (open, mut first) = (pass.open_sites(), Vec::new());
    for (_, line) in lines {
        pass.state.ledger.next_round();
        let mut walk = line.walk();
        let eligible = std::iter::from_fn(|| walk.next_wanted(|it| pass.is_eligible(it, open)));
        first.extend(eligible.take(WATCHED).map(|entry| entry.job));
    }
    first.sort_by_key(|&job| pass.state.jobs[job].rank);
    first.truncate(WATCHED);
    first
}
