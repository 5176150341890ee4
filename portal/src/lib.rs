//! The web pages. They see only what the job API shows their user.
//!
//! A [`sign_in`] gives a session, each of the [`pages`] asks the job API as that session's user, and
//! [`draw`] turns the answers into HTML. The [`guard`] stands around them all.

mod assets;
mod config;
mod draw;
mod failure;
mod guard;
mod pages;
mod sign_in;

use std::sync::Arc;

use axum::middleware::from_fn;
pub use config::{BadConfig, Config};
use downbeat_api::{JobApi, Pages, Tokens};
use sign_in::{Provider, Vault};

struct Portal {
    jobs: Arc<dyn JobApi>,
    provider: Option<Provider>,
    /// What links begin with, if not the address at which they were asked for.
    url: Option<downbeat_api::ServerUrl>,
    loopback_http: bool,
    links: Vault,
    sessions: Vault,
}

/// What a server is to serve beside its API.
pub fn pages(
    config: &Config,
    jobs: Arc<dyn JobApi>,
    tokens: Arc<Tokens>,
) -> Result<Pages, BadConfig> {
    let portal = Arc::new(Portal {
        jobs,
        provider: config.openid.as_ref().map(|it| Provider::new(it, tokens)).transpose()?,
        url: config.web.as_ref().map(|web| web.url.clone()),
        loopback_http: config.loopback_http,
        links: Vault::default(),
        sessions: Vault::default(),
    });
    let routes = pages::routes().merge(sign_in::routes()).merge(assets::routes());
    Ok(Pages {
        routes: routes.route_layer(from_fn(guard::guard)).with_state(portal.clone()),
        loopback_http: config.loopback_http,
        web: config.web.as_ref().map(config::Web::load).transpose()?,
        invite: Arc::new(move |invitation| portal.invite(invitation)),
    })
}

impl Config {
    /// Finds what would keep a server from starting with it.
    pub fn check(&self, tokens: Arc<Tokens>) -> Result<(), BadConfig> {
        self.openid.as_ref().map(|it| Provider::new(it, tokens)).transpose()?;
        self.web.as_ref().map(config::Web::load).transpose().map(drop)
    }
}
