//! Answers that go on.

use std::time::Duration;

use axum::body::Body;
use axum::extract::FromRequestParts;
use axum::http::header::{AUTHORIZATION, CONTENT_TYPE};
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use downbeat_identity::Peer;
use downbeat_schemas::Moment;
use futures_util::stream::BoxStream;
use futures_util::{StreamExt, stream};
use schemars::JsonSchema;
use serde::Serialize;
use tokio::time::{sleep, timeout};

use super::caller::{Caller, PresentedChain};
use super::openapi::{Describe, Operation};
use super::routes::Api;
use crate::ApiError;

const LINES: &str = "application/x-ndjson";
/// A quiet stream carries a blank line this often, so that both ends notice a dead connection.
pub(super) const KEEP_ALIVE: Duration = Duration::from_secs(15);
/// How often a caller whose answer goes on is judged again.
pub const ADMIT_EVERY: Duration = Duration::from_secs(5);

/// A caller whose answer goes on. It must not outlast the proof of who they are.
pub(super) struct Listener {
    pub caller: Peer,
    /// `None` for the bearer of a token.
    chain: Option<PresentedChain>,
    api: Api,
}

impl FromRequestParts<Api> for Listener {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, api: &Api) -> Result<Self, ApiError> {
        let Caller(caller) = Caller::from_request_parts(parts, api).await?;
        let chain = parts.extensions.get().filter(|_| !parts.headers.contains_key(AUTHORIZATION));
        Ok(Self { caller, chain: chain.cloned(), api: api.clone() })
    }
}

impl Describe for Listener {
    fn describe(operation: &mut Operation) {
        operation.needs_identity();
    }
}

impl Listener {
    /// Not after an expiry, a revocation or a ban.
    pub fn is_welcome(&self) -> bool {
        Moment::now() <= self.caller.expires
            && self.chain.as_ref().is_none_or(|chain| chain.verify(&self.api.trust).is_ok())
            && self.api.jobs.admit(&self.caller).is_ok()
    }

    pub async fn dismissal(self) {
        loop {
            sleep((self.caller.expires - Moment::now()).duration().min(ADMIT_EVERY)).await;
            if !self.is_welcome() {
                return;
            }
        }
    }
}

/// A line of JSON for each item.
pub(super) struct Lines<T>(pub BoxStream<'static, T>);

impl<T: Serialize + 'static> IntoResponse for Lines<T> {
    fn into_response(self) -> Response {
        let lines = stream::unfold(self.0, async |mut items| {
            let json = match timeout(KEEP_ALIVE, items.next()).await {
                Ok(item) => serde_json::to_string(&item?),
                Err(_quiet) => Ok(String::new()),
            };
            Some((json.map(|json| json + "\n"), items))
        });
        ([(CONTENT_TYPE, LINES)], Body::from_stream(lines)).into_response()
    }
}

impl<T: JsonSchema> Describe for Lines<T> {
    fn describe(operation: &mut Operation) {
        operation.streams::<T>(LINES);
    }
}
