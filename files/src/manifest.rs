//! The list of a tree's files, and of where their bytes are.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use downbeat_schemas::files::{Digest, FilePath, Tree};
use downbeat_schemas::limits;
use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use serde::{Deserialize, Serialize};

use crate::piece::FULL;
use crate::{FileError, FileResult, Piece, Sink, Source, blocking};

const LARGEST_IN_PIECES: usize = 16;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Manifest {
    pub(crate) pieces: Vec<Digest>,
    pub(crate) files: Vec<Entry>,
    pub(crate) directories: Vec<FilePath>,
}

/// A file lies within one piece, or else fills pieces that follow each other, but for the last.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Entry {
    pub path: FilePath,
    pub bytes: u64,
    pub executable: bool,
    /// An index in the manifest's `pieces`.
    pub(crate) piece: usize,
    pub(crate) offset: u64,
}

/// A stretch of a file that lies in one piece.
#[derive(Clone, Copy)]
pub(crate) struct Stretch {
    pub digest: Digest,
    pub in_piece: u64,
    pub in_file: u64,
    pub length: u64,
}

impl Manifest {
    pub async fn read(tree: &Tree, source: &dyn Source) -> FileResult<Self> {
        if tree.manifest.len() > LARGEST_IN_PIECES {
            return Err(too_many_files());
        }
        let mut json = vec![];
        for digest in &tree.manifest {
            json.extend_from_slice(source.get(*digest).await?.bytes());
        }
        let unreadable = |error| FileError::Refused(format!("a manifest cannot be read: {error}"));
        let manifest: Self =
            blocking(move || serde_json::from_slice(&json).map_err(unreadable)).await?;
        let is_as_named =
            (tree.files as usize, tree.bytes) == (manifest.files.len(), manifest.bytes());
        match is_as_named && manifest.is_sound() {
            true => Ok(manifest),
            false => Err(FileError::refused("a manifest does not fit its pieces, or its `tree`")),
        }
    }

    fn is_sound(&self) -> bool {
        let fits = |file: &Entry| {
            let room = self.pieces.len().saturating_sub(file.piece) as u64;
            file.bytes.div_ceil(FULL) <= room
                && (file.offset == 0 || file.offset.saturating_add(file.bytes) <= FULL)
        };
        self.files.len() + self.directories.len() <= limits::FILES && self.files.iter().all(fits)
    }

    pub(crate) async fn write(self, sink: &dyn Sink) -> FileResult<Tree> {
        let mut tree =
            Tree { manifest: vec![], files: self.files.len() as u32, bytes: self.bytes() };
        let pieces = blocking(move || {
            let json = serde_json::to_vec(&self).map_err(FileError::refused)?;
            Ok(json.chunks(FULL as usize).map(|it| Piece::of(it.to_vec())).collect::<Vec<_>>())
        });
        let pieces = pieces.await?;
        if pieces.len() > LARGEST_IN_PIECES {
            return Err(too_many_files());
        }
        for piece in pieces {
            tree.manifest.push(piece.digest());
            sink.put(piece).await?;
        }
        Ok(tree)
    }

    pub fn files(&self) -> &[Entry] {
        &self.files
    }

    /// Of its files and its directories.
    pub fn paths(&self) -> impl Iterator<Item = &FilePath> {
        self.files.iter().map(|file| &file.path).chain(&self.directories)
    }

    pub fn is_empty(&self) -> bool {
        self.files.is_empty() && self.directories.is_empty()
    }

    pub fn bytes(&self) -> u64 {
        self.files.iter().fold(0, |sum, file| sum.saturating_add(file.bytes))
    }

    /// The files and directories for which `place` gives a path, under that path.
    pub fn select(&self, place: impl Fn(&FilePath) -> Option<FilePath>) -> Self {
        let placed = |file: &Entry| Some(Entry { path: place(&file.path)?, ..*file });
        Self {
            pieces: self.pieces.clone(),
            files: self.files.iter().filter_map(placed).collect(),
            directories: self.directories.iter().filter_map(&place).collect(),
        }
    }

    /// The pieces that its files lie in.
    pub fn digests(&self) -> BTreeSet<Digest> {
        let mut used = vec![0i64; self.pieces.len() + 1];
        // Counting where runs begin and end keeps this quick, however many files share a long one.
        for file in self.files.iter().filter(|file| file.bytes > 0) {
            used[file.piece] += 1;
            used[file.piece + file.bytes.div_ceil(FULL) as usize] -= 1;
        }
        let mut open = 0;
        let is_used = |(_, change): &(_, i64)| {
            open += change;
            open > 0
        };
        self.pieces.iter().zip(used).filter(is_used).map(|(digest, _)| *digest).collect()
    }

    /// `file` must be one of its own.
    pub(crate) fn stretches(&self, file: &Entry, range: Range<u64>) -> Vec<Stretch> {
        let (start, end) = (range.start, range.end.min(file.bytes));
        let stretch = |number: u64| {
            let in_file = start.max(number * FULL);
            Some(Stretch {
                digest: *self.pieces.get(file.piece + number as usize)?,
                in_piece: file.offset + in_file % FULL,
                in_file,
                length: end.min((number + 1) * FULL).checked_sub(in_file).filter(|it| *it > 0)?,
            })
        };
        (start / FULL..end.div_ceil(FULL)).filter_map(stretch).collect()
    }

    /// Some of the bytes of one of its files.
    pub fn stream(
        &self,
        file: &Entry,
        range: Range<u64>,
        source: Arc<dyn Source>,
    ) -> BoxStream<'static, FileResult<Bytes>> {
        let fetch = move |Stretch { digest, in_piece, length, .. }| {
            let source = source.clone();
            async move { source.get(digest).await?.part(in_piece, length) }
        };
        stream::iter(self.stretches(file, range)).map(fetch).buffered(2).boxed()
    }

    /// Copies the pieces that its files lie in.
    pub async fn copy(&self, source: &dyn Source, sink: &dyn Sink) -> FileResult<()> {
        let copy = |digest| async move { sink.put(source.get(digest).await?).await };
        stream::iter(self.digests()).map(copy).buffer_unordered(2).try_collect().await
    }
}

pub(crate) fn too_many_files() -> FileError {
    let most = limits::FILES;
    FileError::Refused(format!("there are more than {most} files, or 64MiB of names; archive them"))
}
