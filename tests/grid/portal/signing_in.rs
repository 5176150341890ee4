use std::fs;

use downbeat_schemas::{Moment, Span};

use super::visitor::{Visitor, link};
use crate::harness::{BROKER, Grid, Site};
use crate::manual::blocks;

fn small_grid() -> Grid {
    Grid::of([Site::fork("north", 2)])
}

#[test]
fn a_link_signs_in_once_at_a_broker_and_at_a_gatekeeper() {
    let grid = small_grid();
    for user in [grid.user.clone(), grid.user.at(&grid["north"])] {
        let link = link(&user);
        let stranger = Visitor::stranger(&user, &link);
        stranger.get("/sites").is(401, "downbeat portal");
        let welcome = stranger.get(&format!("{link}&next=//elsewhere.invalid"));
        assert_eq!(welcome.header("location"), "/");
        for word in ["__Host-", "HttpOnly", "Secure", "SameSite=Lax"] {
            assert!(welcome.header("set-cookie").contains(word), "{welcome:?}");
        }
        stranger.get(&link).is(401, "has been used");

        let mut visitor = stranger;
        visitor.cookie = welcome.cookie();
        visitor.get("/sites").is(200, "north");
        assert_eq!(visitor.get("/v1/jobs").status, 401);
        assert_eq!(visitor.post("/sign-out", &[]).status, 303);
        visitor.get("/sites").is(401, "session has ended");
    }
}

#[test]
fn a_link_that_another_site_opens_asks_first() {
    let grid = small_grid();
    let link = link(&grid.user);
    let stranger = Visitor::stranger(&grid.user, &link);
    let question = stranger.get_with(&link, &[("sec-fetch-site", "cross-site")]);
    question.is(200, "/O=Test/CN=User");
    assert!(!question.headers.contains_key("set-cookie"));
    let form = [("code", link.split_once("code=").unwrap().1)];
    assert_eq!(stranger.post_from(Some("https://elsewhere.invalid"), "/enter", &form).status, 403);
    assert_eq!(stranger.post("/enter", &form).status, 303);
}

#[test]
fn a_ban_and_a_revocation_end_a_session_at_once() {
    let mut grid = small_grid();
    let credential = grid.certify("Other");
    let visitor = Visitor::signed_in(&grid.user_with(&credential));
    grid[BROKER].ban("/O=Test/CN=Other");
    visitor.get("/").is(403, "banned");
    grid[BROKER].ban("");
    visitor.page("/");
    grid.revoke(&credential);
    visitor.get("/").is(401, "revoked");
}

#[test]
fn without_tls_a_session_has_a_private_host_and_the_api_is_closed() {
    let mut grid = small_grid();
    grid.add_tables(BROKER, "[portal]\nloopback_http = true");
    let [visitor, second] = [(); 2].map(|()| Visitor::signed_in(&grid.user));
    assert!(visitor.origin.starts_with("http://") && visitor.origin != second.origin);
    visitor.page("/");
    visitor.get("/v1/jobs").is(404, "speaks https");

    let public = format!("http://127.0.0.1:{}", grid[BROKER].url.port);
    let mut stranger = Visitor::stranger(&grid.user, &public);
    let link = link(&grid.user);
    assert_eq!(stranger.get(&link[link.find("/enter").unwrap()..]).status, 401);
    stranger.cookie = visitor.cookie;
    assert_eq!(stranger.get("/").status, 401);
}

#[test]
fn browsers_can_have_a_name_and_a_certificate_of_their_own() {
    let mut grid = small_grid();
    let (now, day, name) = (Moment::now(), Span::from_hours(24), "portal.localhost");
    let web = grid.authority.issue_host(&Grid::subject("Web"), &[name], now - day, now + day);
    web.unwrap().save(&grid[BROKER].directory.join("web.pem")).unwrap();
    let url = format!("https://{name}:{}", grid[BROKER].url.port);
    let files = "certificate = 'web.pem'\nkey = 'web.pem'";
    grid.add_tables(BROKER, &format!("[portal.web]\nurl = '{url}'\n{files}"));
    let visitor = Visitor::signed_in(&grid.user);
    assert_eq!(visitor.origin, url);
    visitor.page("/");
}

#[test]
fn the_manuals_examples_work() {
    let page = include_str!("../../../docs/portal.md");
    let newcomer = Grid::empty();
    let printed = newcomer.user.sh(blocks(page, "sh")[0]).text();
    assert_eq!(printed.matches(".localhost:").count(), 2, "{printed}");

    let mut grid = small_grid();
    let home = grid[BROKER].directory.clone();
    fs::create_dir(home.join("web")).unwrap();
    for name in ["portal.secret", "web/fullchain.pem", "web/key.pem"] {
        fs::copy(home.join("host.pem"), home.join(name)).unwrap();
    }
    let tokens = "[tokens]\naudiences = ['grid']\nissuers = [{url = 'https://login.example.org'}]";
    grid.add_tables(BROKER, &format!("{tokens}\n{}", blocks(page, "toml")[0]));
    assert!(link(&grid.user).starts_with("https://portal.example.org:2119/enter?"));
    let stranger = Visitor::stranger(&grid.user, &grid.user.url.to_string());
    stranger.get("/").is(401, "Sign in at login.example.org");
}
