//! The job API, from the caller's side: connections, and how a call is made on one.

mod admin;
mod files;
mod jobs;
mod updates;

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use bytes::Bytes;
use downbeat_identity::{BearerToken, Credential, Proof, Trust};
use downbeat_schemas::{Moment, Subject};
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::header::{AUTHORIZATION, CONTENT_TYPE, HOST};
use hyper::{Method, Request, Response, StatusCode};
use openssl::ssl::SslContext;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::time::timeout;
pub use updates::Updates;

use crate::dial::{Requester, client_context, dial, read_body, subject_if_trusted};
use crate::{Addresses, ApiError, ServerUrl};

/// A server answers, or sends a blank line on a stream, well within this.
const PATIENCE: Duration = Duration::from_secs(45);
/// In bytes a second.
const SLOWEST_RATE: u64 = 8 << 10;

/// Keeps its connections open between calls, and opens another when it needs one. Clones share them.
#[derive(Clone)]
pub struct Client(Arc<Shared>);

struct Shared {
    addresses: Addresses,
    server: Subject,
    /// The server has the caller's own subject, and need not have a name for its address.
    is_own: bool,
    context: Mutex<SslContext>,
    token: Option<BearerToken>,
    trust: Arc<Trust>,
    idle: Mutex<Vec<Requester>>,
}

impl Client {
    pub async fn connect(
        url: impl Into<Addresses>,
        credential: &Credential,
        trust: Arc<Trust>,
    ) -> Result<Self, ApiError> {
        Self::open(url.into(), client_context(Some(credential))?, None, trust).await
    }

    /// Calls the server whose credential `host` is, at an address that its certificate may lack.
    pub async fn connect_to_own(
        url: ServerUrl,
        host: &Credential,
        trust: Arc<Trust>,
    ) -> Result<Self, ApiError> {
        let client = Self(Arc::new(Shared {
            addresses: (&url).into(),
            server: host.subject().clone(),
            is_own: true,
            context: Mutex::new(client_context(Some(host))?),
            token: None,
            trust,
            idle: Mutex::default(),
        }));
        client.keep(client.requester().await?);
        Ok(client)
    }

    pub async fn connect_by(
        url: impl Into<Addresses>,
        proof: &Proof,
        trust: Arc<Trust>,
    ) -> Result<Self, ApiError> {
        match proof {
            Proof::Certificate(credential) => Self::connect(url, credential, trust).await,
            Proof::Token(token) => Self::connect_with_token(url, Some(token.clone()), trust).await,
        }
    }

    /// Without a token, it can only ask for the [issuers](Self::issuers).
    pub async fn connect_with_token(
        url: impl Into<Addresses>,
        token: Option<BearerToken>,
        trust: Arc<Trust>,
    ) -> Result<Self, ApiError> {
        Self::open(url.into(), client_context(None)?, token, trust).await
    }

    async fn open(
        addresses: Addresses,
        context: SslContext,
        token: Option<BearerToken>,
        trust: Arc<Trust>,
    ) -> Result<Self, ApiError> {
        let (requester, server) =
            addresses.first(|url| reach(url, &context, &trust, false)).await?;
        let (idle, context) = (Mutex::new(vec![requester]), Mutex::new(context));
        Ok(Self(Arc::new(Shared { addresses, server, is_own: false, context, token, trust, idle })))
    }

    pub fn token(&self) -> Option<&BearerToken> {
        self.0.token.as_ref()
    }

    /// Shows this certificate from the next call on.
    pub fn renew(&self, credential: &Credential) -> Result<(), ApiError> {
        *self.0.context.lock().unwrap_or_else(PoisonError::into_inner) =
            client_context(Some(credential))?;
        self.0.idle.lock().unwrap_or_else(PoisonError::into_inner).clear();
        Ok(())
    }

    fn context(&self) -> SslContext {
        self.0.context.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    pub fn url(&self) -> &ServerUrl {
        self.0.addresses.current()
    }

    /// The subject of the server's certificate, which a mandate must name.
    pub fn server(&self) -> &Subject {
        &self.0.server
    }

    async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T, ApiError> {
        self.call(Method::GET, path, vec![]).await
    }

    async fn post<T: DeserializeOwned>(
        &self,
        path: &str,
        body: &impl Serialize,
    ) -> Result<T, ApiError> {
        let body =
            serde_json::to_vec(body).map_err(|error| ApiError::Invalid(error.to_string()))?;
        self.call(Method::POST, path, body).await
    }

    async fn call<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        body: impl Into<Bytes>,
    ) -> Result<T, ApiError> {
        let (response, requester) = self.send(method, path, body).await?;
        let answer = timeout(PATIENCE, read_body(response)).await.map_err(unanswered)??;
        self.keep(requester);
        serde_json::from_slice(&answer).map_err(unanswered)
    }

