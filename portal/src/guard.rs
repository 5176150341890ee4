//! What keeps other origins out: a check of every change, and headers on every answer.

use axum::extract::{FromRequestParts, Request};
use axum::http::HeaderValue;
use axum::http::header::{HOST, ORIGIN};
use axum::http::request::Parts;
use axum::http::uri::Authority;
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use downbeat_api::{ApiError, Unencrypted};

use crate::failure::Failure;

/// An answer may set any of these itself.
const HEADERS: [(&str, &str); 6] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
         connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    ),
    ("x-content-type-options", "nosniff"),
    ("referrer-policy", "same-origin"),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    ("cache-control", "no-store"),
];

/// The portal's own address, as the browser has it.
pub(crate) struct Origin {
    pub is_encrypted: bool,
    pub authority: Authority,
}

impl Origin {
    pub fn port(&self) -> u16 {
        self.authority.port_u16().unwrap_or(if self.is_encrypted { 443 } else { 80 })
    }
}

impl std::fmt::Display for Origin {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}://{}", if self.is_encrypted { "https" } else { "http" }, self.authority)
    }
}

impl<S: Sync> FromRequestParts<S> for Origin {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Failure> {
        let authority = parts.headers.get(HOST).and_then(|host| host.as_bytes().try_into().ok());
        Ok(Self {
            is_encrypted: parts.extensions.get::<Unencrypted>().is_none(),
            authority: authority.ok_or(ApiError::Invalid("the request names no host".into()))?,
        })
    }
}

/// `SameSite` is not enough: to a browser, another port or a sister host is the same site.
pub(crate) async fn guard(own: Origin, request: Request, next: Next) -> Response {
    let sender = request.headers().get(ORIGIN);
    let is_own = sender.is_some_and(|sender| *sender == own.to_string());
    let mut response = if request.method().is_safe() || is_own {
        next.run(request).await
    } else {
        let why = "that came from another site's page, so nothing was done";
        Failure::from(ApiError::Forbidden(why.into())).into_response()
    };
    for (name, value) in HEADERS {
        response.headers_mut().entry(name).or_insert(HeaderValue::from_static(value));
    }
    response
}
