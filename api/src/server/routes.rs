//! The table of routes. Adding a route serves it and documents it.

use std::sync::Arc;

use axum::handler::Handler;
use axum::http::Method;
use axum::routing::{MethodFilter, on};
use axum::{Json, Router};
use downbeat_identity::Trust;

use super::http_settings::Rates;
use super::invitation::Invite;
use super::openapi::{Route, Signature};
use crate::{ApiError, JobApi, Tokens};

#[derive(Clone)]
pub(super) struct Api {
    pub jobs: Arc<dyn JobApi>,
    pub trust: Arc<Trust>,
    pub tokens: Arc<Tokens>,
    pub rates: Rates,
    pub invite: Invite,
}

pub(super) type Answer<T> = Result<Json<T>, ApiError>;

#[derive(Default)]
pub(super) struct Routes {
    pub router: Router<Api>,
    pub table: Vec<Route>,
}

macro_rules! methods {
    ($($name:ident = $method:ident),*) => {$(
        pub fn $name<H, T, Arguments>(mut self, path: &'static str, summary: &'static str, handler: H) -> Self
        where
            H: Handler<T, Api> + Signature<Arguments>,
            T: 'static,
        {
            self.router = self.router.route(path, on(MethodFilter::$method, handler));
            self.table.push(Route { method: Method::$method, path, summary, describe: H::describe });
            self
        }
    )*};
}

impl Routes {
    methods!(get = GET, post = POST, put = PUT);

    pub fn merge(mut self, more: Self) -> Self {
        self.table.extend(more.table);
        Self { router: self.router.merge(more.router), table: self.table }
    }
}
