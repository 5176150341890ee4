//! Lays out what runs and what waits, for drawing.

use downbeat_schemas::{Moment, SiteName};
use serde::{Deserialize, Serialize};

use super::Stage;
use crate::board::When;
use crate::line::Lines;
use crate::state::State;

/// One part's place in the schedule. A start in the future, and every end, is an expectation.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Booked<K> {
    pub job: K,
    pub part: usize,
    pub site: SiteName,
    pub width: u32,
    pub stage: Stage,
    pub start: Moment,
    pub end: Moment,
}

pub fn schedule<K: Clone>(
    state: &State,
    lines: &Lines,
    waiting: usize,
    keys: &[K],
) -> Vec<Booked<K>> {
    let (mut board, mut booked) = (state.base.clone(), Vec::new());
    let now = board.now;
    let mut add = |job: usize, part: usize, site: usize, start, end| {
        let record = &state.jobs[job].parts[part];
        let (job, site) = (keys[job].clone(), state.sites[site].name.clone());
        let (width, stage) = (record.width, Stage::of(record.phase));
        booked.push(Booked { job, part, site, width, stage, start, end });
    };
    for (index, site) in state.sites.iter().enumerate() {
        for hold in site.holds() {
            let start = hold.started.unwrap_or(now + hold.remaining_wait(now));
            add(hold.job, hold.part, index, start, site.expected_end(hold, start, now));
        }
    }
    let lines = lines.in_order();
    let mut jobs: Vec<_> =
        lines.iter().flat_map(|(_, line)| line.entries().values().take(waiting)).collect();
    jobs.sort_by_key(|entry| {
        let record = &state.jobs[entry.job];
        (record.planned.is_none(), record.planned, record.rank)
    });
    for entry in jobs.into_iter().take(waiting) {
        let Some(slot) = board.seek(&state.sites, &state.jobs[entry.job], When::Soonest) else {
            continue;
        };
        board.book(&state.sites, &slot);
        for (part, seat) in slot.seats.iter().enumerate() {
            add(entry.job, part, seat.site, slot.expected, slot.expected + seat.length);
        }
    }
    booked.sort_by_key(|booked| booked.start);
    booked
}
