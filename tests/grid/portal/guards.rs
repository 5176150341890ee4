use downbeat_schemas::JobState;
use serde_json::json;

use super::MARKUP;
use super::visitor::{Seen, Visitor};
use crate::harness::{Grid, Site, eventually};

#[test]
fn a_change_from_another_origin_is_refused() {
    let grid = Grid::of([Site::fork("north", 2)]);
    let job = grid.user.submit(json!({"command": grid.gate().wait()}));
    job.reaches(JobState::Running);
    let (visitor, path) = (Visitor::signed_in(&grid.user), format!("/jobs/{}", job.id));
    let (cancel, unencrypted) = ([("action", "cancel")], visitor.origin.replace("https", "http"));
    for origin in [None, Some("null"), Some("https://127.0.0.1:1"), Some(&unencrypted)] {
        for path in [&path, "/sign-out", "/submit", "/check", "/inputs?name=x"] {
            visitor.post_from(origin, path, &cancel).is(403, "another site");
        }
    }
    assert_eq!(visitor.get(&format!("{path}?action=cancel")).status, 200);
    job.reaches(JobState::Running);
    assert_eq!(visitor.post(&path, &cancel).status, 303);
    job.reaches(JobState::Cancelled);
}

#[test]
fn a_certificate_that_a_browser_lends_to_a_page_counts_for_nothing() {
    let grid = Grid::of([Site::fork("north", 2)]);
    assert_eq!(grid.user.ask("GET /", &[]).status, 401);
    assert_eq!(grid.user.ask("GET /v1/jobs", &["Sec-Fetch-Site: none"]).status, 200);
    for header in ["Origin: https://elsewhere.invalid", "Sec-Fetch-Site: same-site"] {
        for request in ["GET /v1/jobs", "POST /v1/portal-links"] {
            assert_eq!(grid.user.ask(request, &[header]).status, 401, "{request}, {header}");
        }
    }
}

#[test]
fn markup_in_a_job_stays_text() {
    let grid = Grid::of([Site::fork("north", 2)]);
    let gate = grid.gate();
    let command = format!("echo '{MARKUP}' | tee '{MARKUP}'; {}", gate.wait());
    let job = grid.user.submit(json!({"name": MARKUP, "command": command, "outputs": [MARKUP]}));
    job.reaches(JobState::Running);
    let (visitor, path) = (Visitor::signed_in(&grid.user), format!("/jobs/{}", job.id));
    for path in ["/", "/plan", &path, &format!("/?find={MARKUP}"), &format!("/jobs/{MARKUP}")] {
        let Seen { text, headers, .. } = visitor.get(path);
        assert!(text.contains("&lt;img src=x") && !text.contains(MARKUP), "{path}: {text}");
        let policy = headers["content-security-policy"].to_str().unwrap();
        assert!(policy.starts_with("default-src 'none'; script-src 'self';"));
    }
    gate.open();
    job.reaches(JobState::Done);
    for path in [&path, &format!("{path}/files"), "/submit?like=last"] {
        assert!(!visitor.page(path).contains(MARKUP), "{path}");
    }
    for rest in ["log?stream=stdout", &format!("file?path={MARKUP}")] {
        let file = visitor.get(&format!("{path}/{rest}"));
        assert_eq!(file.text.trim(), MARKUP);
        assert!(file.header("content-disposition").starts_with("attachment"));
        assert_eq!(file.header("content-type"), "application/octet-stream");
        assert_eq!(file.header("x-content-type-options"), "nosniff");
    }
}

#[test]
fn one_user_sees_nothing_of_anothers_jobs() {
    let grid = Grid::of([Site::fork("north", 2)]);
    let command = format!("echo secret > secret.txt; echo secret; {}", grid.gate().wait());
    let job = json!({"name": "secret", "command": command, "cores": 2});
    let [running, waiting] = [(); 2].map(|()| grid.user.submit(job.clone()));
    running.reaches(JobState::Running);
    let owner = Visitor::signed_in(&grid.user);
    let other = Visitor::signed_in(&grid.user_with(&grid.certify("Other")));

    assert_eq!(owner.page("/plan").matches("secret: 2 cores").count(), 2);
    assert_eq!(other.page("/plan").matches("Another user’s job: 2 cores").count(), 2);
    for path in ["/", "/?show=active", "/plan", "/sites", "/usage"] {
        let page = other.page(path);
        for private in ["secret", "CN=User", &running.id, &waiting.id] {
            assert!(!page.contains(private), "{private} is in {path}: {page}");
        }
    }
    for find in ["secret", &running.id] {
        other.get(&format!("/?find={find}")).is(200, "No job matches");
    }
    eventually("it has printed", || running.logs() == "secret\n");
    let own = ["", "/log?stream=stdout", "/files", "/file?path=secret.txt"];
    let own = own.map(|rest| format!("/jobs/{}{rest}", running.id));
    for path in own.into_iter().chain([format!("/submit?like={}", running.id)]) {
        owner.get(&path).is(200, "secret");
        other.get(&path).is(404, "You have no job");
    }
    assert_eq!(other.get(&format!("/jobs/{}/live?after=0", running.id)).status, 404);
    assert_eq!(other.post(&format!("/jobs/{}", running.id), &[("action", "cancel")]).status, 404);
    running.reaches(JobState::Running);
}
