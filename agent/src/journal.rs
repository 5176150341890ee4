//! One node's record of what happened: a line of JSON for each entry, only ever appended.
//!
//! What a full disk does not take waits in memory, and reaches the gatekeeper from there.

use std::fs::{File, OpenOptions};
use std::io::{self, BufRead, BufReader, ErrorKind, Read, Seek, SeekFrom, Write};
use std::num::NonZero;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use downbeat_schemas::Outcome;
use downbeat_schemas::agent::{Entry, Numbered, journal_path};
use tokio::sync::watch;

const MOST_UNSAVED: usize = 16 << 20;

pub struct Journal {
    file: File,
    /// A second opening, with a position of its own.
    replay: Option<File>,
    extent: watch::Sender<Extent>,
}

#[derive(Default)]
struct Extent {
    /// Bytes in the file.
    saved: u64,
    /// What follows them.
    unsaved: Vec<u8>,
}

impl Extent {
    fn length(&self) -> u64 {
        self.saved + self.unsaved.len() as u64
    }

    fn save(&mut self, mut file: &File) -> io::Result<()> {
        while !self.unsaved.is_empty() {
            let written = NonZero::new(file.write(&self.unsaved)?).ok_or(ErrorKind::WriteZero)?;
            self.saved += self.unsaved.drain(..written.get()).len() as u64;
        }
        Ok(())
    }
}

impl Journal {
    /// `None` if another agent has this node, or the job is over.
    pub fn claim(directory: &Path, node: u32) -> io::Result<Option<Self>> {
        let path = journal_path(directory, node);
        match OpenOptions::new().append(true).create_new(true).mode(0o600).open(&path) {
            Ok(file) => {
                let replay = Some(File::open(path)?);
                Ok(Some(Self { file, replay, extent: watch::Sender::default() }))
            }
            Err(error) => match error.kind() {
                ErrorKind::AlreadyExists | ErrorKind::NotFound => Ok(None),
                _ => Err(error),
            },
        }
    }

    /// The entry is kept even after an error, which says that few more can be.
    pub fn append(&mut self, entry: &Entry) -> io::Result<()> {
        let mut line = serde_json::to_vec(entry)?;
        line.push(b'\n');
        let saved = self.save(&line);
        let has_room = self.extent.borrow().unsaved.len() <= MOST_UNSAVED;
        saved.or_else(|error| if has_room && is_full(&error) { Ok(()) } else { Err(error) })
    }

    fn save(&self, more: &[u8]) -> io::Result<()> {
        let mut saved = Ok(());
        self.extent.send_modify(|extent| {
            extent.unsaved.extend_from_slice(more);
            saved = extent.save(&self.file);
        });
        saved
    }

    pub fn length(&self) -> u64 {
        self.extent.borrow().length()
    }

    pub fn sync(&self) -> io::Result<()> {
        self.save(&[])?;
        self.file.sync_data()
    }

    pub fn reader(&mut self) -> io::Result<Reader> {
        let file = BufReader::new(self.replay.take().ok_or(ErrorKind::ResourceBusy)?);
        Ok(Reader { file, position: 0, extent: self.extent.subscribe() })
    }
}

pub fn is_full(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded)
}

/// Follows a journal as it grows.
pub struct Reader {
    file: BufReader<File>,
    position: u64,
    extent: watch::Receiver<Extent>,
}

impl Reader {
    pub fn position(&self) -> u64 {
        self.position
    }

    pub fn seek(&mut self, position: u64) -> io::Result<()> {
        self.position = self.file.seek(SeekFrom::Start(position))?;
        Ok(())
    }

    /// Waits for the next entry. Cancelling it loses nothing.
    pub async fn next(&mut self) -> io::Result<Numbered> {
        let grown = self.extent.wait_for(|extent| extent.length() > self.position).await;
        let (extent, mut line) = (grown.map_err(io::Error::other)?, Vec::new());
        let in_file = (&mut self.file).take(extent.saved.saturating_sub(self.position));
        let in_memory = &extent.unsaved[self.position.saturating_sub(extent.saved) as usize..];
        self.position += in_file.chain(in_memory).read_until(b'\n', &mut line)? as u64;
        if self.position > extent.saved {
            self.file.seek(SeekFrom::Start(self.position))?;
        }
        Ok(Numbered { end: self.position, entry: serde_json::from_slice(&line)? })
    }
}

/// How another node's processes have ended, once its agent has recorded that.
pub fn outcome(directory: &Path, node: u32) -> Option<Outcome> {
    const LONGEST_ENDING: u64 = 1 << 20;
    let last_entry = || {
        let mut file = File::open(journal_path(directory, node)).ok()?;
        let length = file.metadata().ok()?.len();
        file.seek(SeekFrom::Start(length.saturating_sub(LONGEST_ENDING))).ok()?;
        serde_json::from_slice(&BufReader::new(file).split(b'\n').map_while(Result::ok).last()?)
            .ok()
    };
    if let Entry::Ended { ending, .. } = last_entry()? { Some(ending.outcome) } else { None }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn what_a_full_disk_refuses_is_read_from_memory_and_saved_later() {
        let directory = tempfile::tempdir().unwrap();
        let mut journal = Journal::claim(directory.path(), 0).unwrap().unwrap();
        let (mut reader, mut other) =
            (journal.reader().unwrap(), File::create("/dev/full").unwrap());
        let entries =
            ["before", "meanwhile", "after"].map(|it| Entry::LauncherFailed { detail: it.into() });
        for entry in &entries {
            journal.append(entry).unwrap();
            assert_eq!(
                reader.next().await.unwrap(),
                Numbered { end: journal.length(), entry: entry.clone() }
            );
            std::mem::swap(&mut journal.file, &mut other);
        }
        let saved = std::fs::read_to_string(journal_path(directory.path(), 0)).unwrap();
        assert!(saved.lines().map(|line| serde_json::from_str::<Entry>(line).unwrap()).eq(entries));
        let huge = Entry::LauncherFailed { detail: "x".repeat(MOST_UNSAVED) };
        assert!(is_full(&journal.append(&huge).unwrap_err()));
    }
}
