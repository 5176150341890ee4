//! How tasks reach a node, and how their results come back.
//!
//! A node asks for tasks in a [`Tally`], and is answered with a [`Lease`]. At most one lease is on
//! its way to a node, so each hop need keep only the last one to repeat it.

use serde::{Deserialize, Serialize};

use super::Tasks;
use crate::{Outcome, Span};

/// What makes a part one of an array's allocations. Its `count` is its slots: tasks at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Allocation {
    /// Counts from 1, and stands for the attempt at the site.
    pub number: u32,
    /// How long it should last. The site shortens that to what its queue allows.
    pub length: Span,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lease {
    pub node: u32,
    /// Counts from 1, for each node.
    pub serial: u32,
    /// Of all these tasks. Counts from 1.
    pub attempt: u32,
    /// How many of the node's slots may be in use.
    pub width: u32,
    /// Empty in the last lease, which gives the node back.
    pub tasks: Tasks,
}

/// What has happened on a node since its tally before.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tally {
    pub node: u32,
    pub slots: u32,
    /// The serial of the last lease that it has.
    pub taken: u32,
    /// How many more tasks it would take.
    pub room: u32,
    pub succeeded: Tasks,
    pub failed: Vec<Failure>,
    /// It has not started these, and never will.
    pub returned: Tasks,
    /// Its last tally. A later lease than `taken` is returned too, and all else that it has
    /// was cut short.
    pub is_last: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Failure {
    pub tasks: Tasks,
    pub outcome: Outcome,
}

/// How one attempt of these tasks has ended.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Attempted {
    pub attempt: u32,
    pub tasks: Tasks,
    pub outcome: Outcome,
}

impl Tally {
    /// Bounds the runs of tasks in a tally or a lease, so that a message stays small.
    pub const MOST_RUNS: usize = 4096;
    /// Bounds the different failures in a tally.
    pub const MOST_FAILURES: usize = 64;

    pub fn is_within_limits(&self) -> bool {
        let failed: usize = self.failed.iter().map(|it| it.tasks.runs().count()).sum();
        let runs = failed + self.succeeded.runs().count() + self.returned.runs().count();
        self.failed.len() <= Self::MOST_FAILURES && runs <= 8 * Self::MOST_RUNS
    }
}
