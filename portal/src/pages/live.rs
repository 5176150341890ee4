//! The streams that keep open pages up to date. They ask nothing of any site.

use std::convert::Infallible;
use std::future::ready;
use std::sync::Arc;

use axum::extract::Path;
use axum::response::sse::{Event, KeepAlive};
use axum::response::{IntoResponse, Response, Sse};
use downbeat_api::{ADMIT_EVERY, Follow};
use downbeat_schemas::Update;
use futures_util::{Stream, StreamExt, stream};
use serde::Deserialize;

use super::Options;
use crate::failure::Answer;
use crate::sign_in::Visitor;

/// A page begins with no more than this many pieces of output.
const LOG_PIECES: u64 = 400;

#[derive(Deserialize)]
pub(super) struct Resume {
    after: u64,
}

/// The first event stands for whatever has changed since the page was drawn.
pub(super) async fn of_all_jobs(visitor: Visitor) -> Answer<Response> {
    let (_, changes) = visitor.api().events(&visitor.user, None).await?;
    let changes = changes.ready_chunks(1000).map(|_| signal("change"));
    Ok(while_welcome(visitor, stream::iter([signal("change")]).chain(changes)))
}

pub(super) async fn of_job(
    visitor: Visitor,
    Path(job): Path<String>,
    Options(Resume { after }): Options<Resume>,
) -> Answer<Response> {
    let how = Follow { wait: true, output: true, after, last: Some(LOG_PIECES) };
    let updates = visitor.api().follow(&visitor.user, &job, how).await?;
    let events = updates.filter_map(|update| {
        ready(match update {
            Update::Status(job) if job.state.is_final() => Some(signal("over")),
            Update::Status(_) => Some(signal("change")),
            Update::Output { cursor, output, .. } => {
                Event::default().event("output").id(cursor.to_string()).json_data(output).ok()
            }
        })
    });
    Ok(while_welcome(visitor, events))
}

/// Browsers drop an event that has no data.
fn signal(name: &str) -> Event {
    Event::default().event(name).data(name)
}

fn while_welcome(visitor: Visitor, events: impl Stream<Item = Event> + Send + 'static) -> Response {
    let visitor = Arc::new(visitor);
    let events = as_long_as(move || visitor.is_still_welcome().is_ok(), events);
    Sse::new(events.map(Ok::<_, Infallible>)).keep_alive(KeepAlive::default()).into_response()
}

/// Asks before each item, and every few seconds while there is none.
fn as_long_as<T>(
    holds: impl Fn() -> bool + Clone,
    items: impl Stream<Item = T>,
) -> impl Stream<Item = T> {
    let holds_now = holds.clone();
    items.take_while(move |_| ready(holds_now())).take_until(async move {
        while holds() {
            tokio::time::sleep(ADMIT_EVERY).await;
        }
    })
}

#[cfg(test)]
mod tests {
    use tokio::time::{Instant, timeout};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_quiet_stream_ends_soon_after_its_welcome() {
        let until = Instant::now() + ADMIT_EVERY * 3;
        let quiet = stream::iter([1]).chain(stream::pending());
        let items = as_long_as(|| Instant::now() < until, quiet).collect::<Vec<_>>();
        assert_eq!(timeout(ADMIT_EVERY * 4, items).await.unwrap(), [1]);
    }
}
