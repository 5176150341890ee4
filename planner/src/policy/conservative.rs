//! `conservative`: every job is booked, and a booking only ever moves forward.

use std::collections::{BTreeMap, BTreeSet};

use super::backfill::fill_gaps;
use super::pass::Pass;
use crate::board::When;
use crate::index::JobIndex;
use crate::line::Line;
use crate::record::Slot;

/// The jobs that are booked, over the sites that they could use. Those behind only fill gaps.
const DEPTH: usize = 2048;

pub fn run(pass: &mut Pass, line: &Line) {
    let jobs = front(pass, line);
    restore(pass, &jobs);
    if std::mem::take(&mut pass.state.loosened) {
        jobs.iter().for_each(|&job| advance(pass, job));
    }
    let mut due = Vec::new();
    for &job in &jobs {
        if pass.state.jobs[job].booking.is_none() {
            let Some(slot) = pass.seek(job, When::Soonest) else { continue };
            promise(pass, job, slot);
        }
        match &pass.state.jobs[job].booking {
            Some((slot, _)) if slot.start > pass.now => pass.wake_at(slot.start),
            Some((slot, serial)) if slot.expected <= pass.now => {
                due.push((*serial, job, slot.clone()))
            }
            _ => {}
        }
    }
    due.sort_by_key(|(serial, ..)| *serial);
    for (_, job, slot) in due {
        pass.lift(&slot);
        if !pass.start(job, &slot) {
            pass.book(&slot);
        }
    }
    if jobs.len() < line.entries().len() {
        fill_gaps(pass, line.walk());
    }
}

fn front(pass: &mut Pass, line: &Line) -> Vec<JobIndex> {
    let (open, mut jobs, mut depth) = (pass.open_sites(), Vec::new(), 0);
    let mut walk = line.walk();
    pass.state.ledger.next_round();
    while depth < DEPTH
        && let Some(job) = pass.next_eligible(&mut walk, open)
    {
        jobs.push(job);
        depth += pass.state.jobs[job].effort();
    }
    jobs
}

/// Puts earlier steps' bookings on the board. Those at a site that can no longer keep them are
/// dropped, to be made again in order.
fn restore(pass: &mut Pass, jobs: &[JobIndex]) {
    let mut changes = BTreeMap::<_, Vec<_>>::new();
    for &job in jobs {
        let Some((slot, _)) = &mut pass.state.jobs[job].booking else { continue };
        slot.start = slot.start.max(pass.now);
        for seat in &slot.seats {
            let width = i64::from(seat.width);
            let there = changes.entry(seat.site).or_default();
            there.extend([(slot.start, -width), (slot.start + seat.length, width)]);
        }
    }
    let mut broken = BTreeSet::new();
    for (index, changes) in changes {
        let sites = &pass.state.sites;
        let (site, profile) = (&sites[index], pass.board.profile_mut(sites, index));
        profile.shift(changes);
        // Nothing can be promised where other people queue, or where jobs fail.
        if profile.is_overbooked()
            || site.is_contested()
            || !site.is_open(pass.now)
            || site.health.next_change(pass.now).is_some()
        {
            broken.insert(index);
        }
    }
    if !broken.is_empty() {
        for &job in jobs {
            let is_lost =
                |(slot, _): &mut (Slot, _)| slot.seats.iter().any(|it| broken.contains(&it.site));
            if let Some((slot, _)) = pass.state.jobs[job].booking.take_if(is_lost) {
                pass.lift(&slot);
            }
        }
    }
}

/// Moves a booking to an earlier slot, if there is one.
fn advance(pass: &mut Pass, job: JobIndex) {
    let record = &pass.state.jobs[job];
    let Some((old, _)) = &record.booking else { return };
    if record.effort() == 1 {
        // With one site, there is no need to lift the booking to see that it stays.
        let seat = old.seats[0];
        let profile = pass.board.profile(&pass.state.sites, seat.site);
        if profile.earliest_between(pass.now, old.start, seat.width, seat.length).is_none() {
            return;
        }
    }
    let old = old.clone();
    pass.lift(&old);
    match pass.seek(job, When::Soonest).filter(|new| new.expected < old.expected) {
        Some(new) => promise(pass, job, new),
        None => pass.book(&old),
    }
}

fn promise(pass: &mut Pass, job: JobIndex, slot: Slot) {
    pass.book(&slot);
    let serial = pass.state.next_serial();
    let record = &mut pass.state.jobs[job];
    (record.planned, record.booking) = (Some(slot.start), Some((slot, serial)));
}
