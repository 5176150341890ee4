//! Waiting jobs in order, in a form that is quick to skim.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap, btree_map};
use std::iter::Peekable;
use std::ops::Bound::{Excluded, Unbounded};

use crate::Policy;
use crate::index::{JobIndex, UserIndex};
use crate::queues::Account;
use crate::record::{Rank, Record};
use crate::site::{Openings, SiteSet};

/// Skipping pays only where classes have more jobs than this, on average.
const CROWD: usize = 8;

/// Enough of a job to pass over it without reading its record. A flood of jobs has few classes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Class {
    /// The same for jobs of one user, size and limit, which are nearly interchangeable.
    pub kind: u16,
    pub user: UserIndex,
    pub account: Account,
    pub cores: u32,
    /// The width of its widest part, and the sites of that part.
    pub width: u32,
    pub sites: SiteSet,
    /// The sites of all its parts.
    pub reach: SiteSet,
}

impl Class {
    pub fn of(record: &Record) -> Self {
        let widest = record.parts.iter().max_by_key(|part| part.width).unwrap_or(&record.parts[0]);
        let shape = record.shape;
        let traits = [shape.user as u64, shape.cores.into(), shape.limit.secs().unsigned_abs()];
        let mix = |hash: u64, it: u64| (hash ^ it).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        Self {
            kind: (traits.into_iter().fold(0, mix) >> 48) as u16,
            user: shape.user,
            account: record.account,
            cores: record.charged,
            width: widest.width,
            sites: widest.choices.sites,
            reach: record.reach(),
        }
    }

    pub fn fits(&self, openings: &Openings) -> bool {
        openings.hold(self.width, self.sites)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Entry {
    pub job: JobIndex,
    pub class: Class,
}

#[derive(Debug, Default)]
pub struct Line {
    entries: BTreeMap<Rank, Entry>,
    classes: BTreeMap<Class, BTreeSet<Rank>>,
    /// The first of each class.
    heads: BTreeMap<Rank, Entry>,
}

impl Line {
    pub fn entries(&self) -> &BTreeMap<Rank, Entry> {
        &self.entries
    }

    pub fn classes(&self) -> impl Iterator<Item = &Class> {
        self.heads.values().map(|entry| &entry.class)
    }

    pub fn walk(&self) -> Walk<'_> {
        let skips = self.entries.len() > CROWD * self.heads.len();
        let ahead = if skips { &self.heads } else { &self.entries }.iter().peekable();
        Walk { line: self, skips, ahead, followers: BinaryHeap::new() }
    }

    fn join(&mut self, rank: Rank, entry: Entry) {
        let ranks = self.classes.entry(entry.class).or_default();
        if ranks.first().is_none_or(|head| rank < *head) {
            ranks.first().map(|head| self.heads.remove(head));
            self.heads.insert(rank, entry);
        }
        ranks.insert(rank);
        self.entries.insert(rank, entry);
    }

    fn leave(&mut self, rank: Rank) {
        let Some(Entry { class, .. }) = self.entries.remove(&rank) else { return };
        let btree_map::Entry::Occupied(mut ranks) = self.classes.entry(class) else { return };
        ranks.get_mut().remove(&rank);
        let was_head = self.heads.remove(&rank).is_some();
        match ranks.get().first() {
            Some(next) if was_head => drop(self.heads.insert(*next, self.entries[next])),
            Some(_) => {}
            None => drop(ranks.remove()),
        }
    }
}

/// Jobs in order, of which a policy wants some.
pub trait Skim {
    /// A class that was not wanted once may be left out from then on.
    fn next_wanted(&mut self, is_wanted: impl FnMut(&Class) -> bool) -> Option<Entry>;
}

impl Skim for std::slice::Iter<'_, Entry> {
    fn next_wanted(&mut self, mut is_wanted: impl FnMut(&Class) -> bool) -> Option<Entry> {
        self.find(|entry| is_wanted(&entry.class)).copied()
    }
}

