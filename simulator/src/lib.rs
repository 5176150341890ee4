//! Replays job logs through the production planner, on a virtual clock.
//!
//! [`Log::read`] loads a log. [`replay`] runs it on one pool, and [`Grid::replay`] on several sites
//! that have users of their own. Both give [`Metrics`], which [`plot`] compares.
//! A [`workflow`] is run by the broker's rules and by HEFT's.

mod grid;
mod metrics;
mod plot;
mod pool;
mod swf;
mod text;
pub mod workflow;

pub use grid::{BadGrid, Broker, Disclosure, Grid, GridSite};
pub use metrics::{Fairness, ForecastQuality, Metrics};
pub use plot::plot;
pub use pool::replay;
pub use swf::{BadLog, Log, LoggedJob};
pub use text::read_text;

use downbeat_schemas::Moment;

/// How to replay.
#[derive(Default)]
pub struct Options<'a> {
    /// Ask for each job's forecast when it is submitted, and score them.
    pub forecasts: bool,
    /// Told now and then how many of the log's jobs have been submitted.
    pub progress: Option<&'a dyn Fn(usize)>,
}

impl Options<'_> {
    fn report(&self, submitted: usize) {
        if let Some(progress) = self.progress.filter(|_| submitted.is_multiple_of(512)) {
            progress(submitted);
        }
    }
}

/// A fault in the planner that a replay brought out.
#[derive(Debug, thiserror::Error)]
pub enum Fault {
    #[error(transparent)]
    Config(#[from] downbeat_planner::BadConfig),
    #[error(transparent)]
    Name(#[from] downbeat_schemas::BadName),
    #[error("the planner rejected a job: {0}")]
    Rejected(#[from] downbeat_planner::Rejection),
    #[error("the planner used more cores than there are, at second {0}")]
    Overbooked(i64),
    #[error("the planner never started job {0}")]
    Starved(usize),
}

/// The clock ticks in whole seconds, as logs do.
fn next_second(moment: Moment) -> i64 {
    moment.secs() + i64::from(Moment::from_secs(moment.secs()) < moment)
}
