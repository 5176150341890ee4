//! What portals rely on: labels and filters, the event stream, rate limits and origins.

use serde_json::{Value, json};

use crate::harness::{BROKER, Grid, Site, User, assert_says};

fn listed(user: &User, query: &str) -> Vec<String> {
    let jobs = user.ask(&format!("GET /v1/jobs?{query}"), &[]).json();
    jobs.as_array().unwrap().iter().map(|job| job["name"].as_str().unwrap().into()).collect()
}

#[test]
fn jobs_are_found_by_label_name_state_and_time_and_paged() {
    let grid = Grid::of([Site::fork("north", 4)]);
    let submit = |name: &str, command: &str, labels: Value| {
        grid.user.submit(json!({"name": name, "command": command, "labels": labels}))
    };
    submit("one", "true", json!({"paper": "a b&c"})).succeeds();
    let two = submit("two", "false", json!({"paper": "a b&c", "run": 2})).fails(&[]);
    let later =
        json!({"name": "three", "command": "true", "start_after": "+1h", "labels": {"run": 2}});
    let three = grid.user.submit(later);

    assert_eq!(two.labels["run"], "2");
    assert_eq!(listed(&grid.user, "label=paper%3Da+b%26c"), ["two", "one"]);
    assert_eq!(listed(&grid.user, "label=paper%3Da+b%26c&state=done"), ["one"]);
    assert_eq!(listed(&grid.user, "label=run%3D2&active=true"), ["three"]);
    assert_eq!(listed(&grid.user, "label=run%3D2&name=two"), ["two"]);
    assert_eq!(listed(&grid.user, &format!("since={}", two.submitted)), ["three", "two"]);
    assert_eq!(listed(&grid.user, &format!("before={}&limit=1", three.id)), ["two"]);
    let failed = grid.user.downbeat(&["status", "--json", "--state", "FAILED", "--label", "run=2"]);
    assert_eq!(failed.json(), json!([two]));
    grid.user
        .try_submit(json!({"command": "true", "labels": {"a=b": "c"}}))
        .is_refused("a label's key");
}

#[test]
fn the_event_stream_shows_only_the_caller_s_jobs_and_resumes_after_a_restart() {
    let mut grid = Grid::of([Site::fork("north", 4)]);
    let waits = json!({"command": "true", "start_after": "+1h"});
    let old = grid.user.submit(waits.clone());
    let mut events = grid.user.ask("GET /v1/events", &[]);
    assert_eq!(events.header("content-type").unwrap(), "text/event-stream");
    assert_eq!(events.event().1, json!({}));

    grid.user_with(&grid.certify("Somebody Else")).submit(waits);
    let job = grid.user.submit(json!({"command": "true"}));
    let last_seen = loop {
        let (id, status) = events.event();
        assert_eq!(status["id"], job.id);
        if status["state"] == "done" {
            break id;
        }
    };
    grid.restart(BROKER);
    old.command(&["cancel"]).exits(0);
    let mut events = grid.user.ask("GET /v1/events", &[&format!("Last-Event-ID: {last_seen}")]);
    assert_eq!(events.event().0, last_seen);
    let missed = std::iter::repeat_with(|| events.event().1).find(|it| it["id"] == old.id);
    assert_eq!(missed.unwrap()["state"], "cancelled");
}

#[test]
fn a_caller_who_asks_too_often_is_told_to_wait_and_others_are_not() {
    let grid = Grid::of([Site::fork("north", 1).with("http.requests_per_second = 1")]);
    let user = grid.user.at(&grid["north"]);
    let mut replies = (0..1000).map(|_| user.ask("GET /v1/jobs", &[]));
    let refusal = replies.find(|reply| reply.status != 200).unwrap();
    assert_eq!((refusal.status, refusal.header("retry-after")), (429, Some("1".into())));
    assert_says(&refusal.json()["detail"], "takes 1 requests a second from you");
    grid.user.submit(json!({"command": "true"})).succeeds();
}

#[test]
fn only_listed_origins_may_read_and_never_with_the_browser_s_credentials() {
    let site = Site::fork("north", 1).with("http.origins = ['https://Portal.example.org/']");
    let grid = Grid::of([site]);
    let preflight = |user: &User, origin: &str| {
        let headers = [&format!("Origin: {origin}"), "Access-Control-Request-Method: POST"];
        let reply = user.ask("OPTIONS /v1/jobs", &headers);
        assert_eq!(reply.header("access-control-allow-credentials"), None);
        reply.header("access-control-allow-origin")
    };
    let (at_site, portal) = (grid.user.at(&grid["north"]), "https://portal.example.org");
    assert_eq!(preflight(&at_site, portal).as_deref(), Some(portal));
    assert_eq!(preflight(&at_site, "https://other.example.org"), None);
    assert_eq!(preflight(&grid.user, portal), None);
}

#[test]
fn every_error_is_a_problem_document() {
    let grid = Grid::of([Site::fork("north", 1)]);
    let cases =
        [("DELETE /v1/jobs", 405), ("GET /v1/jobs/%ff", 404), ("GET /v1/jobs?state=x", 400)];
    for (request, status) in cases {
        let reply = grid.user.ask(request, &[]);
        assert_eq!(reply.header("content-type").unwrap(), "application/problem+json");
        assert_eq!((reply.status, &reply.json()["status"]), (status, &json!(status)));
    }
}
