//! The job API as HTTP.

use axum::Json;
use axum::extract::State;
use downbeat_identity::Scope;
use downbeat_schemas::array::FailedTasks;
use downbeat_schemas::planning::{Explanation, Policies, PolicySwitch, Schedule};
use downbeat_schemas::{Control, JobStatus, SiteStatus, Update};
use futures_util::StreamExt;

use super::caller::{Caller, CallerOrAdmin};
use super::extract::{Named, Options, Payload};
use super::routes::{Answer, Api, Routes};
use super::scopes;
use super::streams::{Lines, Listener};
use crate::jobs::Submission;
use crate::jobs::TaskPage;
use crate::{ApiError, Follow, JobQuery};

pub(super) fn routes() -> Routes {
    Routes::default()
        .get("/v1/job-file.schema.json", "The JSON Schema of job files", job_file_schema)
        .get("/v1/sites", "The sites that jobs can go to", sites)
        .get("/v1/jobs", "The caller's jobs, newest first", list)
        .post("/v1/revisions", "Replace a job by its next revision", revise)
        .get("/v1/jobs/{job}", "One job", status)
        .get("/v1/jobs/{job}/envelope", "What the owner signed", envelope)
        .post("/v1/jobs/{job}/control", "Cancel, hold, release, suspend, resume or signal", control)
        .get("/v1/jobs/{job}/updates", "Output and changes of state", updates)
        .post("/v1/jobs/{job}/discard-output", "Delete what an ended job printed", discard_output)
        .get("/v1/jobs/{job}/explanation", "Why a job waits, and why it has its sites", explain)
        .get("/v1/jobs/{job}/failed-tasks", "The tasks of an array that did not succeed", failed)
        .get("/v1/schedule", "What runs and waits at each site", schedule)
        .get("/v1/policy", "The broker's queues and their policies", policies)
        .post("/v1/policy", "Switch policy, as an admin", switch_policy)
}

async fn sites(State(api): State<Api>, Caller(caller): Caller) -> Answer<Vec<SiteStatus>> {
    api.jobs.sites(&caller).await.map(Json)
}

async fn job_file_schema() -> Json<serde_json::Value> {
    Json(downbeat_schemas::jobfile::json_schema())
}

async fn list(
    State(api): State<Api>,
    Caller(caller): Caller,
    Options(query): Options<JobQuery>,
) -> Answer<Vec<JobStatus>> {
    api.jobs.jobs(&caller, query).await.map(Json)
}

async fn revise(
    State(api): State<Api>,
    Caller(caller): Caller,
    Payload(Submission { envelope }): Payload<Submission>,
) -> Answer<JobStatus> {
    api.jobs.revise(&caller, envelope).await.map(Json)
}

async fn status(
    State(api): State<Api>,
    Caller(caller): Caller,
    Named(job): Named<String>,
) -> Answer<JobStatus> {
    api.jobs.status(&caller, &job).await.map(Json)
}

async fn failed(
    State(api): State<Api>,
    Caller(caller): Caller,
    Named(job): Named<String>,
    Options(page): Options<TaskPage>,
) -> Answer<Vec<FailedTasks>> {
    api.jobs.failed_tasks(&caller, &job, page.after).await.map(Json)
}

async fn envelope(
    State(api): State<Api>,
    Caller(caller): Caller,
    Named(job): Named<String>,
) -> Answer<Submission> {
    Ok(Json(Submission { envelope: api.jobs.envelope(&caller, &job).await? }))
}

async fn control(
    State(api): State<Api>,
    Caller(caller): Caller,
    Named(job): Named<String>,
    Payload(what): Payload<Control>,
) -> Answer<JobStatus> {
    scopes::require_scope(&caller, Scope::to(what))?;
    api.jobs.control(&caller, &job, what).await.map(Json)
}

async fn discard_output(
    State(api): State<Api>,
    Caller(caller): Caller,
    Named(job): Named<String>,
) -> Answer<()> {
    api.jobs.discard_output(&caller, &job).await.map(Json)
}

async fn explain(
    State(api): State<Api>,
    Caller(caller): Caller,
    Named(job): Named<String>,
) -> Answer<Explanation> {
    api.jobs.explain(&caller, &job).await.map(Json)
}

async fn schedule(State(api): State<Api>, Caller(caller): Caller) -> Answer<Schedule> {
    api.jobs.schedule(&caller).await.map(Json)
}

async fn policies(State(api): State<Api>, _: CallerOrAdmin) -> Answer<Policies> {
    api.jobs.policies().await.map(Json)
}

async fn switch_policy(
    State(api): State<Api>,
    CallerOrAdmin(caller): CallerOrAdmin,
    Payload(switch): Payload<PolicySwitch>,
) -> Answer<Policies> {
    api.jobs.switch_policy(&caller, switch).await.map(Json)
}

async fn updates(
    State(api): State<Api>,
    listener: Listener,
    Named(job): Named<String>,
    Options(how): Options<Follow>,
) -> Result<Lines<Update>, ApiError> {
    let updates = api.jobs.follow(&listener.caller, &job, how).await?;
    Ok(Lines(updates.take_until(listener.dismissal()).boxed()))
}
