//! Counts what each user and group has in each queue, against the queue's limits.

use std::collections::BTreeMap;

use crate::{Job, Limits, Queue, Rejection};

const HOLDERS: [&str; 2] = ["user", "group"];

/// A job's queue, and its user's and group's tallies there, if the queue limits them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Account {
    pub queue: u32,
    tallies: [Option<u32>; 2],
}

#[derive(Debug, Default)]
struct Tally {
    limits: Limits,
    jobs: u32,
    running: u32,
    cores: u64,
    /// The last round in which a job was held back.
    closed: u64,
}

impl Tally {
    fn has_room(&self, cores: u32) -> bool {
        self.limits.running.is_none_or(|most| self.running < most)
            && self.limits.cores.is_none_or(|most| self.cores + u64::from(cores) <= most.into())
    }
}

#[derive(Debug, Default)]
pub struct Ledger {
    names: BTreeMap<(usize, &'static str, String), u32>,
    tallies: Vec<Tally>,
    round: u64,
}

fn limited<'a>(queue: &Queue, job: &'a Job) -> [Option<(&'a String, Limits)>; 2] {
    [(Some(&job.user), queue.per_user), (job.groups.first(), queue.per_group)]
        .map(|(name, limits)| Some((name?, limits)).filter(|_| limits != Limits::default()))
}

impl Ledger {
    pub fn has_place(&self, index: usize, queue: &Queue, job: &Job) -> Result<(), Rejection> {
        for (holder, limited) in HOLDERS.into_iter().zip(limited(queue, job)) {
            let Some((name, Limits { jobs: Some(allowed), .. })) = limited else { continue };
            let tally = self.names.get(&(index, holder, name.clone()));
            if tally.map_or(0, |&tally| self.tallies[tally as usize].jobs) >= allowed {
                return Err(Rejection::QueueFull { queue: queue.name.clone(), holder, allowed });
            }
        }
        Ok(())
    }

    pub fn account(&mut self, index: usize, queue: &Queue, job: &Job) -> Account {
        let mut tallies = [None; 2];
        for (which, limited) in limited(queue, job).into_iter().enumerate() {
            let Some((name, limits)) = limited else { continue };
            let key = (index, HOLDERS[which], name.clone());
            tallies[which] = Some(*self.names.entry(key).or_insert_with(|| {
                self.tallies.push(Tally { limits, ..Tally::default() });
                self.tallies.len() as u32 - 1
            }));
        }
        Account { queue: index as u32, tallies }
    }

    /// Counts a job in (1) or out (-1).
    pub fn count_job(&mut self, account: Account, change: i32) {
        self.update(account, |tally| tally.jobs = tally.jobs.saturating_add_signed(change));
    }

    /// Counts a job in (1) or out (-1) of those at sites.
    pub fn count_running(&mut self, account: Account, cores: u32, change: i32) {
        self.update(account, |tally| {
            tally.running = tally.running.saturating_add_signed(change);
            tally.cores = tally.cores.saturating_add_signed(i64::from(cores) * i64::from(change));
        });
    }

    /// Whose limit keeps a job from being placed: its `user`'s or its `group`'s.
    pub fn obstacle(&self, account: Account, cores: u32) -> Option<&'static str> {
        let is_full = |tally: u32| !self.tallies[tally as usize].has_room(cores);
        account.tallies.iter().position(|tally| tally.is_some_and(is_full)).map(|it| HOLDERS[it])
    }

    /// Begins a walk down a line.
    pub fn next_round(&mut self) {
        self.round += 1;
    }

    /// Once a limit holds a job back, it holds back those behind it for the rest of the round.
    /// Otherwise narrow jobs could keep a wide one out for ever.
    pub fn lets_by(&mut self, account: Account, cores: u32) -> bool {
        let round = self.round;
        account.tallies.into_iter().flatten().all(|tally| {
            let tally = &mut self.tallies[tally as usize];
            if !tally.has_room(cores) {
                tally.closed = round;
            }
            tally.closed != round
        })
    }

    fn update(&mut self, account: Account, change: impl Fn(&mut Tally)) {
        for tally in account.tallies.into_iter().flatten() {
            change(&mut self.tallies[tally as usize]);
        }
    }
}
