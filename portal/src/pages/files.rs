//! A job's log and files, and the inputs of a new one.
//!
//! What a job wrote is only ever sent as an attachment, so that it cannot act as a page of the portal.

use std::convert::Infallible;
use std::future::ready;

use axum::body::Body;
use axum::extract::Path;
use axum::http::header::{CONTENT_DISPOSITION, CONTENT_SECURITY_POLICY, CONTENT_TYPE};
use axum::response::{IntoResponse, Response};
use downbeat_api::Follow;
use downbeat_schemas::{Stream, Update};
use futures_util::StreamExt;
use serde::Deserialize;

use super::Options;
use crate::failure::Answer;
use crate::sign_in::{Visitor, in_query};

#[derive(Deserialize)]
pub(super) struct Log {
    stream: Stream,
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

fn attachment(name: &str, body: Body) -> Response {
    let name = in_query(name).replace('+', "%20").replace('*', "%2A");
    let headers = [
        (CONTENT_TYPE, "application/octet-stream".into()),
        (CONTENT_DISPOSITION, format!("attachment; filename*=UTF-8''{name}")),
        (CONTENT_SECURITY_POLICY, "sandbox; default-src 'none'".into()),
    ];
    (headers, body).into_response()
}
