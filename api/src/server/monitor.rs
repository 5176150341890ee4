//! Health, readiness and metrics: on the server's own port, and without TLS on the `monitor` port.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::admin_routes::Admin;
use super::lobby::pause_after;
use super::routes::Api;
use crate::{JobApi, StartError};

const CONNECTIONS: usize = 64;
const LONGEST_VISIT: Duration = Duration::from_secs(35);
const PROMETHEUS_TEXT: &str = "text/plain; version=0.0.4; charset=utf-8";

/// Here, only admins see the metrics.
pub(super) fn routes(jobs: Arc<dyn JobApi>) -> Router<Api> {
    let for_admins = async |State(api): State<Api>, _: Admin| metrics(State(api.jobs)).await;
    probes().with_state(jobs).route("/metrics", get(for_admins))
}

fn probes() -> Router<Arc<dyn JobApi>> {
    Router::new().route("/healthz", get(async || "ok\n")).route("/readyz", get(readiness))
}

/// Listens at once, and serves from then on.
pub async fn serve_monitor(address: SocketAddr, jobs: Arc<dyn JobApi>) -> Result<(), StartError> {
    let listener = TcpListener::bind(address).await;
    let listener = listener.map_err(|error| StartError::Listen { address, error })?;
    let routes = probes().route("/metrics", get(metrics)).with_state(jobs);
    tokio::spawn(accept(listener, routes));
    Ok(())
}

pub(super) async fn accept(listener: TcpListener, routes: Router) {
    let room = Arc::new(Semaphore::new(CONNECTIONS));
    while let Ok(seat) = room.clone().acquire_owned().await {
        match listener.accept().await {
            Ok((tcp, _)) => {
                let service = TowerToHyperService::new(routes.clone());
                let visit = http1::Builder::new()
                    .keep_alive(false)
                    .serve_connection(TokioIo::new(tcp), service);
                tokio::spawn(async move {
                    let _ = timeout(LONGEST_VISIT, visit).await;
                    drop(seat);
                });
            }
            Err(error) => pause_after(error).await,
        }
    }
}

async fn readiness(State(jobs): State<Arc<dyn JobApi>>) -> (StatusCode, String) {
    match jobs.admin().readiness().await {
        Ok(()) => (StatusCode::OK, "ready\n".into()),
        Err(why) => (StatusCode::SERVICE_UNAVAILABLE, format!("not ready: {why}\n")),
    }
}

async fn metrics(State(jobs): State<Arc<dyn JobApi>>) -> Response {
    let text = jobs.admin().metrics().await;
    text.map(|text| ([(CONTENT_TYPE, PROMETHEUS_TEXT)], text)).into_response()
}
