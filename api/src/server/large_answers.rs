//! Keeps slow readers from tying up memory.

use axum::body::{Body, Bytes};
use axum::http::header::CONTENT_LENGTH;
use axum::response::Response;
use futures_util::{TryStreamExt, stream};
use tokio::sync::OwnedSemaphorePermit;

/// A connection copies what it is given, and keeps that much room for good.
const SLICE: usize = 64 << 10;

/// A large answer is handed over in slices, and keeps its request's turn until the last is taken.
/// One that goes on, and so has no length, holds little at a time.
pub(super) fn dole_out(answer: Response, turn: Option<OwnedSemaphorePermit>) -> Response {
    let length = answer.headers().get(CONTENT_LENGTH).and_then(|it| it.to_str().ok()?.parse().ok());
    if length.is_none_or(|length: usize| length <= SLICE) {
        return answer;
    }
    let slices = move |mut bytes: Bytes| {
        let _held = &turn;
        stream::iter(std::iter::from_fn(move || {
            let slice = bytes.split_to(bytes.len().min(SLICE));
            (!slice.is_empty()).then_some(Ok::<_, axum::Error>(slice))
        }))
    };
    answer.map(|body| Body::from_stream(body.into_data_stream().map_ok(slices).try_flatten()))
}
