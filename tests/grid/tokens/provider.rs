//! An issuer whose keys a test chooses, and which it can take down. It signs whatever it is given.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};

use downbeat_identity::{Authority, Scopes, TokenKey};
use downbeat_schemas::{Moment, Span};
use serde_json::{Value, json};

use super::AUDIENCE;
use crate::harness::Grid;

pub struct Provider {
    /// It has a path, and answers only where the well-known part follows that.
    pub url: String,
    key: TokenKey,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    /// `None` while it is down.
    keys: Option<Value>,
    fetches: usize,
}

pub fn new_key() -> TokenKey {
    let (name, now) = (Grid::subject("Signer"), Moment::now());
    let signer =
        Authority::create(&name).unwrap().issue_user(&name, now, now + Span::from_hours(1));
    TokenKey::of(&signer.unwrap()).unwrap()
}

impl Provider {
    pub fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}/cms", listener.local_addr().unwrap());
        let provider = Self { url: url.clone(), key: new_key(), state: Arc::default() };
        provider.publish(Some(json!({"keys": [provider.key.published()]})));
        let state = provider.state.clone();
        std::thread::spawn(move || {
            for mut connection in listener.incoming().flatten() {
                let lines = BufReader::new(&connection).lines().map_while(Result::ok);
                let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
                let mut state = state.lock().unwrap();
                let body = match head.first().and_then(|line| line.split(' ').nth(1)) {
                    Some("/cms/.well-known/openid-configuration") => {
                        Some(json!({"issuer": url, "jwks_uri": format!("{url}/keys")}))
                    }
                    Some("/cms/keys") => {
                        state.fetches += 1;
                        state.keys.clone()
                    }
                    _ => None,
                };
                let status = if body.is_some() { "200 OK" } else { "404 Not Found" };
                let _ = write!(connection, "HTTP/1.0 {status}\r\n\r\n{}", body.unwrap_or_default());
            }
        });
        provider
    }

    pub fn table(&self) -> String {
        format!(
            "[tokens]\naudiences = ['{AUDIENCE}']\n[[tokens.issuers]]\nurl = '{}'\nvo = 'cms'\n\
             users = {{ owner = '{}' }}\nfull_access = ['/cms/operators']\n",
            self.url,
            Grid::subject("User")
        )
    }

    pub fn publish(&self, keys: Option<Value>) {
        self.state.lock().unwrap().keys = keys;
    }

    /// Withdraws the old key.
    pub fn rotate(&mut self) {
        self.key = new_key();
        self.publish(Some(json!({"keys": [self.key.published()]})));
    }

    pub fn fetches(&self) -> usize {
        self.state.lock().unwrap().fetches
    }

    /// Those of a good token of the grid's user, but for `changes`.
    pub fn claims(&self, changes: Value) -> Value {
        let now = Moment::now().secs();
        let mut claims = json!({
            "iss": self.url, "sub": "owner", "aud": AUDIENCE, "iat": now, "exp": now + 3600,
            "jti": "1", "wlcg.ver": "1.0", "scope": Scopes::ALL.to_string(),
        });
        claims.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        claims
    }

    pub fn token(&self, changes: Value) -> String {
        self.key.sign(&self.claims(changes)).unwrap()
    }
}
