use std::net::SocketAddr;
use std::path::PathBuf;

use axum::Json;
use axum::response::{IntoResponse, Response};
use downbeat_identity::{BadToken, Rejection};
use hyper::StatusCode;
use hyper::header::{CONTENT_TYPE, HeaderValue, RETRY_AFTER, WWW_AUTHENTICATE};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Why a call was not done. The first five are refusals: asking again will not help.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ApiError {
    #[error("{0}")]
    Invalid(String),
    /// One side does not accept the other's certificate, token or signature.
    #[error("{0}")]
    Untrusted(String),
    #[error("{0}")]
    Forbidden(String),
    #[error("{0}")]
    NotFound(String),
    /// It does not fit the job's present state, or what is stored under that id.
    #[error("{0}")]
    Conflict(String),
    /// It was certainly not done, but may work later.
    #[error("{0}")]
    Retry(String),
    /// As `Retry`, for a caller who asks too often.
    #[error("{0}")]
    Throttled(String),
    /// It may or may not have been done.
    #[error("{0}")]
    Unknown(String),
}

/// An error on the wire (RFC 9457).
#[derive(Serialize, Deserialize, JsonSchema)]
pub(crate) struct Problem {
    pub status: u16,
    pub title: String,
    pub detail: String,
}

pub(crate) fn problem(status: StatusCode, detail: String) -> Response {
    let title = status.canonical_reason().unwrap_or_default().into();
    let problem = Problem { status: status.as_u16(), title, detail };
    (status, [(CONTENT_TYPE, "application/problem+json")], Json(problem)).into_response()
}

impl ApiError {
    pub fn is_refusal(&self) -> bool {
        !matches!(self, Self::Retry(_) | Self::Throttled(_) | Self::Unknown(_))
    }

    pub fn status(&self) -> StatusCode {
        match self {
            Self::Invalid(_) => StatusCode::BAD_REQUEST,
            Self::Untrusted(_) => StatusCode::UNAUTHORIZED,
            Self::Forbidden(_) => StatusCode::FORBIDDEN,
            Self::NotFound(_) => StatusCode::NOT_FOUND,
            Self::Conflict(_) => StatusCode::CONFLICT,
            Self::Retry(_) => StatusCode::SERVICE_UNAVAILABLE,
            Self::Throttled(_) => StatusCode::TOO_MANY_REQUESTS,
            Self::Unknown(_) => StatusCode::INTERNAL_SERVER_ERROR,
        }
    }

    pub(crate) fn from_reply(status: StatusCode, body: &[u8]) -> Self {
        let detail = serde_json::from_slice::<Problem>(body)
            .map_or_else(|_| format!("the server answered {status}"), |problem| problem.detail);
        match status {
            StatusCode::UNAUTHORIZED => Self::Untrusted(format!("the server says: {detail}")),
            StatusCode::FORBIDDEN => Self::Forbidden(detail),
            StatusCode::NOT_FOUND => Self::NotFound(detail),
            StatusCode::CONFLICT => Self::Conflict(detail),
            StatusCode::SERVICE_UNAVAILABLE | StatusCode::TOO_MANY_REQUESTS => Self::Retry(detail),
            _ if status.is_client_error() => Self::Invalid(detail),
            _ => Self::Unknown(detail),
        }
    }
}

impl From<Rejection> for ApiError {
    fn from(rejection: Rejection) -> Self {
        Self::Untrusted(rejection.to_string())
    }
}

impl From<BadToken> for ApiError {
    fn from(why: BadToken) -> Self {
        Self::Untrusted(why.to_string())
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let mut response = problem(self.status(), self.to_string());
        if matches!(self, Self::Retry(_) | Self::Throttled(_)) {
            response.headers_mut().insert(RETRY_AFTER, 1.into());
        }
        if matches!(self, Self::Untrusted(_)) {
            let challenge = HeaderValue::from_static("Bearer");
            response.headers_mut().insert(WWW_AUTHENTICATE, challenge);
        }
        response
    }
}

/// Why a server cannot begin to listen.
#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error(transparent)]
    Credential(#[from] downbeat_identity::CredentialError),
    #[error("in `[tokens]`: {0}")]
    Tokens(String),
    #[error("the host credential is unfit for TLS: {0}")]
    Tls(#[from] openssl::error::ErrorStack),
    #[error("cannot listen on {address}: {error}")]
    Listen { address: SocketAddr, error: std::io::Error },
    #[error("cannot listen on {}: {error}", path.display())]
    Socket { path: PathBuf, error: std::io::Error },
}
