use std::fmt;
use std::num::NonZeroU64;
use std::ops::{Add, Sub};
use std::str::FromStr;

use jiff::Timestamp;

use super::Span;
use crate::text_form::text_form;

/// An instant on one host's wall clock, to the microsecond. Arithmetic saturates.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Moment {
    /// Never zero, so that an `Option<Moment>` is no larger. Every waiting job has a dozen.
    since_i64_min: NonZeroU64,
}

impl Moment {
    pub const EPOCH: Self = Self::from_micros(0);

    /// Reads the clock. State machines never call this; they are told the time.
    pub fn now() -> Self {
        Self::from_micros(Timestamp::now().as_microsecond())
    }

    pub const fn from_micros(since_epoch: i64) -> Self {
        match NonZeroU64::new(since_epoch.abs_diff(i64::MIN)) {
            Some(since_i64_min) => Self { since_i64_min },
            None => Self { since_i64_min: NonZeroU64::MIN },
        }
    }

    pub const fn from_secs(since_epoch: i64) -> Self {
        Self::from_micros(since_epoch.saturating_mul(1_000_000))
    }

    pub const fn micros(self) -> i64 {
        i64::MIN.wrapping_add_unsigned(self.since_i64_min.get())
    }

    pub const fn secs(self) -> i64 {
        self.micros().div_euclid(1_000_000)
    }

    /// The nearest instant that a calendar can show.
    pub fn timestamp(self) -> Timestamp {
        let limit = if self.micros() < 0 { Timestamp::MIN } else { Timestamp::MAX };
        Timestamp::from_microsecond(self.micros()).unwrap_or(limit)
    }
}

impl Default for Moment {
    fn default() -> Self {
        Self::EPOCH
    }
}

impl Add<Span> for Moment {
    type Output = Self;

    fn add(self, span: Span) -> Self {
        Self::from_micros(self.micros().saturating_add(span.micros()))
    }
}

impl Sub<Span> for Moment {
    type Output = Self;

    fn sub(self, span: Span) -> Self {
        Self::from_micros(self.micros().saturating_sub(span.micros()))
    }
}

/// Zero when `earlier` is in fact later.
impl Sub for Moment {
    type Output = Span;

    fn sub(self, earlier: Self) -> Span {
        Span::from_micros(self.micros().saturating_sub(earlier.micros()))
    }
}

impl fmt::Debug for Moment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Moment({})", self.micros())
    }
}

impl fmt::Display for Moment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.timestamp().fmt(f)
    }
}

impl FromStr for Moment {
    type Err = jiff::Error;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Ok(Self::from_micros(text.parse::<Timestamp>()?.as_microsecond()))
    }
}

text_form!(Moment, "An RFC 3339 timestamp");

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn moments_keep_their_number_and_their_order() {
        let numbers = [i64::MIN + 1, -1, 0, 1, i64::MAX];
        let moments = numbers.map(Moment::from_micros);
        assert_eq!(moments.map(Moment::micros), numbers);
        assert!(moments.is_sorted());
        assert_eq!(moments[0] - Span::from_secs(1), moments[0]);
        assert_eq!(size_of::<Option<Moment>>(), size_of::<i64>());
    }
}
