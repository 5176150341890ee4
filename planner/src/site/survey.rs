//! Works out a site's free cores over time, from its view and our own parts there.

use std::collections::BTreeMap;

use downbeat_schemas::{Moment, Span};

use super::{Hold, PROMPT, Site};
use crate::index::UserIndex;
use crate::learn::Predictor;
use crate::profile::Profile;
use crate::{Load, LocalJob, seconds};

/// An older view tells only the site's size.
const STALE: Span = Span::from_minutes(10);
/// How far a summary's free cores can be trusted to stay free while others queue.
const SUMMARY_HORIZON: Span = Span::from_hours(1);
/// The queued jobs that are tried against the free cores. The rest count as backlog.
const QUEUE_DETAIL: usize = 128;
/// What remains of a running job is overestimated, which leaves gaps that others can use.
const CAUTION: f64 = 1.4;
/// Predicted ends are merged if they differ by less than one part in this many.
const BLUR: u32 = 8;
/// A running job's prediction is made again each time its age has grown this many times.
const REVIEW_GROWTH: u32 = 2;

/// What the ends of jobs are taken from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Basis {
    #[default]
    Limits,
    Predictions,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Sight {
    /// Only our jobs are there.
    Alone,
    /// Others' jobs are there, and we see them or their sum.
    Shared,
    #[default]
    Blind,
}

#[derive(Debug, Default)]
pub struct Outlook {
    pub sight: Sight,
    /// Queued core-seconds, ours and others', that the profile does not show.
    pub backlog: f64,
    /// The oldest of our parts that have not started promptly.
    pub stuck: Vec<LocalJob>,
    /// By user, the cores of those that were stuck though cores were free, as for GPUs or memory.
    pub lacking: BTreeMap<UserIndex, u64>,
    /// The basis of the last survey, and until when it stands.
    valid: Option<(Basis, Moment)>,
}

impl Outlook {
    pub fn expire(&mut self) {
        self.valid = None;
    }
}

/// A job is gone at the very instant of its limit. If it is still there later, it is expected to
/// overstay by as much again.
fn end_by_limit(start: Moment, limit: Span, now: Moment) -> Moment {
    let end = start + limit;
    if end < now { now + (now - end).max(Span::from_secs(1)) } else { end }
}

impl Hold {
    fn end_by_limit(&self, now: Moment) -> Moment {
        end_by_limit(self.started.unwrap_or(now), self.delay + self.shape.limit, now)
    }

    fn as_queued(&self) -> LocalJob {
        LocalJob { width: self.width, limit: self.delay + self.shape.limit, since: self.placed }
    }
}

impl Site {
    /// Brings its profile up to `now`.
    pub fn survey(&mut self, basis: Basis, by: &Predictor, now: Moment) {
        if self.outlook.valid.is_some_and(|(was, until)| was == basis && now < until) {
            return self.profile.advance(now);
        }
        self.outlook.sight = self.sight(now);
        let predicts = self.predicts(basis);
        if predicts {
            self.review(by, now);
        }
        (self.profile, self.outlook.backlog) = self.lay_out(predicts, now);

        let mut queued: Vec<LocalJob> = self.queued_holds().map(Hold::as_queued).collect();
        queued.sort_by_key(|job| job.since);
        let turns_stuck = queued.iter().map(|job| job.since + PROMPT).find(|at| *at > now);
        queued.retain(|job| job.since + PROMPT <= now);
        queued.truncate(16);
        self.outlook.stuck = queued;
        self.outlook.lacking = self.lacking(now);

        let next = |hold: &Hold| if predicts { hold.review } else { hold.end_by_limit(now) };
        let turns_stale = Some(self.view.taken + STALE).filter(|at| *at > now);
        let changes = self.holds.iter().map(next).chain(self.profile.changes_after(now).next());
        let until = changes.chain(turns_stuck).chain(turns_stale).min();
        self.outlook.valid = Some((basis, until.unwrap_or(now + STALE)));
    }

    fn lacking(&self, now: Moment) -> BTreeMap<UserIndex, u64> {
        let mut lacking = BTreeMap::new();
        for hold in self.queued_holds().filter(|_| self.outlook.sight != Sight::Blind) {
            if hold.implied == Span::ZERO && hold.placed + PROMPT <= now {
                *lacking.entry(hold.shape.user).or_default() += u64::from(hold.width);
            }
        }
        lacking
    }

    /// Until then the last survey stands, and the free cores stay as they are.
    pub fn survey_lapses(&self) -> Option<Moment> {
        self.outlook.valid.map(|(_, until)| until)
    }

    /// The profile if every job ran to its limit.
    pub fn worst_case(&self, now: Moment) -> Profile {
        self.lay_out(false, now).0
    }

    /// As the last survey had it, for a part that starts or started at `start`.
    pub fn expected_end(&self, hold: &Hold, start: Moment, now: Moment) -> Moment {
        let predicts = self.outlook.valid.is_some_and(|(basis, _)| self.predicts(basis));
        let end = if predicts { hold.until } else { hold.end_by_limit(now) };
        end + (start - now)
    }

    pub fn predicts(&self, basis: Basis) -> bool {
        // A site lets a job in ahead of a reservation only by its limit.
        basis == Basis::Predictions
            && self.outlook.sight != Sight::Shared
            && self.reserved.is_empty()
    }

