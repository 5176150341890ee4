//! Who is calling, and whether they may.

use std::sync::Arc;

use axum::Json;
use axum::extract::{FromRequestParts, State};
use axum::http::HeaderValue;
use axum::http::header::AUTHORIZATION;
use axum::http::request::Parts;
use downbeat_identity::{Peer, Trust};
use downbeat_schemas::{Moment, Subject};
use openssl::x509::X509;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::openapi::{Describe, Operation};
use super::routes::{Answer, Api, Routes};
use super::{Guest, scopes};
use crate::{ApiError, Login};

/// With it, a trusted portal names the user that it acts for.
const ON_BEHALF_OF: &str = "downbeat-user";

/// What a client showed in the handshake, leaf first. It holds the leaf's key; no more is known.
#[derive(Clone)]
pub(super) struct PresentedChain(pub Arc<[X509]>);

impl PresentedChain {
    pub fn verify(&self, trust: &Trust) -> Result<Peer, ApiError> {
        if self.0.is_empty() {
            let remedy = "present a certificate, a proxy or a bearer token";
            return Err(ApiError::Untrusted(remedy.into()));
        }
        Ok(trust.verify(&self.0, Moment::now())?)
    }
}

/// Authenticated, admitted, within their rate, and with the scopes that the route needs.
pub(super) struct Caller(pub Peer);

impl FromRequestParts<Api> for Caller {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, api: &Api) -> Result<Self, ApiError> {
        let_in(parts, api, |caller| api.jobs.admit(caller)).await.map(Self)
    }
}

/// A [`Caller`], or an admin who may not run jobs here.
pub(super) struct CallerOrAdmin(pub Peer);

impl FromRequestParts<Api> for CallerOrAdmin {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, api: &Api) -> Result<Self, ApiError> {
        let admit = |it: &Peer| api.jobs.admin().admit_admin(it).or_else(|_| api.jobs.admit(it));
        let_in(parts, api, admit).await.map(Self)
    }
}

async fn let_in(
    parts: &Parts,
    api: &Api,
    admit: impl FnOnce(&Peer) -> Result<(), ApiError>,
) -> Result<Peer, ApiError> {
    let admitted = authenticate(parts, api).await.and_then(|it| admit(&it).map(|()| it));
    let caller = admitted.inspect_err(|why| tracing::info!(%why, "refused a caller"))?;
    api.rates.count(&caller.subject)?;
    scopes::check(&caller, &parts.method, parts.uri.path())?;
    Ok(caller)
}

/// Returns when it is the caller's turn.
pub(super) async fn authenticate(parts: &Parts, api: &Api) -> Result<Peer, ApiError> {
    let caller = identify(parts, api).await?;
    if let Some(guest) = parts.extensions.get::<Guest>() {
        guest.await_turn(&caller.subject).await?;
    }
    Ok(caller)
}

/// A token outranks a certificate, which a browser may show unasked.
async fn identify(parts: &Parts, api: &Api) -> Result<Peer, ApiError> {
    let caller = match parts.headers.get(AUTHORIZATION) {
        Some(header) => api.tokens.bearer(bearer_token(header)?).await?,
        None => {
            parts.extensions.get().unwrap_or(&PresentedChain(Arc::new([]))).verify(&api.trust)?
        }
    };
    let Some(user) = parts.headers.get(ON_BEHALF_OF) else { return Ok(caller) };
    let user = user.to_str().ok().and_then(|user| user.parse().ok()).ok_or_else(|| {
        ApiError::Invalid("`Downbeat-User` takes a subject, such as /O=Portal/CN=Name".into())
    })?;
    api.tokens.stand_in(caller, user)
}

fn bearer_token(header: &HeaderValue) -> Result<&str, ApiError> {
    match header.to_str().ok().and_then(|text| text.split_once(' ')) {
        Some((scheme, token)) if scheme.eq_ignore_ascii_case("bearer") => Ok(token.trim()),
        _ => Err(ApiError::Untrusted("write the header as `Authorization: Bearer TOKEN`".into())),
    }
}

impl Describe for Caller {
    fn describe(operation: &mut Operation) {
        operation.needs_identity();
    }
}

impl Describe for CallerOrAdmin {
    fn describe(operation: &mut Operation) {
        operation.needs_identity();
    }
}

/// The caller, as the server sees them.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Identity {
    pub subject: Subject,
    /// The portal that calls in this user's name.
    pub portal: Option<Subject>,
    /// Verified, the primary one first.
    pub groups: Vec<String>,
    pub scopes: Vec<String>,
    pub expires: Moment,
}

pub(super) fn routes() -> Routes {
    Routes::default()
        .get("/v1/caller", "Who the caller is here, and what they may do", identity)
        .get("/v1/issuers", "Where to get a token for this server", issuers)
}

async fn identity(Caller(caller): Caller) -> Answer<Identity> {
    let Peer { subject, portal, groups, scopes, expires, .. } = caller;
    let scopes = scopes.names().into_iter().map(Into::into).collect();
    Ok(Json(Identity { subject, portal, groups, scopes, expires }))
}

async fn issuers(State(api): State<Api>) -> Answer<Vec<Login>> {
    Ok(Json(api.tokens.logins()))
}
