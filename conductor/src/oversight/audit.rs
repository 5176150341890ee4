//! Who had what done, as a file of JSON lines that only ever grows.

use std::fs::{DirBuilder, File};
use std::io::{self, ErrorKind, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};

use downbeat_api::admin::{AuditEntry, Filter};

const BLOCK: u64 = 64 << 10;

#[derive(Debug, thiserror::Error)]
#[error("cannot write the audit log {}: {error}; correct `audit`", path.display())]
pub struct UnusableLog {
    path: PathBuf,
    error: io::Error,
}

pub struct AuditLog {
    path: PathBuf,
    pub(super) failures: AtomicU64,
}

impl AuditLog {
    pub(super) fn open(path: &Path) -> Result<Self, UnusableLog> {
        let log = Self { path: path.into(), failures: AtomicU64::new(0) };
        let directory = path.parent().unwrap_or(path);
        let made = DirBuilder::new().recursive(true).mode(0o700).create(directory);
        made.and_then(|()| log.append(&[]))
            .map_err(|error| UnusableLog { path: path.into(), error })?;
        Ok(log)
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

    /// The file is opened each time, so that it can be rotated by renaming it.
    fn append(&self, bytes: &[u8]) -> io::Result<()> {
        let mut file =
            File::options().read(true).append(true).create(true).mode(0o600).open(&self.path)?;
        // Half a line, from a crash or a full disk, must not spoil the next.
        let mut last = [b'\n'];
        if let Some(end) = file.metadata()?.len().checked_sub(1) {
            file.read_at(&mut last, end)?;
        }
        file.write_all(&[if last == *b"\n" { &[] } else { b"\n".as_slice() }, bytes].concat())
    }

    pub(crate) fn latest(&self, filter: &Filter) -> io::Result<Vec<AuditEntry>> {
        let mut file = match File::open(&self.path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(vec![]),
            opened => opened?,
        };
        // Backwards, so that the time does not grow with the log. `cut` is the end of a line.
        let (mut unread, mut cut, mut latest) = (file.metadata()?.len(), vec![], vec![]);
        while unread > 0 && latest.len() < filter.most() {
            let mut block = vec![0; unread.min(BLOCK) as usize];
            unread -= block.len() as u64;
            file.seek(SeekFrom::Start(unread))?;
            file.read_exact(&mut block)?;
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
        latest.truncate(filter.most());
        latest.reverse();
        Ok(latest)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn half_a_line_does_not_spoil_the_next() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let log = AuditLog::open(file.path()).unwrap();
        for bytes in ["whole\n", "hal", "next\n"] {
            log.append(bytes.as_bytes()).unwrap();
        }
        assert_eq!(std::fs::read_to_string(file.path()).unwrap(), "whole\nhal\nnext\n");
    }
}
