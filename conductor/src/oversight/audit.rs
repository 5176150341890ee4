//! Who had what done, as a file of JSON lines that only ever grows.

use std::collections::VecDeque;
use std::fs::{DirBuilder, File};
use std::io::{self, BufRead, BufReader, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};

use downbeat_api::admin::{AuditEntry, Filter};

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
        File::options().append(true).create(true).mode(0o600).open(&self.path)?.write_all(bytes)
    }

    pub(super) fn latest(&self, filter: &Filter) -> io::Result<Vec<AuditEntry>> {
        let file = match File::open(&self.path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(vec![]),
            opened => opened?,
        };
        let mut latest = VecDeque::new();
        for line in BufReader::new(file).split(b'\n') {
            latest.extend(serde_json::from_slice(&line?).ok().filter(|it: &AuditEntry| {
                filter.passes(it.identity.as_ref(), it.job.as_ref(), it.batch_id.as_deref())
            }));
            if latest.len() > filter.most() {
                latest.pop_front();
            }
        }
        Ok(latest.into())
    }
}
