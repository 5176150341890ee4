//! Where and when jobs run. Nothing here does I/O or reads a clock.
//!
//! A [`Planner`] is told what happens, to [`Job`]s and to sites (as [`View`]s), and answers each
//! [`Planner::step`] with what to place where. One pool is a grid of one site, seen wholly:
//!
//! ```
//! use downbeat_planner::{Config, Finish, Job, Part, Planner, View};
//! use downbeat_schemas::{Moment, SiteName, Span};
//!
//! let (pool, now): (SiteName, _) = ("pool".parse()?, Moment::EPOCH);
//! let mut planner = Planner::new(Config::default())?;
//! planner.observe(&pool, View::pool(8));
//! for key in [1, 2] {
//!     let parts = vec![Part::at(8, [pool.clone()])];
//!     planner.submit(key, &Job::new("ada", now, Span::from_hours(1), parts))?;
//! }
//! let first = planner.step(now).place.remove(0).job;
//! planner.started(&first, 0, now);
//!
//! let later = now + Span::from_secs(5);
//! planner.ended(&first, 0, Finish::Ran, later);
//! assert_eq!(planner.step(later).place.len(), 1);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod board;
mod choices;
mod config;
mod history;
mod index;
mod job;
mod learn;
mod line;
mod planner;
mod policy;
mod profile;
mod queues;
mod record;
mod report;
mod site;
mod state;
mod verdict;
mod view;
pub mod workflow;

pub use config::{BadConfig, Config, FairShare, Limits, Policy, Queue, UnknownPolicy};
pub use downbeat_schemas::Forecast;
use downbeat_schemas::Span;
pub use history::History;
pub use job::{Adopted, Candidate, Finish, Job, Part, Refusal, Rejection};
pub use planner::{Move, Placement, Planner, Step};
pub use report::{Booked, Explanation, PartExplanation, Probe, Reason, Stage};
pub use verdict::Verdict;
pub use view::{Load, LocalJob, Reserved, View};

/// Saturates, as all arithmetic on time does.
fn seconds(secs: f64) -> Span {
    Span::from_micros((secs * 1e6) as i64)
}
