//! What a server shows anybody: its certificate, its clock, and whether it is ready.

use std::time::Duration;

use downbeat_identity::subject_of;
use downbeat_schemas::{Moment, Subject};
use http_body_util::{BodyExt, Full, Limited};
use hyper::header::{DATE, HOST};
use hyper::{HeaderMap, Request};
use openssl::x509::X509;
use tokio::time::timeout;

use crate::dial::{Dialled, client_context, dial, unreachable};
use crate::{ApiError, ServerUrl};

const PATIENCE: Duration = Duration::from_secs(10);
const LONGEST_ANSWER: usize = 4096;

/// Nothing in it has been verified.
pub struct Sounding {
    pub chain: Vec<X509>,
    /// The least by which its clock is ahead of ours or, if negative, behind.
    pub seconds_ahead: i64,
    /// What it says, if it is not ready.
    pub unready: Option<String>,
}

impl Sounding {
    pub fn subject(&self) -> Option<Subject> {
        subject_of(self.chain.first()?).ok()
    }
}

/// It shows no credential and judges none, so it works where trust does not.
pub async fn sound(url: &ServerUrl) -> Result<Sounding, ApiError> {
    let asking = async {
        let Dialled { mut requester, chain, .. } = dial(url, &client_context(None)?).await?;
        let request = Request::get("/readyz").header(HOST, url.authority()).body(Full::default());
        let request = request.map_err(|error| unreachable(url, &error))?;
        let asked = Moment::now().secs();
        let answer = requester.send_request(request).await;
        let (head, body) = answer.map_err(|error| unreachable(url, &error))?.into_parts();
        let seconds_ahead =
            date(&head.headers).map_or(0, |its| its - its.max(asked).min(Moment::now().secs()));
        let words =
            Limited::new(body, LONGEST_ANSWER).collect().await.unwrap_or_default().to_bytes();
        let unready =
            (!head.status.is_success()).then(|| match String::from_utf8_lossy(&words).trim() {
                "" => head.status.to_string(),
                words => words.into(),
            });
        Ok(Sounding { chain, seconds_ahead, unready })
    };
    let silent = |_| Err(unreachable(url, &format!("no answer within {PATIENCE:?}")));
    timeout(PATIENCE, asking).await.unwrap_or_else(silent)
}

fn date(headers: &HeaderMap) -> Option<i64> {
    let date = jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(headers.get(DATE)?);
    Some(date.ok()?.as_second())
}
