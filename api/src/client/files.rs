//! The calls about files.

use std::time::Duration;

use bytes::Bytes;
use downbeat_files::Piece;
use downbeat_schemas::files::Digest;
use futures_util::{StreamExt, stream};
use http_body_util::BodyExt;
use hyper::Method;
use hyper::body::Incoming;
use tokio::time::timeout;

use super::{Client, job_path, query_string, unanswered};
use crate::files::collect_piece;
use crate::{
    ApiError, ByteRange, ByteStream, FileChoice, FileInfo, FileQuery, Origin, PartOutputs,
};

/// The server may first have to fetch a piece from a site.
const SILENCE: Duration = Duration::from_secs(120);

impl Client {
    pub async fn lacking(&self, pieces: &[Digest]) -> Result<Vec<Digest>, ApiError> {
        self.post("/v1/pieces/lacking", &pieces).await
    }

    pub async fn put(&self, piece: &Piece) -> Result<(), ApiError> {
        let path = format!("/v1/pieces/{}", piece.digest());
        self.call::<Digest>(Method::PUT, &path, piece.bytes().clone()).await.map(drop)
    }

    pub async fn results(&self, job: &str) -> Result<Vec<PartOutputs>, ApiError> {
        self.get(&format!("{}/results", job_path(job)?)).await
    }

    /// Unchecked.
    pub async fn piece(&self, of: &Origin, digest: Digest) -> Result<Bytes, ApiError> {
        let path = format!("/v1/pieces/{digest}?{}", query_string(of)?);
        let (response, requester) = self.send(Method::GET, &path, vec![]).await?;
        let piece = collect_piece(chunks(response.into_body())).await?;
        self.keep(requester);
        Ok(piece)
    }

    pub async fn files(&self, job: &str, query: &FileQuery) -> Result<Vec<FileInfo>, ApiError> {
        self.get(&format!("{}/files?{}", job_path(job)?, query_string(query)?)).await
    }

    pub async fn read(
        &self,
        job: &str,
        file: &FileChoice,
        range: Option<ByteRange>,
    ) -> Result<ByteStream, ApiError> {
        let range = range.map(|range| format!("&bytes={range}")).unwrap_or_default();
        let path = format!("{}/file?{}{range}", job_path(job)?, query_string(file)?);
        Ok(chunks(self.send(Method::GET, &path, vec![]).await?.0.into_body()))
    }
}

fn chunks(body: Incoming) -> ByteStream {
    let next = |mut body: Incoming| async move {
        let frame = timeout(SILENCE, body.frame()).await.map_err(unanswered)?;
        let frame = frame.transpose().map_err(unanswered)?;
        Ok(frame.map(|frame| (frame.into_data().unwrap_or_default(), body)))
    };
    stream::try_unfold(body, next).boxed()
}
