//! Scratch directories: what is shown of them, and when they go.

use std::fs::{self, File, Permissions};
use std::io::{Seek, SeekFrom};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use bytes::Bytes;
use downbeat_files::{
    Ceiling, FileError, FileResult, Kind, STAGED_FILE, read_piece, resolve_inside, survey,
};
use downbeat_schemas::agent::{ORDERS_FILE, SCRATCH_DIRECTORY};
use downbeat_schemas::files::FilePath;
use downbeat_schemas::{JobId, PlacementId, Size, Span};
use walkdir::WalkDir;

use super::Weight;

/// Beside a scratch directory that has the only copy of some output. It is a directory, since our
/// own files there are removed when the part ends.
const SPARED: &str = "has-outputs";

fn is_real_directory(path: &Path) -> bool {
    path.symlink_metadata().is_ok_and(|it| it.is_dir())
}

pub(super) fn list(root: &Path, wanted: Option<FilePath>) -> FileResult<Vec<(FilePath, u64)>> {
    if !is_real_directory(root) {
        return Ok(vec![]);
    }
    let files =
        survey(root, wanted.as_ref())?.found.into_iter().filter(|it| it.kind != Kind::Directory);
    Ok(files.map(|file| (file.path.clone(), file.bytes())).collect())
}

pub(super) fn read(root: &Path, path: &FilePath, offset: u64, length: u64) -> FileResult<Bytes> {
    if !is_real_directory(root) {
        return Err(FileError::Missing("the job has no scratch directory".into()));
    }
    let source = resolve_inside(root, path)?;
    let read = || {
        let mut file = File::open(source)?;
        file.seek(SeekFrom::Start(offset))?;
        read_piece(file, length)
    };
    read().map_err(FileError::cannot("read", path.as_ref()))
}

/// Keeps a scratch directory for all of its time, whatever the quota; or no longer does.
pub(super) fn spare(directory: &Path, is_needed: bool) {
    if !is_needed {
        let _ = fs::remove_dir(directory.join(SPARED));
    } else if fs::read_dir(directory.join(SCRATCH_DIRECTORY))
        .is_ok_and(|mut it| it.next().is_some())
    {
        let _ = fs::create_dir(directory.join(SPARED));
    }
}

/// What cannot be removed now is left to a later sweep.
pub(super) fn discard(directory: &Path) {
    let scratch = directory.join(SCRATCH_DIRECTORY);
    if fs::remove_dir_all(&scratch).is_err() && is_real_directory(&scratch) {
        // Some tools leave directories that their owner may not write to.
        for entry in
            WalkDir::new(&scratch).into_iter().flatten().filter(|it| it.file_type().is_dir())
        {
            let _ = fs::set_permissions(entry.path(), Permissions::from_mode(0o700));
        }
        let _ = fs::remove_dir_all(&scratch);
    }
    let _ = fs::remove_file(directory.join(STAGED_FILE));
    let _ = fs::remove_dir(directory.join(SPARED));
    let _ = fs::remove_dir(directory);
}

fn weigh(directory: &Path) -> u64 {
    let entries = WalkDir::new(directory).into_iter().flatten();
    entries.filter_map(|it| it.path().symlink_metadata().ok()).map(|it| it.blocks() * 512).sum()
}

/// Each running part may take `quota`, and all together the account's share of the disk. The
/// finished ones make room for them first, and then the largest must go.
///
/// Each comes with what it weighed when it was last found within bounds.
pub(super) fn weigh_running(
    jobs: &Path,
    running: Vec<(PathBuf, u64)>,
    quota: Size,
    keep: Span,
) -> Vec<Weight> {
    let sizes = Vec::from_iter(running.iter().map(|(path, _)| weigh(path)));
    let mut total: u64 = sizes.iter().sum();
    let share = |used| Ceiling::at(jobs, Size::from_bytes(u64::MAX), used);
    if Ceiling::is_low_at(jobs) {
        let weigh_ended = || all_finished(jobs).iter().map(|(_, it)| weigh(it)).sum::<u64>();
        let mut ended = weigh_ended();
        let room = share(total + ended).goal().saturating_sub(total);
        if ended > room {
            sweep(jobs, Size::from_bytes(room), keep);
            // Some are spared, for their outputs.
            ended = weigh_ended();
        }
        total += ended;
    }
    let growth = sizes.iter().zip(&running).map(|(now, (_, before))| now.saturating_sub(*before));
    let share = share(total).after_writing(growth.sum());
    let mut weights = Vec::from_iter(sizes.iter().copied().map(Ok));
    let mut by_size = Vec::from_iter(sizes.into_iter().zip(&mut weights));
    by_size.sort();
    for (bytes, weight) in by_size.into_iter().rev() {
        let ceiling = match bytes > quota.bytes() {
            true => Ceiling::of(quota),
            false if total > share.bytes() => share,
            false => break,
        };
        *weight = Err(format!("its scratch directory has outgrown {ceiling}"));
        total -= bytes;
    }
    weights
}

/// Keeps the newest of the finished jobs' directories, as far as `quota` goes.
pub(super) fn sweep(jobs: &Path, quota: Size, keep: Span) {
    let mut finished = all_finished(jobs);
    finished.sort();
    let mut used = 0;
    for (since, directory) in finished.into_iter().rev() {
        let is_old = since.elapsed().is_ok_and(|age| age > keep.duration());
        if !is_old && directory.join(SPARED).exists() {
            continue;
        }
        let with_it = (!is_old).then(|| used + weigh(&directory));
        match with_it.filter(|bytes| *bytes <= quota.bytes()) {
            Some(bytes) => used = bytes,
            None => discard(&directory),
        }
    }
}

fn all_finished(jobs: &Path) -> Vec<(SystemTime, PathBuf)> {
    fs::read_dir(jobs)
        .into_iter()
        .flatten()
        .flatten()
        .filter_map(|it| finished(it.path()))
        .collect()
}

/// A job's directory last changed when our own files were taken out of it.
fn finished(directory: PathBuf) -> Option<(SystemTime, PathBuf)> {
    let name = directory.file_name()?.to_str()?;
    name.split('.').next()?.parse::<JobId>().ok()?;
    name.rsplit('.').next()?.parse::<PlacementId>().ok()?;
    let has = |name| directory.join(name).symlink_metadata().is_ok();
    let is_finished = has(SCRATCH_DIRECTORY) && !has(STAGED_FILE) && !has(ORDERS_FILE);
    let since = directory
        .symlink_metadata()
        .ok()
        .filter(|it| it.is_dir() && is_finished)?
        .modified()
        .ok()?;
    Some((since, directory))
}
