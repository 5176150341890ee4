//! `plan`: orders the most pressing jobs so that their waits cost least, and starts those that the
//! order puts first.

use super::backfill::fill_gaps;
use super::overdue::patience;
use super::pass::Pass;
use super::search::{self, Stake};
use crate::board::When;
use crate::line::{Entry, Line};
use crate::record::Record;
use crate::site::SiteSet;

/// The jobs that are planned. The others only fill gaps.
const WINDOW: usize = 16;
/// Fewer are planned if their parts have more candidates than this in all.
const WINDOW_EFFORT: usize = 2000;
/// Of those, the ones chosen for their age alone.
const ELDERS: usize = 3;
/// Like jobs of one user that contend for the window.
const ALIKE: u8 = 3;
/// What a second of waiting costs any job, in units of slowdown.
const WAIT_COST: f64 = 0.016;
/// How much of that cost is waived for the heaviest users.
const FAIRNESS: f64 = 0.3;
/// What a second costs on top for a one-core job at the end of the planner's patience.
const AGE_COST: f64 = 0.24;
/// That grows with this power of the width, as a wide job is the more easily passed over.
const AGE_WIDTH: f64 = 0.3;
/// A plan is made again unprompted at most this often within one span of patience.
const RETHINKS: u32 = 120;

/// The cost of a second's wait for each core-second that a new job needs. The highest tend to go
/// first.
pub fn merit(job: &Record) -> f64 {
    (job.estimate.urgency + WAIT_COST) / job.work().max(1e-6)
}

pub fn run(pass: &mut Pass, line: &Line) {
    let openings = pass.openings();
    if openings.is_empty() {
        return;
    }
    // A job that shares no site with one that might start has no bearing on this step.
    let hopeful = line.classes().filter(|class| class.fits(&openings));
    let Some(at_stake) = hopeful.map(|class| class.reach).reduce(SiteSet::and) else { return };
    let contenders = pass.contenders(line, at_stake, ALIKE, |class| class.kind.into());
    let mut stakes = stakes(pass, &contenders);
    let elders = ELDERS.min(stakes.len());
    let by_merit = |a: &Stake, b: &Stake| b.merit.total_cmp(&a.merit);
    stakes[elders..].sort_by(by_merit);
    let mut effort = 0;
    let affordable = stakes.iter().take(WINDOW).take_while(|stake| {
        let before = effort;
        effort += pass.state.jobs[stake.entry.job].effort();
        before < WINDOW_EFFORT
    });
    let window = affordable.count();
    let others: Vec<Entry> = stakes.drain(window..).map(|it| it.entry).collect();
    stakes.sort_by(by_merit);
    if stakes.iter().any(|stake| stake.entry.class.fits(&openings)) {
        search::improve(pass, &mut stakes);
    }
    for Stake { entry: Entry { job, .. }, .. } in stakes {
        let Some(slot) = pass.seek(job, When::Soonest) else { continue };
        pass.state.jobs[job].planned = Some(slot.expected);
        // A job that is refused its start keeps its cores, unless a firm booking may be the cause.
        if slot.expected > pass.now || !pass.start(job, &slot) && pass.firm.is_none() {
            pass.book(&slot);
        }
    }
    fill_gaps(pass, others.iter());
    if contenders.len() < line.entries().len() {
        fill_gaps(pass, line.walk());
    }
    // Cores are being kept for a start that rests on a prediction. If that fails, think again.
    let openings = pass.openings();
    if contenders.iter().any(|entry| entry.class.fits(&openings) && pass.is_waiting(entry.job))
        && let Some(next) = pass.board.next_change(&pass.state.sites)
    {
        pass.wake_at(next.max(pass.now + patience(pass.state) / RETHINKS));
    }
}

fn stakes(pass: &mut Pass, contenders: &[Entry]) -> Vec<Stake> {
    let (state, now) = (&mut *pass.state, pass.now);
    contenders.iter().for_each(|entry| state.revise(entry.job, now));
    let patience = patience(state).secs_f64();
    let lowest = contenders.iter().map(|entry| state.jobs[entry.job].priority).min().unwrap_or(0);
    let stake = |entry: &Entry| {
        let job = &state.jobs[entry.job];
        let points = job.priority.abs_diff(lowest);
        let age = (now - job.shape.submitted + state.config.ageing * points).secs_f64();
        let wait_cost = WAIT_COST * (1.0 - FAIRNESS * state.burden(job, now));
        let weight = (job.estimate.urgency + wait_cost) * (1.0 + f64::from(points));
        let cores = f64::from(job.shape.cores);
        let ageing = AGE_COST * cores.powf(AGE_WIDTH) / patience;
        let merit = (weight + ageing * age) * cores.sqrt() / job.work().max(1e-6);
        Stake { entry: *entry, weight, age, ageing, merit }
    };
    contenders.iter().map(stake).collect()
}
