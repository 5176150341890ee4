use serde_json::Value;

use super::MARKUP;
use super::visitor::{Seen, Visitor};
use crate::harness::Grid;

fn send(visitor: &Visitor, path: &str, id: &str, text: &str) -> Seen {
    visitor.post(path, &[("id", id), ("text", text), ("zone", "UTC"), ("attached", "{}")])
}

#[test]
fn the_form_says_what_is_wrong_and_where() {
    let grid = Grid::demo("grid", &["--site", "north=fork:2"]);
    let visitor = Visitor::signed_in(&grid.user);
    for (text, words) in [
        ("command: é\r\ncount: many\r\n", "Line 2, column 8"),
        ("\u{feff}comand: x", "Line 1, column 1"),
        ("", "Line 1, column 1"),
        ("command: x\ncount: 3", "north"),
        ("command: x\ninputs: [mesh.nc]", "is not attached"),
        (&format!("command: x\nwalltime: </textarea>{MARKUP}"), "&lt;img src=x"),
        (&"x".repeat(2 << 20), "at most 1MiB"),
    ] {
        for path in ["/check", "/submit"] {
            let seen = send(&visitor, path, "a-first-job", text);
            assert!(seen.status >= 400 && seen.text.contains(words), "{words}: {seen:?}");
            assert!(!seen.text.contains(MARKUP));
        }
    }
    send(&visitor, "/check", "a-first-job", "command: x").is(200, "would go to north");
    assert_eq!(grid.user.downbeat(&["status", "--json"]).json(), Value::Array(vec![]));
}

#[test]
fn a_form_that_is_sent_twice_makes_one_job() {
    let grid = Grid::demo("grid", &["--site", "north=fork:2"]);
    let (visitor, text) =
        (Visitor::signed_in(&grid.user), "command: |\r\n  echo a\r\n  echo b\r\n");
    for _ in 0..2 {
        let seen = send(&visitor, "/submit", "a-first-job", text);
        assert_eq!(seen.header("location"), "/jobs/a-first-job");
    }
    send(&visitor, "/submit", "a-first-job", "command: other").is(409, "has made a job already");
    let job = grid.user.job("a-first-job");
    job.succeeds();
    assert_eq!(job.logs(), "a\nb\n");
    assert_eq!(grid.user.downbeat(&["status", "--json"]).json().as_array().unwrap().len(), 1);
    visitor.get("/submit?like=last").is(200, "Ready to submit");
}

#[test]
fn every_example_runs_and_is_drawn() {
    let grid = Grid::demo("grid", &[]);
    let visitor = Visitor::signed_in(&grid.user);
    let drawn = ["hello.txt</code>", "3 of 3 checked in", "100 tasks", "4 of 4 done"];
    for (number, words) in drawn.into_iter().enumerate() {
        let form = visitor.page(&format!("/submit?example={number}"));
        let text = form.split("<textarea").nth(1).unwrap().split(['>', '<']).nth(1).unwrap();
        let text = text.replace("&quot;", "\"").replace("&gt;", ">").replace("sleep 10", "true");
        let id = format!("example-{number}");
        assert_eq!(send(&visitor, "/submit", &id, &text).status, 303, "{text}");
        grid.user.job(&id).succeeds();
        visitor.get(&format!("/jobs/{id}")).is(200, words);
    }
    visitor.get("/usage").is(200, "Core time");
}

#[test]
fn an_attached_file_may_be_larger_than_a_message() {
    let grid = Grid::demo("grid", &["--site", "north=fork:2"]);
    let visitor = Visitor::signed_in(&grid.user);
    let stored = visitor.upload("zeros", vec![0; 5 << 20]);
    assert_eq!(stored.status, 200, "{stored:?}");
    let attached = format!(r#"{{"zeros": {}}}"#, stored.text);
    let text = "command: wc -c < zeros";
    let form = [("id", "with-input"), ("text", text), ("zone", "UTC"), ("attached", &attached)];
    visitor.post("/submit", &form).is(303, "");
    let job = grid.user.job("with-input");
    job.succeeds();
    assert_eq!(job.logs().trim(), (5 << 20).to_string());
}

#[test]
fn a_step_reads_what_an_earlier_one_made_of_an_attached_file() {
    let grid = Grid::demo("grid", &["--site", "north=fork:2"]);
    let visitor = Visitor::signed_in(&grid.user);
    let attached = format!(r#"{{"state": {}}}"#, visitor.upload("state", b"old\n".into()).text);
    let text = "steps:
      - {name: advance, command: echo new >> state, outputs: [state]}
      - {name: judge, command: grep new state, inputs: [state]}";
    let form = [("id", "in-two-steps"), ("text", text), ("zone", "UTC"), ("attached", &attached)];
    visitor.post("/submit", &form).is(303, "");
    grid.user.job("in-two-steps").succeeds();
}
