//! The pages on which the user gives the password.

use axum::Form;
use axum::extract::{Query, State};
use axum::http::StatusCode;
use axum::http::header::CONTENT_SECURITY_POLICY;
use axum::response::{Html, IntoResponse, Redirect, Response};
use maud::{DOCTYPE, Markup, html};
use serde::Deserialize;
use url::Url;

use super::pending::{Stage, Wish};
use super::{PERSON, Shared, is_same};

const WRONG_PASSWORD: &str = "That is not the password.";
const STYLE: &str = ":root{color-scheme:light dark}\
    body{font:1rem/1.5 system-ui;max-width:26rem;margin:15vh auto;padding:0 1rem}\
    input,button{font:inherit;display:block;box-sizing:border-box;width:100%;padding:.5rem;margin:.25rem 0 1rem}";

/// A request of the authorization-code flow. The page posts back to the address that has it.
#[derive(Deserialize)]
pub struct Authorization {
    client_id: String,
    redirect_uri: Url,
    code_challenge: String,
    code_challenge_method: String,
    scope: Option<String>,
    audience: Option<String>,
    state: Option<String>,
    nonce: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Fields {
    user_code: String,
    password: String,
}

impl Authorization {
    fn refusal(&self) -> Option<Response> {
        let is_local =
            matches!(self.redirect_uri.host_str(), Some("127.0.0.1" | "localhost" | "[::1]"));
        let why = "This issuer needs a `redirect_uri` on loopback, and a PKCE challenge by S256.";
        let is_fit = is_local && self.code_challenge_method == "S256";
        (!is_fit).then(|| page(StatusCode::BAD_REQUEST, html! { p role="alert" { (why) } }))
    }

    fn ask(&self, fault: Option<&str>) -> Response {
        let origin = self.redirect_uri.origin().ascii_serialization();
        form(html! { p { "Sign in to " b { (origin) } " as " b { (PERSON) } "." } }, fault)
    }
}

pub async fn ask_for_page(Query(request): Query<Authorization>) -> Response {
    request.refusal().unwrap_or_else(|| request.ask(None))
}

pub async fn approve_page(
    State(issuer): Shared,
    Query(request): Query<Authorization>,
    Form(fields): Form<Fields>,
) -> Response {
    if let Some(refusal) = request.refusal() {
        return refusal;
    }
    if !is_same(&fields.password, &issuer.config.password) {
        return request.ask(Some(WRONG_PASSWORD));
    }
    let Authorization { client_id: client, redirect_uri: mut back, scope, audience, nonce, .. } =
        request;
    let stage = Stage::Redirected { to: back.to_string(), challenge: request.code_challenge };
    let code = issuer.pending.add(Wish { client, scope, audience, nonce }, stage);
    back.query_pairs_mut()
        .append_pair("code", &code)
        .extend_pairs(request.state.map(|it| ("state", it)));
    Redirect::to(back.as_str()).into_response()
}

pub async fn ask_for_device(Query(fields): Query<Fields>) -> Response {
    device_form(&fields.user_code, None)
}

pub async fn approve_device(State(issuer): Shared, Form(fields): Form<Fields>) -> Response {
    if !is_same(&fields.password, &issuer.config.password) {
        device_form(&fields.user_code, Some(WRONG_PASSWORD))
    } else if !issuer.pending.approve(&fields.user_code) {
        device_form(&fields.user_code, Some("No request waits with that code."))
    } else {
        page(StatusCode::OK, html! { p { "Approved. You can close this page." } })
    }
}

fn device_form(code: &str, fault: Option<&str>) -> Response {
    let label = "The code that your terminal shows";
    form(html! { label { (label) input name="user_code" value=(code) required; } }, fault)
}

fn form(what: Markup, fault: Option<&str>) -> Response {
    let status = if fault.is_some() { StatusCode::FORBIDDEN } else { StatusCode::OK };
    let body = html! {
        form method="post" {
            (what)
            @if let Some(fault) = fault { p role="alert" { (fault) } }
            label {
                "The password, from the grid's " code { "grid.json" }
                input type="password" name="password" required autofocus;
            }
            button { "Approve" }
        }
    };
    page(status, body)
}

fn page(status: StatusCode, body: Markup) -> Response {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            meta charset="utf-8";
            meta name="viewport" content="width=device-width";
            title { "Downbeat demo issuer" }
            style { (STYLE) }
            h1 { "Downbeat demo" }
            (body)
        }
    };
    let policy = "default-src 'none'; style-src 'unsafe-inline'; frame-ancestors 'none'";
    (status, [(CONTENT_SECURITY_POLICY, policy)], Html(page.into_string())).into_response()
}
