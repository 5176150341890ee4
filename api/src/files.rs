//! The part of the job API that is about files.

use std::ops::Range;
use std::str::FromStr;

use async_trait::async_trait;
use bytes::Bytes;
use downbeat_files::{Buffer, FileError};
use downbeat_identity::Peer;
use downbeat_schemas::files::{Digest, FilePath, InputFile, Tree};
use downbeat_schemas::{Moment, PlacementId, SiteName, StepName, SubjobName, limits};
use futures_util::TryStreamExt;
use futures_util::stream::BoxStream;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::ApiError;

pub type ByteStream = BoxStream<'static, Result<Bytes, ApiError>>;

/// Each caller has pieces of their own, and learns nothing of anybody else's.
#[async_trait]
pub trait FileApi: Send + Sync + 'static {
    /// Those that have yet to be sent.
    async fn lacking(&self, caller: &Peer, pieces: Vec<Digest>) -> Result<Vec<Digest>, ApiError>;

    async fn put(&self, caller: &Peer, digest: Digest, bytes: Bytes) -> Result<(), ApiError>;

    /// Cuts one whole file into pieces, for a caller who does not.
    async fn store(
        &self,
        caller: &Peer,
        name: FilePath,
        executable: bool,
        body: ByteStream,
    ) -> Result<InputFile, ApiError>;

    async fn results(&self, caller: &Peer, job: &str) -> Result<Vec<PartOutputs>, ApiError>;

    /// A piece of a part's outputs, from here or else from its site.
    async fn piece(&self, caller: &Peer, of: Origin, digest: Digest) -> Result<Bytes, ApiError>;

    async fn list(
        &self,
        caller: &Peer,
        job: &str,
        query: FileQuery,
    ) -> Result<Vec<FileInfo>, ApiError>;

    async fn read(
        &self,
        caller: &Peer,
        job: &str,
        file: FileChoice,
        range: Option<ByteRange>,
    ) -> Result<FileBody, ApiError>;
}

/// One part of a job, where it ran.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Origin {
    pub site: SiteName,
    pub part: PlacementId,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct PartOutputs {
    pub origin: Origin,
    pub step: Option<StepName>,
    pub subjob: SubjobName,
    pub tree: Tree,
    /// The site's word for `tree`, as a JWS.
    pub receipt: String,
    pub kept_until: Moment,
}

/// A part that has left outputs shows those. One that has not ended shows its scratch directory.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct FileQuery {
    /// Show the scratch directory of every part that has started.
    pub scratch: bool,
    /// Only this file, directory or pattern.
    pub path: Option<FilePath>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct FileInfo {
    pub part: PlacementId,
    pub step: Option<StepName>,
    pub subjob: SubjobName,
    pub path: FilePath,
    pub bytes: u64,
    /// It is among the gathered outputs, and no longer changes.
    pub is_output: bool,
}

/// An output or, failing that, a file in a scratch directory.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct FileChoice {
    pub path: FilePath,
    /// Where several have that path: a `part` as it is listed, or the name of a step or subjob.
    pub part: Option<String>,
}

pub struct FileBody {
    /// The whole file's length.
    pub bytes: u64,
    /// What `stream` brings. It is empty if the range that was asked for lies beyond the end.
    pub range: Range<u64>,
    pub stream: ByteStream,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ByteRange {
    /// Both ends belong to it.
    Between(u64, Option<u64>),
    Last(u64),
}

impl ByteRange {
    pub fn within(self, length: u64) -> Range<u64> {
        match self {
            Self::Last(bytes) => length.saturating_sub(bytes)..length,
            Self::Between(first, last) => {
                first.min(length)..last.map_or(length, |last| last.saturating_add(1).min(length))
            }
        }
    }
}

/// As in a `Range` header: `100-199`, `100-` or `-100`.
impl FromStr for ByteRange {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let range = || match text.split_once('-')? {
            ("", bytes) => Some(Self::Last(bytes.parse().ok()?)),
            (first, "") => Some(Self::Between(first.parse().ok()?, None)),
            (first, last) => {
                let (first, last) = (first.parse().ok()?, last.parse().ok()?);
                (first <= last).then_some(Self::Between(first, Some(last)))
            }
        };
        range().ok_or("write FIRST-LAST, FIRST- or -COUNT, where bytes count from 0")
    }
}

impl std::fmt::Display for ByteRange {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Last(bytes) => write!(f, "-{bytes}"),
            Self::Between(first, None) => write!(f, "{first}-"),
            Self::Between(first, Some(last)) => write!(f, "{first}-{last}"),
        }
    }
}

pub(crate) async fn collect_piece(mut body: ByteStream) -> Result<Bytes, ApiError> {
    let mut piece = Buffer::with_room(limits::PIECE.bytes());
    while let Some(bytes) = body.try_next().await? {
        if (piece.len() + bytes.len()) as u64 > limits::PIECE.bytes() {
            return Err(ApiError::Invalid(format!("a piece has at most {}", limits::PIECE)));
        }
        piece.extend_from_slice(&bytes);
    }
    Ok(piece.into())
}

impl From<FileError> for ApiError {
    fn from(error: FileError) -> Self {
        match error {
            FileError::Missing(why) => Self::NotFound(why),
            FileError::Refused(why) => Self::Invalid(why),
            FileError::Retry(why) | FileError::Full(why) => Self::Retry(why),
        }
    }
}

impl From<ApiError> for FileError {
    fn from(error: ApiError) -> Self {
        match error {
            ApiError::NotFound(why) => Self::Missing(why),
            error if error.is_refusal() => Self::refused(error),
            error => Self::Retry(error.to_string()),
        }
    }
}
