//! Keeps work from a site that fails every job at once, and so always looks idle.

use std::collections::BTreeMap;

use downbeat_schemas::{Moment, Span};

use crate::index::{JobIndex, UserIndex};

/// This many fast failures in a row raise suspicion.
const STRIKES: u32 = 3;
const FIRST_PAUSE: Span = Span::from_secs(30);
const LONGEST_PAUSE: Span = Span::from_minutes(30);
/// A probe that has run this long has passed.
const PROVEN: Span = Span::from_minutes(1);
/// How long a user's jobs stay away after the site refused one for now.
const BACK_OFF: Span = Span::from_secs(5);

type PartKey = (JobIndex, usize);

#[derive(Clone, Copy, Debug)]
struct Pause {
    until: Moment,
    length: Span,
    /// The one part that may go there afterwards, and when it started.
    probe: Option<(PartKey, Option<Moment>)>,
}

#[derive(Debug, Default)]
pub struct Health {
    /// Fast failures since the last success here, and the time of each user's last.
    strikes: BTreeMap<UserIndex, (u32, Moment)>,
    refusals: BTreeMap<UserIndex, Moment>,
    pause: Option<Pause>,
}

fn pause_after(strikes: u32) -> Span {
    (FIRST_PAUSE * (1 << strikes.saturating_sub(STRIKES).min(10))).min(LONGEST_PAUSE)
}

impl Health {
    pub fn is_open(&self, now: Moment) -> bool {
        self.pause.is_none_or(|pause| match pause.probe {
            None => now >= pause.until,
            Some((_, started)) => started.is_some_and(|started| now >= started + PROVEN),
        })
    }

    pub fn paused_until(&self) -> Option<Moment> {
        self.pause.map(|pause| pause.until)
    }

    /// Whether the user's jobs should go elsewhere, if they can.
    pub fn is_shunned_by(&self, user: UserIndex, now: Moment) -> bool {
        let strikes = self.strikes.get(&user);
        strikes.is_some_and(|&(count, last)| count >= STRIKES && now < last + pause_after(count))
    }

    pub fn is_refusing(&self, user: UserIndex, now: Moment) -> bool {
        self.refusals.get(&user).is_some_and(|until| now < *until)
    }

    pub fn has_failed(&self, user: UserIndex) -> bool {
        self.strikes.contains_key(&user)
    }

    pub fn failing_users(&self) -> impl Iterator<Item = UserIndex> {
        self.strikes.keys().copied()
    }

    /// The next instant at which one of the answers above changes unaided.
    pub fn next_change(&self, now: Moment) -> Option<Moment> {
        let proven = self.pause.and_then(|pause| Some(pause.probe?.1? + PROVEN));
        let shuns = self.strikes.values().filter(|(count, _)| *count >= STRIKES);
        let ends = shuns.map(|&(count, last)| last + pause_after(count));
        let ends = ends.chain(self.refusals.values().copied());
        ends.chain(self.paused_until()).chain(proven).filter(|end| *end > now).min()
    }

    pub fn placed(&mut self, part: PartKey, now: Moment) {
        let is_open = self.is_open(now);
        match &mut self.pause {
            Some(Pause { probe: probe @ None, .. }) if is_open => *probe = Some((part, None)),
            Some(_) if is_open => self.succeeded(),
            _ => {}
        }
    }

    pub fn started(&mut self, part: PartKey, now: Moment) {
        if let Some(pause) = self.probed_by(part) {
            pause.probe = Some((part, Some(now)));
        }
    }

    pub fn left(&mut self, part: PartKey) {
        if let Some(pause) = self.probed_by(part) {
            pause.probe = None;
        }
    }

    pub fn succeeded(&mut self) {
        self.strikes.clear();
        self.pause = None;
    }

    pub fn refused(&mut self, user: UserIndex, now: Moment) {
        self.refusals.retain(|_, until| now < *until);
        self.refusals.insert(user, now + BACK_OFF);
    }

    /// The failures of `suspects`, who fail at other sites too, say nothing about this one.
    pub fn failed(&mut self, user: UserIndex, suspects: &[UserIndex], now: Moment) {
        let strikes = self.strikes.entry(user).or_insert((0, now));
        *strikes = (strikes.0.saturating_add(1), now);
        if suspects.contains(&user) {
            return;
        }
        let credible = || self.strikes.iter().filter(|(user, _)| !suspects.contains(user));
        let count: u64 = credible().map(|(_, (count, _))| u64::from(*count)).sum();
        let length = match self.pause {
            None if count >= STRIKES.into() && credible().count() > 1 => FIRST_PAUSE,
            Some(pause) if now >= pause.until => (pause.length * 2).min(LONGEST_PAUSE),
            _ => return,
        };
        self.pause = Some(Pause { until: now + length, length, probe: None });
    }

    fn probed_by(&mut self, part: PartKey) -> Option<&mut Pause> {
        self.pause.as_mut().filter(|pause| pause.probe.is_some_and(|(probe, _)| probe == part))
    }
}