    fn sight(&self, now: Moment) -> Sight {
        match &self.view.load {
            Load::Pool { .. } => Sight::Alone,
            Load::Full { running, queued, .. } if running.is_empty() && queued.is_empty() => {
                Sight::Alone
            }
            Load::Summary { cores, free, backlog: 0 } if free >= cores => Sight::Alone,
            Load::Full { .. } | Load::Summary { .. } if now < self.view.taken + STALE => {
                Sight::Shared
            }
            _ => Sight::Blind,
        }
    }

    /// Predicts again the ends of the parts that are due for it.
    fn review(&mut self, predictor: &Predictor, now: Moment) {
        let (speed, least) = (self.view.speed, Span::from_minutes(1));
        for index in 0..self.holds.len() {
            let hold = &self.holds[index];
            if now < hold.review {
                continue;
            }
            let start = hold.started.unwrap_or(now) + hold.delay;
            let done = seconds((now - start).secs_f64() * speed);
            let remaining = (predictor.given(&hold.shape, done, now) - done).secs_f64();
            let run = self.run_time(done + seconds(remaining * CAUTION), hold.shape.limit);
            let soonest = now + ((now - start) / 16).max(Span::from_millis(1));
            let until = (start + run).max(soonest).min(hold.end_by_limit(now));
            let review = until.min(start + ((now - start) * REVIEW_GROWTH).max(least));
            (self.holds[index].until, self.holds[index].review) = (until, review);
        }
        // Nearly sorted already, and it spares `Profile::shift` the work.
        self.holds.sort_by_key(|hold| hold.until);
    }

    fn queued_holds(&self) -> impl Iterator<Item = &Hold> {
        let holds = if self.queued == 0 { &[][..] } else { &self.holds };
        holds.iter().filter(|hold| hold.started.is_none())
    }

    /// Returns the profile, and the core-seconds that it leaves out.
    fn lay_out(&self, predicts: bool, now: Moment) -> (Profile, f64) {
        let (mut profile, backlog) = self.lay_out_jobs(predicts, now);
        for window in self.reserved.iter().filter(|window| window.end > now) {
            let start = window.start.max(now);
            profile.take(start, window.width, window.end - start);
        }
        (profile, backlog)
    }

    fn lay_out_jobs(&self, predicts: bool, now: Moment) -> (Profile, f64) {
        let end = |hold: &Hold| if predicts { hold.until } else { hold.end_by_limit(now) };
        let ours = |hold: &Hold| (end(hold), hold.width);
        let mut allowed = occupied(self.size(), self.holds.iter().map(ours).collect(), now);
        if self.outlook.sight != Sight::Shared {
            if predicts {
                allowed.blur(BLUR);
            }
            return (allowed, 0.0);
        }
        let running = self.holds.iter().filter(|hold| hold.started.is_some());
        let (mut profile, backlog) = self.among_others(running.map(ours).collect(), now);
        if self.view.cap.is_some() {
            profile.lower_to(&allowed);
        }
        (profile, backlog)
    }

    /// Plays the site's scheduler, taken to be of the usual kind: it books the first job that
    /// cannot start, and lets others by if they do not delay that one.
    fn among_others(&self, mut busy: Vec<(Moment, u32)>, now: Moment) -> (Profile, f64) {
        let cores = self.view.load.cores().unwrap_or(0);
        let mut queue: Vec<LocalJob> = self.queued_holds().map(Hold::as_queued).collect();
        let mut backlog = 0.0;
        match &self.view.load {
            Load::Full { running, queued, .. } => {
                let held = |job: &LocalJob| (end_by_limit(job.since, job.limit, now), job.width);
                busy.extend(running.iter().map(held));
                queue.extend(queued);
            }
            &Load::Summary { free, backlog: theirs, .. } => {
                busy.push((now + SUMMARY_HORIZON * 4, cores.saturating_sub(free)));
                backlog = theirs as f64;
            }
            _ => {}
        }
        let mut profile = occupied(cores, busy, now);
        let mut has_booked = backlog > 0.0;
        if has_booked {
            let blocked = now + SUMMARY_HORIZON;
            profile.take(blocked, cores, SUMMARY_HORIZON);
        }
        queue.sort_by_key(|job| job.since);
        for (place, job) in queue.iter().enumerate() {
            let start = if !has_booked {
                profile.earliest(now, job.width, job.limit)
            } else {
                Some(now)
                    .filter(|_| place < QUEUE_DETAIL && profile.fits(now, job.width, job.limit))
            };
            match start {
                Some(start) => profile.take(start, job.width, job.limit),
                None => backlog += f64::from(job.width) * job.limit.secs_f64(),
            }
            has_booked |= start.is_some_and(|start| start > now);
        }
        (profile, backlog)
    }
}

/// A site whose `busy` cores come free at the given instants.
fn occupied(cores: u32, busy: Vec<(Moment, u32)>, now: Moment) -> Profile {
    let mut changes = Vec::with_capacity(busy.len() + 1);
    changes.push((now, -busy.iter().map(|&(_, width)| i64::from(width)).sum::<i64>()));
    changes.extend(busy.into_iter().map(|(end, width)| (end, i64::from(width))));
    let mut profile = Profile::flat(now, cores);
    profile.shift(changes);
    profile
}
