//! Deals with sites where other people queue too: holding a job until such a site shows free cores
//! could mean holding it for ever. So jobs queue there, and move when another site can start them.

use downbeat_schemas::Span;

use super::pass::Pass;
use crate::Policy;
use crate::board::When;
use crate::index::JobIndex;
use crate::line::{Entry, Line, Skim};
use crate::record::{Record, Slot};
use crate::site::Site;

/// The waiting jobs that one step considers for sites' queues.
const LOOK_AHEAD: usize = 64;

pub fn move_the_stuck(pass: &mut Pass) {
    if pass.state.movable.is_empty() || pass.openings().is_empty() {
        return;
    }
    pass.rest();
    let (now, movable) = (pass.now, pass.state.movable.iter());
    let due: Vec<_> = movable.take_while(|(from, _)| *from <= now).map(|(_, job)| *job).collect();
    for job in due {
        if pass.is_spent() {
            break;
        }
        pass.spend(pass.state.jobs[job].effort());
        if let Some(slot) = better_slot(pass, job) {
            pass.start(job, &slot);
        }
    }
}

/// A start now at other sites, if the job would then finish sooner. A silent site keeps its jobs.
fn better_slot(pass: &Pass, job: JobIndex) -> Option<Slot> {
    let (sites, record) = (&pass.state.sites, &pass.state.jobs[job]);
    let here: Vec<_> = record.parts.iter().map(|part| part.phase.site()).collect::<Option<_>>()?;
    if here.iter().any(|&site| !sites[site].reachable) {
        return None;
    }
    let elsewhere = |site| !here.contains(&site) && !pass.closed.contains(&site);
    let slot = pass.board.seek_among(sites, record, When::Now, elsewhere)?;
    let remaining = sites[here[0]].hold_of(job, 0)?.remaining_wait(pass.now);
    let there = slot.seats.iter().map(|seat| seat.site);
    let stay = remaining + duration(sites, record, here.iter().copied())?;
    (duration(sites, record, there)? < stay).then_some(slot)
}

fn duration(sites: &[Site], job: &Record, at: impl Iterator<Item = usize>) -> Option<Span> {
    let run = |site: usize| sites[site].run_time(job.estimate.run, job.shape.limit);
    job.parts.iter().zip(at).map(|(part, site)| part.choice(site).delay + run(site)).max()
}

/// Sends each of the first jobs to the queue of its best site, unless that is one that we have to
/// ourselves, where it can as well wait here. Going down the line in order also keeps jobs of
/// several parts in one order at all sites.
pub fn queue_at_busy_sites(pass: &mut Pass, lines: &[(Policy, &Line)]) {
    let now = pass.now;
    let mut open = pass.state.sites.takers(now);
    if open.is_empty() {
        return;
    }
    pass.rest();
    pass.closed.clear();
    // The policies' bookings go, and the jobs behind them are booked again below.
    pass.state.survey(pass.board.basis, now);
    pass.board.clone_from(&pass.state.base);
    for (_, line) in lines {
        pass.state.ledger.next_round();
        let (mut walk, mut looked_at) = (line.walk(), 0);
        // Users who have filled the queues of these sites. Their other jobs hide nobody.
        let mut sated = vec![];
        while !open.is_empty()
            && looked_at < LOOK_AHEAD
            && !pass.is_spent()
            && let Some(Entry { job, class }) = walk.next_wanted(|it| {
                pass.is_eligible(it, open) && !sated.contains(&(it.user, it.reach))
            })
        {
            if !pass.is_waiting(job) {
                continue;
            }
            looked_at += 1;
            pass.spend(pass.state.jobs[job].effort());
            let (sites, record) = (&pass.state.sites, &pass.state.jobs[job]);
            let takes = |it: usize| {
                sites[it].takes_queueing_from(Some(class.user), now) || !sites[it].is_contested()
            };
            let allowed = |it: usize| !pass.closed.contains(&it) && takes(it);
            let Some(slot) = pass.board.seek_among(sites, record, When::Soonest, allowed) else {
                if !record.choices().any(|it| takes(it.site)) {
                    sated.push((class.user, class.reach));
                }
                continue;
            };
            let (busy, ours): (Vec<_>, Vec<_>) =
                slot.seats.iter().copied().partition(|seat| sites[seat.site].is_contested());
            // A busy site may never show free cores, so only the job's other sites must have them.
            let ours = Slot { start: now, expected: now, seats: ours.into() };
            let is_ready =
                !busy.is_empty() && (slot.start == now || pass.board.has_room(sites, &ours));
            if !is_ready {
                pass.book(&slot);
            } else if pass.place(job, &slot) {
                if slot.start > now {
                    pass.book(&ours);
                }
                open = pass.state.sites.takers(now);
            } else {
                // Held back by a cap or by another job's parts: nobody behind it gets in first.
                pass.closed.extend(busy.iter().map(|seat| seat.site));
            }
        }
    }
}
