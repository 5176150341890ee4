//! Answers that go on.

use std::time::Duration;

use axum::body::Body;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use downbeat_identity::Peer;
use futures_util::stream::BoxStream;
use futures_util::{StreamExt, stream};
use schemars::JsonSchema;
use serde::Serialize;
use tokio::time::{sleep, timeout};

use super::openapi::{Describe, Operation};
use super::routes::Api;

const LINES: &str = "application/x-ndjson";
/// A quiet stream carries a blank line this often, so that both ends notice a dead connection.
pub(super) const KEEP_ALIVE: Duration = Duration::from_secs(15);
const ADMIT_EVERY: Duration = Duration::from_secs(5);

/// Waits until the server no longer admits the caller, as after a ban.
pub(super) async fn dismissal(api: Api, caller: Peer) {
    sleep(ADMIT_EVERY).await;
    while api.jobs.admit(&caller).is_ok() {
        sleep(ADMIT_EVERY).await;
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
