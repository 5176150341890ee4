//! Cookies that no script reads, and that no other host can set.

use axum::http::HeaderMap;
use axum::http::header::{COOKIE, HeaderName, SET_COOKIE};
use cookie::time::Duration;
use cookie::{Cookie, SameSite};
use downbeat_schemas::Span;

use crate::guard::Origin;

#[derive(Clone, Copy)]
pub(super) enum Jar {
    Session,
    /// An OpenID sign-in that is under way.
    Flow,
}

impl Jar {
    /// Browsers keep cookies by host, so two servers on one host need two names.
    fn name(self, origin: &Origin) -> String {
        let purpose = match self {
            Self::Session => "session",
            Self::Flow => "flow",
        };
        format!("__Host-downbeat-{purpose}-{}", origin.port())
    }

    pub fn read(self, origin: &Origin, headers: &HeaderMap) -> Option<String> {
        let lines = headers.get_all(COOKIE).into_iter();
        let line = lines.map(|line| String::from_utf8_lossy(line.as_bytes()));
        let name = self.name(origin);
        let found = line.flat_map(Cookie::split_parse).flatten().find(|it| it.name() == name)?;
        Some(found.value().into())
    }

    pub fn write(self, origin: &Origin, value: &str, life: Span) -> [(HeaderName, String); 1] {
        let cookie = Cookie::build((self.name(origin), value))
            .path("/")
            .secure(true)
            .http_only(true)
            .same_site(SameSite::Lax)
            .max_age(Duration::seconds(life.secs()));
        [(SET_COOKIE, cookie.to_string())]
    }

    pub fn clear(self, origin: &Origin) -> [(HeaderName, String); 1] {
        self.write(origin, "", Span::ZERO)
    }
}
