//! From instants to places in a drawing.

use downbeat_schemas::Moment;
use maud::Render;

/// Of a drawing's width.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub struct Percent(pub f64);

impl Percent {
    /// Zero where there is no whole.
    pub fn of(part: f64, whole: f64) -> Self {
        Self(if whole > 0.0 { (100.0 * part / whole).clamp(0.0, 100.0) } else { 0.0 })
    }

    pub fn until(self, right: Self) -> Self {
        Self((right.0 - self.0).max(0.0))
    }
}

impl Render for Percent {
    fn render_to(&self, buffer: &mut String) {
        buffer.push_str(&format!("{:.2}%", self.0));
    }
}

/// A stretch of time, laid over a stretch of the width.
#[derive(Clone, Copy)]
pub struct Scale {
    pub from: Moment,
    pub to: Moment,
    pub left: Percent,
    pub right: Percent,
}

impl Scale {
    /// An instant outside the stretch lies at its edge.
    pub fn place(&self, moment: Moment) -> Percent {
        if moment >= self.to {
            return self.right;
        }
        let share = Percent::of((moment - self.from).secs_f64(), (self.to - self.from).secs_f64());
        Percent(self.left.0 + self.left.until(self.right).0 * share.0 / 100.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_instant_has_a_place_inside() {
        let at = Moment::from_secs;
        let scale = Scale { from: at(10), to: at(20), left: Percent(20.0), right: Percent(60.0) };
        let places = [i64::MIN, 10, 15, 20, i64::MAX].map(|secs| scale.place(at(secs)).0);
        assert_eq!(places, [20.0, 20.0, 40.0, 60.0, 60.0]);
        let instant = Scale { to: at(10), ..scale };
        assert_eq!([9, 10].map(|secs| instant.place(at(secs)).0), [20.0, 60.0]);
    }
}
