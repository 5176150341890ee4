//! A user's live connection to a job.

use axum::extract::{Request, State};
use axum::response::{IntoResponse, Response};
use downbeat_schemas::Size;
use downbeat_schemas::live::Live;

use super::extract::Named;
use super::openapi::{Describe, JSON, Operation};
use super::routes::{Api, Routes};
use super::streams::Listener;
use super::upgrades::upgrade;
use crate::{ApiError, Link};

/// Room for a chunk in base64.
const LARGEST_MESSAGE: Size = Size::from_kib(64);

pub(super) fn routes() -> Routes {
    let summary = "With `Upgrade: downbeat`, an interactive job's input and terminal";
    Routes::default().get("/v1/jobs/{job}/live", summary, attach)
}

struct Switched(Response);

impl IntoResponse for Switched {
    fn into_response(self) -> Response {
        self.0
    }
}

impl Describe for Switched {
    fn describe(operation: &mut Operation) {
        operation.answers::<Live>("101", "A link that carries these both ways", JSON);
    }
}

impl Describe for Request {}

async fn attach(
    State(api): State<Api>,
    listener: Listener,
    Named(job): Named<String>,
    request: Request,
) -> Result<Switched, ApiError> {
    let connect = api.jobs.attach(&listener.caller, &job).await?;
    let still_admitted = Box::new(move || listener.is_welcome());
    upgrade(request, |stream| connect(Link::remote(stream, LARGEST_MESSAGE, still_admitted)))
        .map(Switched)
}
