//! Who is at the browser. A one-time link or an OpenID provider says so once, and a cookie after that.
//!
//! A client certificate counts for nothing here: a browser sends it whichever page asks.

mod cookies;
mod link;
mod openid;
mod vault;
mod visitor;

use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::http::HeaderMap;
use axum::response::{Html, IntoResponse, Redirect, Response};
use axum::routing::{get, post};
use cookies::Jar;
use downbeat_schemas::{Moment, Span};
use maud::html;
pub(crate) use openid::Provider;
use url::form_urlencoded;
use vault::Pass;
pub(crate) use vault::Vault;
pub(crate) use visitor::Visitor;

use crate::Portal;
use crate::draw::{Page, motif, words};
use crate::failure::send;
use crate::guard::Origin;

const SESSION: Span = Span::from_hours(12);

pub(crate) fn routes() -> Router<Arc<Portal>> {
    Router::new()
        .route("/enter", get(link::follow).post(link::confirm))
        .route("/sign-in", get(openid::begin))
        .route(openid::CALLBACK, get(openid::finish))
        .route("/sign-out", post(sign_out))
}

impl Portal {
    fn open_session(&self, pass: Pass, origin: &Origin, next: &str) -> Response {
        let now = Moment::now();
        let expires = pass.user.expires.min(now + SESSION);
        tracing::info!(user = %pass.user.subject, "signed in to the portal");
        let secret = self.sessions.keep(pass, expires, now);
        (Jar::Session.write(origin, &secret, expires - now), Redirect::to(own_page(next)))
            .into_response()
    }

    /// The ways to sign in, and then to go on to `next`.
    fn door(&self, next: &str, problem: Option<&str>) -> Html<String> {
        let content = html! {
            .sheet.door {
                (motif())
                div {
                    h1 { "Sign in" }
                    p.quiet { "One job, many sites, one instant." }
                }
                @if let Some(problem) = problem {
                    p.notice data-state="failed" role="alert" { (words::message(problem)) }
                }
                @if let Some(provider) = &self.provider {
                    a.button.primary href={ "/sign-in?next=" (in_query(next)) } {
                        "Sign in at " (provider.name())
                    }
                }
                p {
                    @if self.provider.is_some() { "Or ask" } @else { "Ask" }
                    " for a one-time link, wherever your proxy or token is:"
                }
                pre.source { "downbeat portal" }
            }
        };
        send(Page { title: "Sign in", ..Page::default() }.around(content))
    }
}

async fn sign_out(
    State(portal): State<Arc<Portal>>,
    origin: Origin,
    headers: HeaderMap,
) -> impl IntoResponse {
    if let Some(secret) = Jar::Session.read(&origin, &headers) {
        portal.sessions.take(&secret, Moment::now());
    }
    (Jar::Session.clear(&origin), Redirect::to("/"))
}

/// `path` if no browser could take it for another site's address, and else the first page.
fn own_page(path: &str) -> &str {
    let is_plain = path.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'\\');
    if is_plain && path.starts_with('/') && !path.starts_with("//") { path } else { "/" }
}

pub(crate) fn in_query(text: &str) -> String {
    form_urlencoded::byte_serialize(text.as_bytes()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn signing_in_leads_to_no_other_site() {
        assert_eq!(own_page("/jobs/abc?step=a"), "/jobs/abc?step=a");
        for path in ["", "https://a.invalid", "//a.invalid", "/\\a.invalid", "/\t/a.invalid"] {
            assert_eq!(own_page(path), "/", "{path}");
        }
    }
}
