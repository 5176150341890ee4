//! A file for each page. Each asks the job API as its visitor, and draws the answer.

mod files;
mod job;
mod jobs;
mod live;
mod plan;
mod sites;
mod submit;
mod usage;

use std::sync::Arc;

use axum::Router;
use axum::extract::{DefaultBodyLimit, FromRequestParts, Query};
use axum::http::request::Parts;
use axum::routing::{get, post};
use downbeat_api::ApiError;
use downbeat_schemas::limits;
use maud::{Markup, html};
use serde::de::DeserializeOwned;

use crate::Portal;
use crate::failure::Failure;

pub(crate) fn routes() -> Router<Arc<Portal>> {
    let largest_form = usize::try_from(limits::MESSAGE.bytes()).unwrap_or(usize::MAX);
    Router::new()
        .route("/", get(jobs::page))
        .route("/jobs", get(jobs::page))
        .route("/jobs/{job}", get(job::page).post(job::control))
        .route("/jobs/{job}/live", get(live::of_job))
        .route("/jobs/{job}/log", get(files::log))
        .route("/jobs/{job}/files", get(files::page))
        .route("/jobs/{job}/file", get(files::download))
        .route("/plan", get(plan::page))
        .route("/sites", get(sites::page))
        .route("/usage", get(usage::page))
        .route("/submit", get(submit::page).post(submit::submit))
        .route("/check", post(submit::check))
        .route("/inputs", post(files::upload))
        .route("/live", get(live::of_all_jobs))
        .layer(DefaultBodyLimit::max(largest_form))
}

/// A query string, which is refused with a page.
struct Options<T>(T);

impl<T: DeserializeOwned, S: Sync> FromRequestParts<S> for Options<T> {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Failure> {
        let query = Query::try_from_uri(&parts.uri).map_err(|it| ApiError::Invalid(it.body_text()));
        Ok(Self(query?.0))
    }
}

/// Links to other views of one page: each with its name, its address, and whether it is this one.
fn tabs<'a>(label: &str, tabs: impl IntoIterator<Item = (&'a str, String, bool)>) -> Markup {
    html! {
        nav.tabs aria-label=(label) {
            @for (name, address, is_current) in tabs {
                a href=(address) aria-current=[is_current.then_some("true")] { (name) }
            }
        }
    }
}
