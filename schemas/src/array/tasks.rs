//! A set of an array's tasks. Its size depends on its gaps, not on how many it holds.

use std::collections::BTreeMap;
use std::ops::Range;

use serde::{Deserialize, Serialize};

/// Positions, from 0. Each run is a start and the position after its end; no two touch.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "Vec<(u32, u32)>", into = "Vec<(u32, u32)>")]
pub struct Tasks {
    runs: BTreeMap<u32, u32>,
    count: u32,
}

impl Tasks {
    pub fn count(&self) -> u32 {
        self.count
    }

    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    pub fn runs(&self) -> impl Iterator<Item = Range<u32>> {
        self.runs.iter().map(|(start, end)| *start..*end)
    }

    /// The position after the last.
    pub fn end(&self) -> u32 {
        self.runs.last_key_value().map_or(0, |(_, end)| *end)
    }

    pub fn insert(&mut self, Range { mut start, mut end }: Range<u32>) {
        if start >= end {
            return;
        }
        while let Some((&from, &to)) =
            self.runs.range(..=end).next_back().filter(|(_, to)| **to >= start)
        {
            self.runs.remove(&from);
            self.count -= to - from;
            (start, end) = (start.min(from), end.max(to));
        }
        self.runs.insert(start, end);
        self.count += end - start;
    }

    /// Removes those that are in `other`, and returns them.
    pub fn take(&mut self, other: &Self) -> Self {
        let mut taken = Self::default();
        for Range { start, end } in other.runs() {
            while let Some((&from, &to)) =
                self.runs.range(..end).next_back().filter(|(_, to)| **to > start)
            {
                self.runs.remove(&from);
                self.count -= to - from;
                self.extend([from..start, end..to]);
                taken.insert(from.max(start)..to.min(end));
            }
        }
        taken
    }

    /// Removes and returns the lowest `most`, or fewer if those would be over `most_runs` runs.
    pub fn take_first(&mut self, most: u32, most_runs: usize) -> Self {
        let mut first = Self::default();
        for run in self.runs().take(most_runs) {
            first.insert(run.start..run.end.min(run.start.saturating_add(most - first.count)));
            if first.count == most {
                break;
            }
        }
        self.take(&first)
    }

    pub fn pop_first(&mut self) -> Option<u32> {
        let (start, end) = self.runs.pop_first()?;
        self.runs.extend((start + 1 < end).then_some((start + 1, end)));
        self.count -= 1;
        Some(start)
    }
}

impl Extend<Range<u32>> for Tasks {
    fn extend<I: IntoIterator<Item = Range<u32>>>(&mut self, runs: I) {
        runs.into_iter().for_each(|run| self.insert(run));
    }
}

impl FromIterator<Range<u32>> for Tasks {
    fn from_iter<I: IntoIterator<Item = Range<u32>>>(runs: I) -> Self {
        let mut tasks = Self::default();
        tasks.extend(runs);
        tasks
    }
}

impl From<Range<u32>> for Tasks {
    fn from(run: Range<u32>) -> Self {
        std::iter::once(run).collect()
    }
}

impl From<Vec<(u32, u32)>> for Tasks {
    fn from(runs: Vec<(u32, u32)>) -> Self {
        runs.into_iter().map(|(start, end)| start..end).collect()
    }
}

impl From<Tasks> for Vec<(u32, u32)> {
    fn from(tasks: Tasks) -> Self {
        tasks.runs.into_iter().collect()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    fn members(tasks: &Tasks) -> BTreeSet<u32> {
        let members: BTreeSet<u32> = tasks.runs().flatten().collect();
        assert_eq!(members.len(), tasks.count() as usize);
        assert!(tasks.runs().zip(tasks.runs().skip(1)).all(|(one, next)| one.end < next.start));
        members
    }

    proptest! {
        #![proptest_config(super::super::seeded())]

        #[test]
        fn it_behaves_as_a_set(
            ours in vec((0..60u32, 0..60u32), 0..6),
            theirs in vec((0..60u32, 0..60u32), 0..6),
            most in 0..30u32,
        ) {
            let all: BTreeSet<u32> = ours.iter().flat_map(|(start, end)| *start..*end).collect();
            let (mut ours, theirs) = (Tasks::from(ours), Tasks::from(theirs));
            prop_assert_eq!(&members(&ours), &all);
            prop_assert_eq!(members(&ours.take(&theirs)), &all & &members(&theirs));
            let mut left = (&all - &members(&theirs)).into_iter();
            let first: BTreeSet<u32> = left.by_ref().take(most as usize).collect();
            prop_assert_eq!(members(&ours.take_first(most, usize::MAX)), first);
            prop_assert_eq!(ours.pop_first(), left.next());
            prop_assert_eq!(members(&ours), left.collect::<BTreeSet<u32>>());
        }
    }
}
