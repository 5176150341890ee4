//! The table of routes. Adding a route serves it and documents it.

use std::sync::Arc;

use axum::handler::Handler;
use axum::http::{Method, StatusCode};
use axum::middleware::from_fn_with_state;
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodFilter, get, on};
use axum::{Json, Router};
use downbeat_identity::Trust;

use super::http_settings::Rates;
use super::openapi::{self, Route, Signature};
use super::pages::Invite;
use super::{HttpSettings, caller, job_files, job_routes};
use crate::error::problem;
use crate::{ApiError, JobApi, Tokens};

#[derive(Clone)]
pub(super) struct Api {
    pub jobs: Arc<dyn JobApi>,
    pub trust: Arc<Trust>,
    pub tokens: Arc<Tokens>,
    pub rates: Rates,
    pub invite: Invite,
}

pub(super) type Answer<T> = Result<Json<T>, ApiError>;

pub(super) fn router(
    jobs: Arc<dyn JobApi>,
    trust: Arc<Trust>,
    tokens: Arc<Tokens>,
    http: &HttpSettings,
    rates: Rates,
    invite: Invite,
) -> Router {
    let Routes { router, table } = job_routes::routes()
        .merge(super::live_routes::routes())
        .merge(super::usage_routes::routes())
        .merge(job_files::routes())
        .merge(super::admin_routes::routes())
        .merge(caller::routes())
        .merge(super::events::routes())
        .merge(super::file_routes::routes())
        .merge(super::pages::routes());
    let wrong_method = "this route does not take that method; see /v1/openapi.json";
    router
        .route("/v1/openapi.json", get(async move || Json(openapi::document(&table))))
        .fallback(async || ApiError::NotFound("no such route; see /v1/openapi.json".into()))
        .method_not_allowed_fallback(async || {
            problem(StatusCode::METHOD_NOT_ALLOWED, wrong_method.into())
        })
        .layer(from_fn_with_state(jobs.admin().traffic(), super::traffic::count))
        .merge(super::monitor::routes(jobs.clone()))
        .layer(http.cors())
        .with_state(Api { jobs, trust, tokens, rates, invite })
}

#[derive(Default)]
pub(super) struct Routes {
    router: Router<Api>,
    table: Vec<Route>,
}

macro_rules! methods {
    ($($name:ident = $method:ident),*) => {$(
        pub fn $name<H, T, Arguments>(mut self, path: &'static str, summary: &'static str, handler: H) -> Self
        where
            H: Handler<T, Api> + Signature<Arguments>,
            T: 'static,
        {
            self.router = self.router.route(path, on(MethodFilter::$method, handler));
            self.table.push(Route { method: Method::$method, path, summary, describe: H::describe });
            self
        }
    )*};
}

impl Routes {
    methods!(get = GET, post = POST, put = PUT);

    pub fn merge(mut self, more: Self) -> Self {
        self.table.extend(more.table);
        Self { router: self.router.merge(more.router), table: self.table }
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let mut response = problem(self.status(), self.to_string());
        if matches!(self, Self::Retry(_) | Self::Throttled(_)) {
            response.headers_mut().insert(axum::http::header::RETRY_AFTER, 1.into());
        }
        if matches!(self, Self::Untrusted(_)) {
            let challenge = axum::http::HeaderValue::from_static("Bearer");
            response.headers_mut().insert(axum::http::header::WWW_AUTHENTICATE, challenge);
        }
        response
    }
}
