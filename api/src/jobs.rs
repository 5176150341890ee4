//! The job API, which brokers and gatekeepers both serve.

use async_trait::async_trait;
use downbeat_identity::Peer;
use downbeat_schemas::array::FailedTasks;
use downbeat_schemas::planning::{Explanation, Policies, PolicySwitch, Schedule};
use downbeat_schemas::usage::{UsageQuery, UsageRecord, UsageRow};
use downbeat_schemas::{
    Control, Description, Envelope, JobId, JobState, JobStatus, Label, Moment, SiteStatus, Update,
};
use futures_util::stream::BoxStream;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{ApiError, LiveLink};

pub type UpdateStream = BoxStream<'static, Update>;
/// Takes the connection of a user who has been allowed it.
pub type Attachment = Box<dyn FnOnce(LiveLink) + Send>;
pub type EventStream = BoxStream<'static, JobEvent>;

/// `job` is a job's id, a prefix that only one of the caller's jobs has, or `last`. Callers see
/// only their own jobs.
#[async_trait]
pub trait JobApi: Send + Sync + 'static {
    /// Refuses a caller who may not use this server at all. It is asked before each other call.
    fn admit(&self, caller: &Peer) -> Result<(), ApiError>;

    async fn sites(&self, caller: &Peer) -> Result<Vec<SiteStatus>, ApiError>;

    fn files(&self) -> &dyn crate::FileApi;

    fn admin(&self) -> &dyn crate::admin::AdminApi;

    /// Answers once the job is on disk. The same envelope again changes nothing.
    async fn submit(&self, caller: &Peer, envelope: Envelope) -> Result<JobStatus, ApiError>;

    /// Signs the job as attester for the caller, and submits it. The same again changes nothing.
    async fn attest(&self, caller: &Peer, job: Unsigned) -> Result<JobStatus, ApiError>;

    /// What `attest` would make of the job, or its refusal. Nothing is stored.
    async fn rehearse(&self, caller: &Peer, job: Unsigned) -> Result<Explanation, ApiError>;

    /// Replaces a job's envelope with the next revision: a new signature, or a new description.
    async fn revise(&self, caller: &Peer, envelope: Envelope) -> Result<JobStatus, ApiError>;

    async fn jobs(&self, caller: &Peer, query: JobQuery) -> Result<Vec<JobStatus>, ApiError>;

    /// Each of the caller's jobs that has changed since the cursor `after`, or else from now on, and
    /// the cursor that the stream starts from. A job that changes quickly may skip states.
    async fn events(
        &self,
        caller: &Peer,
        after: Option<u64>,
    ) -> Result<(u64, EventStream), ApiError>;

    async fn status(&self, caller: &Peer, job: &str) -> Result<JobStatus, ApiError>;

    async fn envelope(&self, caller: &Peer, job: &str) -> Result<Envelope, ApiError>;

    async fn control(&self, caller: &Peer, job: &str, what: Control)
    -> Result<JobStatus, ApiError>;

    async fn follow(&self, caller: &Peer, job: &str, how: Follow)
    -> Result<UpdateStream, ApiError>;

    /// Deletes what a job that has ended printed.
    async fn discard_output(&self, caller: &Peer, job: &str) -> Result<(), ApiError>;

    /// For an interactive job that has not ended. The connection replaces any before it.
    async fn attach(&self, caller: &Peer, job: &str) -> Result<Attachment, ApiError>;

    /// The caller's own or, for an admin, everybody's.
    async fn usage(&self, caller: &Peer, query: UsageQuery) -> Result<Vec<UsageRow>, ApiError>;

    /// Oldest first. A whole id may also be of a job that a broker sent here or, for an admin, of
    /// another user's.
    async fn job_usage(&self, caller: &Peer, job: &str) -> Result<Vec<UsageRecord>, ApiError>;

    /// What `submit` would make of the job, or its refusal. Nothing is stored.
    async fn dry_run(&self, caller: &Peer, envelope: Envelope) -> Result<Explanation, ApiError>;

    async fn explain(&self, caller: &Peer, job: &str) -> Result<Explanation, ApiError>;

    /// A page of an array's tasks that did not succeed: the entries whose highest index is over
    /// `after`, in that order.
    async fn failed_tasks(
        &self,
        caller: &Peer,
        job: &str,
        after: Option<u32>,
    ) -> Result<Vec<FailedTasks>, ApiError>;

    /// Other users' jobs are in it, without their ids.
    async fn schedule(&self, caller: &Peer) -> Result<Schedule, ApiError>;

    async fn policies(&self) -> Result<Policies, ApiError>;

    /// For admins. Answers once the switch is on disk.
    async fn switch_policy(
        &self,
        caller: &Peer,
        switch: PolicySwitch,
    ) -> Result<Policies, ApiError>;
}

pub struct JobEvent {
    pub cursor: u64,
    pub status: JobStatus,
}

/// A job of a user who has no key to sign it with.
#[derive(Clone, Debug)]
pub struct Unsigned {
    pub id: JobId,
    pub description: Description,
    /// A digest of the text that it was read from. A time such as `+1h` reads differently when
    /// the text is sent again, though it is the same request.
    pub source: Option<[u8; 32]>,
}

impl Unsigned {
    pub fn new(id: JobId, description: Description) -> Self {
        Self { id, description, source: None }
    }
}

/// Selects jobs, newest first.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct JobQuery {
    /// Only jobs that have not ended.
    pub active: bool,
    pub state: Option<JobState>,
    /// Only jobs with `reserve: only`.
    pub reservations: bool,
    /// Only jobs with exactly this name.
    pub name: Option<String>,
    pub label: Option<Label>,
    /// Only jobs submitted at this time or later.
    pub since: Option<Moment>,
    /// Only jobs submitted before this time.
    pub until: Option<Moment>,
    /// The most to list: 100 unless given, and never over 1000.
    pub limit: Option<u32>,
    /// Only jobs submitted before the one with this id; for paging.
    pub before: Option<String>,
}

impl JobQuery {
    pub const MOST: u32 = 1000;

    pub fn active() -> Self {
        Self { active: true, ..Self::default() }
    }

    pub fn page_size(&self) -> u32 {
        self.limit.unwrap_or(100).min(Self::MOST)
    }
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct TaskPage {
    /// The highest index in the last entry of the page before. An empty page is the last.
    pub after: Option<u32>,
}

/// Shapes a stream of updates. A complete stream ends with a status, after all output; with `wait`,
/// a final one. So a stream that ends otherwise was cut, and can be resumed with `after`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Follow {
    /// Go on until the job has ended, rather than stop at the present.
    pub wait: bool,
    /// Include what the processes print.
    pub output: bool,
    /// Leave out output up to this cursor.
    pub after: u64,
    /// Of the output so far, only the last this many pieces.
    pub last: Option<u64>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Submission {
    pub envelope: Envelope,
}
