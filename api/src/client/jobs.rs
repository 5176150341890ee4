//! The calls that any user may make.

use downbeat_schemas::array::FailedTasks;
use downbeat_schemas::planning::{Explanation, Policies, PolicySwitch, Schedule};
use downbeat_schemas::usage::{UsageQuery, UsageRecord, UsageRow};
use downbeat_schemas::{Control, Envelope, JobStatus, SiteStatus, limits};
use hyper::header::{CONNECTION, UPGRADE};
use hyper::{Method, Request};
use hyper_util::rt::TokioIo;

use super::{Client, Updates, job_path, query_string, unanswered};
use crate::dial::LINK_PROTOCOL;
use crate::jobs::{Submission, TaskPage};
use crate::{ApiError, Follow, Identity, JobQuery, Link, LiveLink, Login, PortalLink};

impl Client {
    pub async fn issuers(&self) -> Result<Vec<Login>, ApiError> {
        self.get("/v1/issuers").await
    }

    pub async fn identity(&self) -> Result<Identity, ApiError> {
        self.get("/v1/caller").await
    }

    pub async fn sites(&self) -> Result<Vec<SiteStatus>, ApiError> {
        self.get("/v1/sites").await
    }

    pub async fn submit(&self, envelope: &Envelope) -> Result<JobStatus, ApiError> {
        self.post("/v1/jobs", &Submission { envelope: envelope.clone() }).await
    }

    pub async fn revise(&self, envelope: &Envelope) -> Result<JobStatus, ApiError> {
        self.post("/v1/revisions", &Submission { envelope: envelope.clone() }).await
    }

    pub async fn jobs(&self, query: &JobQuery) -> Result<Vec<JobStatus>, ApiError> {
        self.get(&format!("/v1/jobs?{}", query_string(query)?)).await
    }

    pub async fn status(&self, job: &str) -> Result<JobStatus, ApiError> {
        self.get(&job_path(job)?).await
    }

    pub async fn envelope(&self, job: &str) -> Result<Envelope, ApiError> {
        let Submission { envelope } = self.get(&format!("{}/envelope", job_path(job)?)).await?;
        Ok(envelope)
    }

    pub async fn control(&self, job: &str, what: Control) -> Result<JobStatus, ApiError> {
        self.post(&format!("{}/control", job_path(job)?), &what).await
    }

    pub async fn follow(&self, job: &str, how: &Follow) -> Result<Updates, ApiError> {
        let path = format!("{}/updates?{}", job_path(job)?, query_string(how)?);
        let (response, requester) = self.send(Method::GET, &path, vec![]).await?;
        Ok(Updates::new(response.into_body(), self.clone(), requester))
    }

    pub async fn attach(&self, job: &str) -> Result<LiveLink, ApiError> {
        let request =
            Request::builder().header(CONNECTION, "upgrade").header(UPGRADE, LINK_PROTOCOL);
        let (response, _) =
            self.send_with(request, &format!("{}/live", job_path(job)?), vec![]).await?;
        let stream = hyper::upgrade::on(response).await.map_err(unanswered)?;
        Ok(Link::remote(TokioIo::new(stream), limits::MESSAGE, Box::new(|| true)))
    }

    pub async fn usage(&self, query: &UsageQuery) -> Result<Vec<UsageRow>, ApiError> {
        self.get(&format!("/v1/usage?{}", query_string(query)?)).await
    }

    pub async fn job_usage(&self, job: &str) -> Result<Vec<UsageRecord>, ApiError> {
        self.get(&format!("{}/usage", job_path(job)?)).await
    }

    pub async fn dry_run(&self, envelope: &Envelope) -> Result<Explanation, ApiError> {
        self.post("/v1/dry-runs", &Submission { envelope: envelope.clone() }).await
    }

    pub async fn discard_output(&self, job: &str) -> Result<(), ApiError> {
        self.call(Method::POST, &format!("{}/discard-output", job_path(job)?), vec![]).await
    }

    pub async fn explain(&self, job: &str) -> Result<Explanation, ApiError> {
        self.get(&format!("{}/explanation", job_path(job)?)).await
    }

    pub async fn failed_tasks(
        &self,
        job: &str,
        after: Option<u32>,
    ) -> Result<Vec<FailedTasks>, ApiError> {
        let query = query_string(&TaskPage { after })?;
        self.get(&format!("{}/failed-tasks?{query}", job_path(job)?)).await
    }

    pub async fn schedule(&self) -> Result<Schedule, ApiError> {
        self.get("/v1/schedule").await
    }

    pub async fn policies(&self) -> Result<Policies, ApiError> {
        self.get("/v1/policy").await
    }

    pub async fn switch_policy(&self, switch: &PolicySwitch) -> Result<Policies, ApiError> {
        self.post("/v1/policy", switch).await
    }

    pub async fn portal_link(&self) -> Result<PortalLink, ApiError> {
        self.call(Method::POST, "/v1/portal-links", vec![]).await
    }
}
