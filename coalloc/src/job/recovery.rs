//! A job that was read from a backup stands still, until its sites' traces bring it up to date.

use downbeat_schemas::link::{Instruction, Report, Trace};
use downbeat_schemas::{JobState, Moment, SiteName};

use super::member::{Granted, Leaver, Sending};
use super::{Action, Choice, Heard, Job, Member, Order, Phase, Placed, Step, Verdict};

/// A trace, and the site that gave it.
pub type Testimony = (SiteName, Trace);

impl Job {
    pub fn doubt(&mut self) {
        self.is_in_doubt = !self.has_ended();
    }

    pub fn is_in_doubt(&self) -> bool {
        self.is_in_doubt
    }

    /// Ends the doubt. `traces` are all that its sites have under its ticket.
    pub fn catch_up(&mut self, traces: &[Testimony], now: Moment) -> Vec<Action> {
        self.is_in_doubt = false;
        if self.phase == Phase::Delegating {
            return vec![];
        }
        let used = || traces.iter().filter(|(_, it)| it.is_used);
        let attempt = used().map(|(_, it)| it.attempt).max().filter(|it| *it >= self.attempt);
        let ran: Vec<&Testimony> = used().filter(|(_, it)| Some(it.attempt) == attempt).collect();
        let last = traces.iter().map(|(_, it)| it.placement.serial).max().unwrap_or(0);
        let was_placed_anew = last > self.placements;
        self.placements = self.placements.max(last);
        let mut actions = self.step(now, |job, step| {
            let is_ours = |(site, it): &Testimony| job.listens_to(site, it.placement.serial);
            let has_lost_a_part = traces.iter().any(|it| is_ours(it) && it.1.ended.is_some());
            match attempt {
                _ if job.has_ended() => {}
                Some(_) if !job.is_unstarted() && !was_placed_anew => job.grant_again(&ran),
                Some(attempt) => job.start_over_from(attempt, &ran, step),
                None if job.is_with_sites() && (was_placed_anew || has_lost_a_part) => {
                    job.wait_again(None, step)
                }
                None => {}
            }
            job.drop_strays(traces, step);
        });
        let mut by_end: Vec<&Testimony> = traces.iter().collect();
        by_end.sort_by_key(|(_, it)| it.ended.as_ref().map(|(at, _)| *at));
        for heard in by_end.into_iter().flat_map(reports) {
            if self.listens_to(&heard.site, heard.serial) {
                actions.extend(self.step(now, |job, step| job.hear(heard, step)));
            }
        }
        actions
    }

    /// A part outside the barrier may have got its grant after the others.
    fn grant_again(&mut self, ran: &[&Testimony]) {
        for part in self.members.iter_mut().filter_map(|member| member.part.as_mut()) {
            if ran.iter().any(|(site, it)| *site == part.site && it.placement.serial == part.serial)
            {
                part.granted.get_or_insert(Granted { at: None });
            }
        }
    }

    /// Takes the parts that `ran` for its own, in place of those that it knew.
    fn start_over_from(&mut self, attempt: u32, ran: &[&Testimony], step: &mut Step) {
        let had_run = |member: &Member, part: &Placed| {
            let is_it = |it: &Trace| it.subjob == member.name && it.placement.serial == part.serial;
            ran.iter().any(|(site, it)| *site == part.site && is_it(it))
        };
        let mut bookings = vec![];
        for member in &mut self.members {
            if member.part.as_ref().is_some_and(|part| had_run(member, part)) {
                bookings.extend(member.part.take().map(|it| (it.serial, it.reservation)));
            }
        }
        self.wait_again(None, step);
        let mut is_whole = true;
        for member in std::mem::take(&mut self.members) {
            let pieces = ran.iter().filter(|(_, it)| it.subjob == member.name);
            let count: u64 = pieces.clone().map(|(_, it)| u64::from(it.count)).sum();
            is_whole &= count == u64::from(member.count) || !self.is_vital(&member);
            if count == 0 {
                let dropped = Some("it did not start".into());
                self.members.push(Member { dropped, ..member.clone() });
            }
            for (site, Trace { placement, count, .. }) in pieces {
                let sending = Sending::Sent { revision: self.terms.revision };
                let choice = Choice::new(site.clone(), *count, false);
                let mut part = Placed::new(placement.serial, choice, sending);
                (part.queued, part.granted) = (Some(step.now), Some(Granted { at: None }));
                let booking = bookings.iter().find(|(serial, _)| *serial == part.serial);
                part.reservation = booking.and_then(|(_, reservation)| *reservation);
                self.members.push(Member { count: *count, part: Some(part), ..member.clone() });
            }
        }
        (self.attempt, self.phase, self.paused) = (attempt, Phase::Granted, false);
        if !is_whole {
            let why = "its server was restored from a backup, and only some parts are known to have started";
            self.stop(Verdict::last(JobState::Lost, Some(why.into()), None), step);
        }
    }

    /// Stops what sites still hold for it, and it has no use for.
    fn drop_strays(&mut self, traces: &[Testimony], step: &mut Step) {
        for (site, trace) in traces.iter().filter(|(_, it)| it.ended.is_none()) {
            let serial = trace.placement.serial;
            let is_leaving = self.leaving.iter().any(|it| it.serial == serial && it.site == *site);
            if !is_leaving && !self.listens_to(site, serial) {
                step.order(site, serial, Order::Other(Instruction::Stop));
                self.leaving.push(Leaver { serial, site: site.clone() });
            }
        }
    }
}

/// What a site has reported of a part, as far as that still matters.
fn reports((site, trace): &Testimony) -> impl Iterator<Item = Heard> {
    let Trace { started, results, ended, .. } = trace.clone();
    let reports = [
        started.map(|at| (at, Report::Started)),
        started.zip(results).map(|(at, results)| (at, Report::Results(results))),
        ended.map(|(at, ending)| (at, Report::Ended(ending))),
    ];
    let serial = trace.placement.serial;
    let heard =
        move |(at, report)| Heard { site: site.clone(), serial, at, report, round_trip: None };
    reports.into_iter().flatten().map(heard)
}
