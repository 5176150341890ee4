//! Who had what done, as a file of JSON lines. A full one is closed, and thinned into an archive.

mod thinning;

use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};

use downbeat_api::admin::{AuditEntry, Filter};
use nix::sys::statvfs::statvfs;

const BLOCK: u64 = 64 << 10;
/// Of the log and of its archive, each.
const LARGEST: u64 = 1 << 30;
const SHARES_OF_A_DISK: u64 = 32;

#[derive(Debug, thiserror::Error)]
#[error("cannot write the audit log {}: {error}; correct `audit`", path.display())]
pub struct UnusableLog {
    path: PathBuf,
    error: io::Error,
}

pub struct AuditLog {
    path: PathBuf,
    largest: u64,
    writer: Mutex<Writer>,
    pub(super) failures: AtomicU64,
}

#[derive(Default)]
struct Writer {
    /// With its inode's number. It ends with a whole line.
    file: Option<(File, u64)>,
    thinning: Option<JoinHandle<()>>,
}

/// Newest first: the log, one that is closed and not yet thinned, and the archive.
pub fn audit_files(log: &Path) -> [PathBuf; 3] {
    [log.into(), log.with_added_extension("closed"), log.with_added_extension("earlier")]
}

impl AuditLog {
    pub(super) fn open(path: &Path) -> Result<Self, UnusableLog> {
        let unusable = |error| UnusableLog { path: path.into(), error };
        let directory = path.parent().unwrap_or(path);
        DirBuilder::new().recursive(true).mode(0o700).create(directory).map_err(unusable)?;
        let (file, inode) = open_at_a_new_line(path).map_err(unusable)?;
        let disk = statvfs(path).ok().filter(|it| it.blocks() > 0);
        let size = disk.map_or(u64::MAX, |it| it.blocks().saturating_mul(it.fragment_size()));
        Ok(Self {
            path: path.into(),
            largest: LARGEST.min(size / SHARES_OF_A_DISK),
            writer: Mutex::new(Writer { file: Some((file, inode)), thinning: None }),
            failures: AtomicU64::new(0),
        })
    }

    /// Entries that the file cannot take go to the server's log.
    pub fn write(&self, entries: &[AuditEntry]) {
        let lines = entries.iter().filter_map(|entry| serde_json::to_string(entry).ok());
        let lines: String = lines.map(|line| line + "\n").collect();
        if !lines.is_empty()
            && let Err(error) = self.append(lines.as_bytes())
        {
            self.failures.fetch_add(1, Ordering::Relaxed);
            tracing::error!(%error, lines, "cannot write the audit log");
        }
    }

    fn writer(&self) -> MutexGuard<'_, Writer> {
        self.writer.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The name is looked up each time, so that an admin can rotate the file by renaming it.
    fn append(&self, bytes: &[u8]) -> io::Result<()> {
        let (mut writer, named) = (self.writer(), fs::metadata(&self.path).ok());
        let (mut file, inode) = match (writer.file.take(), &named) {
            (Some((file, inode)), Some(named)) if named.ino() == inode => (file, inode),
            _ => open_at_a_new_line(&self.path)?,
        };
        file.write_all(bytes)?;
        writer.file = Some((file, inode));
        let is_full = named.is_some_and(|it| it.len() >= self.largest);
        if is_full && writer.thinning.as_ref().is_none_or(JoinHandle::is_finished) {
            let ([log, closed, archive], largest) = (audit_files(&self.path), self.largest);
            // One that a crash has left goes first.
            if !closed.exists() {
                fs::rename(log, &closed)?;
            }
            let thin = move || thinning::persist(&closed, &archive, largest);
            writer.thinning = Some(thread::Builder::new().spawn(thin)?);
        }
        Ok(())
    }

    pub(crate) fn latest(&self, filter: &Filter) -> io::Result<Vec<AuditEntry>> {
        let files = {
            let _none_is_closed_meanwhile = self.writer();
            audit_files(&self.path).map(File::open)
        };
        let mut latest = vec![];
        for file in files {
            match file {
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                opened => read_backwards(&opened?, filter, &mut latest)?,
            }
        }
        latest.truncate(filter.most());
        latest.reverse();
        Ok(latest)
    }
}

