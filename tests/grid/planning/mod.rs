//! The broker's planner, at work on real sites.

mod faults;
mod questions;
mod queues;
mod sites;
mod splitting;

use downbeat_schemas::JobStatus;
use serde_json::Value;

/// Such as `3@north 1@south`.
fn shares(status: &JobStatus) -> String {
    let share =
        |it: &downbeat_schemas::SubjobStatus| format!("{}@{}", it.count, it.site.as_ref().unwrap());
    status.subjobs.iter().map(share).collect::<Vec<_>>().join(" ")
}

/// What an explanation says of one site, for the first subjob.
#[track_caller]
fn verdict<'a>(explanation: &'a Value, site: &str) -> &'a str {
    let sites = explanation["subjobs"][0]["sites"].as_array().unwrap();
    sites.iter().find(|it| it["site"] == site).unwrap()["verdict"].as_str().unwrap()
}
