//! Signing in by the demo's issuer.

use reqwest::Url;
use serde_json::{Value, json};

use super::visitor::{Seen, Visitor};
use crate::harness::Grid;

/// And what `grid.json` says of its issuer.
fn demo() -> (Grid, Value) {
    let grid = Grid::demo("grid", &["--site", "north=fork:1"]);
    let issuer = grid.roster()["issuer"].take();
    (grid, issuer)
}

#[test]
fn a_sign_in_counts_only_in_the_browser_that_began_it() {
    let (grid, issuer) = demo();
    let stranger = Visitor::stranger(&grid.user, &grid.user.url.to_string());
    // Gives the browser, and where the issuer sends it back to.
    let begin = |change: fn(&str) -> String| {
        let (mut browser, departure) = (stranger.clone(), stranger.get("/sign-in?next=/plan"));
        browser.cookie = departure.cookie();
        let address = change(departure.header("location"));
        let request = Vec::from_iter(Url::parse(&address).unwrap().query_pairs().into_owned());
        let mut form = Vec::from_iter(request.iter().map(|(name, value)| (&**name, &**value)));
        form.push(("password", issuer["password"].as_str().unwrap()));
        (browser, stranger.post_from(None, &address, &form).header("location").to_owned())
    };
    let (mut browser, back) = begin(str::to_owned);
    let (other, for_another_nonce) = begin(|address| address.replace("nonce=", "nonce=x"));
    stranger.get(&back).is(401, "did not begin in this browser");
    other.get(&back).is(401, "did not begin in this browser");
    other.get(&for_another_nonce).is(401, "another sign-in");

    let welcome = browser.get(&back);
    assert_eq!(welcome.header("location"), "/plan");
    browser.get(&back).is(401, "did not sign you in");
    browser.cookie = welcome.cookie();
    browser.get("/").is(200, "/O=Downbeat Demo/CN=User");
}

#[test]
fn a_session_can_do_no_more_than_the_token_that_asked_for_it() {
    let (grid, issuer) = demo();
    let job = grid.user.submit(json!({"command": grid.gate().wait()}));
    let text = |key: &str| issuer[key].as_str().unwrap();
    let field = |seen: Seen, key: &str| {
        serde_json::from_str::<Value>(&seen.text).unwrap()[key]
            .as_str()
            .expect(&seen.text)
            .to_owned()
    };
    let client = Visitor::stranger(&grid.user, &grid.user.url.to_string());
    let request = [
        ("grant_type", "client_credentials"),
        ("client_id", text("client_id")),
        ("client_secret", text("client_secret")),
        ("scope", "compute.read"),
    ];
    let token = client.post_from(None, &format!("{}/token", text("url")), &request);
    let link = client.post_with_token("/v1/portal-links", &field(token, "access_token"));
    let (reader, path) =
        (Visitor::by_link(&grid.user, &field(link, "url")), format!("/jobs/{}", job.id));

    reader.page(&path);
    reader.post(&path, &[("action", "cancel")]).is(403, "compute.cancel");
    reader.post(&path, &[("action", "hold")]).is(403, "compute.modify");
    let form = [("id", "a-first-job"), ("text", "command: x"), ("zone", "UTC"), ("attached", "{}")];
    reader.post("/submit", &form).is(403, "compute.create");
    reader.upload("x", vec![]).is(403, "compute.create");
}
