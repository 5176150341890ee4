//! Changes to all of a caller's jobs, as server-sent events.

use axum::extract::State;
use axum::http::HeaderMap;
use axum::response::sse::{Event, KeepAlive};
use axum::response::{IntoResponse, Response, Sse};
use downbeat_schemas::JobStatus;
use futures_util::{StreamExt, stream};
use schemars::JsonSchema;
use serde::Deserialize;

use super::extract::Options;
use super::openapi::{Describe, Operation};
use super::routes::{Api, Routes};
use super::streams::{KEEP_ALIVE, Listener};
use crate::{ApiError, EventStream, JobEvent};

pub(super) fn routes() -> Routes {
    Routes::default().get("/v1/events", "Changes to the caller's jobs, as they happen", events)
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Resume {
    /// The id of the last event seen, or 0 to begin with every job. `Last-Event-ID` overrules it.
    after: Option<u64>,
}

async fn events(
    State(api): State<Api>,
    listener: Listener,
    Options(Resume { after }): Options<Resume>,
    headers: HeaderMap,
) -> Result<Events, ApiError> {
    let last_seen = headers.get("last-event-id").map(|id| {
        let id = id.to_str().ok().and_then(|id| id.parse().ok());
        id.ok_or_else(|| ApiError::Invalid("`Last-Event-ID` is not the id of an event".into()))
    });
    let after = last_seen.transpose()?.or(after);
    let (start, changes) = api.jobs.events(&listener.caller, after).await?;
    Ok(Events { start, changes: changes.take_until(listener.dismissal()).boxed() })
}

struct Events {
    start: u64,
    changes: EventStream,
}

impl IntoResponse for Events {
    fn into_response(self) -> Response {
        // It gives a client that is cut off before any change an id to resume from.
        let opening = Event::default().id(self.start.to_string()).event("ready").data("{}");
        let changes = self.changes.map(|JobEvent { cursor, status }| {
            Event::default().id(cursor.to_string()).event("job").json_data(status)
        });
        let events = stream::iter([Ok(opening)]).chain(changes);
        Sse::new(events).keep_alive(KeepAlive::new().interval(KEEP_ALIVE)).into_response()
    }
}

impl Describe for Events {
    fn describe(operation: &mut Operation) {
        operation.streams::<JobStatus>("text/event-stream");
    }
}
