//! Where a server keeps pieces: a shelf for each owner, so that a digest opens no other's files.

mod pins;
mod sweep;

use std::collections::{HashMap, HashSet};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use bytes::Bytes;
use downbeat_schemas::files::Digest;
use downbeat_schemas::{Size, Span, Subject};
pub use sweep::sweep_times;

use crate::medium::{Medium, may_pass};
use crate::threads::lock;
use crate::{FileError, FileResult, FileStore, Piece, Sink, Source, blocking};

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
    store: FileStore,
    rules: ShelfRules,
    open: Mutex<HashMap<Subject, Shelf>>,
}

#[derive(Clone)]
pub struct Shelf(Arc<Inner>);

struct Inner {
    medium: Arc<dyn Medium>,
    directory: PathBuf,
    owner: Subject,
    rules: ShelfRules,
    /// The bytes of its pieces, once counted. It is locked while pins change or pieces go.
    used: Mutex<Option<u64>>,
    /// The pins that were read last.
    pinned: Mutex<HashMap<String, Arc<HashSet<Digest>>>>,
}

impl Shelves {
    pub fn new(root: PathBuf, rules: ShelfRules) -> Self {
        Self::within(FileStore::directory(root), rules)
    }

    pub fn within(store: FileStore, rules: ShelfRules) -> Self {
        Self { store, rules, open: Mutex::default() }
    }

    pub fn of(&self, owner: &Subject) -> Shelf {
        let new = || {
            let name = Piece::of(owner.to_string()).digest().to_string();
            Shelf(Arc::new(Inner {
                medium: self.store.medium.clone(),
                directory: self.store.root.join(format!("{name:.32}")),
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
        let FileStore { medium, root } = self.store.clone();
        let owners = blocking(move || {
            let owner = |name: &str| {
                let text = medium.read(&root.join(name).join(OWNER_FILE)).ok()?;
                str::from_utf8(&text).ok()?.parse::<Subject>().ok()
            };
            let shelves = medium.list(&root).unwrap_or_default();
            Ok(shelves.iter().filter_map(|it| owner(&it.name)).collect::<Vec<_>>())
        });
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
    pub async fn lacking(&self, digests: Vec<Digest>) -> FileResult<Vec<Digest>> {
        self.on_disk(move |shelf| shelf.lacking(&digests)).await
    }

    /// Unchecked, for whoever only passes the bytes on.
    pub async fn read(&self, digest: Digest) -> FileResult<Bytes> {
        self.on_disk(move |shelf| match shelf.touch(&digest)? {
            true => shelf.medium.read(&shelf.piece(&digest)).map_err(shelf.failed()),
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
            self.on_disk(move |it| it.medium.remove(&it.piece(&digest)).map_err(it.failed()))
                .await?;
        }
        piece
    }
}

#[async_trait]
impl Sink for Shelf {
    async fn put(&self, piece: Piece) -> FileResult<()> {
        self.on_disk(move |shelf| {
            if shelf.touch(&piece.digest())? {
                return Ok(());
            }
            shelf.make_room(piece.size())?;
            shelf
                .write(&shelf.piece(&piece.digest()), piece.bytes().clone())
                .map_err(shelf.failed())
        })
        .await
    }
}

impl Inner {
    fn piece(&self, digest: &Digest) -> PathBuf {
        self.directory.join(PIECES).join(digest.to_string())
    }

    /// Marks a piece as used, if it is there.
    fn touch(&self, digest: &Digest) -> FileResult<bool> {
        self.medium.touch(&self.piece(digest)).map_err(self.failed())
    }

    fn lacking(&self, digests: &[Digest]) -> FileResult<Vec<Digest>> {
        let lacks = |digest: &Digest| Ok((!self.touch(digest)?).then_some(*digest));
        digests.iter().map(lacks).filter_map(Result::transpose).collect()
    }

    fn failed(&self) -> impl FnOnce(io::Error) -> FileError {
        |error| match may_pass(&error) {
            true => FileError::Retry(format!("cannot reach the file store: {error}")),
            false => FileError::cannot("keep files in", &self.directory)(error),
        }
    }

    fn create(&self) -> io::Result<()> {
        let owner = self.directory.join(OWNER_FILE);
        if self.medium.touch(&owner)? {
            return Ok(());
        }
        self.write(&owner, self.owner.to_string().into())
    }

    /// A draft that a crash leaves lies among the pieces, and is swept with them.
    fn write(&self, path: &Path, bytes: Bytes) -> io::Result<()> {
        let drafts = self.directory.join(PIECES);
        path.parent().into_iter().chain([&*drafts]).try_for_each(|it| self.medium.create(it))?;
        self.medium.write(path, bytes, &drafts, self.rules.is_durable)
    }
}
