//! Deeds that need only the account's own files. They all block.

use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind, Seek, SeekFrom, Write};
use std::ops::Range;
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt, OpenOptionsExt};
use std::path::Path;

use downbeat_identity::Credential;
use downbeat_schemas::Stream;
use nix::fcntl::OFlag;
use nix::unistd::{AccessFlags, access};

use super::{Deed, Home, Locker, Start};
use crate::disk::{ignoring, own_name};
use crate::worker::make_private;

const STREAMS: [Stream; 2] = [Stream::Stdout, Stream::Stderr];

pub(super) fn home(account: Option<&str>, jobs: &Path) -> Home {
    Home {
        login: account.map(Into::into).or_else(own_name).unwrap_or_default(),
        directory: std::env::home_dir().unwrap_or_else(|| "/".into()),
        jobs: jobs.into(),
        kernel: fs::read_to_string("/proc/sys/kernel/osrelease").unwrap_or_default().trim().into(),
    }
}

pub(super) fn keep(locker: &Locker, proxy: &Credential) -> io::Result<()> {
    make_private(&locker.0)?;
    proxy.save(&locker.proxy()).map_err(io::Error::other)
}

pub(super) fn forget(locker: &Locker, keeps_output: bool) -> io::Result<()> {
    let outputs = STREAMS.map(|stream| locker.output(stream));
    let files = fs::read_dir(&locker.0).into_iter().flatten().flatten().map(|entry| entry.path());
    // The proxy is first, so that nothing else can stand in the way of its deletion.
    for file in std::iter::once(locker.proxy()).chain(files) {
        if !(keeps_output && outputs.contains(&file)) {
            ignoring(&[ErrorKind::NotFound], fs::remove_file(file))?;
        }
    }
    remove_if_empty(locker)
}

/// Fails if there was nothing to delete.
pub(super) fn clean(locker: &Locker) -> io::Result<()> {
    let [stdout, stderr] = STREAMS.map(|stream| fs::remove_file(locker.output(stream)));
    stdout.or(stderr).and(remove_if_empty(locker))
}

fn remove_if_empty(locker: &Locker) -> io::Result<()> {
    ignoring(&[ErrorKind::NotFound, ErrorKind::DirectoryNotEmpty], fs::remove_dir(&locker.0))
}

pub(super) fn perform(deed: Deed) -> io::Result<()> {
    let require = |is_so: bool| is_so.then_some(()).ok_or(io::Error::from(ErrorKind::NotFound));
    match deed {
        Deed::MakeDirectory(path) => named(&path, DirBuilder::new().mode(0o700).create(&path))?,
        Deed::Append(path, text) => {
            // A named pipe must not hold a thread.
            let mut options = File::options();
            options.append(true).create(true).custom_flags(OFlag::O_NONBLOCK.bits());
            options.open(path)?.write_all(text.as_bytes())?;
        }
        // Copying a file onto itself would empty it.
        Deed::Copy { from, to } if is_same(&from, &to) => {}
        Deed::Copy { from, to } => named(&from, fs::copy(&from, to)).map(drop)?,
        Deed::Remove(path) => fs::remove_file(path)?,
        Deed::RemoveDirectory(path) => fs::remove_dir_all(path)?,
        Deed::RequireDirectory(path) => require(path.is_dir())?,
        Deed::RequireFile(path) => require(!path.metadata()?.is_dir())?,
        Deed::RequireRunnable(path) => access(&path, AccessFlags::X_OK)?,
        _ => return Err(ErrorKind::Unsupported.into()),
    }
    Ok(())
}

fn is_same(one: &Path, other: &Path) -> bool {
    let identity = |path: &Path| path.metadata().ok().map(|it| (it.dev(), it.ino()));
    identity(one).is_some_and(|it| Some(it) == identity(other))
}

/// The file, wound on to the first of those bytes.
pub(super) fn range(path: &Path, from: Start) -> io::Result<(File, Range<u64>)> {
    let opened = File::options().read(true).custom_flags(OFlag::O_NONBLOCK.bits()).open(path);
    let mut file = named(path, opened)?;
    let length = file.metadata()?.len();
    let start = match from {
        Start::Beginning => 0,
        Start::After(sent) => sent.min(length),
        Start::LastLines(lines) => start_of_last(&file, length, lines)?,
    };
    file.seek(SeekFrom::Start(start))?;
    Ok((file, start..length))
}

fn start_of_last(file: &File, length: u64, mut lines: u64) -> io::Result<u64> {
    const BLOCK: u64 = 64 << 10;
    // The last line's own end does not count.
    let mut end = length.saturating_sub(1);
    while end > 0 {
        let start = end.saturating_sub(BLOCK);
        let mut block = vec![0; (end - start) as usize];
        file.read_exact_at(&mut block, start)?;
        for (at, _) in block.iter().enumerate().rev().filter(|(_, byte)| **byte == b'\n') {
            lines = lines.saturating_sub(1);
            if lines == 0 {
                return Ok(start + at as u64 + 1);
            }
        }
        end = start;
    }
    Ok(0)
}

pub(super) fn named<T>(path: &Path, result: io::Result<T>) -> io::Result<T> {
    result.map_err(|error| io::Error::other(format!("{}: {error}", path.display())))
}