    async fn send(
        &self,
        method: Method,
        path: &str,
        body: impl Into<Bytes>,
    ) -> Result<(Response<Incoming>, Requester), ApiError> {
        self.send_with(Request::builder().method(method), path, body).await
    }

    async fn send_with(
        &self,
        request: hyper::http::request::Builder,
        path: &str,
        body: impl Into<Bytes>,
    ) -> Result<(Response<Incoming>, Requester), ApiError> {
        let bearer = self.0.token.iter().map(|token| format!("Bearer {}", token.current()));
        let (body, is_piece): (Bytes, _) =
            (body.into(), request.method_ref() == Some(&Method::PUT));
        // A piece takes its time on a slow line.
        let patience = PATIENCE + Duration::from_secs(body.len() as u64 / SLOWEST_RATE);
        let request = bearer
            .fold(request, |request, it| request.header(AUTHORIZATION, it))
            .uri(path)
            .header(HOST, self.url().authority())
            .header(crate::protocol::HEADER, downbeat_schemas::link::PROTOCOL)
            .header(
                CONTENT_TYPE,
                if is_piece { "application/octet-stream" } else { "application/json" },
            )
            .body(Full::from(body))
            .map_err(|error| ApiError::Invalid(error.to_string()))?;
        let mut requester = self.requester().await?;
        let response =
            self.unless_stalled(timeout(patience, requester.send_request(request))).await?;
        let response = response.map_err(unanswered)?.map_err(unanswered)?;
        let status = response.status();
        if status.is_success() || status == StatusCode::SWITCHING_PROTOCOLS {
            return Ok((response, requester));
        }
        let problem = timeout(PATIENCE, read_body(response)).await.map_err(unanswered)??;
        // A connection keeps the certificate that it was opened with.
        if status != StatusCode::UNAUTHORIZED {
            self.keep(requester);
        }
        Err(ApiError::from_reply(status, &problem))
    }

    async fn requester(&self) -> Result<Requester, ApiError> {
        let (Shared { addresses, server, trust, idle, .. }, context) = (&*self.0, &self.context());
        let take = || idle.lock().unwrap_or_else(PoisonError::into_inner).pop();
        while let Some(mut requester) = take() {
            if requester.ready().await.is_ok() {
                return Ok(requester);
            }
        }
        let (requester, now) =
            addresses.first(|url| reach(url, context, trust, self.0.is_own)).await?;
        if now != *server {
            let url = self.url();
            return Err(ApiError::Untrusted(format!(
                "{url} answers as {now}, and not as {server}"
            )));
        }
        Ok(requester)
    }

    async fn unless_stalled<T>(&self, waiting: impl Future<Output = T>) -> Result<T, ApiError> {
        let (Shared { addresses, idle, .. }, context) = (&*self.0, &self.context());
        tokio::select! {
            answer = waiting => Ok(answer),
            () = Box::pin(addresses.superseded(context)) => {
                idle.lock().unwrap_or_else(PoisonError::into_inner).clear();
                Err(unanswered("it has stopped"))
            }
        }
    }

    fn keep(&self, requester: Requester) {
        self.0.idle.lock().unwrap_or_else(PoisonError::into_inner).push(requester);
    }
}

async fn reach(
    url: &ServerUrl,
    context: &SslContext,
    trust: &Trust,
    has_any_name: bool,
) -> Result<(Requester, Subject), ApiError> {
    let dialled = dial(url, context).await?;
    let server = match has_any_name {
        true => subject_if_trusted(url, trust.verify(&dialled.chain, Moment::now()))?,
        false => dialled.verify(url, trust)?,
    };
    Ok((dialled.requester, server))
}

fn unanswered(error: impl std::fmt::Display) -> ApiError {
    ApiError::Unknown(format!("the server gave no usable answer: {error}"))
}

fn job_path(job: &str) -> Result<String, ApiError> {
    if job.is_empty() || !job.chars().all(|c| c.is_ascii_alphanumeric() || c == '-') {
        return Err(ApiError::NotFound(format!(
            "{job:?} is not a job's id, a prefix of one, or `last`"
        )));
    }
    Ok(format!("/v1/jobs/{job}"))
}

fn query_string(query: &impl Serialize) -> Result<String, ApiError> {
    serde_urlencoded::to_string(query).map_err(|error| ApiError::Invalid(error.to_string()))
}
