//! Files as HTTP.

use std::time::Duration;

use axum::Json;
use axum::body::Body;
use axum::extract::{FromRequest, FromRequestParts, Request, State};
use axum::http::StatusCode;
use axum::http::header::{
    ACCEPT_RANGES, CONTENT_DISPOSITION, CONTENT_LENGTH, CONTENT_RANGE, CONTENT_TYPE, RANGE,
    X_CONTENT_TYPE_OPTIONS,
};
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use downbeat_schemas::files::{Digest, FilePath, InputFile};
use futures_util::{StreamExt, TryStreamExt, stream};
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::time::timeout;

use super::caller::Caller;
use super::extract::{Named, Options, Payload};
use super::openapi::{Describe, Operation};
use super::routes::{Answer, Api, Routes};
use crate::error::problem;
use crate::files::collect_piece;
use crate::{
    ApiError, ByteRange, ByteStream, FileBody, FileChoice, FileInfo, FileQuery, Origin, PartOutputs,
};

/// The one route whose body may have any length.
pub(super) const WHOLE_FILES: &str = "/v1/files";
const BYTES: &str = "application/octet-stream";
const SILENCE: Duration = Duration::from_secs(60);

pub(super) fn routes() -> Routes {
    Routes::default()
        .post(WHOLE_FILES, "Send one file; put the answer in a job's `inputs`", store)
        .post("/v1/pieces/lacking", "Which of these pieces have yet to be sent", lacking)
        .put("/v1/pieces/{digest}", "Send a piece of an input", put)
        .get("/v1/pieces/{digest}", "A piece of a part's outputs", piece)
        .get("/v1/jobs/{job}/results", "The outputs of each part, as trees of pieces", results)
        .get("/v1/jobs/{job}/files", "A job's outputs, and the files of its running parts", list)
        .get("/v1/jobs/{job}/file", "One of those files, or a range of it", read)
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct NewFile {
    /// Its path in the job's directory.
    name: FilePath,
    #[serde(default)]
    executable: bool,
}

async fn store(
    State(api): State<Api>,
    Caller(caller): Caller,
    Options(file): Options<NewFile>,
    Upload(body): Upload,
) -> Answer<InputFile> {
    api.jobs.files().store(&caller, file.name, file.executable, body).await.map(Json)
}

async fn lacking(
    State(api): State<Api>,
    Caller(caller): Caller,
    Payload(pieces): Payload<Vec<Digest>>,
) -> Answer<Vec<Digest>> {
    api.jobs.files().lacking(&caller, pieces).await.map(Json)
}

async fn put(
    State(api): State<Api>,
    Caller(caller): Caller,
    Named(digest): Named<Digest>,
    Upload(body): Upload,
) -> Answer<Digest> {
    api.jobs.files().put(&caller, digest, collect_piece(body).await?).await.map(|()| Json(digest))
}

async fn piece(
    State(api): State<Api>,
    Caller(caller): Caller,
    Named(digest): Named<Digest>,
    Options(of): Options<Origin>,
) -> Result<Download, ApiError> {
    let piece = api.jobs.files().piece(&caller, of, digest).await?;
    let (bytes, stream) = (piece.len() as u64, stream::iter([Ok(piece)]).boxed());
    Ok(Download { body: FileBody { bytes, range: 0..bytes, stream }, is_range: false })
}

async fn results(
    State(api): State<Api>,
    Caller(caller): Caller,
    Named(job): Named<String>,
) -> Answer<Vec<PartOutputs>> {
    api.jobs.files().results(&caller, &job).await.map(Json)
}

async fn list(
    State(api): State<Api>,
    Caller(caller): Caller,
    Named(job): Named<String>,
    Options(query): Options<FileQuery>,
) -> Answer<Vec<FileInfo>> {
    api.jobs.files().list(&caller, &job, query).await.map(Json)
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Reading {
    path: FilePath,
    /// Where several have that path: a `part` as it is listed, or the name of a step or subjob.
    part: Option<String>,
    /// As in a `Range` header, but the answer is 200, and is empty beyond the end.
    #[schemars(pattern(r"^([0-9]+-[0-9]*|-[0-9]+)$"))]
    bytes: Option<String>,
}

async fn read(
    State(api): State<Api>,
    Caller(caller): Caller,
    Named(job): Named<String>,
    Options(Reading { path, part, bytes }): Options<Reading>,
    Ranged(header): Ranged,
) -> Result<Download, ApiError> {
    let asked = bytes.map(|text| text.parse()).transpose();
    let asked = asked.map_err(|why| ApiError::Invalid(format!("`bytes`: {why}")))?;
    let body = api.jobs.files().read(&caller, &job, FileChoice { path, part }, header.or(asked));
    Ok(Download { body: body.await?, is_range: header.is_some() })
}

struct Upload(ByteStream);

impl FromRequest<Api> for Upload {
    type Rejection = ApiError;

    async fn from_request(request: Request, _: &Api) -> Result<Self, ApiError> {
        // A web page can make a browser post a form with its certificate, but not this type.
        if request.headers().get(CONTENT_TYPE).is_none_or(|kind| kind != BYTES) {
            return Err(ApiError::Invalid(format!("send `Content-Type: {BYTES}`")));
        }
        Ok(Self(upload_stream(request.into_body())))
    }
}

/// A body of any length, which fails if it falls silent.
pub fn upload_stream(body: axum::body::Body) -> ByteStream {
    let next = |mut body: axum::body::BodyDataStream| async move {
        let bytes = timeout(SILENCE, body.try_next()).await.ok().and_then(Result::ok);
        let bytes = bytes.ok_or_else(|| ApiError::Retry("the upload was cut short".into()))?;
        Ok(bytes.map(|bytes| (bytes, body)))
    };
    stream::try_unfold(body.into_data_stream(), next).boxed()
}

impl Describe for Upload {
    fn describe(operation: &mut Operation) {
        operation.takes::<Binary>(BYTES);
    }
}

#[derive(JsonSchema)]
#[schemars(extend("format" = "binary"))]
struct Binary(#[expect(dead_code, reason = "only its schema is used")] String);

/// As HTTP allows, a header that is not one range of bytes is ignored.
struct Ranged(Option<ByteRange>);

impl FromRequestParts<Api> for Ranged {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &Api) -> Result<Self, ApiError> {
        let header = parts.headers.get(RANGE).and_then(|it| it.to_str().ok());
        Ok(Self(header.and_then(|text| text.strip_prefix("bytes=")?.parse().ok())))
    }
}

impl Describe for Ranged {
    fn describe(operation: &mut Operation) {
        operation.answers::<Binary>("206", "What the `Range` header asked for", BYTES);
    }
}

struct Download {
    body: FileBody,
    is_range: bool,
}

impl IntoResponse for Download {
    fn into_response(self) -> Response {
        let FileBody { bytes, range, stream } = self.body;
        // A job's HTML must not become a page of this origin.
        let inert = [
            (CONTENT_TYPE, BYTES),
            (CONTENT_DISPOSITION, "attachment"),
            (X_CONTENT_TYPE_OPTIONS, "nosniff"),
            (ACCEPT_RANGES, "bytes"),
        ];
        let content =
            (inert, [(CONTENT_LENGTH, range.end - range.start)], Body::from_stream(stream));
        match (self.is_range, range.clone().next_back()) {
            (false, _) => content.into_response(),
            (true, Some(last)) => {
                let which = [(CONTENT_RANGE, format!("bytes {}-{last}/{bytes}", range.start))];
                (StatusCode::PARTIAL_CONTENT, which, content).into_response()
            }
            (true, None) => {
                let detail = format!("the file has only {bytes} bytes");
                let refusal = problem(StatusCode::RANGE_NOT_SATISFIABLE, detail);
                ([(CONTENT_RANGE, format!("bytes */{bytes}"))], refusal).into_response()
            }
        }
    }
}

impl Describe for Download {
    fn describe(operation: &mut Operation) {
        operation.answers::<Binary>("200", "The bytes", BYTES);
    }
}
