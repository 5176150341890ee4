//! An array runs one command many times, inside a few allocations.
//!
//! Users know a task by its index, one of the array's [`Indices`]. Servers and agents know it by its
//! position among those, so that any run of [`Tasks`] is one pair of numbers, whatever the step.

mod indices;
mod lease;
pub mod outputs;
mod table;
mod tasks;

use std::str::FromStr;

pub use indices::{BadIndices, Indices};
pub use lease::{Allocation, Attempted, Failure, Lease, Tally};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
pub use table::{BadTable, Layout, Table};
pub use tasks::Tasks;

use crate::Span;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Array {
    /// With a file, the rows to run, from 1. Whoever reads the file fills this in before signing.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub range: Option<Indices>,
    /// An input with a task on each line.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lines: Option<String>,
    /// An input in CSV, with a task in each row below its header.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub table: Option<String>,
    /// The most tasks that run at once, over all sites.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_running: Option<u32>,
}

impl Array {
    pub fn tasks(&self) -> u32 {
        self.range.as_ref().map_or(0, Indices::count)
    }

    /// The most tasks that can be running at one time.
    pub fn width(&self) -> u32 {
        self.tasks().min(self.max_running.unwrap_or(u32::MAX))
    }

    pub fn file(&self) -> Option<(&str, Layout)> {
        let lines = self.lines.as_deref().map(|path| (path, Layout::Lines));
        lines.or(self.table.as_deref().map(|path| (path, Layout::Csv)))
    }

    /// The longest that one allocation may last, where each task has this `walltime`.
    pub fn longest_allocation(walltime: Span) -> Span {
        (walltime * 4).max(Span::from_hours(4))
    }
}

/// The name in an argument such as `{rate}`, which a task's value replaces, in lower case.
pub fn placeholder(argument: &str) -> Option<String> {
    let written = argument.strip_prefix('{')?.strip_suffix('}')?;
    (written == written.trim()).then(|| column_name(written).to_ascii_lowercase())
}

/// As a variable can be called.
fn column_name(written: &str) -> String {
    written.replace([' ', '-', '.'], "_")
}

/// Indices, and after a `%` the most tasks at once.
impl FromStr for Array {
    type Err = BadIndices;

    fn from_str(text: &str) -> Result<Self, BadIndices> {
        let (range, most) =
            text.split_once('%').map_or((text, None), |(it, most)| (it, Some(most)));
        let max_running = most.map(indices::number).transpose()?;
        Ok(Self { range: Some(range.parse()?), max_running, ..Self::default() })
    }
}

/// How far an array has come.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ArrayStatus {
    pub total: u32,
    pub done: u32,
    /// They have no retry left.
    pub failed: u32,
    pub running: u32,
    /// How often a task was given another attempt.
    pub retried: u64,
    /// How many allocations have been asked for.
    pub allocations: u32,
    /// The failed tasks, by the first few reasons that came up.
    pub failures: Vec<FailureSummary>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct FailureSummary {
    pub reason: String,
    pub count: u32,
    /// The lowest few of their indices.
    pub examples: Vec<u32>,
}

/// Tasks that did not succeed, and will not be run again.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct FailedTasks {
    pub indices: Indices,
    /// Where they last ran, if they did.
    pub site: Option<crate::SiteName>,
    pub reason: String,
}

#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(2119);
    proptest::test_runner::Config { rng_seed, failure_persistence: None, ..Default::default() }
}
