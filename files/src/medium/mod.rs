//! What shelves are made of: a directory, or a bucket. All of it blocks.

mod bucket;
mod disk;
mod signing;
mod transport;

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

pub use bucket::BucketConfig;
use bytes::Bytes;
use downbeat_schemas::Size;
use nix::errno::Errno;

use crate::{Ceiling, FileError, FileResult, blocking};

pub(crate) trait Medium: Send + Sync {
    fn read(&self, file: &Path) -> io::Result<Bytes>;

    /// All or nothing. A crash may leave a draft in `drafts`.
    fn write(&self, file: &Path, bytes: Bytes, drafts: &Path, is_durable: bool) -> io::Result<()>;

    /// Marks a file as used, if it is there.
    fn touch(&self, file: &Path) -> io::Result<bool>;

    fn remove(&self, file: &Path) -> io::Result<()>;

    /// Empty if there is no such directory.
    fn list(&self, directory: &Path) -> io::Result<Vec<Item>>;

    fn create(&self, _directory: &Path) -> io::Result<()> {
        Ok(())
    }

    fn ceiling(&self, _directory: &Path, quota: Size, _used: u64) -> Ceiling {
        Ceiling::of(quota)
    }

    /// Makes the names in it durable.
    fn settle(&self, _directory: &Path) -> io::Result<()> {
        Ok(())
    }
}

/// The medium is away, or this process is short of descriptors. It says nothing about the file.
pub(crate) fn may_pass(error: &io::Error) -> bool {
    let errno = error.raw_os_error().map(Errno::from_raw);
    matches!(error.kind(), ErrorKind::ResourceBusy | ErrorKind::StaleNetworkFileHandle)
        || matches!(errno, Some(Errno::EMFILE | Errno::ENFILE))
}

pub(crate) struct Item {
    pub name: String,
    /// Its size and last use; `None` for a directory.
    pub file: Option<(u64, SystemTime)>,
}

/// Where a server keeps files. One server writes to it at a time.
#[derive(Clone)]
pub struct FileStore {
    pub(crate) medium: Arc<dyn Medium>,
    pub(crate) root: PathBuf,
}

impl FileStore {
    pub fn directory(root: PathBuf) -> Self {
        Self { medium: Arc::new(disk::Disk), root }
    }

    /// Needs a runtime.
    pub fn bucket(config: &BucketConfig) -> FileResult<Self> {
        let root = config.prefix.trim_matches('/').into();
        Ok(Self { medium: Arc::new(bucket::Bucket::open(config)?), root })
    }

    pub fn join(&self, name: &str) -> Self {
        Self { medium: self.medium.clone(), root: self.root.join(name) }
    }

    /// Fails unless files can be kept there.
    pub async fn try_out(&self) -> FileResult<()> {
        let Self { medium, root } = self.clone();
        blocking(move || {
            let written = medium.create(&root);
            let written =
                written.and_then(|()| medium.write(&root.join("trial"), "".into(), &root, false));
            written.map_err(FileError::cannot("keep files in", &root))
        })
        .await
    }

    /// It may be in use meanwhile. Says how many bytes it copied.
    pub async fn copy_to(&self, target: &Self) -> FileResult<u64> {
        let (source, target) = (self.clone(), target.clone());
        blocking(move || source.copy(&target)).await
    }

    fn copy(&self, target: &Self) -> FileResult<u64> {
        let unwritable = || FileError::cannot("write to", &target.root);
        let items = self.medium.list(&self.root).map_err(FileError::cannot("list", &self.root))?;
        target.medium.create(&target.root).map_err(unwritable())?;
        let mut copied = 0;
        for Item { name, file } in items.iter().filter(|it| !it.name.starts_with('.')) {
            let (from, to) = (self.join(name), target.join(name));
            if file.is_none() {
                copied += from.copy(&to)?;
                continue;
            }
            let bytes = match self.medium.read(&from.root) {
                Err(swept) if swept.kind() == ErrorKind::NotFound => continue,
                read => read.map_err(FileError::cannot("read", &from.root))?,
            };
            copied += bytes.len() as u64;
            target.medium.write(&to.root, bytes, &target.root, true).map_err(unwritable())?;
        }
        target.medium.settle(&target.root).map_err(unwritable())?;
        Ok(copied)
    }
}
