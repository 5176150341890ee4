//! One job: where it stands, why, what it has printed, and what can be done to it.

mod controls;
mod explanation;

use axum::extract::Path;
pub(super) use controls::control;
use downbeat_schemas::{Command, Description, JobState, JobStatus, Moment};
use maud::{Markup, html};

use crate::draw::timeline::Score;
use crate::draw::{Page, Section, words};
use crate::failure::Answer;
use crate::sign_in::{Visitor, in_query};

const COMMANDS: usize = 16;
const COMMAND_LENGTH: usize = 2000;

pub(super) async fn page(visitor: Visitor, Path(job): Path<String>) -> Answer {
    let (api, user) = (visitor.api(), &visitor.user);
    let (job, now) = (api.status(user, &job).await?, Moment::now());
    let (id, is_waiting) = (job.id.as_str(), job.started.is_none() && !job.state.is_final());
    let has_parts = !job.subjobs.is_empty();
    let explanation = match is_waiting && has_parts {
        true => Some(api.explain(user, id).await?),
        false => None,
    };
    let description =
        api.envelope(user, id).await?.unverified_mandate().ok().map(|it| it.description);
    let content = html! {
        .heading {
            div {
                .row { h1 { (words::job_name(&job)) } span role="status" { (words::state(job.state)) } }
                p { code { (id) } " · submitted " (words::when(job.submitted, now)) }
            }
            (controls::buttons(&job))
        }
        @if let Some(explanation) = &explanation {
            (explanation::why_waiting(&job, explanation, now))
        } @else if let Some(reason) = job.reason.as_ref().filter(|_| job.state != JobState::Done) {
            p #reason.notice data-state=(job.state) { (words::prose(reason)) }
        }
        @if has_parts {
            section #timeline.sheet {
                .row.spread { h2 { "To the downbeat" } small { (gathering(&job)) } }
                (Score {
                    submitted: job.submitted,
                    started: job.started,
                    until: job.ended.unwrap_or(now),
                    subjobs: &job.subjobs,
                })
            }
        }
        #details.columns {
            .stack {
                (log(&job))
                @if let Some(description) = &description { (commands(description)) }
            }
            .stack { (facts(&job, now)) }
        }
    };
    let title = format!("{} ({})", words::job_name(&job), job.state);
    let live = format!("/jobs/{id}/live");
    let page = Page { title: &title, section: Some(Section::Jobs), live: Some(&live), user: None };
    Ok(visitor.show(page, content))
}

fn gathering(job: &JobStatus) -> String {
    let starts = || job.subjobs.iter().filter_map(|subjob| subjob.started);
    let checked_in = job.subjobs.iter().filter(|subjob| subjob.checked_in.is_some()).count();
    match starts().min().zip(starts().max()) {
        Some((first, last)) if starts().count() > 1 => {
            format!("{} parts started within {}", starts().count(), words::span(last - first))
        }
        Some(_) => String::new(),
        None => format!("{checked_in} of {} checked in", job.subjobs.len()),
    }
}

/// The script fills it, from the job's stream.
fn log(job: &JobStatus) -> Markup {
    let empty = if job.state.is_final() { "Nothing was printed." } else { "Nothing printed yet." };
    html! {
        section.sheet {
            .row.spread {
                h2 { "Log" }
                small {
                    span #log-cut hidden data-keep { "Earlier lines are left out. " }
                    "Download " a href={ "/jobs/" (job.id) "/log?stream=stdout" } { "stdout" }
                    " or " a href={ "/jobs/" (job.id) "/log?stream=stderr" } { "stderr" }
                }
            }
            pre #log.log tabindex="0" role="region" aria-label="What the job has printed"
                data-empty=(empty) {}
        }
    }
}

fn commands(description: &Description) -> Markup {
    html! {
        details.sheet {
            summary { h2 { "Commands" } }
            .stack {
                @for subjob in description.subjobs.iter().take(COMMANDS) {
                    div {
                        h3 { (subjob.name) }
                        pre.source { (words::clipped(&command_line(&subjob.command), COMMAND_LENGTH)) }
                    }
                }
            }
        }
    }
}

fn command_line(command: &Command) -> String {
    match command {
        Command::Shell(script) => script.clone(),
        Command::Program(arguments) => {
            let arguments: Vec<_> = arguments.iter().map(|it| it.lossy()).collect();
            shlex::try_join(arguments.iter().map(AsRef::as_ref)).unwrap_or_default()
        }
    }
}

fn facts(job: &JobStatus, now: Moment) -> Markup {
    let times = [
        ("Window opens", job.window.map(|window| window.start)),
        ("Window closes", job.window.map(|window| window.end)),
        ("Started", job.started),
        ("Ended", job.ended),
        ("Signature ends", job.started.or(job.ended).is_none().then_some(job.signature_expires)),
    ];
    html! {
        section.sheet {
            h2 { "Record" }
            dl.facts {
                dt { "Owner" } dd title=(job.owner) { (words::short_name(&job.owner)) }
                @if let Some(it) = &job.attester { dt { "Signed by" } dd title=(it) { (words::short_name(it)) } }
                @if let Some(it) = &job.portal { dt { "Submitted by" } dd title=(it) { (words::short_name(it)) } }
                @if let Some(group) = job.groups.first() { dt { "Group" } dd { (group) } }
                @if !job.labels.is_empty() {
                    dt { "Labels" }
                    dd { @for (key, value) in &job.labels {
                        @let label = format!("{key}={value}");
                        " " a.chip href={ "/?find=" (in_query(&label)) } { (label) }
                    } }
                }
                @for (label, moment) in times {
                    @if let Some(moment) = moment { dt { (label) } dd { (words::when(moment, now)) } }
                }
                @if let Some(code) = job.exit_code { dt { "Exit code" } dd { (code) } }
                dt { "Attempt" } dd { (job.attempt) }
                @if job.revision > 1 { dt { "Revision" } dd { (job.revision) } }
            }
        }
    }
}
