//! The endpoints that clients call.

use axum::extract::State;
use axum::http::header::{AUTHORIZATION, CACHE_CONTROL};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::{Form, Json};
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use downbeat_identity::{Scopes, sha256};
use downbeat_schemas::{Moment, Span};
use serde::Deserialize;
use serde_json::{Value, json};
use url::Url;

use super::pending::{self, Stage, Wish};
use super::{AUDIENCE, Issuer, PERSON, PORTAL, ROBOT, Shared, VO, is_same, secret};

pub const DEVICE_GRANT: &str = "urn:ietf:params:oauth:grant-type:device_code";
const TOKEN_LIFE: Span = Span::from_hours(1);

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Request {
    grant_type: String,
    client_id: String,
    client_secret: String,
    scope: Option<String>,
    audience: Option<String>,
    #[serde(alias = "device_code")]
    code: String,
    code_verifier: String,
    redirect_uri: Option<Url>,
}

impl Request {
    fn wish(&self) -> Wish {
        let (scope, audience) = (self.scope.clone(), self.audience.clone());
        Wish { client: self.client_id.clone(), scope, audience, nonce: None }
    }

    fn answers(&self, to: &str, challenge: &str) -> bool {
        self.redirect_uri.as_ref().is_some_and(|uri| uri.as_str() == to)
            && BASE64_URL_SAFE_NO_PAD.encode(sha256(self.code_verifier.as_bytes())) == challenge
    }
}

pub async fn begin_device(State(issuer): Shared, Form(request): Form<Request>) -> Json<Value> {
    let user_code = secret().to_ascii_uppercase().split_off(8);
    let page = format!("{}/approve", issuer.config.url());
    Json(json!({
        "device_code": issuer.pending.add(request.wish(), Stage::Shown(user_code.clone())),
        "verification_uri_complete": format!("{page}?user_code={user_code}"),
        "verification_uri": page,
        "user_code": user_code,
        "expires_in": pending::LIFE.secs(),
        "interval": 1,
    }))
}

pub async fn grant(
    State(issuer): Shared,
    headers: HeaderMap,
    Form(mut request): Form<Request>,
) -> Response {
    if let Some(client) = basic_credentials(&headers) {
        (request.client_id, request.client_secret) = client;
    }
    let (status, answer) = match issuer.judge(&request) {
        Ok(tokens) => (StatusCode::OK, tokens),
        Err(error @ "invalid_client") => (StatusCode::UNAUTHORIZED, json!({"error": error})),
        Err(error) => (StatusCode::BAD_REQUEST, json!({"error": error})),
    };
    (status, [(CACHE_CONTROL, "no-store")], Json(answer)).into_response()
}

fn basic_credentials(headers: &HeaderMap) -> Option<(String, String)> {
    let encoded = headers.get(AUTHORIZATION)?.as_bytes().strip_prefix(b"Basic ")?;
    let text = String::from_utf8(BASE64_STANDARD.decode(encoded).ok()?).ok()?;
    text.split_once(':').map(|(id, secret)| (id.into(), secret.into()))
}

impl Issuer {
    /// An error is one of OAuth's codes.
    fn judge(&self, request: &Request) -> Result<Value, &'static str> {
        let client = request.client_id.as_str();
        let redeemed =
            || self.pending.redeem(&request.code).filter(|(wish, _)| wish.client == client);
        match request.grant_type.as_str() {
            "client_credentials" => {
                let has_secret = is_same(&request.client_secret, &self.config.client_secret);
                match has_secret && [ROBOT, PORTAL].contains(&client) {
                    true => self.mint(client, request.wish()),
                    false => Err("invalid_client"),
                }
            }
            DEVICE_GRANT => match redeemed() {
                Some((wish, Stage::Approved)) => self.mint(PERSON, wish),
                Some((_, Stage::Shown(_))) => Err("authorization_pending"),
                _ => Err("expired_token"),
            },
            "authorization_code" => match redeemed() {
                Some((wish, Stage::Redirected { to, challenge }))
                    if request.answers(&to, &challenge) =>
                {
                    self.mint(PERSON, wish)
                }
                _ => Err("invalid_grant"),
            },
            _ => Err("unsupported_grant_type"),
        }
    }

    fn mint(&self, sub: &str, wish: Wish) -> Result<Value, &'static str> {
        let now = Moment::now();
        let sign = |mut claims: Value| {
            claims["iss"] = self.config.url().into();
            claims["sub"] = sub.into();
            claims["iat"] = now.secs().into();
            claims["exp"] = (now + TOKEN_LIFE).secs().into();
            claims["jti"] = secret().into();
            claims["wlcg.ver"] = "1.0".into();
            claims["wlcg.groups"] = json!([format!("/{VO}")]);
            self.key.sign(&claims).map_err(|_| "server_error")
        };
        let asked = wish.scope.unwrap_or_else(|| Scopes::ALL.to_string());
        let scope = Scopes::named(asked.split(' ')).to_string();
        let audience = wish.audience.as_deref().unwrap_or(AUDIENCE);
        let mut answer = json!({
            "access_token": sign(json!({"aud": audience, "scope": scope}))?,
            "token_type": "Bearer",
            "expires_in": TOKEN_LIFE.secs(),
            "scope": scope,
        });
        if asked.split(' ').any(|word| word == "openid") {
            let mut claims = json!({"aud": wish.client});
            wish.nonce.into_iter().for_each(|nonce| claims["nonce"] = nonce.into());
            answer["id_token"] = sign(claims)?.into();
        }
        Ok(answer)
    }
}
