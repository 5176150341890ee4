//! Who is calling.

use std::sync::Arc;

use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use downbeat_identity::{Peer, Trust};
use downbeat_schemas::Moment;
use openssl::x509::X509;

use super::openapi::{Describe, Operation};
use super::routes::Api;
use crate::ApiError;

/// What a client showed in the handshake, leaf first. It holds the leaf's key; no more is known.
#[derive(Clone)]
pub(super) struct PresentedChain(pub Arc<[X509]>);

impl PresentedChain {
    pub fn verify(&self, trust: &Trust) -> Result<Peer, ApiError> {
        if self.0.is_empty() {
            return Err(ApiError::Untrusted("present a certificate or a proxy".into()));
        }
        Ok(trust.verify(&self.0, Moment::now())?)
    }
}

pub(super) struct Caller(pub Peer);

impl FromRequestParts<Api> for Caller {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, api: &Api) -> Result<Self, ApiError> {
        let none = PresentedChain(Arc::new([]));
        let caller = parts.extensions.get().unwrap_or(&none).verify(&api.trust);
        let admitted = caller.and_then(|caller| api.jobs.admit(&caller).map(|()| caller));
        let caller = admitted.inspect_err(|why| tracing::info!(%why, "refused a caller"))?;
        api.rates.count(&caller.subject)?;
        Ok(Self(caller))
    }
}

impl Describe for Caller {
    fn describe(operation: &mut Operation) {
        operation.needs_identity();
    }
}
