//! All the routes of the job API, joined.

use std::sync::Arc;

use axum::http::StatusCode;
use axum::middleware::from_fn_with_state;
use axum::routing::get;
use axum::{Json, Router};
use downbeat_identity::Trust;

use super::invitation::Invite;
use super::routes::{Api, Routes};
use super::{
    HttpSettings, Rates, admin_routes, caller, events, file_routes, job_files, job_routes,
    live_routes, monitor, openapi, pages, usage_routes,
};
use crate::error::problem;
use crate::{ApiError, JobApi, Tokens, traffic};

pub(super) fn router(
    jobs: Arc<dyn JobApi>,
    trust: Arc<Trust>,
    tokens: Arc<Tokens>,
    http: &HttpSettings,
    rates: Rates,
    invite: Invite,
) -> Router {
    let Routes { router, table } = job_routes::routes()
        .merge(live_routes::routes())
        .merge(usage_routes::routes())
        .merge(job_files::routes())
        .merge(admin_routes::routes())
        .merge(caller::routes())
        .merge(events::routes())
        .merge(file_routes::routes())
        .merge(pages::routes());
    let wrong_method = "this route does not take that method; see /v1/openapi.json";
    router
        .route("/v1/openapi.json", get(async move || Json(openapi::document(&table))))
        .fallback(async || ApiError::NotFound("no such route; see /v1/openapi.json".into()))
        .method_not_allowed_fallback(async || {
            problem(StatusCode::METHOD_NOT_ALLOWED, wrong_method.into())
        })
        .layer(from_fn_with_state(jobs.admin().traffic(), traffic::count))
        .merge(monitor::routes(jobs.clone()))
        .layer(http.cors())
        .with_state(Api { jobs, trust, tokens, rates, invite })
}
