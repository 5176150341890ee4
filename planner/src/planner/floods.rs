//! Keeps one user's flood of jobs from standing between everybody else and the cores.

use downbeat_schemas::Moment;

use super::Planner;
use crate::Policy;

/// The front of the line, and how many of its jobs make one user's a flood.
const FRONT: usize = 128;
const FLOOD: usize = 32;

impl<K: Ord + Clone> Planner<K> {
    /// The time of submission to give a job that joins the line. Under `plan`, a user who has few jobs
    /// at the front takes turns with a flood that is there: each is as old as one of the flood's.
    pub fn arrival(&mut self, user: &str, submitted: Moment) -> Moment {
        let (user, jobs) = (self.state.users.index(user), &self.state.jobs);
        let line = self.lines.of(Policy::Plan).entries();
        let front = || line.values().take(FRONT).map(|entry| &jobs[entry.job].shape);
        let own = front().filter(|job| job.user == user).take(FLOOD).count();
        if own == FLOOD {
            return submitted;
        }
        let mut users = Vec::from_iter(front().map(|job| job.user));
        users.sort_unstable();
        let flooder = users.chunk_by(PartialEq::eq).find(|same| same.len() >= FLOOD);
        let twin = flooder.and_then(|same| front().filter(|job| job.user == same[0]).nth(own));
        twin.map_or(submitted, |job| job.submitted.min(submitted))
    }
}
