//! Which of an array's tasks a node starts, how many it asks for, and when it reports. No I/O, and
//! no clock: moments count from the agent's start.

use downbeat_schemas::array::{Failure, Lease, Tally, Tasks};
use downbeat_schemas::{Moment, Outcome, Span};

/// The work to keep in hand, so that no slot waits for a round trip.
const HORIZON: Span = Span::from_millis(600);
const MOST_IN_HAND: u32 = Tally::MOST_RUNS as u32;
/// Tasks that have waited this long have turned out slow, and are better off elsewhere.
const STALE: Span = Span::from_secs(3);
/// How long a result waits for others to share its line, and its commits.
const GATHERING: Span = Span::from_millis(200);
/// How long cores are held for a conductor that leases nothing.
const PATIENCE: Span = Span::from_secs(60);

pub struct Backlog {
    width: u32,
    waiting: Tasks,
    running: u32,
    /// The last moment at which a task still gets its whole walltime.
    last_start: Moment,
    began: Moment,
    /// When the last lease came or, with nothing left to do, the last task ended.
    since: Moment,
    /// What recent tasks took, and how many bear that out.
    pace: Option<(Span, u32)>,
    has_results: bool,
    has_asked: bool,
    is_closing: bool,
    /// All that is to be said, and when at the latest.
    tally: Tally,
    due: Option<Moment>,
}

impl Backlog {
    pub fn new(slots: u32, last_start: Moment, now: Moment) -> Self {
        Self {
            width: slots,
            waiting: Tasks::default(),
            running: 0,
            last_start,
            began: now,
            since: now,
            pace: None,
            has_results: false,
            has_asked: false,
            is_closing: false,
            tally: Tally { slots, ..Tally::default() },
            due: None,
        }
    }

    pub fn take(&mut self, lease: &Lease, now: Moment) {
        if lease.serial > self.tally.taken {
            (self.tally.taken, self.width) = (lease.serial, lease.width.min(self.tally.slots));
            (self.since, self.has_asked) = (now, false);
            self.is_closing |= lease.tasks.is_empty();
            self.waiting.extend(lease.tasks.runs());
        }
    }

    /// The first round starts in any case: a queue's limit may leave no time to spare.
    fn is_in_time(&self, now: Moment) -> bool {
        now <= self.last_start || (!self.has_results && now - self.began <= PATIENCE)
    }

    pub fn start_next(&mut self, now: Moment) -> Option<u32> {
        let may_start = self.is_in_time(now) && !self.is_closing && self.running < self.width;
        let task = may_start.then(|| self.waiting.pop_first())??;
        self.running += 1;
        Some(task)
    }

    pub fn finish(&mut self, task: u32, outcome: Outcome, took: Span, now: Moment) {
        (self.running, self.has_results) = (self.running.saturating_sub(1), true);
        let (mean, count) = self.pace.unwrap_or((took, 0));
        self.pace = Some((mean * 7 / 8 + took / 8, count.saturating_add(1)));
        let failed = &mut self.tally.failed;
        match failed.iter_mut().find(|failure| failure.outcome == outcome) {
            _ if outcome == Outcome::Succeeded => self.tally.succeeded.insert(task..task + 1),
            Some(failure) => failure.tasks.insert(task..task + 1),
            None => failed.push(Failure { tasks: (task..task + 1).into(), outcome }),
        }
        self.due.get_or_insert(now + GATHERING);
        if self.is_idle() {
            (self.since, self.due) = (now, Some(now));
        }
    }

    /// What should be said now. Call it after each result, and when no more can be started.
    pub fn tally(&mut self, now: Moment) -> Option<Tally> {
        let has_expired = !self.is_in_time(now);
        self.is_closing |= has_expired || (self.is_idle() && now - self.since >= PATIENCE);
        if !self.waiting.is_empty() && (self.is_closing || now - self.since >= STALE) {
            self.tally.returned.extend(std::mem::take(&mut self.waiting).runs());
            (self.pace, self.due) = (None, Some(now));
        }
        let (room, is_last) = (self.room(), self.is_closing && self.running == 0);
        let is_urgent = is_last || (room > 0 && !self.has_asked) || self.is_full();
        (is_urgent || self.due.is_some_and(|due| due <= now)).then(|| self.say(room, is_last))
    }

    /// The last tally of a node that is being stopped. It leaves out the tasks that were running.
    pub fn break_off(mut self) -> Tally {
        self.tally.returned.extend(self.waiting.runs());
        self.say(0, true)
    }