/// A way down a line, on which a whole class of unwanted jobs costs as little as one.
pub struct Walk<'a> {
    line: &'a Line,
    skips: bool,
    ahead: Peekable<btree_map::Iter<'a, Rank, Entry>>,
    /// The next of each class that has been wanted so far.
    followers: BinaryHeap<Reverse<Rank>>,
}

impl Skim for Walk<'_> {
    fn next_wanted(&mut self, mut is_wanted: impl FnMut(&Class) -> bool) -> Option<Entry> {
        loop {
            let follower = self.followers.peek().map(|Reverse(rank)| *rank);
            let head = self.ahead.next_if(|(rank, _)| follower.is_none_or(|it| **rank < it));
            let (rank, entry) = match head {
                Some(head) => head,
                None => self.line.entries.get_key_value(&self.followers.pop()?.0)?,
            };
            if !is_wanted(&entry.class) {
                continue;
            }
            if self.skips {
                let mut behind = self.line.classes[&entry.class].range((Excluded(rank), Unbounded));
                self.followers.extend(behind.next().copied().map(Reverse));
            }
            return Some(*entry);
        }
    }
}

/// One line for each policy. Queues that share a policy share its line.
#[derive(Debug, Default)]
pub struct Lines([Line; Policy::ALL.len()]);

impl Lines {
    /// A job with no candidates is set aside, and joins no line.
    pub fn join(&mut self, job: JobIndex, record: &Record) {
        if record.effort() > 0 {
            let entry = Entry { job, class: Class::of(record) };
            self.0[record.policy as usize].join(record.rank, entry);
        }
    }

    pub fn leave(&mut self, record: &Record) {
        self.0[record.policy as usize].leave(record.rank);
    }

    pub fn of(&self, policy: Policy) -> &Line {
        &self.0[policy as usize]
    }

    pub fn len(&self) -> usize {
        self.0.iter().map(|line| line.entries.len()).sum()
    }

    /// The lines that hold jobs, by the rank of their first.
    pub fn in_order(&self) -> Vec<(Policy, &Line)> {
        let lines = Policy::ALL.into_iter().zip(&self.0);
        let mut lines: Vec<_> = lines.filter(|(_, line)| !line.entries.is_empty()).collect();
        lines.sort_by_key(|(_, line)| line.entries.keys().next());
        lines
    }
}

#[cfg(test)]
mod tests {
    use downbeat_schemas::{Moment, Span};

    use super::*;
    use crate::queues::Ledger;
    use crate::{Job, Queue};

    #[test]
    fn a_walk_gives_what_a_filter_would_and_asks_once_about_an_unwanted_class() {
        let job = Job::new("ada", Moment::EPOCH, Span::ZERO, vec![]);
        let account = Ledger::default().account(0, &Queue::default(), &job);
        let (sites, reach) = Default::default();
        let class = |kind| Class { kind, user: 0, account, cores: 1, width: 1, sites, reach };
        let (mut random, mut line) = (fastrand::Rng::with_seed(1), Line::default());
        for _ in 0..3000 {
            let job = random.usize(..500);
            line.leave((Moment::EPOCH, job as u64));
            if random.u8(..4) > 0 {
                line.join(
                    (Moment::EPOCH, job as u64),
                    Entry { job, class: class(random.u16(..6)) },
                );
            }
            let (mut walk, mut refusals) = (line.walk(), 0);
            let mut is_wanted = |class: &Class| {
                refusals += usize::from(class.kind > 1);
                class.kind <= 1
            };
            let walked = std::iter::from_fn(|| walk.next_wanted(&mut is_wanted));
            let filtered = line.entries.values().filter(|it| it.class.kind <= 1);
            assert!(walked.map(|it| it.job).eq(filtered.map(|it| it.job)));
            assert!(refusals <= 6 * CROWD);
        }
    }
}
