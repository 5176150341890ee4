//! The signed-in user of a request.

use std::sync::Arc;

use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use axum::http::{Method, StatusCode};
use axum::response::{Html, IntoResponse, Response};
use downbeat_api::{ApiError, Guest, JobApi, Rates};
use downbeat_identity::{Peer, Scope};
use downbeat_schemas::Moment;
use maud::Markup;

use super::cookies::Jar;
use crate::Portal;
use crate::draw::Page;
use crate::failure::{Failure, send};
use crate::guard::Origin;

/// Somebody who may read their own jobs here.
pub(crate) struct Visitor {
    pub user: Peer,
    portal: Arc<Portal>,
    secret: String,
}

impl Visitor {
    pub fn api(&self) -> &dyn JobApi {
        &*self.portal.jobs
    }

    /// A session can do no more than the token that asked for its link.
    pub fn needs(&self, scope: Scope) -> Result<(), ApiError> {
        downbeat_api::require_scope(&self.user, scope)
    }

    pub fn show(&self, page: Page, content: Markup) -> Html<String> {
        send(Page { user: Some(&self.user.subject), ..page }.around(content))
    }

    /// Signing out, a ban and a revocation count at once.
    pub fn is_still_welcome(&self) -> Result<(), ApiError> {
        let pass = self.portal.sessions.show(&self.secret, Moment::now());
        let pass = pass.ok_or(ApiError::Untrusted("your session has ended".into()))?;
        pass.recheck.map_or(Ok(()), |recheck| recheck())?;
        self.api().admit(&self.user)?;
        self.needs(Scope::Read)
    }
}

impl FromRequestParts<Arc<Portal>> for Visitor {
    type Rejection = Response;

    async fn from_request_parts(parts: &mut Parts, portal: &Arc<Portal>) -> Result<Self, Response> {
        let origin = Origin::from_request_parts(parts, portal).await;
        let origin = origin.map_err(IntoResponse::into_response)?;
        let next = parts.uri.path_and_query().filter(|_| parts.method == Method::GET);
        let next = next.map_or("/", |next| next.as_str());
        let secret = Jar::Session.read(&origin, &parts.headers).unwrap_or_default();
        let pass = portal.sessions.show(&secret, Moment::now());
        let Some(pass) = pass.filter(|pass| pass.counts_at(&origin)) else {
            let problem = (!secret.is_empty()).then_some("your session has ended");
            return Err((StatusCode::UNAUTHORIZED, portal.door(next, problem)).into_response());
        };
        let visitor = Self { user: pass.user, portal: portal.clone(), secret };
        visitor.is_still_welcome().map_err(|why| {
            (why.status(), portal.door(next, Some(&why.to_string()))).into_response()
        })?;
        if let Some((guest, rates)) =
            parts.extensions.get::<Guest>().zip(parts.extensions.get::<Rates>())
        {
            let user = &visitor.user.subject;
            let turn = guest.await_turn(user).await.and_then(|()| rates.count(user));
            turn.map_err(|why| Failure(why).into_response())?;
        }
        Ok(visitor)
    }
}
