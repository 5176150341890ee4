//! Where a portal's pages join a server, and how a caller of the API gets into them.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::header::{HOST, ORIGIN};
use axum::http::{HeaderMap, StatusCode};
use axum::{Extension, Json, Router};

use super::HostCredential;
use super::caller::{Caller, PresentedChain};
use super::invitation::{Invitation, Invite, PortalLink, Recheck};
use super::routes::{Answer, Api, Routes};
use crate::ApiError;

pub struct Pages {
    /// Their requests carry the connection's `Guest`, and the server's `Rates`.
    pub routes: Router,
    /// They are served without TLS too, to connections from this machine. The API never is.
    pub loopback_http: bool,
    /// A host name for browsers, with its own certificate. Nobody who calls it is asked for one.
    pub web: Option<(String, HostCredential)>,
    pub invite: Invite,
}

/// Marks a request that came without TLS.
#[derive(Clone)]
pub struct Unencrypted;

pub(super) fn routes() -> Routes {
    Routes::default().post("/v1/portal-links", "A one-time link that signs a browser in", link)
}

async fn link(
    State(api): State<Api>,
    Caller(user): Caller,
    Extension(chain): Extension<PresentedChain>,
    headers: HeaderMap,
) -> Answer<PortalLink> {
    let host = headers.get(HOST).and_then(|host| host.to_str().ok()).unwrap_or_default();
    let host =
        if host.ends_with(']') || !host.contains(':') { &format!("{host}:443") } else { host };
    let asked_at = host.parse().map_err(|_| ApiError::Invalid("`Host` names no server".into()))?;
    let trust = api.trust;
    let has_certificate = chain.verify(&trust).is_ok();
    let recheck: Recheck = Arc::new(move || chain.verify(&trust).map(drop));
    Ok(Json((api.invite)(Invitation {
        user,
        recheck: has_certificate.then_some(recheck),
        asked_at,
    })))
}

pub(super) fn unencrypted(pages: Router) -> Router {
    let elsewhere = "This port speaks https, but for the portal's pages, which begin at /.\n";
    pages.fallback(async move || (StatusCode::NOT_FOUND, elsewhere)).layer(Extension(Unencrypted))
}

/// A browser shows its certificate whichever page makes it call, so it counts only where the user
/// has typed the address.
pub(super) async fn disregard_lent_certificate(mut request: Request) -> Request {
    let headers = request.headers();
    let is_from_page = headers.get("sec-fetch-site").is_some_and(|site| site != "none");
    if is_from_page || headers.contains_key(ORIGIN) {
        request.extensions_mut().insert(PresentedChain(Arc::new([])));
    }
    request
}
