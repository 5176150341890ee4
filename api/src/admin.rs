//! What a server's admins, and its monitoring, can ask of it.

use std::sync::Arc;

use async_trait::async_trait;
use downbeat_identity::Peer;
use downbeat_schemas::{Drain, JobId, JobState, Moment, SiteName, Subject};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{ApiError, Reloaded, Traffic};

#[async_trait]
pub trait AdminApi: Send + Sync + 'static {
    /// Refuses whoever is no admin. It is asked before each call that only they may make.
    fn admit_admin(&self, caller: &Peer) -> Result<(), ApiError>;

    async fn overview(&self) -> Result<Overview, ApiError>;

    /// Unfinished ones, oldest first.
    async fn all_jobs(&self, filter: Filter) -> Result<Vec<ListedJob>, ApiError>;

    /// Answers once it is on disk, with what was done in words.
    async fn order(&self, caller: &Peer, order: Order) -> Result<String, ApiError>;

    async fn reload(&self, caller: &Peer) -> Result<Reloaded, ApiError>;

    /// The latest entries, oldest first.
    async fn audit(&self, filter: Filter) -> Result<Vec<AuditEntry>, ApiError>;

    /// In Prometheus's text format.
    async fn metrics(&self) -> Result<String, ApiError>;

    /// The error says why the server should be sent no work. Anybody may read it.
    async fn readiness(&self) -> Result<(), String>;

    fn traffic(&self) -> Arc<Traffic>;
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case", tag = "order", deny_unknown_fields)]
pub enum Order {
    /// A gatekeeper needs no `site`.
    Drain {
        site: Option<SiteName>,
        queue: Option<String>,
        reason: Option<String>,
    },
    Resume {
        site: Option<SiteName>,
        queue: Option<String>,
    },
    /// `job` is an id, or a prefix of one. `user` tells apart two owners' jobs with one id.
    Job {
        action: JobAction,
        job: String,
        user: Option<Subject>,
    },
    /// With `cancel`, their running jobs are stopped too.
    Ban {
        subject: Subject,
        reason: Option<String>,
        cancel: bool,
    },
    Unban {
        subject: Subject,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum JobAction {
    Hold,
    Release,
    Cancel,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Filter {
    /// A subject. It may hold `*` and `?`.
    pub user: Option<String>,
    /// A job's id, a prefix of one, or the batch system's id.
    pub job: Option<String>,
    /// 1,000 unless given, and at most 100,000.
    pub limit: Option<u32>,
}

impl Filter {
    pub fn most(&self) -> usize {
        self.limit.unwrap_or(1000).min(100_000) as usize
    }

    pub fn passes(&self, user: Option<&Subject>, job: Option<&JobId>, batch: Option<&str>) -> bool {
        let is_user =
            |it: &String| user.is_some_and(|user| downbeat_identity::subject_matches(it, user));
        let is_job = |it: &String| {
            batch == Some(it.as_str())
                || job.is_some_and(|job| job.as_str().starts_with(&it.to_ascii_lowercase()))
        };
        self.user.as_ref().is_none_or(is_user) && self.job.as_ref().is_none_or(is_job)
    }
}

/// A job or, at a site, one part of a job.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ListedJob {
    pub id: JobId,
    pub owner: Subject,
    pub state: JobState,
    /// The job's name, or the part's.
    pub name: Option<String>,
    pub cores: u32,
    pub since: Moment,
    pub sites: Vec<SiteName>,
    /// The broker that sent the part.
    pub broker: Option<Subject>,
    pub account: Option<String>,
    pub batch_id: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Overview {
    pub drains: Vec<(SiteName, Drain)>,
    /// Those that admins ordered. The `bans` file may have more.
    pub bans: Vec<Ban>,
    pub warnings: Vec<String>,
    /// How many of the jobs that were submitted here have a part at each site.
    pub jobs_at_sites: std::collections::BTreeMap<SiteName, usize>,
    pub sites: Vec<downbeat_schemas::SiteStatus>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Ban {
    pub subject: Subject,
    pub reason: Option<String>,
    pub by: Subject,
    pub at: Moment,
}

/// One line of the audit log. What does not apply is left out.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct AuditEntry {
    pub time: String,
    pub event: String,
    /// The job's owner, or the admin.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub identity: Option<Subject>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub account: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub batch_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub job: Option<JobId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub placement: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub site: Option<SiteName>,
    /// The server that sent the part.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub via: Option<Subject>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub detail: Option<String>,
}

impl AuditEntry {
    pub fn now(event: &str) -> Self {
        Self { time: Moment::now().timestamp().to_string(), event: event.into(), ..Self::default() }
    }
}
