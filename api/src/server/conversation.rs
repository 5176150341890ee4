//! HTTP on one connection, whichever end dialled it.

use std::io;
use std::time::Duration;

use axum::extract::Request;
use axum::{Extension, Router};
use futures_util::TryFutureExt;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite};
use tower::Layer;

use super::caller::PresentedChain;
use super::large_answers::dole_out;
use super::lobby::Guest;

/// How long a connection may take to send a request's head, or stay idle.
pub(super) const IDLE_TIMEOUT: Duration = Duration::from_secs(60);
pub(super) const LARGEST_HEAD: usize = 64 << 10;

pub(super) async fn speak_http(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    guest: Guest,
    chain: PresentedChain,
    routes: Router,
) -> io::Result<()> {
    let routes = (Extension(chain), Extension(guest.clone())).layer(routes);
    let (routes, guest) = (TowerToHyperService::new(routes), &guest);
    let service = service_fn(|request: Request<Incoming>| {
        routes.call(request).map_ok(move |answer| dole_out(answer, guest.end_turn()))
    });
    let conversation = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(IDLE_TIMEOUT)
        .max_buf_size(LARGEST_HEAD)
        .serve_connection(TokioIo::new(stream), service)
        .with_upgrades();
    tokio::select! {
        biased;
        ended = conversation => ended.map_err(io::Error::other),
        evicted = guest.eviction() => Err(evicted),
    }
}
