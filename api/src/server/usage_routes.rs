//! What jobs have used.

use axum::Json;
use axum::extract::State;
use downbeat_schemas::usage::{UsageQuery, UsageRecord, UsageRow};

use super::caller::CallerOrAdmin;
use super::extract::{Named, Options};
use super::routes::{Answer, Api, Routes};

pub(super) fn routes() -> Routes {
    Routes::default()
        .get("/v1/usage", "Sums of the caller's usage or, for an admin, of everybody's", sums)
        .get("/v1/jobs/{job}/usage", "What each attempt of a job used, oldest first", records)
}

async fn sums(
    State(api): State<Api>,
    CallerOrAdmin(caller): CallerOrAdmin,
    Options(query): Options<UsageQuery>,
) -> Answer<Vec<UsageRow>> {
    api.jobs.usage(&caller, query).await.map(Json)
}

async fn records(
    State(api): State<Api>,
    CallerOrAdmin(caller): CallerOrAdmin,
    Named(job): Named<String>,
) -> Answer<Vec<UsageRecord>> {
    api.jobs.job_usage(&caller, &job).await.map(Json)
}
