//! OpenID Connect's authorization-code flow, with PKCE, `state` and `nonce`.
//!
//! All three follow from one secret in a cookie, so the server keeps nothing for a stranger.

use std::sync::Arc;

use axum::extract::{Query, State};
use axum::http::HeaderMap;
use axum::response::{IntoResponse, Redirect, Response};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use downbeat_api::{ApiError, Issuer, Tokens};
use downbeat_identity::{Peer, sha256};
use downbeat_schemas::{Moment, Span};
use serde::Deserialize;
use url::Url;

use super::cookies::Jar;
use super::vault::{Pass, secret};
use super::{SESSION, in_query, own_page};
use crate::config::OpenId;
use crate::failure::Answer;
use crate::guard::Origin;
use crate::{BadConfig, Portal};

pub(super) const CALLBACK: &str = "/signed-in";
const PATIENCE: Span = Span::from_minutes(15);
/// A provider knows its clients by their addresses, so a flow cannot begin at a private host.
const LOOPBACK: &str = "127.0.0.1";

pub(crate) struct Provider {
    config: OpenId,
    client_secret: Option<String>,
    issuer: Arc<Issuer>,
    tokens: Arc<Tokens>,
}

struct Flow {
    verifier: String,
    next: String,
}

#[derive(Deserialize)]
pub(super) struct Departure {
    next: Option<String>,
}

#[derive(Deserialize)]
pub(super) struct Return {
    state: Option<String>,
    code: Option<String>,
    #[serde(flatten)]
    refusal: Refusal,
}

#[derive(Deserialize)]
struct Grant {
    id_token: Option<String>,
    #[serde(flatten)]
    refusal: Refusal,
}

#[derive(Deserialize)]
struct Refusal {
    error: Option<String>,
    error_description: Option<String>,
}

pub(super) async fn begin(
    State(portal): State<Arc<Portal>>,
    origin: Origin,
    Query(Departure { next }): Query<Departure>,
) -> Answer<Response> {
    let next = own_page(next.as_deref().unwrap_or_default());
    let Some(provider) = &portal.provider else { return Ok(Redirect::to(next).into_response()) };
    if !origin.is_encrypted && origin.authority.host() != LOOPBACK {
        let again = format!("http://{LOOPBACK}:{}/sign-in?next={}", origin.port(), in_query(next));
        return Ok(Redirect::to(&again).into_response());
    }
    let flow = Flow { verifier: secret(), next: next.into() };
    let address = provider.address_for(&flow, &origin).await?;
    let cookie = Jar::Flow.write(&origin, &flow.to_cookie(), PATIENCE);
    Ok((cookie, Redirect::to(address.as_str())).into_response())
}

pub(super) async fn finish(
    State(portal): State<Arc<Portal>>,
    origin: Origin,
    headers: HeaderMap,
    Query(answer): Query<Return>,
) -> Response {
    let flow = Jar::Flow.read(&origin, &headers).and_then(|it| Flow::from_cookie(&it));
    let flow = flow.filter(|flow| answer.state == Some(flow.digest("state")));
    let signed_in = async {
        let stale = "that sign-in did not begin in this browser, or took too long; try again";
        let (provider, flow) =
            portal.provider.as_ref().zip(flow).ok_or(ApiError::Untrusted(stale.into()))?;
        let code = answer.code.ok_or_else(|| answer.refusal.into_error())?;
        let user = provider.redeem(&code, &flow, &origin).await?;
        portal.jobs.admit(&user)?;
        Ok::<_, ApiError>((Pass { user, recheck: None, private_host: None }, flow.next))
    };
    match signed_in.await {
        Ok((pass, next)) if origin.is_encrypted => portal.open_session(pass, &origin, &next),
        Ok((pass, next)) => {
            let link = portal.private_link(pass, origin.port());
            Redirect::to(&format!("{}&next={}", link.url, in_query(&next))).into_response()
        }
        Err(why) => {
            tracing::info!(%why, "refused a sign-in");
            (why.status(), portal.door("/", Some(&why.to_string()))).into_response()
        }
    }
}

