//! What a caller says about a job.

use std::sync::Arc;

use downbeat_schemas::{Moment, SiteName, Span};

/// A job, as far as planning goes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Job {
    pub user: String,
    /// Any of them gives access to a queue. The first is charged for limits and fair share.
    pub groups: Vec<String>,
    /// An execution or routing queue. `None` is the first one configured.
    pub queue: Option<String>,
    /// Added to the queue's priority.
    pub priority: i32,
    /// Its age counts from here, so a retry that repeats it keeps its place.
    pub submitted: Moment,
    /// The time after which it is killed, at any site.
    pub limit: Span,
    /// If it has one part: among equal sites, the emptiest wins.
    pub least_loaded: bool,
    /// They start together, and are known by their index here.
    pub parts: Vec<Part>,
    /// Of members that the caller places along with these. They count against limits.
    pub further_cores: u32,
}

impl Job {
    /// A job of the default queue, with no group and no priority of its own.
    pub fn new(user: impl Into<String>, submitted: Moment, limit: Span, parts: Vec<Part>) -> Self {
        let user = user.into();
        Self {
            user,
            groups: Vec::new(),
            queue: None,
            priority: 0,
            submitted,
            limit,
            least_loaded: false,
            parts,
            further_cores: 0,
        }
    }

    pub(crate) fn cores(&self) -> u32 {
        self.parts.iter().fold(0, |sum, part| sum.saturating_add(part.width))
    }
}

/// Cores that are wanted at one site.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Part {
    pub width: u32,
    /// The sites that passed the caller's static matching. Among equals, the first wins. A list
    /// that jobs share is read only once.
    pub candidates: Arc<[Candidate]>,
}

impl Part {
    /// A part with no inputs to move.
    pub fn at(width: u32, sites: impl IntoIterator<Item = SiteName>) -> Self {
        let candidate = |site| Candidate { site, delay: Span::ZERO };
        Self { width, candidates: sites.into_iter().map(candidate).collect() }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Candidate {
    pub site: SiteName,
    /// How long the inputs take to get there. The part holds its cores meanwhile.
    pub delay: Span,
}

/// Where a part was found after a restart.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Adopted {
    Queued { site: SiteName, since: Moment },
    Running { site: SiteName, since: Moment },
    Over,
}

/// How a part ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Finish {
    /// It ran, well or badly, in a way that casts no doubt on the site.
    Ran,
    /// It failed at once, or could not start. Enough of these pause a site.
    FailedFast,
}

/// For how long a site turned a part down.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    /// The site is no longer a candidate for the part.
    ForGood,
    /// The site gets no more of this user's jobs for a short while.
    ForNow,
}

/// Why a job is not taken. Trying again helps only with `QueueFull`.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Rejection {
    #[error("a job with this key is already known")]
    Duplicate,
    #[error("a job needs at least one part, and each part at least one core")]
    Empty,
    #[error("none of its candidate sites can give part {part} its {width} cores")]
    NoSite { part: usize, width: u32 },
    #[error("its parts fit one by one, but no way was found to fit them all at once")]
    NotTogether,
    #[error("there is no queue named {wanted:?} (the queues: {known})")]
    NoSuchQueue { wanted: String, known: String },
    #[error("queue `{queue}` is not open to this user or their groups")]
    NoAccess { queue: String },
    #[error("the job needs {needed}, and queue `{queue}` allows {allowed}")]
    OverLimit { queue: String, needed: String, allowed: String },
    #[error("queue `{queue}` allows {allowed} jobs for each {holder}; wait for one to end")]
    QueueFull { queue: String, holder: &'static str, allowed: u32 },
    #[error("no queue behind `{queue}` takes the job: {}", list(.reasons))]
    NoRoute { queue: String, reasons: Vec<Rejection> },
}

fn list(reasons: &[Rejection]) -> String {
    reasons.iter().map(Rejection::to_string).collect::<Vec<_>>().join("; ")
}
