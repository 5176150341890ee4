//! Answers to questions: when a job will start, why, and what the whole schedule looks like.

mod explanation;
mod probe;
mod prospect;
mod schedule;

pub use explanation::{Explanation, PartExplanation, Reason, Stage};
pub use probe::Probe;
pub use prospect::{explain, forecast, omens, reason};
pub use schedule::{Booked, schedule};
