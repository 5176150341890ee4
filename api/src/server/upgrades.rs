//! The routes that turn a request into a link or a tunnel.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::http::header::{CONNECTION, UPGRADE};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Extension, Router};
use downbeat_identity::Trust;
use downbeat_schemas::agent::{FromAgent, ToAgent};
use downbeat_schemas::link::{FromSite, ToSite};
use downbeat_schemas::{Size, Subject, limits};
use futures_util::future::BoxFuture;
use hyper::upgrade::Upgraded;
use hyper_util::rt::TokioIo;

use super::Guest;
use super::caller::PresentedChain;
use super::streams::ADMIT_EVERY;
use crate::dial::LINK_PROTOCOL;
use crate::{ApiError, Link, Tunnel};

/// Room for a fence, the largest entry of a journal.
pub(super) const LARGEST_FROM_AGENT: Size = Size::from_bytes(limits::FENCE.bytes() + 4096);

/// What a gatekeeper serves beside the job API.
#[derive(Clone)]
pub struct Hosts {
    pub links: Arc<dyn LinkHost>,
    pub tunnels: Arc<dyn TunnelHost>,
    pub ferries: Arc<dyn FerryHost>,
}

/// A gatekeeper, as the end of links.
pub trait LinkHost: Send + Sync + 'static {
    /// Asked before the link opens, and again every few seconds.
    fn admit_broker(&self, broker: &Subject) -> Result<(), ApiError>;

    fn take_broker(self: Arc<Self>, broker: Subject, link: Link<FromSite, ToSite>);

    /// Anyone can be at the other end, until the first message shows a secret.
    fn take_agent(self: Arc<Self>, link: Link<ToAgent, FromAgent>, guest: Guest);
}

/// A gatekeeper, as the end of tunnels.
pub trait TunnelHost: Send + Sync + 'static {
    /// `caller` is the subject of a trusted certificate, if one was shown.
    fn take_tunnel(self: Arc<Self>, tunnel: Tunnel, caller: Option<Subject>, guest: Guest);
}

/// A gatekeeper, as the end of connections for files.
pub trait FerryHost: Send + Sync + 'static {
    /// `caller` is the subject of a trusted certificate, and may be anybody's. `lapse` ends when
    /// that has expired or is revoked.
    fn take_ferry(
        self: Arc<Self>,
        caller: Subject,
        stream: Box<dyn crate::Duplex>,
        lapse: BoxFuture<'static, ()>,
    );
}

type Shared = (Hosts, Arc<Trust>);

pub(super) fn link_routes(hosts: Hosts, trust: Arc<Trust>) -> Router {
    Router::new()
        .route("/v1/link", get(broker))
        .route("/v1/agent", get(agent))
        .route("/v1/relay", get(relay))
        .route("/v1/ferry", get(ferry))
        .with_state((hosts, trust))
}

async fn broker(
    State((Hosts { links: host, .. }, trust)): State<Shared>,
    Extension(chain): Extension<PresentedChain>,
    request: Request,
) -> Result<Response, ApiError> {
    let judge = host.clone();
    let admit = move || {
        let broker = chain.verify(&trust)?.subject;
        judge.admit_broker(&broker).map(|()| broker)
    };
    let broker = admit()?;
    upgrade(request, move |stream| {
        let link = Link::remote(stream, limits::MESSAGE, Box::new(move || admit().is_ok()));
        host.take_broker(broker, link);
    })
}

async fn agent(
    State((hosts, _)): State<Shared>,
    Extension(guest): Extension<Guest>,
    request: Request,
) -> Result<Response, ApiError> {
    upgrade(request, move |stream| {
        hosts.links.take_agent(Link::remote(stream, LARGEST_FROM_AGENT, Box::new(|| true)), guest);
    })
}

async fn ferry(
    State((hosts, trust)): State<Shared>,
    Extension(chain): Extension<PresentedChain>,
    request: Request,
) -> Result<Response, ApiError> {
    let caller = chain.verify(&trust)?.subject;
    let lapse = Box::pin(async move {
        while chain.verify(&trust).is_ok() {
            tokio::time::sleep(ADMIT_EVERY).await;
        }
    });
    upgrade(request, move |stream| hosts.ferries.take_ferry(caller, Box::new(stream), lapse))
}

async fn relay(
    State((hosts, trust)): State<Shared>,
    Extension(chain): Extension<PresentedChain>,
    Extension(guest): Extension<Guest>,
    request: Request,
) -> Result<Response, ApiError> {
    let caller = if chain.0.is_empty() { None } else { Some(chain.verify(&trust)?.subject) };
    upgrade(request, move |stream| hosts.tunnels.take_tunnel(Tunnel::over(stream), caller, guest))
}

pub(super) fn upgrade(
    request: Request,
    take: impl FnOnce(TokioIo<Upgraded>) + Send + 'static,
) -> Result<Response, ApiError> {
    if request.headers().get(UPGRADE).is_none_or(|protocol| protocol != LINK_PROTOCOL) {
        return Err(ApiError::Invalid(format!("this route needs `Upgrade: {LINK_PROTOCOL}`")));
    }
    tokio::spawn(async move {
        if let Ok(stream) = hyper::upgrade::on(request).await {
            take(TokioIo::new(stream));
        }
    });
    let headers = [(CONNECTION, "upgrade"), (UPGRADE, LINK_PROTOCOL)];
    Ok((StatusCode::SWITCHING_PROTOCOLS, headers).into_response())
}
