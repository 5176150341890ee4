//! The routes that only admins may call.

use axum::Json;
use axum::extract::{FromRequestParts, State};
use axum::http::request::Parts;
use downbeat_identity::Peer;
use serde_json::{Map, Value};

use super::extract::{Options, Payload};
use super::openapi::{Describe, Operation};
use super::routes::{Answer, Api, Routes};
use super::{caller, scopes};
use crate::admin::{AuditEntry, Filter, ListedJob, Order, Overview};
use crate::{ApiError, Reloaded};

pub(super) fn routes() -> Routes {
    Routes::default()
        .get("/v1/admin", "Drains, bans and warnings", overview)
        .get("/v1/admin/jobs", "Everybody's unfinished jobs, oldest first", jobs)
        .post("/v1/admin/orders", "Drain, resume, ban, or act on anybody's job", order)
        .post("/v1/admin/reload", "Read the configuration again", reload)
        .get("/v1/admin/audit", "The latest entries of the audit log", audit)
}

/// They need not be among the server's users.
pub(super) struct Admin(Peer);

impl FromRequestParts<Api> for Admin {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, api: &Api) -> Result<Self, ApiError> {
        let caller = caller::authenticate(parts, api).await?;
        scopes::check(&caller, &parts.method, parts.uri.path())?;
        let admitted = api.jobs.admin().admit_admin(&caller);
        admitted.inspect_err(|why| tracing::info!(%why, "refused a caller"))?;
        Ok(Self(caller))
    }
}

impl Describe for Admin {
    fn describe(operation: &mut Operation) {
        operation.needs_identity();
    }
}

async fn overview(State(api): State<Api>, _: Admin) -> Answer<Overview> {
    api.jobs.admin().overview().await.map(Json)
}

async fn jobs(
    State(api): State<Api>,
    _: Admin,
    Options(filter): Options<Filter>,
) -> Answer<Vec<ListedJob>> {
    api.jobs.admin().all_jobs(filter).await.map(Json)
}

async fn order(
    State(api): State<Api>,
    Admin(caller): Admin,
    Payload(order): Payload<Order>,
) -> Answer<String> {
    api.jobs.admin().order(&caller, order).await.map(Json)
}

/// It takes a JSON body only so that no web page can make a browser call it.
async fn reload(
    State(api): State<Api>,
    Admin(caller): Admin,
    _: Payload<Map<String, Value>>,
) -> Answer<Reloaded> {
    api.jobs.admin().reload(&caller).await.map(Json)
}

async fn audit(
    State(api): State<Api>,
    _: Admin,
    Options(filter): Options<Filter>,
) -> Answer<Vec<AuditEntry>> {
    api.jobs.admin().audit(filter).await.map(Json)
}
