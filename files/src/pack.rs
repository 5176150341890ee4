//! From files to pieces. The same files always give the same pieces.

use std::fs::File;
use std::io::Read;
use std::pin::pin;

use bytes::Bytes;
use downbeat_schemas::files::{FilePath, Tree};
use downbeat_schemas::limits;
use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use tokio::sync::mpsc;

use crate::manifest::too_many_files;
use crate::piece::FULL;
use crate::{
    Buffer, Entry, FileError, FileResult, Found, Kind, Manifest, Piece, Sink, WINDOW, blocking,
};

/// Files up to this size share pieces.
const SMALL: u64 = FULL / 4;
/// About one name in so many ends a shared piece. So a file that grows moves few others to
/// another piece, and the rest need not be sent again.
const NAMES_PER_CUT: u32 = 1024;

/// One thread reads and hashes while the pieces before are on their way.
pub async fn pack(mut found: Vec<Found>, sink: &dyn Sink) -> FileResult<Tree> {
    found.sort();
    found.dedup_by(|one, other| one.path == other.path);
    if found.len() > limits::FILES {
        return Err(too_many_files());
    }
    let (out, mut pieces) = mpsc::channel(1);
    let cutting = blocking(|| {
        Cutter { manifest: Manifest::default(), shared: Buffer::default(), out }.cut(found)
    });
    let sending = stream::poll_fn(move |context| pieces.poll_recv(context))
        .map(|piece| sink.put(piece))
        .buffer_unordered(WINDOW)
        .try_collect::<()>();
    let (sent, manifest) = tokio::join!(sending, cutting);
    sent.and(manifest)?.write(sink).await
}

/// A tree of one file, whose bytes arrive as a stream.
pub async fn pack_stream(
    path: FilePath,
    executable: bool,
    body: impl Stream<Item = FileResult<Bytes>> + Send,
    sink: &dyn Sink,
) -> FileResult<Tree> {
    let (mut body, mut unread, mut is_over) = (pin!(body), Bytes::new(), false);
    let mut manifest = Manifest::default();
    let mut file = Entry { path, bytes: 0, executable, piece: 0, offset: 0 };
    while !is_over {
        let mut bytes = Buffer::with_room(FULL);
        while !is_over && bytes.len() < FULL as usize {
            let room = FULL as usize - bytes.len();
            bytes.extend_from_slice(&unread.split_to(unread.len().min(room)));
            if unread.is_empty() {
                let next = body.try_next().await?;
                (is_over, unread) = (next.is_none(), next.unwrap_or_default());
            }
        }
        if !bytes.is_empty() {
            let piece = blocking(|| Ok(Piece::of(bytes))).await?;
            file.bytes += piece.size();
            manifest.pieces.push(piece.digest());
            sink.put(piece).await?;
        }
    }
    manifest.files.push(file);
    manifest.write(sink).await
}

struct Cutter {
    manifest: Manifest,
    /// The piece that small files are being added to.
    shared: Buffer,
    out: mpsc::Sender<Piece>,
}

impl Cutter {
    fn cut(mut self, mut found: Vec<Found>) -> FileResult<Manifest> {
        found.sort_by_key(|it| it.bytes() > SMALL);
        for Found { path, source, kind } in found {
            let Kind::File { bytes, executable } = kind else {
                self.manifest.directories.push(path);
                continue;
            };
            if bytes > SMALL || self.shared.len() as u64 + bytes > FULL || ends_piece(&path) {
                self.close()?;
            }
            let (piece, offset) = (self.manifest.pieces.len(), self.shared.len() as u64);
            let mut file = File::open(&source).map_err(FileError::cannot("read", &source))?;
            let mut left = bytes;
            while left > 0 {
                let length = left.min(FULL);
                if self.shared.is_empty() {
                    self.shared = Buffer::with_room(length);
                }
                let read = (&mut file).take(length).read_to_end(&mut self.shared);
                if read.map_err(FileError::cannot("read", &source))? as u64 != length {
                    return Err(FileError::Refused(format!("`{path}` shrank while it was read")));
                }
                left -= length;
                if bytes > SMALL {
                    self.close()?;
                }
            }
            self.manifest.files.push(Entry { path, bytes, executable, piece, offset });
        }
        self.close()?;
        self.manifest.files.sort_by(|one, other| one.path.cmp(&other.path));
        Ok(self.manifest)
    }

    fn close(&mut self) -> FileResult<()> {
        if self.shared.is_empty() {
            return Ok(());
        }
        let piece = Piece::of(std::mem::take(&mut self.shared));
        self.manifest.pieces.push(piece.digest());
        self.out.blocking_send(piece).map_err(|_| FileError::refused("nobody takes the pieces"))
    }
}

fn ends_piece(path: &FilePath) -> bool {
    let [a, b, c, d, ..] = Piece::of(path.to_string()).digest().0;
    u32::from_be_bytes([a, b, c, d]).is_multiple_of(NAMES_PER_CUT)
}
