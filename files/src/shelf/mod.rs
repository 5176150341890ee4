//! Where a server keeps pieces: a shelf for each owner, so that a digest opens no other's files.

mod pins;
mod sweep;

use std::collections::{HashMap, HashSet};
use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::SystemTime;

use async_trait::async_trait;
use bytes::Bytes;
use downbeat_schemas::files::Digest;
use downbeat_schemas::{Size, Span, Subject};

pub use sweep::sweep_times;

use crate::{FileError, FileResult, Piece, Sink, Source, blocking, read_piece};

const OWNER_FILE: &str = "owner";
const PIECES: &str = "pieces";
const PINS: &str = "pins";

#[derive(Clone, Copy)]
pub struct ShelfRules {
    /// For each owner.
    pub quota: Size,
    /// How long a piece that nothing pins stays after its last use.
    pub keep: Span,
    /// A piece is on disk when `put` returns. A cache can do without that.
    pub is_durable: bool,
}

/// It touches no disk until it is used.
pub struct Shelves {
    root: PathBuf,
    rules: ShelfRules,
    open: Mutex<HashMap<Subject, Shelf>>,
}

#[derive(Clone)]
pub struct Shelf(Arc<Inner>);

struct Inner {
    directory: PathBuf,
    owner: Subject,
    rules: ShelfRules,
    /// The bytes of its pieces, once counted. It is locked while pins change or pieces go.
    used: Mutex<Option<u64>>,
    /// The pins that were read last.
    pinned: Mutex<HashMap<String, Arc<HashSet<Digest>>>>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Shelves {
    pub fn new(root: PathBuf, rules: ShelfRules) -> Self {
        Self { root, rules, open: Mutex::default() }
    }

    pub fn of(&self, owner: &Subject) -> Shelf {
        let new = || {
            let name = Piece::of(owner.to_string()).digest().to_string();
            Shelf(Arc::new(Inner {
                directory: self.root.join(format!("{name:.32}")),
                owner: owner.clone(),
                rules: self.rules,
                used: Mutex::default(),
                pinned: Mutex::default(),
            }))
        };
        lock(&self.open).entry(owner.clone()).or_insert_with(new).clone()
    }

    /// Those that have ever held anything.
    pub async fn all(&self) -> Vec<Shelf> {
        let root = self.root.clone();
        let owner =
            |it: fs::DirEntry| fs::read_to_string(it.path().join(OWNER_FILE)).ok()?.parse().ok();
        let owners =
            blocking(move || Ok(listing(&root).filter_map(owner).collect::<Vec<Subject>>()));
        owners.await.unwrap_or_default().iter().map(|owner| self.of(owner)).collect()
    }
}

impl Shelf {
    pub fn owner(&self) -> &Subject {
        &self.0.owner
    }

    pub fn quota(&self) -> Size {
        self.0.rules.quota
    }

    async fn on_disk<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Inner) -> FileResult<T> + Send + 'static,
    ) -> FileResult<T> {
        let inner = self.0.clone();
        blocking(move || work(&inner)).await
    }

    /// The others count as used now.
    pub async fn lacking(&self, mut digests: Vec<Digest>) -> FileResult<Vec<Digest>> {
        self.on_disk(|shelf| {
            digests.retain(|digest| !shelf.touch(digest));
            Ok(digests)
        })
        .await
    }

    /// Unchecked, for whoever only passes the bytes on.
    pub async fn read(&self, digest: Digest) -> FileResult<Bytes> {
        self.on_disk(move |shelf| match shelf.touch(&digest) {
            true => File::open(shelf.piece(&digest))
                .and_then(|file| read_piece(&file, file.metadata()?.len()))
                .map_err(shelf.failed()),
            false => Err(FileError::Missing(format!("piece {digest} is not kept here"))),
        })
        .await
    }
}

#[async_trait]
impl Source for Shelf {
    /// A damaged piece is dropped, so that it can be put again.
    async fn get(&self, digest: Digest) -> FileResult<Piece> {
        let piece = Piece::checked(digest, self.read(digest).await?).await;
        if let Err(FileError::Refused(_)) = piece {
            self.on_disk(move |it| fs::remove_file(it.piece(&digest)).map_err(it.failed())).await?;
        }
        piece
    }
}

#[async_trait]
impl Sink for Shelf {
    async fn put(&self, piece: Piece) -> FileResult<()> {
        self.on_disk(move |shelf| {
            if shelf.touch(&piece.digest()) {
                return Ok(());
            }
            shelf.make_room(piece.size())?;
            shelf.write(&shelf.piece(&piece.digest()), piece.bytes()).map_err(shelf.failed())
        })
        .await
    }
}

impl Inner {
    fn piece(&self, digest: &Digest) -> PathBuf {
        self.directory.join(PIECES).join(digest.to_string())
    }

    /// Marks a piece as used, if it is there.
    fn touch(&self, digest: &Digest) -> bool {
        File::open(self.piece(digest)).and_then(|it| it.set_modified(SystemTime::now())).is_ok()
    }

    fn failed(&self) -> impl FnOnce(io::Error) -> FileError {
        FileError::cannot("keep files in", &self.directory)
    }

    fn create(&self) -> io::Result<()> {
        let owner = self.directory.join(OWNER_FILE);
        if owner.exists() {
            return Ok(());
        }
        for name in [PIECES, PINS] {
            DirBuilder::new().recursive(true).mode(0o700).create(self.directory.join(name))?;
        }
        self.write(&owner, self.owner.as_str().as_bytes())
    }

    /// A draft that a crash leaves lies among the pieces, and is swept with them.
    fn write(&self, path: &Path, bytes: &[u8]) -> io::Result<()> {
        let mut draft = tempfile::NamedTempFile::new_in(self.directory.join(PIECES))?;
        draft.write_all(bytes)?;
        if self.rules.is_durable {
            draft.as_file().sync_data()?;
        }
        Ok(draft.persist(path).map(drop)?)
    }
}

fn listing(directory: &Path) -> impl Iterator<Item = fs::DirEntry> + use<> {
    fs::read_dir(directory).into_iter().flatten().flatten()
}
