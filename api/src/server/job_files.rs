//! Submitting: either a signed job, or a plain job file that the server is to attest.

use axum::Json;
use axum::body::Bytes;
use axum::extract::{FromRequest, FromRequestParts, Request, State};
use axum::http::header::{AUTHORIZATION, CONTENT_TYPE};
use downbeat_identity::{random, sha256};
use downbeat_schemas::jobfile::{self, Clock, Problem, Profile};
use downbeat_schemas::planning::Explanation;
use downbeat_schemas::{Description, Envelope, JobId, JobStatus, Moment};
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::sync::Semaphore;
use tokio::task::spawn_blocking;

use super::caller::Caller;
use super::extract::{Options, whole_body};
use super::openapi::{Describe, JSON, Operation};
use super::routes::{Answer, Api, Routes};
use crate::jobs::Submission;
use crate::{ApiError, Unsigned};

const YAML: &str = "application/yaml";
const IDEMPOTENCY_KEY: &str = "idempotency-key";

pub(super) fn routes() -> Routes {
    Routes::default()
        .post(
            "/v1/jobs",
            "Submit a signed job or a job file; with an id, repeats are harmless",
            submit,
        )
        .post("/v1/dry-runs", "What would become of a job; nothing is stored", dry_run)
}

async fn submit(State(api): State<Api>, Caller(caller): Caller, job: Sent) -> Answer<JobStatus> {
    match job {
        Sent::Signed(envelope) => api.jobs.submit(&caller, envelope).await.map(Json),
        Sent::File(job) => api.jobs.attest(&caller, *job).await.map(Json),
    }
}

async fn dry_run(State(api): State<Api>, Caller(caller): Caller, job: Sent) -> Answer<Explanation> {
    match job {
        Sent::Signed(envelope) => api.jobs.dry_run(&caller, envelope).await.map(Json),
        Sent::File(job) => api.jobs.rehearse(&caller, *job).await.map(Json),
    }
}

enum Sent {
    Signed(Envelope),
    File(Box<Unsigned>),
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Naming {
    /// The id for a job file's job.
    id: Option<JobId>,
}

impl FromRequest<Api> for Sent {
    type Rejection = ApiError;

    async fn from_request(request: Request, api: &Api) -> Result<Self, ApiError> {
        let (mut parts, body) = request.into_parts();
        // A web page can make a browser post a form with its certificate, but none of these.
        let kind = parts.headers.get(CONTENT_TYPE).map_or(&[][..], |kind| kind.as_bytes());
        let is_typed = [JSON, YAML].iter().any(|it| kind.starts_with(it.as_bytes()));
        if !is_typed && !parts.headers.contains_key(AUTHORIZATION) {
            return Err(ApiError::Invalid(format!("send `Content-Type: {JSON}` or `{YAML}`")));
        }
        let Options(Naming { id }) = Options::from_request_parts(&mut parts, api).await?;
        let body = whole_body(body).await?;
        if let Ok(Submission { envelope }) = serde_json::from_slice(&body) {
            return Ok(Self::Signed(envelope));
        }
        let key = parts.headers.get(IDEMPOTENCY_KEY).filter(|key| !key.is_empty());
        let seed = key.and_then(|key| sha256(key.as_bytes()).first_chunk().copied());
        let id = id.or(seed.map(JobId::from_random));
        let id = id.unwrap_or_else(|| JobId::made_at(Moment::now(), random()));
        let source = Some(sha256(&body));
        Ok(Self::File(Box::new(Unsigned { id, description: read(body).await?, source })))
    }
}

/// A small file can spell out to a large job. So few are read at once, and on threads that no
/// other request needs.
async fn read(body: Bytes) -> Result<Description, ApiError> {
    static READERS: Semaphore = Semaphore::const_new(2);
    let turn = READERS.acquire().await;
    let reading = spawn_blocking(move || {
        let _turn = turn;
        let text = str::from_utf8(&body)
            .map_err(|_| ApiError::Invalid("the job file is not UTF-8; save it as that".into()))?;
        jobfile::read(text, &Profile::default(), &Clock::utc(Moment::now()))
            .map_err(|problem| located(text, problem))
    });
    reading.await.map_err(|error| ApiError::Retry(error.to_string()))?
}

fn located(text: &str, Problem { message, span }: Problem) -> ApiError {
    let (line, column) = jobfile::position(text, span.start);
    ApiError::Invalid(format!("the job file, line {line}, column {column}: {message}"))
}

/// Only for the OpenAPI document.
#[derive(JsonSchema)]
#[serde(untagged)]
#[expect(dead_code)]
enum SignedJobOrJobFile {
    Signed(Submission),
    File(serde_json::Map<String, serde_json::Value>),
}

#[derive(JsonSchema)]
#[expect(dead_code)]
struct Repetition {
    /// Any text. A job file's job gets its id from it, unless `id` is given.
    #[serde(rename = "Idempotency-Key")]
    key: Option<String>,
}

impl Describe for Sent {
    fn describe(operation: &mut Operation) {
        operation.parameters::<Naming>("query");
        operation.parameters::<Repetition>("header");
        operation.takes::<SignedJobOrJobFile>(JSON);
        operation.takes::<SignedJobOrJobFile>(YAML);
    }
}
