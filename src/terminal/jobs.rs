//! Jobs, in words and tables.

use std::collections::BTreeSet;
use std::fmt::Display;

use downbeat_schemas::workflow::StepStatus;
use downbeat_schemas::{Forecast, JobStatus, Moment, Span, SubjobState, SubjobStatus};

use super::{Table, arrays, escaped, steps, times};

/// A cell that may be empty.
pub fn or_blank(value: Option<impl Display>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}

/// The id, the state and the reason for it.
pub fn summary(job: &JobStatus) -> String {
    let reason = or_blank(job.reason.as_ref().map(|reason| format!(": {}", escaped(reason))));
    format!("{} {}{reason}", job.id, job.state)
}

/// What was just signed.
pub fn revision(job: &JobStatus) -> String {
    let name = or_blank(job.name.as_ref().map(|name| format!(" ({})", escaped(name))));
    let left = (job.signature_expires - Moment::now()).rough();
    format!("{}{name} is signed as revision {}, for {left}", job.id, job.revision)
}

pub fn list(jobs: &[JobStatus]) -> impl Display + use<> {
    let now = Moment::now();
    let row = |job: &JobStatus| {
        [
            job.id.to_string(),
            or_blank(job.name.as_ref()),
            job.state.to_string(),
            sites(&job.subjobs),
            ago(job.submitted, now),
            or_blank(job.forecast.map(|forecast| about(forecast.expected, now))),
            ran(job.started, job.ended, now),
            or_blank(job.reason.clone().or(job.progress.map(steps::counts))),
        ]
    };
    Table::new(
        ["ID", "NAME", "STATE", "SITES", "SUBMITTED", "STARTS", "RAN", "REASON"],
        jobs.iter().map(row),
    )
}

pub fn details(job: &JobStatus) -> String {
    let now = Moment::now();
    let signature = match job.signature_expires > now {
        true => format!("expires in {}", (job.signature_expires - now).rough()),
        false => format!("expired {}", ago(job.signature_expires, now)),
    };
    let facts = facts([
        ("id", job.id.to_string()),
        ("name", or_blank(job.name.as_ref())),
        ("owner", job.owner.to_string()),
        ("groups", job.groups.join(" ")),
        ("attester", or_blank(job.attester.as_ref())),
        ("portal", or_blank(job.portal.as_ref())),
        ("state", job.state.to_string()),
        ("reason", or_blank(job.reason.as_ref())),
        ("progress", or_blank(job.progress.map(steps::counts))),
        ("tasks", or_blank(job.array.as_ref().map(arrays::counts))),
        ("exit code", or_blank(job.exit_code)),
        ("submitted", ago(job.submitted, now)),
        ("starts", or_blank(job.forecast.map(|it| forecast(it, now)))),
        ("window", or_blank(job.window.map(times::window))),
        ("ran", ran(job.started, job.ended, now)),
        ("results", or_blank(job.results_until.map(|until| kept(until, now)))),
        ("attempt", or_blank((job.attempt > 1).then_some(job.attempt))),
        ("revision", or_blank((job.revision > 1).then_some(job.revision))),
        ("signature", or_blank((!job.state.is_final()).then_some(signature))),
    ]);
    if !job.steps.is_empty() {
        return format!("{facts}\n\n{}", step_table(&job.steps, now));
    }
    let headings =
        ["SUBJOB", "SITE", "STATE", "COUNT", "BATCH ID", "NODES", "STARTS", "RAN", "REASON"];
    let parts = Table::new(headings, job.subjobs.iter().map(|part| part_row(part, now)));
    let failures = or_blank(arrays::failures(job).map(|table| format!("\n\n{table}")));
    format!("{facts}\n\n{parts}{failures}")
}

/// A line for each fact that has a value.
pub fn facts<'a>(facts: impl IntoIterator<Item = (&'a str, String)>) -> String {
    let known = facts.into_iter().filter(|(_, value)| !value.is_empty());
    let lines: Vec<String> =
        known.map(|(label, value)| format!("{label:<11}{}", escaped(value))).collect();
    lines.join("\n")
}

fn part_row(part: &SubjobStatus, now: Moment) -> [String; 9] {
    let estimate = part.estimated_start.filter(|_| part.state == SubjobState::Queued);
    let nodes = match part.nodes.as_slice() {
        [first, _, _, _, ..] => format!("{first} and {} more", part.nodes.len() - 1),
        few => few.join(","),
    };
    [
        part.name.to_string(),
        or_blank(part.site.as_ref()),
        part.state.to_string(),
        part.count.to_string(),
        or_blank(part.batch_id.as_ref()),
        nodes,
        or_blank(estimate.map(|start| about(start, now))),
        ran(part.started, part.ended, now),
        or_blank(part.reason.as_ref()),
    ]
}

fn step_table(steps: &[StepStatus], now: Moment) -> impl Display + use<> {
    let row = |step: &StepStatus| {
        let earlier = step.done_in.as_ref().map(|job| format!("done in job {job}"));
        [
            step.name.to_string(),
            sites(&step.subjobs),
            step.state.to_string(),
            or_blank((step.attempt > 1).then_some(step.attempt)),
            ran(step.started, step.ended, now),
            or_blank(step.reason.clone().or(earlier).or(step.array.as_ref().map(arrays::counts))),
        ]
    };
    Table::new(["STEP", "SITE", "STATE", "ATTEMPT", "RAN", "REASON"], steps.iter().map(row))
}

pub fn sites(parts: &[SubjobStatus]) -> String {
    let sites = parts.iter().filter_map(|part| Some(part.site.as_ref()?.as_str()));
    Vec::from_iter(BTreeSet::from_iter(sites)).join(",")
}

pub fn forecast(Forecast { earliest, expected, latest }: Forecast, now: Moment) -> String {
    let [from, to] = [earliest, latest].map(|start| (start - now).rough());
    let interval = (earliest < latest).then(|| format!(" (90%: {from} to {to})"));
    format!("{}{}", about(expected, now), or_blank(interval))
}

fn about(start: Moment, now: Moment) -> String {
    match start - now {
        wait if wait < Span::from_secs(1) => "now".into(),
        wait => format!("in about {}", wait.rough()),
    }
}

fn kept(until: Moment, now: Moment) -> String {
    format!("{} until {}", if until > now { "kept" } else { "were kept" }, times::local(until))
}

fn ago(then: Moment, now: Moment) -> String {
    format!("{} ago", (now - then).rough())
}

fn ran(started: Option<Moment>, ended: Option<Moment>, now: Moment) -> String {
    or_blank(started.map(|started| (ended.unwrap_or(now) - started).rough()))
}
