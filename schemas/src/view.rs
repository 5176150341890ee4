//! What a site tells a conductor about itself. What it withholds is `None`.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Moment, Queue, SiteName, Span, Subject, Traits};

/// Each level adds to the one before it.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum Disclosure {
    None,
    /// Hardware and limits.
    Static,
    /// Free cores and backlog.
    #[default]
    Summary,
    /// Running and queued jobs, with no names.
    Full,
}

impl fmt::Display for Disclosure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct SiteView {
    pub disclosure: Disclosure,
    /// The most cores that this conductor's jobs may have there.
    pub cap: Option<u32>,
    /// It books advance reservations.
    pub reserves: bool,
    /// It relays declared ports.
    pub relays: bool,
    /// It runs no job with a `terminal`.
    pub refuses_shells: bool,
    pub hardware: Option<Hardware>,
    pub load: Option<Load>,
    /// Set while the batch system does not answer.
    pub trouble: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub drains: Vec<Drain>,
}

/// An admin's order that a site, or one of its queues, is to be given no new work.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Drain {
    pub queue: Option<String>,
    pub reason: Option<String>,
}

impl Drain {
    /// `queue` is `None` where it is not known which a job would go to.
    pub fn covers(&self, queue: Option<&str>) -> bool {
        self.queue.is_none() || self.queue.as_deref() == queue
    }

    pub fn target(&self, site: &SiteName) -> String {
        self.queue.as_ref().map_or(site.to_string(), |queue| format!("queue `{queue}` at {site}"))
    }

    pub fn describe(&self, site: &SiteName) -> String {
        let reason = self.reason.as_ref().map(|it| format!(": {it}")).unwrap_or_default();
        format!("{} is drained{reason}", self.target(site))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Hardware {
    /// The adapter's name.
    pub system: String,
    pub cores: u32,
    /// The default queue comes first.
    pub queues: Vec<Queue>,
    pub traits: Traits,
}

/// It leaves out the conductor's own parts, which the conductor knows better and sooner: their
/// cores count as free.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Load {
    /// `None` where the site pushes each change as it happens, so that the view does not age.
    pub measured: Option<Moment>,
    pub free_cores: u32,
    /// Queued work in core-seconds, by its limits.
    pub backlog: u64,
    pub jobs: Option<Vec<LocalJob>>,
}

/// Somebody else's job.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct LocalJob {
    pub cores: u32,
    pub limit: Span,
    pub running: bool,
    /// When it started or, if it is queued, when it was submitted.
    pub since: Moment,
}

/// A site, as a server lists it for users.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct SiteStatus {
    pub name: SiteName,
    /// The `host:port` at which a broker reaches it.
    pub address: Option<String>,
    /// Unknown until the site has been reached once, as is `view`.
    pub subject: Option<Subject>,
    /// Why the server is not in touch with it.
    pub unreachable: Option<String>,
    /// Here, `free_cores` leaves out what the server's own jobs hold, and no jobs are listed.
    pub view: Option<SiteView>,
    /// When the view was last known to be true.
    pub seen: Option<Moment>,
}
