//! From pieces to files. Nothing is written through a link, so nothing lands outside the target.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use downbeat_schemas::files::{Digest, FilePath};
use futures_util::{StreamExt, TryStreamExt, stream};
use nix::fcntl::OFlag;

use crate::manifest::Stretch;
use crate::piece::FULL;
use crate::{Buffer, Entry, FileError, FileResult, Manifest, Piece, Source, WINDOW, blocking};

const LOOK_AGAIN: Duration = Duration::from_millis(100);
const STALLED: Duration = Duration::from_secs(120);

/// Replaces files of the same names. A large file has its name only once it is whole, and what an
/// earlier try left of it is not fetched again.
pub async fn unpack(manifest: &Manifest, source: &dyn Source, target: &Path) -> FileResult<()> {
    let parents = manifest.files.iter().filter_map(|file| file.path.as_ref().parent());
    let directories = parents.chain(manifest.directories.iter().map(AsRef::as_ref));
    let directories: BTreeSet<PathBuf> = directories.map(Into::into).collect();
    let root = target.to_owned();
    blocking(move || directories.iter().try_for_each(|it| make_directory(&root, it))).await?;

    let mut small = BTreeMap::<Option<Digest>, Vec<Entry>>::new();
    for file in manifest.files.iter().filter(|file| file.bytes <= FULL) {
        let digest = manifest.pieces.get(file.piece).filter(|_| file.bytes > 0);
        small.entry(digest.copied()).or_default().push(file.clone());
    }
    stream::iter(small)
        .map(|(digest, files)| write_small(digest, files, source, target.into()))
        .buffer_unordered(WINDOW)
        .try_collect::<()>()
        .await?;
    for file in &manifest.files {
        if file.bytes > FULL {
            write_large(file, manifest.stretches(file, 0..file.bytes), source, target).await?;
        }
    }
    Ok(())
}

/// Makes the directories above `path` in `target`, and gives the whole path.
pub fn make_way(target: &Path, path: &FilePath) -> FileResult<PathBuf> {
    make_directory(target, path.as_ref().parent().unwrap_or(Path::new("")))?;
    Ok(target.join(path))
}

fn make_directory(target: &Path, inside: &Path) -> FileResult<()> {
    let mut path = target.to_owned();
    for name in inside {
        path.push(name);
        match fs::create_dir(&path) {
            Err(error) if error.kind() != ErrorKind::AlreadyExists => {
                return Err(FileError::cannot("create", &path)(error));
            }
            Err(_) if !path.symlink_metadata().is_ok_and(|it| it.is_dir()) => {
                let path = path.display();
                return Err(FileError::Refused(format!(
                    "{path} is a link or a file, where a directory belongs; move it away"
                )));
            }
            _ => {}
        }
    }
    Ok(())
}

fn options(file: &Entry) -> fs::OpenOptions {
    let mut options = File::options();
    options.read(true).write(true).mode(if file.executable { 0o777 } else { 0o666 });
    options.custom_flags(OFlag::O_NOFOLLOW.bits());
    options
}

async fn write_small(
    digest: Option<Digest>,
    files: Vec<Entry>,
    source: &dyn Source,
    target: PathBuf,
) -> FileResult<()> {
    let piece = match digest {
        Some(digest) => Some(source.get(digest).await?),
        None => None,
    };
    let write = move |file: &Entry| {
        let bytes = piece.as_ref().map(|piece| piece.part(file.offset, file.bytes)).transpose()?;
        let path = target.join(&file.path);
        write_whole(file, &bytes.unwrap_or_default(), &path)
            .map_err(FileError::cannot("write", &path))
    };
    blocking(move || files.iter().try_for_each(write)).await
}

/// A file that is there stays whole until it is replaced: a running job may be reading it.
fn write_whole(file: &Entry, bytes: &[u8], path: &Path) -> io::Result<()> {
    let create = |path: &Path| options(file).create_new(true).open(path);
    match create(path) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {
            let mut draft =
                tempfile::Builder::new().make_in(path.parent().unwrap_or(path), create)?;
            draft.write_all(bytes)?;
            Ok(draft.persist(path).map(drop)?)
        }
        created => created?.write_all(bytes),
    }
}

async fn write_large(
    file: &Entry,
    stretches: Vec<Stretch>,
    source: &dyn Source,
    target: &Path,
) -> FileResult<()> {
    let path = target.join(&file.path);
    let tag = Piece::of(format!("{} {}", file.path, file.executable)).digest().to_string();
    let partial = path.with_file_name(format!(".downbeat-{tag:.16}.partial"));
    let (draft, had) = loop {
        let (options, opened) = (options(file), partial.clone());
        let claim = move || claim(options, &opened).map_err(FileError::cannot("write", &opened));
        match blocking(claim).await? {
            Some((draft, had)) => break (Arc::new(draft), had),
            None => tokio::time::sleep(LOOK_AGAIN).await,
        }
    };
    stream::iter(stretches)
        .map(|stretch| fill(draft.clone(), had, stretch, source, path.clone()))
        .buffer_unordered(WINDOW)
        .try_collect::<()>()
        .await?;
    let bytes = file.bytes;
    blocking(move || {
        let named = draft.set_len(bytes).and_then(|()| fs::rename(partial, &path));
        named.map_err(FileError::cannot("write", &path))
    })
    .await
}

/// With its length. `None` while another transfer has it, since two would mix their bytes.
fn claim(mut options: fs::OpenOptions, partial: &Path) -> io::Result<Option<(File, u64)>> {
    let draft = options.create(true).open(partial)?;
    let is_taken = matches!(draft.try_lock(), Err(fs::TryLockError::WouldBlock));
    // The other may just have finished, and given it its final name.
    let opened = draft.metadata()?;
    let is_partial = partial.symlink_metadata().is_ok_and(|it| it.ino() == opened.ino());
    if is_taken && opened.modified()?.elapsed().is_ok_and(|idle| idle > STALLED) {
        return Err(io::Error::other("another transfer to it has stalled; end that one"));
    }
    Ok((is_partial && !is_taken).then_some((draft, opened.len())))
}

async fn fill(
    draft: Arc<File>,
    had: u64,
    Stretch { digest, in_piece, in_file, length }: Stretch,
    source: &dyn Source,
    path: PathBuf,
) -> FileResult<()> {
    let old = draft.clone();
    let is_there = move || {
        let mut bytes = Buffer::with_room(length);
        bytes.resize(length as usize, 0);
        Ok(old.read_exact_at(&mut bytes, in_file).is_ok() && Piece::of(bytes).digest() == digest)
    };
    if in_file + length <= had && blocking(is_there).await? {
        return Ok(());
    }
    let bytes = source.get(digest).await?.part(in_piece, length)?;
    blocking(move || draft.write_all_at(&bytes, in_file).map_err(FileError::cannot("write", &path)))
        .await
}