    /// Whether the tally must go before it takes another result.
    pub fn is_full(&self) -> bool {
        self.tally.failed.len() >= Tally::MOST_FAILURES
    }

    pub fn deadline(&self) -> Option<Moment> {
        let wait = if self.is_idle() { PATIENCE } else { STALE };
        let lapse = (self.is_idle() || !self.waiting.is_empty()).then_some(self.since + wait);
        self.due.into_iter().chain(lapse).min()
    }

    fn is_idle(&self) -> bool {
        self.running == 0 && self.waiting.is_empty()
    }

    /// Leases grow no faster than the evidence that tasks are short.
    fn room(&self) -> u32 {
        let in_hand = self.pace.map_or(0, |(mean, count)| {
            let keeps_busy = (HORIZON * self.width).micros() / mean.micros().max(1);
            keeps_busy.min(MOST_IN_HAND.min(count.saturating_mul(8)).into()) as u32
        });
        match self.is_closing || self.waiting.count() > in_hand / 2 {
            true => 0,
            false => (self.width + in_hand).saturating_sub(self.running + self.waiting.count()),
        }
    }

    fn say(&mut self, room: u32, is_last: bool) -> Tally {
        (self.has_asked, self.due) = (room > 0, None);
        let next = Tally { slots: self.tally.slots, taken: self.tally.taken, ..Tally::default() };
        Tally { room, is_last, ..std::mem::replace(&mut self.tally, next) }
    }
}

#[cfg(test)]
mod tests {
    use std::ops::Range;

    use super::*;

    fn at(millis: i64) -> Moment {
        Moment::EPOCH + Span::from_millis(millis)
    }

    /// Two slots, which may start tasks for 10 s, and have had their first lease.
    fn holding(tasks: Range<u32>) -> Backlog {
        let mut backlog = Backlog::new(2, at(10_000), at(0));
        assert_eq!(backlog.tally(at(0)).unwrap().room, 2);
        assert_eq!(backlog.tally(at(0)), None);
        let lease = Lease { node: 0, serial: 1, attempt: 1, width: 2, tasks: tasks.into() };
        backlog.take(&lease, at(0));
        while backlog.start_next(at(0)).is_some() {}
        backlog.take(&lease, at(0));
        backlog
    }

    #[test]
    fn only_short_tasks_are_fetched_ahead() {
        for (millis, room) in [(1, 9), (5000, 1)] {
            let mut backlog = holding(0..2);
            assert_eq!(backlog.tally(at(0)), None);
            backlog.finish(0, Outcome::Succeeded, Span::from_millis(millis), at(millis));
            assert_eq!(backlog.tally(at(millis)).unwrap().room, room);
        }
    }

    #[test]
    fn tasks_behind_slow_ones_are_given_back() {
        let mut backlog = holding(0..9);
        assert_eq!(backlog.deadline(), Some(at(3000)));
        let tally = backlog.tally(at(3000)).unwrap();
        assert_eq!((tally.returned, tally.room, tally.is_last), ((2..9).into(), 0, false));
    }

    #[test]
    fn no_task_starts_without_its_whole_walltime() {
        let mut backlog = holding(0..3);
        backlog.finish(0, Outcome::Succeeded, Span::from_secs(11), at(11_000));
        assert_eq!(backlog.start_next(at(11_000)), None);
        assert_eq!(backlog.tally(at(11_000)).unwrap().returned, (2..3).into());
        backlog.finish(1, Outcome::Walltime, Span::from_secs(12), at(12_000));
        assert!(backlog.tally(at(12_000)).unwrap().is_last);
    }

    #[test]
    fn a_late_lease_is_not_part_of_the_first_round() {
        let mut backlog = holding(0..1);
        let lease = Lease { node: 0, serial: 2, attempt: 2, width: 2, tasks: (5..6).into() };
        backlog.take(&lease, at(600_000));
        assert_eq!(backlog.start_next(at(600_000)), None);
        assert_eq!(backlog.tally(at(600_000)).unwrap().returned, (5..6).into());
    }

    #[test]
    fn cores_are_not_held_for_a_silent_conductor() {
        let mut backlog = Backlog::new(2, at(1_000_000), at(0));
        assert!(!backlog.tally(at(0)).unwrap().is_last);
        assert!(backlog.tally(backlog.deadline().unwrap()).unwrap().is_last);
    }
}
