//! One job: where it stands, why, what it has printed, and what can be done to it.

mod controls;
mod explanation;
mod steps;
mod tasks;

use axum::extract::Path;
pub(super) use controls::control;
use downbeat_schemas::{Command, Description, JobStatus, Moment};
pub(super) use explanation::verdicts;
use maud::{Markup, html};
use serde::Deserialize;

use super::{Options, files};
use crate::draw::timeline::Score;
use crate::draw::{Page, Section, words};
use crate::failure::Answer;
use crate::sign_in::{Visitor, in_query};

const COMMANDS: usize = 16;
const COMMAND_LENGTH: usize = 2000;

#[derive(Deserialize)]
pub(super) struct View {
    step: Option<String>,
}

pub(super) async fn page(
    visitor: Visitor,
    Path(job): Path<String>,
    Options(view): Options<View>,
) -> Answer {
    let (api, user) = (visitor.api(), &visitor.user);
    let (job, now) = (api.status(user, &job).await?, Moment::now());
    let (id, is_waiting) = (job.id.as_str(), job.started.is_none() && !job.state.is_final());
    let has_barrier = !job.subjobs.is_empty() && job.array.is_none();
    let explanation = match is_waiting && has_barrier {
        true => Some(api.explain(user, id).await?),
        false => None,
    };
    let description = match job.steps.is_empty() {
        true => api.envelope(user, id).await?.unverified_mandate().ok().map(|it| it.description),
        false => None,
    };
    let outputs = files::outputs(&visitor, &job).await;
    let content = html! {
        .heading {
            div {
                .row { h1 { (words::job_name(&job)) } span role="status" { (words::state(job.state)) } }
                p { code { (id) } " · submitted " (words::when(job.submitted, now)) }
            }
            (controls::buttons(&job))
        }
        @if let Some(reason) = job.reason.as_ref().filter(|_| explanation.is_none()) {
            p #reason.notice data-state=(job.state) { (words::prose(reason)) }
        }
        @if let Some(array) = &job.array { (tasks::tasks(array, &job.subjobs, now)) }
        @if !job.steps.is_empty() { (steps::workflow(&job, view.step.as_deref(), now)) }
        @if has_barrier {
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
        @if let Some(it) = &explanation { (explanation::why_waiting(&job, it, now)) }
        #details.columns {
            .stack {
                (log(&job))
                @if let Some(description) = &description { (commands(&job, description)) }
            }
            .stack { (outputs) (facts(&job, now)) }
        }
    };
    let title = format!("{} ({})", words::job_name(&job), job.state);
    let live = format!("/jobs/{id}/live");
    let page = Page { title: &title, section: Some(Section::Jobs), live: Some(&live), user: None };
    Ok(visitor.show(page, content))
}

fn gathering(job: &JobStatus) -> String {
    let checked_in = job.subjobs.iter().filter(|subjob| subjob.checked_in.is_some()).count();
    format!("{checked_in} of {} checked in", job.subjobs.len())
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

fn commands(job: &JobStatus, description: &Description) -> Markup {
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
                p { a href={ "/submit?like=" (job.id) } { "Open the whole description as a new job" } }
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
