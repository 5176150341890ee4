//! The form for a new job. What is typed is read by the same parser as a job file.

mod examples;
mod reading;

use axum::Form;
use axum::http::StatusCode;
use axum::response::{Html, IntoResponse, Redirect, Response};
use downbeat_api::ApiError;
use downbeat_identity::{Scope, random};
use downbeat_schemas::{JobId, JobStatus, Moment};
use examples::EXAMPLES;
use maud::{Markup, html};
use reading::{Fault, Fields};
use serde::Deserialize;

use super::{Options, job, tabs};
use crate::draw::{Page, Section, words};
use crate::failure::{Answer, send};
use crate::sign_in::Visitor;

#[derive(Deserialize)]
pub(super) struct Start {
    #[serde(default)]
    example: usize,
    /// An earlier job, whose description to begin with.
    like: Option<String>,
}

pub(super) async fn page(visitor: Visitor, Options(start): Options<Start>) -> Answer {
    let text = match &start.like {
        Some(job) => {
            let mandate = visitor.api().envelope(&visitor.user, job).await?.unverified_mandate();
            let mandate = mandate.map_err(|why| ApiError::Unknown(why.to_string()))?;
            serde_json::to_string_pretty(&mandate.description).unwrap_or_default()
        }
        None => EXAMPLES.get(start.example).map_or("", |(_, text)| text).into(),
    };
    let fields = Fields {
        id: JobId::made_at(Moment::now(), random()),
        text,
        zone: "UTC".into(),
        attached: "{}".into(),
    };
    let verdict =
        rehearse(&visitor, &fields).await.unwrap_or_else(|fault| fault.draw(&fields.text));
    Ok(form(&visitor, &fields, start.like.is_none().then_some(start.example), verdict))
}

pub(super) async fn check(visitor: Visitor, Form(fields): Form<Fields>) -> Response {
    match rehearse(&visitor, &fields).await {
        Ok(verdict) => send(verdict).into_response(),
        Err(fault) => (fault.status(), send(fault.draw(&fields.text))).into_response(),
    }
}

/// The form carries the job's id, so sending it twice makes one job.
pub(super) async fn submit(visitor: Visitor, Form(mut fields): Form<Fields>) -> Response {
    let submitted = async {
        visitor.needs(Scope::Create)?;
        let job = fields.read(&visitor).await?;
        Ok::<_, Fault>(visitor.api().attest(&visitor.user, job).await?)
    };
    match submitted.await {
        Ok(job) if job.warnings.is_empty() => {
            Redirect::to(&format!("/jobs/{}", job.id)).into_response()
        }
        Ok(job) => with_warnings(&visitor, &job).into_response(),
        Err(mut fault) => {
            if fault.status() == StatusCode::CONFLICT {
                fields.id = JobId::made_at(Moment::now(), random());
                let why = "this form has made a job already; submit again to make another";
                fault = ApiError::Conflict(why.into()).into();
            }
            (fault.status(), form(&visitor, &fields, None, fault.draw(&fields.text)))
                .into_response()
        }
    }
}

async fn rehearse(visitor: &Visitor, fields: &Fields) -> Result<Markup, Fault> {
    visitor.needs(Scope::Create)?;
    let job = fields.read(visitor).await?;
    let (size, attached) = (reading::size(&job.description), fields.attached()?);
    let explanation = visitor.api().rehearse(&visitor.user, job).await?;
    Ok(html! {
        p.notice data-state="done" { strong { "Ready to submit. " } (size) }
        p { (words::message(&explanation.reason)) "." }
        @if let Some(forecast) = explanation.forecast {
            dl.figures { div { dt { "Expected to start" } dd { (words::when(forecast.expected, Moment::now())) } } }
        }
        (job::verdicts(&explanation))
        @if !attached.is_empty() {
            .chips { small { "Attached:" } @for name in attached.keys() { span.chip { (name) } } }
        }
    })
}

fn form(
    visitor: &Visitor,
    fields: &Fields,
    example: Option<usize>,
    verdict: Markup,
) -> Html<String> {
    let examples = EXAMPLES.iter().enumerate().map(|(number, (name, _))| {
        (*name, format!("/submit?example={number}"), Some(number) == example)
    });
    let content = html! {
        .heading {
            div { h1 { "Submit a job" } p { "Write or paste a job file, in YAML or JSON. It is checked as you type." } }
            (tabs("Examples", examples))
        }
        form.columns name="job" method="post" action="/submit" {
            .sheet {
                label.unseen for="text" { "Job file" }
                // A browser drops the first line break.
                textarea #text name="text" spellcheck="false" autocapitalize="off" autocomplete="off"
                    aria-describedby="verdict" { "\n" (fields.text) }
                input type="hidden" name="id" value=(fields.id);
                input type="hidden" name="zone" value=(fields.zone);
                input type="hidden" name="attached" value=(fields.attached);
                .row.spread {
                    label.row hidden { "Inputs" input #picker type="file" multiple; }
                    .row {
                        small.wide { kbd { "Ctrl" } " + " kbd { "Enter" } }
                        button #send.primary { "Submit" }
                    }
                }
            }
            #verdict.sheet role="status" { (verdict) }
        }
    };
    visitor
        .show(Page { title: "Submit", section: Some(Section::Submit), ..Page::default() }, content)
}

fn with_warnings(visitor: &Visitor, job: &JobStatus) -> Html<String> {
    let content = html! {
        .sheet.empty {
            h1 { "Submitted, with a warning" }
            @for warning in &job.warnings { p.notice data-state="held" { (words::message(warning)) } }
            a.button.primary href={ "/jobs/" (job.id) } { "Go to the job" }
        }
    };
    visitor.show(Page { title: "Submitted", ..Page::default() }, content)
}
