//! The `[http]` table of both servers: which web pages may call the API, and how often anyone may.

use std::num::NonZeroU32;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use axum::http::HeaderValue;
use axum::http::header::RETRY_AFTER;
use downbeat_schemas::Subject;
use governor::{DefaultKeyedRateLimiter, Quota, RateLimiter};
use serde::Deserialize;
use tower_http::cors::{AllowHeaders, AllowOrigin, Any, CorsLayer};
use url::Url;

use crate::ApiError;

const USUAL_RATE: NonZeroU32 = NonZeroU32::new(20_000).expect("it is not zero");
/// Callers who have gone quiet are forgotten once in this many requests.
const TIDY_EVERY: u32 = 1 << 16;

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct HttpSettings {
    origins: Vec<Origin>,
    /// For each identity, which may also make this many at once.
    requests_per_second: NonZeroU32,
}

impl Default for HttpSettings {
    fn default() -> Self {
        Self { origins: vec![], requests_per_second: USUAL_RATE }
    }
}

impl HttpSettings {
    /// Credentials are never allowed: a page must bring a token of its own, and cannot borrow the
    /// browser's cookie or certificate.
    pub(super) fn cors(&self) -> CorsLayer {
        CorsLayer::new()
            .allow_origin(AllowOrigin::list(self.origins.iter().map(|it| it.0.clone())))
            .allow_methods(Any)
            .allow_headers(AllowHeaders::mirror_request())
            .expose_headers([RETRY_AFTER, axum::http::header::CONTENT_RANGE])
            .max_age(Duration::from_secs(600))
    }

    pub fn rates(&self) -> Rates {
        let limiter = RateLimiter::keyed(Quota::per_second(self.requests_per_second));
        Rates { limit: self.requests_per_second, counts: Arc::new((limiter, AtomicU32::new(0))) }
    }
}

/// As a browser names it.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
struct Origin(HeaderValue);

impl TryFrom<String> for Origin {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let url = Url::parse(&text).ok().filter(|url| url.path() == "/" && !text.contains('*'));
        let origin = url.map(|url| url.origin()).filter(url::Origin::is_tuple);
        origin.and_then(|it| it.ascii_serialization().parse().ok()).map(Self).ok_or_else(|| {
            format!("{text:?} is not an origin; write one such as https://portal.example.org")
        })
    }
}

#[derive(Clone)]
pub struct Rates {
    limit: NonZeroU32,
    counts: Arc<(DefaultKeyedRateLimiter<Subject>, AtomicU32)>,
}

impl Rates {
    pub fn count(&self, caller: &Subject) -> Result<(), ApiError> {
        let (limiter, requests) = &*self.counts;
        if requests.fetch_add(1, Ordering::Relaxed).is_multiple_of(TIDY_EVERY) {
            limiter.retain_recent();
        }
        limiter.check_key(caller).map_err(|_| {
            let limit = self.limit;
            ApiError::Throttled(format!(
                "this server takes {limit} requests a second from you; slow down"
            ))
        })
    }
}