/// Half a line, from a crash or a full disk, must not spoil the next.
fn open_at_a_new_line(path: &Path) -> io::Result<(File, u64)> {
    let mut file = File::options().read(true).append(true).create(true).mode(0o600).open(path)?;
    let (metadata, mut last) = (file.metadata()?, [b'\n']);
    if let Some(end) = metadata.len().checked_sub(1) {
        file.read_at(&mut last, end)?;
    }
    if last != *b"\n" {
        file.write_all(b"\n")?;
    }
    Ok((file, metadata.ino()))
}

/// So that the time does not grow with the log.
fn read_backwards(file: &File, filter: &Filter, latest: &mut Vec<AuditEntry>) -> io::Result<()> {
    // `cut` is the end of a line.
    let (mut unread, mut cut) = (file.metadata()?.len(), vec![]);
    while unread > 0 && latest.len() < filter.most() {
        let mut block = vec![0; unread.min(BLOCK) as usize];
        unread -= block.len() as u64;
        file.read_exact_at(&mut block, unread)?;
        block.append(&mut cut);
        let mut lines = block.split(|byte| *byte == b'\n');
        if unread > 0 {
            cut = lines.next().unwrap_or_default().into();
        }
        let entries = lines.rev().filter_map(|line| serde_json::from_slice(line).ok());
        latest.extend(entries.filter(|it: &AuditEntry| {
            filter.passes(it.identity.as_ref(), it.job.as_ref(), it.batch_id.as_deref())
        }));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn note(log: &AuditLog, user: &str, event: &str) {
        log.write(&[AuditEntry { identity: user.parse().ok(), ..AuditEntry::now(event) }]);
        log.writer().thinning.take().into_iter().for_each(|it| it.join().unwrap());
    }

    fn events(log: &AuditLog, user: &str) -> Vec<String> {
        let filter = Filter { user: Some(user.into()), job: None, limit: None };
        log.latest(&filter).unwrap().into_iter().map(|it| it.event).collect()
    }

    #[test]
    fn half_a_line_does_not_spoil_the_next_and_a_renamed_file_is_left_alone() {
        let directory = tempfile::tempdir().unwrap();
        let [path, rotated] = ["log", "log.1"].map(|it| directory.path().join(it));
        fs::write(&path, "whole\nhal").unwrap();
        let log = AuditLog::open(&path).unwrap();
        log.append(b"next\n").unwrap();
        fs::rename(&path, &rotated).unwrap();
        log.append(b"new\n").unwrap();
        let read = [rotated, path].map(|it| fs::read_to_string(it).unwrap());
        assert_eq!(read, ["whole\nhal\nnext\n", "new\n"]);
    }

    #[test]
    fn a_flood_neither_fills_the_disk_nor_washes_out_the_entries_of_others() {
        let directory = tempfile::tempdir().unwrap();
        let log = AuditLog::open(&directory.path().join("log")).unwrap();
        let log = AuditLog { largest: 4096, ..log };
        note(&log, "/CN=Quiet", "first");
        (0..500).for_each(|number| note(&log, "/CN=Loud", &number.to_string()));
        note(&log, "/CN=Quiet", "second");

        let files = fs::read_dir(directory.path()).unwrap();
        let size: u64 = files.map(|it| it.unwrap().metadata().unwrap().len()).sum();
        assert!((3500..8500).contains(&size), "{size}");
        assert_eq!(events(&log, "/CN=Quiet"), ["first", "second"]);
        let kept = events(&log, "/CN=Loud");
        assert_eq!(kept, Vec::from_iter((500 - kept.len()..500).map(|it| it.to_string())));
    }

    #[test]
    fn refusals_in_a_user_s_name_wash_out_only_refusals() {
        let directory = tempfile::tempdir().unwrap();
        let log = AuditLog::open(&directory.path().join("log")).unwrap();
        let log = AuditLog { largest: 4096, ..log };
        note(&log, "/CN=User", "ended");
        (0..500).for_each(|_| note(&log, "/CN=User", "refused"));
        assert_eq!(events(&log, "/CN=User")[..2], ["ended", "refused"]);
    }
}
