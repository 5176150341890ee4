//! One-time links, which `downbeat portal` asks for.

use std::sync::Arc;

use axum::Form;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use downbeat_api::{Invitation, PortalLink};
use downbeat_identity::random;
use downbeat_schemas::{Moment, Span};
use maud::html;
use serde::Deserialize;

use super::vault::Pass;
use crate::Portal;
use crate::draw::{Page, words};
use crate::failure::send;
use crate::guard::Origin;

const LIFE: Span = Span::from_minutes(5);

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Entry {
    code: String,
    next: String,
}

impl Portal {
    pub(crate) fn invite(&self, Invitation { user, recheck, asked_at }: Invitation) -> PortalLink {
        let pass = Pass { user, recheck, private_host: None };
        match &self.url {
            None if self.loopback_http => self.private_link(pass, asked_at.port),
            url => self.link(pass, &url.as_ref().unwrap_or(&asked_at).to_string()),
        }
    }

    /// Browsers send a host's cookies to all its ports, and anybody on this machine can listen on
    /// one. So without TLS each session gets a host name that nobody else knows.
    pub(super) fn private_link(&self, pass: Pass, port: u16) -> PortalLink {
        let host = format!("{:024x}.localhost", u128::from_be_bytes(random()) >> 32);
        let origin = format!("http://{host}:{port}");
        self.link(Pass { private_host: Some(host), ..pass }, &origin)
    }

    fn link(&self, pass: Pass, origin: &str) -> PortalLink {
        let now = Moment::now();
        let expires = pass.user.expires.min(now + LIFE);
        let code = self.links.keep(pass, expires, now);
        PortalLink { url: format!("{origin}/enter?code={code}"), expires }
    }

    fn spent_link(&self, next: &str) -> Response {
        let problem = "this link has been used, or has expired";
        (StatusCode::UNAUTHORIZED, self.door(next, Some(problem))).into_response()
    }
}

/// Another site could send a browser here with a link of its own, to have work done under its name.
/// So a link that was not opened from outside the browser asks first. A private host displaces no session.
pub(super) async fn follow(
    State(portal): State<Arc<Portal>>,
    origin: Origin,
    headers: HeaderMap,
    Form(entry): Form<Entry>,
) -> Response {
    if !origin.is_encrypted || headers.get("sec-fetch-site").is_none_or(|site| site == "none") {
        return confirm(State(portal), origin, Form(entry)).await;
    }
    let Some(pass) = portal.links.show(&entry.code, Moment::now()) else {
        return portal.spent_link(&entry.next);
    };
    let content = html! {
        form.sheet.door method="post" action="/enter" {
            h1 { "Is this you?" }
            p { "The link is for " code { (pass.user.subject) } "." }
            input type="hidden" name="code" value=(entry.code);
            input type="hidden" name="next" value=(entry.next);
            button.primary { "Sign in as " (words::short_name(&pass.user.subject)) }
        }
    };
    send(Page { title: "Sign in", ..Page::default() }.around(content)).into_response()
}

pub(super) async fn confirm(
    State(portal): State<Arc<Portal>>,
    origin: Origin,
    Form(Entry { code, next }): Form<Entry>,
) -> Response {
    match portal.links.take(&code, Moment::now()).filter(|pass| pass.counts_at(&origin)) {
        Some(pass) => portal.open_session(pass, &origin, &next),
        None => portal.spent_link(&next),
    }
}
