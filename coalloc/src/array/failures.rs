//! Why tasks failed, in a summary of bounded size.

use downbeat_schemas::array::{FailureSummary, Indices, Tasks};
use downbeat_schemas::{JobState, Outcome, SiteName};
use serde::{Deserialize, Serialize};

use super::Action;

const REASONS: usize = 8;
const EXAMPLES: usize = 8;

/// What went wrong with a task, or with an allocation.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fault {
    pub reason: String,
    pub exit_code: Option<u8>,
    /// No evidence of its end survives.
    pub is_lost: bool,
}

impl Fault {
    pub fn new(reason: impl Into<String>) -> Self {
        Self { reason: reason.into(), exit_code: None, is_lost: false }
    }

    pub fn of(outcome: &Outcome) -> Self {
        let words = outcome.to_string();
        Self {
            // Most tasks are one process, which has no rank to speak of.
            reason: words.strip_prefix("rank 0 ").unwrap_or(&words).into(),
            exit_code: outcome.exit_code().filter(|code| *code != 0),
            is_lost: matches!(outcome, Outcome::Lost { .. }),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Verdict {
    pub state: JobState,
    pub reason: Option<String>,
    /// That of the failed task with the lowest index.
    pub exit_code: Option<u8>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Failures {
    count: u32,
    lost: u32,
    /// The lowest position, and what became of that task.
    first: Option<(u32, Fault)>,
    /// Its examples are positions.
    groups: Vec<FailureSummary>,
}

impl Failures {
    pub fn count(&self) -> u32 {
        self.count
    }

    pub fn add(&mut self, tasks: Tasks, site: Option<SiteName>, fault: &Fault) -> Action {
        self.count += tasks.count();
        self.lost += if fault.is_lost { tasks.count() } else { 0 };
        let lowest: Vec<u32> = tasks.runs().flatten().take(EXAMPLES).collect();
        let is_first = |task: &&u32| self.first.as_ref().is_none_or(|(first, _)| *task < first);
        if let Some(task) = lowest.first().filter(is_first) {
            self.first = Some((*task, fault.clone()));
        }
        let reason = fault.reason.clone();
        if self.groups.len() < REASONS && self.groups.iter().all(|it| it.reason != reason) {
            self.groups.push(FailureSummary { reason: reason.clone(), count: 0, examples: vec![] });
        }
        if let Some(group) = self.groups.iter_mut().find(|it| it.reason == reason) {
            group.count += tasks.count();
            group.examples.extend(lowest);
            group.examples.sort_unstable();
            group.examples.truncate(EXAMPLES);
        }
        Action::GiveUp { tasks, site, reason }
    }

    pub fn summary(&self, indices: &Indices) -> Vec<FailureSummary> {
        let numbered = |group: &FailureSummary| FailureSummary {
            examples: group.examples.iter().filter_map(|task| indices.at(*task)).collect(),
            ..group.clone()
        };
        self.groups.iter().map(numbered).collect()
    }

    pub fn verdict(&self, indices: &Indices) -> Verdict {
        let Some((first, fault)) = &self.first else {
            return Verdict { state: JobState::Done, reason: None, exit_code: Some(0) };
        };
        let (index, total) = (indices.at(*first).unwrap_or(*first), indices.count());
        let reason =
            format!("{} of {total} tasks failed; task {index}: {}", self.count, fault.reason);
        Verdict {
            state: if self.lost == self.count { JobState::Lost } else { JobState::Failed },
            reason: Some(reason),
            exit_code: fault.exit_code,
        }
    }
}
