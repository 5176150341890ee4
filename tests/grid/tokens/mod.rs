//! Users who come with bearer tokens, and the virtual organisations that users belong to.

mod attestation;
mod groups;
mod keys;
mod login;
mod provider;
mod refusals;
mod voms;

use std::fs;

use provider::Provider;
use reqwest::Method;
use serde_json::{Value, json};

use crate::harness::{BROKER, Grid, Site, User, block_on};

const AUDIENCE: &str = "https://grid.example.org";

/// A broker that takes the provider's tokens, whose `owner` is the grid's user, and one site.
fn grid_with(provider: &Provider, site_tables: &str) -> Grid {
    let site = Site::new("north", &format!("adapter = 'fork'\ncores = 2\n{site_tables}"));
    let mut grid = Grid::of([site]);
    grid.add_tables(BROKER, &provider.table());
    grid
}

/// For a site that takes the broker's word for the grid's user.
fn believing_the_broker() -> String {
    let [broker, user] = [BROKER, "User"].map(Grid::subject);
    format!("[[attesters]]\nsubject = '{broker}'\nusers = ['{user}']\ngroups = ['/cms*']\n")
}

/// The same person, with this token and no certificate.
fn bearer(user: &User, token: &str) -> User {
    let file =
        user.home.join(downbeat_schemas::Ticket::from_random(downbeat_identity::random()).as_str());
    fs::write(&file, token).unwrap();
    let variables = vec![("BEARER_TOKEN_FILE", file.display().to_string())];
    User { proxy_file: user.home.join("no-proxy"), variables, ..user.clone() }
}

/// A web client that trusts the grid's CA, and follows no redirect.
fn web(user: &User) -> reqwest::Client {
    let files = fs::read_dir(&user.trust_directory).unwrap().map(|entry| entry.unwrap().path());
    let roots = files.filter(|file| file.extension().is_some_and(|it| it == "0"));
    let roots = roots.map(|file| reqwest::Certificate::from_pem(&fs::read(file).unwrap()).unwrap());
    let builder = reqwest::Client::builder().no_proxy().tls_certs_only(roots);
    builder.redirect(reqwest::redirect::Policy::none()).build().unwrap()
}

/// Calls one server with one token.
struct Calls {
    web: reqwest::Client,
    url: String,
    headers: Vec<(&'static str, String)>,
}

impl Calls {
    fn new(user: &User, token: &str) -> Self {
        let headers = vec![("authorization", format!("Bearer {token}"))];
        Self { web: web(user), url: user.url.to_string(), headers }
    }

    fn with(mut self, header: &'static str, value: &str) -> Self {
        self.headers.push((header, value.into()));
        self
    }

    fn send(&self, method: Method, path: &str, body: &str) -> (u16, Value) {
        let request = self.web.request(method, format!("{}{path}", self.url)).body(body.to_owned());
        let request =
            self.headers.iter().fold(request, |it, (name, value)| it.header(*name, value));
        block_on(async {
            let response = request.send().await.unwrap();
            (response.status().as_u16(), response.json().await.unwrap_or(json!(null)))
        })
    }

    fn get(&self, path: &str) -> (u16, Value) {
        self.send(Method::GET, path, "")
    }

    fn post(&self, path: &str, body: &str) -> (u16, Value) {
        self.send(Method::POST, path, body)
    }
}

#[track_caller]
fn done((status, answer): (u16, Value)) -> Value {
    assert_eq!(status, 200, "{answer}");
    answer
}

#[track_caller]
fn refused((status, problem): (u16, Value), expected: u16, words: &str) {
    assert_eq!(status, expected, "{problem}");
    crate::harness::assert_says(problem["detail"].as_str().unwrap(), words);
}
