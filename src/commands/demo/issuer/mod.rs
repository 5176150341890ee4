//! The demo's token issuer: a small OpenID provider with one user, who has a password.
//!
//! Its tokens run jobs as whoever started the grid, so it trusts nobody for being on loopback.

mod approval;
mod pending;
mod token;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use axum::extract::State;
use axum::routing::{get, post};
use axum::{Json, Router};
use downbeat_api::{HostCredential, Server};
use downbeat_identity::{Scopes, TokenKey, Trust, sha256};
use miette::Result;
use pending::Pending;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::server::{ServerArgs, serve};
use crate::terminal::failure;

/// The `sub` of the demo's user.
pub const PERSON: &str = "demo";
pub const VO: &str = "demo";
/// For people. It has no secret.
pub const PUBLIC_CLIENT: &str = "downbeat";
/// Services, which have the client secret. The grid takes the first for its user.
pub const ROBOT: &str = "robot";
pub const PORTAL: &str = "portal";
/// Of a token whose request names none. Every server of the grid takes it.
pub const AUDIENCE: &str = "downbeat-demo";

/// The demo's token issuer
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    server: ServerArgs,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Config {
    listen: SocketAddr,
    /// Its certificate, and the key for TLS.
    host: PathBuf,
    /// The key that signs tokens.
    signer: PathBuf,
    trust: PathBuf,
    pub password: String,
    pub client_secret: String,
}

impl Config {
    pub fn url(&self) -> String {
        format!("https://{}", self.listen)
    }
}

struct Issuer {
    config: Config,
    key: TokenKey,
    pending: Pending,
}

type Shared = State<Arc<Issuer>>;

pub fn run(mut args: Args) -> Result<ExitCode> {
    let config: Config = args.server.load()?;
    let host = HostCredential::load(&config.host, &config.host).map_err(failure)?;
    let signer = downbeat_identity::Credential::load(&config.signer, &config.signer);
    let key = signer.and_then(|signer| TokenKey::of(&signer)).map_err(failure)?;
    let (listen, trust) = (config.listen, Trust::open(&config.trust).map_err(failure)?);
    let routes = Router::new()
        .route("/.well-known/openid-configuration", get(metadata))
        .route("/keys", get(keys))
        .route("/authorize", get(approval::ask_for_page).post(approval::approve_page))
        .route("/approve", get(approval::ask_for_device).post(approval::approve_device))
        .route("/device", post(token::begin_device))
        .route("/token", post(token::grant))
        .with_state(Arc::new(Issuer { config, key, pending: Pending::default() }));
    serve(async {
        Server::bind(listen, host.into(), trust.into())?.accept(routes, None).await;
        Ok::<_, downbeat_api::StartError>(())
    })
}

async fn metadata(State(issuer): Shared) -> Json<Value> {
    let url = issuer.config.url();
    Json(json!({
        "issuer": url,
        "jwks_uri": format!("{url}/keys"),
        "authorization_endpoint": format!("{url}/authorize"),
        "device_authorization_endpoint": format!("{url}/device"),
        "token_endpoint": format!("{url}/token"),
        "grant_types_supported": ["authorization_code", "client_credentials", token::DEVICE_GRANT],
        "response_types_supported": ["code"],
        "subject_types_supported": ["public"],
        "scopes_supported": ([vec!["openid"], Scopes::ALL.names()].concat()),
        "id_token_signing_alg_values_supported": ["ES256"],
        "code_challenge_methods_supported": ["S256"],
        "token_endpoint_auth_methods_supported": ["client_secret_basic", "client_secret_post", "none"],
    }))
}

async fn keys(State(issuer): Shared) -> Json<Value> {
    Json(json!({"keys": [issuer.key.published()]}))
}

/// 80 random bits.
pub fn secret() -> String {
    downbeat_schemas::Ticket::from_random(downbeat_identity::random()).to_string()
}

/// How long this takes says nothing of the secret.
fn is_same(given: &str, secret: &str) -> bool {
    sha256(given.trim().as_bytes()) == sha256(secret.as_bytes())
}
