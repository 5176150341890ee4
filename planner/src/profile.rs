//! Free cores over time.

use downbeat_schemas::{Moment, Span};

const NEVER: Moment = Moment::from_micros(i64::MAX);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Level {
    from: Moment,
    /// Negative where more is promised than there is.
    free: i64,
}

/// A step function from now on. The last level lasts for ever.
#[derive(Debug, PartialEq, Eq)]
pub struct Profile {
    levels: Vec<Level>,
}

impl Clone for Profile {
    fn clone(&self) -> Self {
        Self { levels: self.levels.clone() }
    }

    /// Keeps the allocation, which matters to the local search.
    fn clone_from(&mut self, source: &Self) {
        self.levels.clone_from(&source.levels);
    }
}

impl Profile {
    pub fn flat(now: Moment, cores: u32) -> Self {
        Self { levels: vec![Level { from: now, free: cores.into() }] }
    }

    pub fn now(&self) -> Moment {
        self.levels[0].from
    }

    pub fn free_now(&self) -> i64 {
        self.levels[0].free
    }

    pub fn is_overbooked(&self) -> bool {
        self.levels.iter().any(|level| level.free < 0)
    }

    /// The instants after `moment` at which the number of free cores changes.
    pub fn changes_after(&self, moment: Moment) -> impl DoubleEndedIterator<Item = Moment> {
        self.levels[self.index_at(moment) + 1..].iter().map(|level| level.from)
    }

    pub fn advance(&mut self, now: Moment) {
        let past = self.index_at(now);
        self.levels.drain(..past);
        self.levels[0].from = now;
    }

    /// Applies many changes at once: from each instant on, so many more cores are free.
    pub fn shift(&mut self, mut changes: Vec<(Moment, i64)>) {
        changes.extend(self.levels.windows(2).map(|two| (two[1].from, two[1].free - two[0].free)));
        changes.sort_by_key(|&(at, _)| at);
        self.levels.truncate(1);
        for (at, cores) in changes {
            let last = self.levels.len() - 1;
            let Level { from, free } = self.levels[last];
            if at <= from {
                self.levels[last].free += cores;
            } else {
                self.levels.push(Level { from: at, free: free + cores });
            }
        }
        self.levels.dedup_by_key(|level| level.free);
    }

    /// Merges levels that begin within `1 / parts` of their distance from now. Predictions are no
    /// finer than that, and every search gets faster.
    pub fn blur(&mut self, parts: u32) {
        let now = self.now();
        self.levels.dedup_by(|next, kept| {
            let is_close = next.from <= kept.from + (kept.from - now) / parts;
            if is_close {
                kept.free = next.free;
            }
            is_close
        });
    }

    /// Takes, at each instant, the lesser of the two.
    pub fn lower_to(&mut self, other: &Self) {
        for level in &other.levels {
            self.split(level.from);
        }
        for level in &mut self.levels {
            level.free = level.free.min(other.levels[other.index_at(level.from)].free);
        }
    }

    pub fn fits(&self, start: Moment, width: u32, length: Span) -> bool {
        let (end, first) = (start + length, self.index_at(start));
        let mut during = self.levels[first..].iter().take_while(|level| level.from < end);
        self.levels[first].free >= width.into() && during.all(|level| level.free >= width.into())
    }

    /// `now` may have moved on, as long as the first level lasts.
    pub fn earliest(&self, now: Moment, width: u32, length: Span) -> Option<Moment> {
        self.earliest_between(now, NEVER, width, length)
    }

    /// The earliest start for a job that already has its cores from `booked` on.
    pub fn earliest_between(
        &self,
        now: Moment,
        booked: Moment,
        width: u32,
        length: Span,
    ) -> Option<Moment> {
        self.first_gap(now, booked, width, length).map(|(_, start)| start)
    }

    pub fn take_earliest(&mut self, width: u32, length: Span) -> Option<Moment> {
        let (first, start) = self.first_gap(self.now(), NEVER, width, length)?;
        self.add(first, -i64::from(width), start + length);
        Some(start)
    }

    fn first_gap(
        &self,
        now: Moment,
        before: Moment,
        width: u32,
        length: Span,
    ) -> Option<(usize, Moment)> {
        let mut levels = self.levels.iter().enumerate();
        loop {
            let (index, level) = levels.find(|(_, level)| level.free >= width.into())?;
            let start = level.from.max(now);
            if start >= before {
                return None;
            }
            let end = before.min(start + length);
            match levels.find(|(_, level)| level.from >= end || level.free < width.into()) {
                Some((_, level)) if level.from < end => {}
                _ => return Some((index, start)),
            }
        }
    }

    pub fn take(&mut self, start: Moment, width: u32, length: Span) {
        let first = self.split(start);
        self.add(first, -i64::from(width), start + length);
    }

    pub fn give(&mut self, start: Moment, width: u32, length: Span) {
        let first = self.split(start);
        self.add(first, width.into(), start + length);
    }

    fn add(&mut self, first: usize, cores: i64, end: Moment) {
        let mut next = first;
        while let Some(level) = self.levels.get_mut(next).filter(|level| level.from < end) {
            level.free += cores;
            next += 1;
        }
        if next == first {
            return;
        }
        let before = self.levels[next - 1].free;
        match self.levels.get(next).filter(|level| level.from == end) {
            None => self.levels.insert(next, Level { from: end, free: before - cores }),
            Some(level) if level.free == before => drop(self.levels.remove(next)),
            Some(_) => {}
        }
        if first > 0 && self.levels[first - 1].free == self.levels[first].free {
            self.levels.remove(first);
        }
    }

    fn index_at(&self, moment: Moment) -> usize {
        if moment <= self.now() {
            return 0;
        }
        self.levels.partition_point(|level| level.from <= moment) - 1
    }

    /// The index of a level that begins at `moment`, made if need be.
    fn split(&mut self, moment: Moment) -> usize {
        let index = self.index_at(moment);
        if self.levels[index].from >= moment {
            return index;
        }
        self.levels.insert(index + 1, Level { from: moment, free: self.levels[index].free });
        index + 1
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn agrees_with_counting_second_by_second() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let (mut profile, mut free) = (Profile::flat(Moment::EPOCH, 8), [8; 400]);
            let mut changes = Vec::new();
            for _ in 0..30 {
                let (width, secs) = (random.u32(1..=8), random.usize(1..12));
                let gap = free.windows(secs).position(|gap| gap.iter().all(|&it| it >= width));
                let (start, length) =
                    (Moment::from_secs(gap.unwrap() as i64), Span::from_secs(secs as i64));
                assert_eq!(profile.earliest(Moment::EPOCH, width, length), Some(start));
                assert!(profile.fits(start, width, length));
                profile.take(start, width, length);
                free[gap.unwrap()..][..secs].iter_mut().for_each(|it| *it -= width);
                changes.extend([(start, i64::from(width)), (start + length, -i64::from(width))]);
            }
            profile.shift(changes);
            assert_eq!(profile, Profile::flat(Moment::EPOCH, 8));
        }
    }
}