impl Provider {
    pub fn new(config: &OpenId, tokens: Arc<Tokens>) -> Result<Self, BadConfig> {
        let issuer = tokens.issuer(&config.issuer).cloned();
        let issuer = issuer.ok_or_else(|| BadConfig::UnknownIssuer(config.issuer.clone()))?;
        let client_secret = config.client_secret_file.as_ref().map(|path| {
            let text = std::fs::read_to_string(path);
            let text = text.map_err(|error| BadConfig::Secret { path: path.clone(), error });
            text.map(|text| text.trim().into())
        });
        Ok(Self {
            config: config.clone(),
            client_secret: client_secret.transpose()?,
            issuer,
            tokens,
        })
    }

    pub fn name(&self) -> &str {
        let url = &self.config.issuer;
        url.split('/').nth(2).unwrap_or(url)
    }

    async fn address_for(&self, flow: &Flow, origin: &Origin) -> Result<Url, ApiError> {
        let mut address = self.endpoint(self.issuer.metadata().await?.authorization_endpoint)?;
        address.query_pairs_mut().extend_pairs([
            ("response_type", "code"),
            ("client_id", &self.config.client_id),
            ("redirect_uri", &format!("{origin}{CALLBACK}")),
            ("scope", &self.config.scope),
            ("state", &flow.digest("state")),
            ("nonce", &flow.digest("nonce")),
            ("code_challenge", &flow.digest("")),
            ("code_challenge_method", "S256"),
        ]);
        Ok(address)
    }

    async fn redeem(&self, code: &str, flow: &Flow, origin: &Origin) -> Result<Peer, ApiError> {
        let Grant { id_token, refusal } = self.exchange(code, flow, origin).await?;
        let claims = self.issuer.verify(&id_token.ok_or_else(|| refusal.into_error())?).await?;
        if !claims.is_for(&self.config.client_id) || claims.nonce != Some(flow.digest("nonce")) {
            let why = "the provider's ID token was made for another client, or another sign-in";
            return Err(ApiError::Untrusted(why.into()));
        }
        // An ID token's own life only bounds the time to present it.
        Ok(Peer { expires: Moment::now() + SESSION, ..self.tokens.user(&claims)? })
    }

    async fn exchange(&self, code: &str, flow: &Flow, origin: &Origin) -> Result<Grant, ApiError> {
        let (id, callback) = (self.config.client_id.as_str(), format!("{origin}{CALLBACK}"));
        let mut form = vec![
            ("grant_type", "authorization_code"),
            ("code", code),
            ("redirect_uri", &callback),
            ("code_verifier", &flow.verifier),
        ];
        let endpoint = self.endpoint(self.issuer.metadata().await?.token_endpoint)?;
        let mut request = self.issuer.http()?.post(endpoint);
        match &self.client_secret {
            Some(secret) => request = request.basic_auth(in_query(id), Some(in_query(secret))),
            None => form.push(("client_id", id)),
        }
        let answer = self.issuer.exchange(request.form(&form)).await?;
        serde_json::from_slice(&answer)
            .map_err(|why| ApiError::Retry(format!("{} gave no usable answer: {why}", self.name())))
    }

    fn endpoint(&self, listed: Option<Url>) -> Result<Url, ApiError> {
        listed.ok_or_else(|| ApiError::Invalid(format!("{} offers no sign-in", self.name())))
    }
}

impl Flow {
    /// With no purpose, it is PKCE's challenge.
    fn digest(&self, purpose: &str) -> String {
        BASE64_URL_SAFE_NO_PAD.encode(sha256(format!("{purpose}{}", self.verifier).as_bytes()))
    }

    fn to_cookie(&self) -> String {
        format!("{}.{}", self.verifier, BASE64_URL_SAFE_NO_PAD.encode(&self.next))
    }

    fn from_cookie(value: &str) -> Option<Self> {
        let (verifier, next) = value.split_once('.')?;
        let next = String::from_utf8(BASE64_URL_SAFE_NO_PAD.decode(next).ok()?).ok()?;
        Some(Self { verifier: verifier.into(), next })
    }
}

impl Refusal {
    fn into_error(self) -> ApiError {
        let why = self.error_description.or(self.error).unwrap_or("it gave no reason".into());
        ApiError::Untrusted(format!("the provider did not sign you in: {why}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_challenge_is_that_of_rfc_7636() {
        let verifier = "dBjftJeZ4CVP-mB92K27uhbUJU1p1r_wW1gFWFOEjXk".into();
        let flow = Flow::from_cookie(&Flow { verifier, next: "/".into() }.to_cookie()).unwrap();
        assert_eq!(flow.digest(""), "E9Melhoa2OwvFrEMTJguCHaoeK1t8URWbuGJSstw-cM");
    }
}
