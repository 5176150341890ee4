//! How far a peer's clock is from ours, measured by pings.

use std::collections::VecDeque;
use std::io;
use std::ops::RangeInclusive;
use std::time::Instant;

use downbeat_schemas::{Moment, Span};

const SAMPLES_KEPT: usize = 8;
/// Time services make smaller corrections gradually.
const SMALLEST_STEP: Span = Span::from_millis(100);

/// One ping's reading. Its offset is wrong by at most half of its round trip.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PeerClock {
    ahead_micros: i64,
    pub round_trip: Span,
}

impl PeerClock {
    pub fn to_peer(self, ours: Moment) -> Moment {
        Moment::from_micros(ours.micros().saturating_add(self.ahead_micros))
    }

    pub fn to_ours(self, theirs: Moment) -> Moment {
        Moment::from_micros(theirs.micros().saturating_sub(self.ahead_micros))
    }

    fn agrees_with(self, other: Self) -> bool {
        let slack = (self.round_trip + other.round_trip) / 2;
        self.ahead_micros.abs_diff(other.ahead_micros) <= slack.micros().unsigned_abs()
    }
}

#[derive(Default)]
pub(super) struct Readings(VecDeque<PeerClock>);

impl Readings {
    pub fn record(&mut self, sent: Moment, theirs: Moment, received: Moment) {
        let round_trip = received - sent;
        let ahead_micros = theirs.micros().saturating_sub((sent + round_trip / 2).micros());
        let reading = PeerClock { ahead_micros, round_trip };
        // Two readings that cannot both be true mean that a clock was set in between.
        self.0.retain(|old| old.agrees_with(reading));
        self.0.truncate(SAMPLES_KEPT - 1);
        self.0.push_front(reading);
    }

    pub fn best(&self) -> PeerClock {
        self.0.iter().copied().min_by_key(|reading| reading.round_trip).unwrap_or_default()
    }
}

/// Notices when our own clock is set. Both ends' readings are wrong from then on, and so is any
/// time in a message under way. So the link ends, and a new one measures and repeats.
pub(super) struct StepWatch {
    origin: Instant,
    /// What the wall clock would have shown at `origin`, by the last look.
    seen: Option<RangeInclusive<Moment>>,
}

impl StepWatch {
    pub fn start() -> Self {
        let mut watch = Self { origin: Instant::now(), seen: None };
        let _ = watch.check();
        watch
    }

    pub fn check(&mut self) -> io::Result<()> {
        let elapsed = || Span::from_micros(self.origin.elapsed().as_micros() as i64);
        // The process may be held up between two of these, which is no step.
        let (before, wall, after) = (elapsed(), Moment::now(), elapsed());
        self.compare(wall - after..=wall - before)
    }

    fn compare(&mut self, new: RangeInclusive<Moment>) -> io::Result<()> {
        let gap = |old: RangeInclusive<Moment>| {
            (*new.start() - *old.end()).max(*old.start() - *new.end())
        };
        match self.seen.replace(new.clone()).map(gap) {
            Some(gap) if gap > SMALLEST_STEP => {
                Err(io::Error::new(io::ErrorKind::Interrupted, "the clock was set"))
            }
            _ => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ms(millis: i64) -> Moment {
        Moment::EPOCH + Span::from_millis(millis)
    }

    #[test]
    fn the_quickest_ping_is_believed() {
        let mut readings = Readings::default();
        readings.record(ms(0), ms(30_005), ms(10));
        readings.record(ms(100), ms(30_185), ms(190));
        assert_eq!(readings.best().to_peer(ms(500)), ms(30_500));
        assert_eq!(readings.best().to_ours(ms(30_500)), ms(500));
    }

    #[test]
    fn a_step_of_our_clock_is_noticed_but_no_drift_or_delay() {
        let mut watch = StepWatch { origin: Instant::now(), seen: None };
        let mut is_step = |from, to| watch.compare(ms(from)..=ms(to)).is_err();
        assert!(!is_step(0, 0) && !is_step(90, 90) && !is_step(180, 180));
        assert!(!is_step(-3000, 180) && !is_step(180, 180));
        assert!(is_step(5000, 5000) && is_step(180, 180));
    }

    #[test]
    fn a_clock_that_jumps_is_followed_at_once() {
        let mut readings = Readings::default();
        readings.record(ms(0), ms(1), ms(2));
        readings.record(ms(100), ms(5_110), ms(120));
        assert_eq!(readings.best().to_peer(ms(500)), ms(5_500));
    }
}
