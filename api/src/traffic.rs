//! Counts requests, and the work that a server finishes before it stops.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use axum::extract::{Request, State};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use tokio::sync::watch;

use crate::ApiError;

#[derive(Default)]
pub struct Traffic {
    is_stopping: AtomicBool,
    /// Each piece of work under way holds a receiver.
    work: watch::Sender<()>,
    /// By the first digit of their status.
    answers: [AtomicU64; 5],
}

/// The server does not stop while this is held, unless that takes too long.
pub struct Busy {
    _held: watch::Receiver<()>,
}

impl Traffic {
    pub fn busy(&self) -> Busy {
        Busy { _held: self.work.subscribe() }
    }

    pub fn is_stopping(&self) -> bool {
        self.is_stopping.load(Ordering::SeqCst)
    }

    /// Turns new requests away, and waits for the work under way.
    pub async fn stop(&self) {
        self.is_stopping.store(true, Ordering::SeqCst);
        self.work.closed().await;
    }

    /// Each class of status, such as `2xx`, with its count.
    pub fn answers(&self) -> impl Iterator<Item = (String, u64)> {
        (1..)
            .zip(&self.answers)
            .map(|(digit, it)| (format!("{digit}xx"), it.load(Ordering::Relaxed)))
    }
}

pub(crate) async fn count(
    State(traffic): State<Arc<Traffic>>,
    request: Request,
    next: Next,
) -> Response {
    let busy = Some(traffic.busy()).filter(|_| !traffic.is_stopping());
    let response = match &busy {
        Some(_) => next.run(request).await,
        None => ApiError::Retry("the server is shutting down".into()).into_response(),
    };
    let class = usize::from(response.status().as_u16() / 100).saturating_sub(1);
    traffic.answers.get(class).map(|count| count.fetch_add(1, Ordering::Relaxed));
    response
}
