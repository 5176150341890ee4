//! The unit of storage and of transfer.

use async_trait::async_trait;
use bytes::Bytes;
use downbeat_schemas::files::Digest;
use downbeat_schemas::limits;

use crate::{FileError, FileResult, blocking};

pub(crate) const FULL: u64 = limits::PIECE.bytes();
/// The pieces that one transfer has under way.
pub const WINDOW: usize = 4;

/// Bytes that are known to have this digest.
#[derive(Clone)]
pub struct Piece {
    digest: Digest,
    bytes: Bytes,
}

/// Wherever pieces can be had.
#[async_trait]
pub trait Source: Send + Sync {
    async fn get(&self, digest: Digest) -> FileResult<Piece>;
}

/// Wherever pieces can be kept. One that is there already is not sent again.
#[async_trait]
pub trait Sink: Send + Sync {
    async fn put(&self, piece: Piece) -> FileResult<()>;
}

impl Piece {
    pub(crate) fn of(bytes: impl Into<Bytes>) -> Self {
        let (bytes, mut hasher): (Bytes, _) = (bytes.into(), openssl::sha::Sha256::new());
        hasher.update(&bytes);
        Self { digest: Digest(hasher.finish()), bytes }
    }

    pub async fn checked(digest: Digest, bytes: Bytes) -> FileResult<Self> {
        let piece = blocking(|| Ok(Self::of(bytes))).await?;
        let wrong = || FileError::Refused(format!("the bytes of piece {digest} have been changed"));
        (piece.digest == digest && piece.size() <= FULL).then_some(piece).ok_or_else(wrong)
    }

    pub fn digest(&self) -> Digest {
        self.digest
    }

    pub fn bytes(&self) -> &Bytes {
        &self.bytes
    }

    pub fn size(&self) -> u64 {
        self.bytes.len() as u64
    }

    pub(crate) fn part(&self, offset: u64, length: u64) -> FileResult<Bytes> {
        match offset.checked_add(length).filter(|end| *end <= self.size()) {
            Some(end) => Ok(self.bytes.slice(offset as usize..end as usize)),
            None => Err(FileError::refused("a manifest does not fit its pieces")),
        }
    }
}
