//! The typed parts of a request. Each is refused with a problem, and describes itself.

use std::time::Duration;

use axum::body::{Body, Bytes, to_bytes};
use axum::extract::{FromRequest, FromRequestParts, Path, Query, Request};
use axum::http::header::CONTENT_TYPE;
use axum::http::request::Parts;
use downbeat_schemas::limits;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use tokio::time::timeout;

use super::openapi::{Describe, JSON, Operation};
use super::routes::Api;
use crate::ApiError;

const BODY_TIMEOUT: Duration = Duration::from_secs(30);

/// What stands for the `{names}` in a route's path.
pub(super) struct Named<T>(pub T);

impl<T: DeserializeOwned + Send> FromRequestParts<Api> for Named<T> {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, api: &Api) -> Result<Self, ApiError> {
        let path = Path::from_request_parts(parts, api).await;
        path.map(|Path(names)| Self(names)).map_err(|it| ApiError::NotFound(it.body_text()))
    }
}

impl<T> Describe for Named<T> {}

/// A query string.
pub(super) struct Options<T>(pub T);

impl<T: DeserializeOwned> FromRequestParts<Api> for Options<T> {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &Api) -> Result<Self, ApiError> {
        let query = Query::try_from_uri(&parts.uri).map_err(|it| ApiError::Invalid(it.body_text()));
        query.map(|Query(options)| Self(options))
    }
}

impl<T: JsonSchema> Describe for Options<T> {
    fn describe(operation: &mut Operation) {
        operation.parameters::<T>("query");
    }
}

/// A JSON body.
pub(super) struct Payload<T>(pub T);

impl<T: DeserializeOwned> FromRequest<Api> for Payload<T> {
    type Rejection = ApiError;

    async fn from_request(request: Request, _: &Api) -> Result<Self, ApiError> {
        // A web page can make a browser post a form with its certificate, but not this type.
        let kind = request.headers().get(CONTENT_TYPE);
        if !kind.is_some_and(|kind| kind.as_bytes().starts_with(b"application/json")) {
            return Err(ApiError::Invalid("send `Content-Type: application/json`".into()));
        }
        let body = whole_body(request.into_body()).await?;
        serde_json::from_slice(&body)
            .map(Self)
            .map_err(|error| ApiError::Invalid(format!("the request cannot be read: {error}")))
    }
}

impl<T: JsonSchema> Describe for Payload<T> {
    fn describe(operation: &mut Operation) {
        operation.takes::<T>(JSON);
    }
}

pub(super) async fn whole_body(body: Body) -> Result<Bytes, ApiError> {
    let largest = usize::try_from(limits::MESSAGE.bytes()).unwrap_or(usize::MAX);
    let body = timeout(BODY_TIMEOUT, to_bytes(body, largest)).await;
    let body = body.map_err(|_| ApiError::Retry("the request's body came too slowly".into()))?;
    body.map_err(|_| {
        ApiError::Invalid(format!("the request is cut short, or over {}", limits::MESSAGE))
    })
}
