//! A job's log and files, and the inputs of a new one.
//!
//! What a job wrote is only ever sent as an attachment, so that it cannot act as a page of the portal.

use std::convert::Infallible;
use std::future::ready;

use axum::Json;
use axum::body::Body;
use axum::extract::Path;
use axum::http::header::{
    CONTENT_DISPOSITION, CONTENT_LENGTH, CONTENT_SECURITY_POLICY, CONTENT_TYPE,
};
use axum::response::{IntoResponse, Response};
use downbeat_api::{FileChoice, FileInfo, FileQuery, Follow};
use downbeat_identity::Scope;
use downbeat_schemas::files::{FilePath, InputFile};
use downbeat_schemas::{JobStatus, Moment, Stream, Update};
use futures_util::StreamExt;
use maud::{Markup, html};
use serde::Deserialize;

use super::Options;
use crate::draw::{Page, Section, words};
use crate::failure::Answer;
use crate::sign_in::{Visitor, in_query};

/// On the job's own page.
const FIRST_FILES: usize = 12;

#[derive(Deserialize)]
pub(super) struct Log {
    stream: Stream,
}

#[derive(Deserialize)]
pub(super) struct Upload {
    name: FilePath,
}

pub(super) async fn log(
    visitor: Visitor,
    Path(job): Path<String>,
    Options(Log { stream }): Options<Log>,
) -> Answer<Response> {
    let how = Follow { output: true, ..Follow::default() };
    let updates = visitor.api().follow(&visitor.user, &job, how).await?;
    let printed = updates.filter_map(move |update| {
        ready(match update {
            Update::Output { output, .. } if output.stream == stream => Some(output.data.0),
            _ => None,
        })
    });
    let name = format!("{job}.{}.txt", if stream == Stream::Stdout { "stdout" } else { "stderr" });
    Ok(attachment(&name, Body::from_stream(printed.map(Ok::<_, Infallible>))))
}

pub(super) async fn download(
    visitor: Visitor,
    Path(job): Path<String>,
    Options(choice): Options<FileChoice>,
) -> Answer<Response> {
    let name = choice.path.as_str().rsplit('/').next().unwrap_or_default().to_owned();
    let file = visitor.api().files().read(&visitor.user, &job, choice, None).await?;
    let length = [(CONTENT_LENGTH, file.bytes)];
    Ok((length, attachment(&name, Body::from_stream(file.stream))).into_response())
}

fn attachment(name: &str, body: Body) -> Response {
    let name = in_query(name).replace('+', "%20").replace('*', "%2A");
    let headers = [
        (CONTENT_TYPE, "application/octet-stream".into()),
        (CONTENT_DISPOSITION, format!("attachment; filename*=UTF-8''{name}")),
        (CONTENT_SECURITY_POLICY, "sandbox; default-src 'none'".into()),
    ];
    (headers, body).into_response()
}

/// A browser does not say whether a file may be run, so each may.
pub(super) async fn upload(
    visitor: Visitor,
    Options(Upload { name }): Options<Upload>,
    body: Body,
) -> Answer<Json<InputFile>> {
    visitor.needs(Scope::Create)?;
    let bytes = downbeat_api::upload_stream(body);
    Ok(Json(visitor.api().files().store(&visitor.user, name, true, bytes).await?))
}

/// It asks the sites, so unlike the other pages it does not refresh itself.
pub(super) async fn page(visitor: Visitor, Path(job): Path<String>) -> Answer {
    let job = visitor.api().status(&visitor.user, &job).await?;
    let files =
        visitor.api().files().list(&visitor.user, job.id.as_str(), FileQuery::default()).await?;
    let content = html! {
        .heading {
            h1 { "Files of " (words::job_name(&job)) }
            a.button href={ "/jobs/" (job.id) } { "Back to the job" }
        }
        @if files.is_empty() {
            .sheet.empty { h2 { "No files" } p { "The job has written none, or they are no longer kept." } }
        } @else {
            .sheet.flush { table {
                thead { tr { th { "File" } th.wide { "From" } th.number { "Size" } } }
                tbody { @for file in &files { tr {
                    td { (link(&job, file)) }
                    td.wide { (source(file)) }
                    td.number { (words::bytes(file.bytes)) }
                } } }
            } }
        }
    };
    Ok(visitor
        .show(Page { title: "Files", section: Some(Section::Jobs), ..Page::default() }, content))
}

/// Outputs are listed once the job has ended, since until then a listing goes to its sites.
pub(super) async fn outputs(visitor: &Visitor, job: &JobStatus) -> Markup {
    let listing = match job.state.is_final() {
        true => Some(
            visitor.api().files().list(&visitor.user, job.id.as_str(), FileQuery::default()).await,
        ),
        false => None,
    };
    let all = format!("/jobs/{}/files", job.id);
    html! {
        section #outputs.sheet {
            h2 { "Outputs" }
            @match listing {
                None if job.started.is_some() => p.quiet {
                    "They are gathered at the end. " a href=(all) { "See the files so far" } "."
                },
                None => p.quiet { "They are gathered at the end." },
                Some(Err(why)) => p.quiet { (words::message(&why.to_string())) },
                Some(Ok(files)) if files.is_empty() => p.quiet {
                    "None. Files named under " code { "outputs" } " appear here."
                },
                Some(Ok(files)) => {
                    ul.lines { @for file in files.iter().take(FIRST_FILES) {
                        li {
                            (link(job, file))
                            small { @if job.subjobs.len() != 1 { (source(file)) " · " } (words::bytes(file.bytes)) }
                        }
                    } }
                    @if files.len() > FIRST_FILES { a href=(all) { "See all the files" } }
                    @if let Some(until) = job.results_until {
                        small { "They are removed " (words::when(until, Moment::now())) "." }
                    }
                },
            }
        }
    }
}

fn source(file: &FileInfo) -> &str {
    file.step.as_ref().map_or(file.subjob.as_str(), |step| step.as_str())
}

fn link(job: &JobStatus, file: &FileInfo) -> Markup {
    html! {
        a href={ "/jobs/" (job.id) "/file?part=" (file.part) "&path=" (in_query(file.path.as_str())) } {
            code { (file.path) }
        }
    }
}
