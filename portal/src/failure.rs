//! The page that says why there is no other.

use axum::http::StatusCode;
use axum::response::{Html, IntoResponse, Response};
use downbeat_api::ApiError;
use maud::{Markup, html};

use crate::draw::{Page, words};

pub(crate) type Answer<T = Html<String>> = Result<T, Failure>;

pub(crate) struct Failure(pub ApiError);

impl From<ApiError> for Failure {
    fn from(error: ApiError) -> Self {
        Self(error)
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let status = self.0.status();
        let title = match status {
            StatusCode::NOT_FOUND => "Nothing here",
            StatusCode::UNAUTHORIZED => "Not signed in",
            StatusCode::FORBIDDEN => "Not allowed",
            StatusCode::CONFLICT => "Not now",
            _ if self.0.is_refusal() => "That cannot be done",
            _ => "Try again in a moment",
        };
        let content = html! {
            .sheet.empty role="alert" {
                h1 { (title) }
                p { (words::message(&self.0.to_string())) }
                a.button href="/" { "Back to the portal" }
            }
        };
        let page = Page { title, ..Page::default() };
        (status, send(page.around(content))).into_response()
    }
}

pub(crate) fn send(markup: Markup) -> Html<String> {
    Html(markup.into_string())
}
