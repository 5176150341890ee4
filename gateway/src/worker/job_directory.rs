//! A part's private directory. A worker touches nothing outside these.

use std::fs::{self, DirBuilder, File, Metadata, OpenOptions};
use std::io::{self, BufRead, BufReader, ErrorKind, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use downbeat_api::Stamped;
use downbeat_schemas::agent::{Numbered, ORDERS_FILE, Orders, SCRATCH_DIRECTORY, journal_path};
use downbeat_schemas::batch::BATCH_LOG;
use downbeat_schemas::{JobId, PlacementId, SubjobName};
use nix::unistd::geteuid;
use serde::{Deserialize, Serialize};

use crate::disk::ignoring;

/// Journal bytes in one answer.
const PAGE: u64 = 2 << 20;
const LAST_WORDS: u64 = 600;
const WRITABLE_BY_ALL: u32 = 0o002;
const STICKY: u32 = 0o1000;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct PartName {
    pub job: JobId,
    pub subjob: SubjobName,
    pub placement: PlacementId,
}

pub(super) struct JobDirectory(PathBuf);

impl JobDirectory {
    pub fn new(jobs: &Path, PartName { job, subjob, placement }: &PartName) -> Self {
        Self(jobs.join(format!("{job}.{subjob}.{placement}")))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    /// Whoever can replace a job's directory can run anything as its account.
    pub fn make(&self) -> io::Result<()> {
        DirBuilder::new().recursive(true).mode(0o700).create(&self.0)?;
        for directory in self.0.ancestors().take(2) {
            let (name, found) = (fs::symlink_metadata(directory)?, fs::metadata(directory)?);
            let is_ours = |it: &Metadata| [0, geteuid().as_raw()].contains(&it.uid());
            let is_open = found.mode() & (WRITABLE_BY_ALL | STICKY) == WRITABLE_BY_ALL;
            if !is_ours(&name) || !is_ours(&found) || is_open {
                let directory = directory.display();
                return Err(io::Error::other(format!("another account can change {directory}")));
            }
        }
        Ok(())
    }

    /// Safe to repeat, even while an earlier submission's agent is at work.
    pub fn create(&self, orders: &Orders) -> io::Result<()> {
        self.make()?;
        let draft = self.0.join("orders.draft");
        let mut file =
            OpenOptions::new().write(true).create(true).truncate(true).mode(0o600).open(&draft)?;
        file.write_all(&serde_json::to_vec(&Stamped::new(orders))?)?;
        drop(file);
        fs::rename(draft, self.0.join(ORDERS_FILE))
    }

    /// A line counts once it is whole. What a shared file system has not shown yet is left for later.
    pub fn read_journals(&self, positions: &[(u32, u64)]) -> io::Result<Vec<(u32, Numbered)>> {
        let (mut entries, mut budget) = (vec![], PAGE);
        for &(node, mut end) in positions {
            let mut journal = match File::open(journal_path(&self.0, node)) {
                Err(error) if error.kind() == ErrorKind::NotFound => continue,
                opened => opened?,
            };
            journal.seek(SeekFrom::Start(end))?;
            let (mut journal, mut line) = (BufReader::new(journal.take(budget)), vec![]);
            while journal.read_until(b'\n', &mut line)? > 0 && line.ends_with(b"\n") {
                let Ok(entry) = serde_json::from_slice(&line) else { break };
                end += line.len() as u64;
                budget -= line.len() as u64;
                entries.push((node, Numbered { end, entry }));
                line.clear();
            }
        }
        Ok(entries)
    }

    /// The end of what the batch job printed, if anything.
    pub fn last_words(&self) -> String {
        let mut tail = vec![];
        let _ = File::open(self.0.join(BATCH_LOG)).and_then(|mut log| {
            log.seek(SeekFrom::Start(log.metadata()?.len().saturating_sub(LAST_WORDS)))?;
            log.take(LAST_WORDS).read_to_end(&mut tail)
        });
        String::from_utf8_lossy(&tail).into()
    }

    /// Removes our own files. What the job wrote is its owner's, and stays.
    pub fn remove(&self) -> io::Result<()> {
        // First, so that a late copy of the agent cannot find orders but no claim.
        ignoring(&[ErrorKind::NotFound], fs::remove_file(self.0.join(ORDERS_FILE)))?;
        for entry in fs::read_dir(&self.0).into_iter().flatten() {
            let entry = entry?;
            if !entry.file_type()?.is_dir() {
                ignoring(&[ErrorKind::NotFound], fs::remove_file(entry.path()))?;
            }
        }
        let kept = [ErrorKind::NotFound, ErrorKind::DirectoryNotEmpty];
        ignoring(&kept, fs::remove_dir(self.0.join(SCRATCH_DIRECTORY)))?;
        ignoring(&kept, fs::remove_dir(&self.0))
    }
}

/// Makes a directory as a job's is made.
pub fn make_private(path: &Path) -> io::Result<()> {
    JobDirectory(path.into()).make()
}
