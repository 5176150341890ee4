//! A file that is parsed again whenever it changes, for one `stat` a look.

use std::fs;
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use downbeat_schemas::Moment;

use crate::digest::{Digest, sha256};

/// Far above the largest CRLs and grid-mapfiles in use.
const MAX_BYTES: u64 = 64 << 20;
/// File times are coarse, so a file changed this recently may change again and keep its stamp.
const SETTLING_SECS: u64 = 2;
/// A file that changed this recently may be half written.
const WRITING_SECS: u64 = 5;

/// What is wrong with a grid-mapfile, a list of subjects or a file in the trust directory.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ListError {
    #[error("cannot read {}: {reason}", path.display())]
    Unreadable { path: PathBuf, reason: String },
    #[error("{}, line {line}: {problem}", path.display())]
    BadLine { path: PathBuf, line: usize, problem: &'static str },
}

/// A [`ListError`] that does not know its file yet.
#[derive(Debug, PartialEq)]
pub enum Fault {
    File(&'static str),
    Line(usize, &'static str),
}

pub trait Parse: Sized {
    fn parse(bytes: &[u8]) -> Result<Self, Fault>;

    /// What to use in place of the last good version while the file has a fault.
    fn salvage(_last_good: Option<&Self>, _bytes: &[u8]) -> Option<Self> {
        None
    }
}

/// `None` if there is no such file. An error only if there is no good version to go on with.
pub type Contents<T> = Result<Option<Arc<T>>, ListError>;

pub struct Watched<T> {
    path: PathBuf,
    state: Mutex<State<T>>,
}

struct State<T> {
    /// While the file has this stamp, it need not be read.
    settled: Option<Stamp>,
    /// Of the bytes that were parsed last.
    digest: Option<Digest>,
    /// When they were found to differ from those before.
    replaced: Option<Instant>,
    last_good: Option<Arc<T>>,
    fault: Option<ListError>,
}

#[derive(Clone, Copy, PartialEq)]
struct Stamp {
    file: (u64, u64),
    size: u64,
    /// Unlike the time of modification, `cp -p` and `rsync` cannot set this back.
    changed: (i64, i64),
}

impl Stamp {
    fn of(path: &Path) -> io::Result<Self> {
        let found = fs::metadata(path)?;
        let changed = (found.ctime(), found.ctime_nsec());
        Ok(Self { file: (found.dev(), found.ino()), size: found.len(), changed })
    }

    fn if_settled(self) -> Option<Self> {
        (Moment::now().secs().abs_diff(self.changed.0) >= SETTLING_SECS).then_some(self)
    }
}

impl<T> Default for State<T> {
    fn default() -> Self {
        Self { settled: None, digest: None, replaced: None, last_good: None, fault: None }
    }
}

impl<T: Parse> Watched<T> {
    pub fn new(path: &Path) -> Self {
        Self { path: path.into(), state: Mutex::default() }
    }

    /// For the start of a program, where any fault is an error.
    pub fn first(&self) -> Contents<T> {
        let state = self.look();
        state.fault.clone().map_or_else(|| Ok(state.last_good.clone()), Err)
    }

    /// The same `Arc` comes back for as long as the contents stay the same.
    pub fn current(&self) -> Contents<T> {
        let state = self.look();
        match (&state.last_good, &state.fault) {
            (None, Some(fault)) => Err(fault.clone()),
            (contents, _) => Ok(contents.clone()),
        }
    }

    /// Without a look at the file.
    pub fn last_read(&self) -> Option<Arc<T>> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner).last_good.clone()
    }

    /// A file that is being truncated can show its new length before its new time.
    pub fn is_changing(&self) -> bool {
        let replaced = self.state.lock().unwrap_or_else(PoisonError::into_inner).replaced;
        replaced.is_some_and(|it| it.elapsed().as_secs() < WRITING_SECS) || is_changing(&self.path)
    }

    pub fn unreadable(&self, reason: impl ToString) -> ListError {
        ListError::Unreadable { path: self.path.clone(), reason: reason.to_string() }
    }

    fn look(&self) -> MutexGuard<'_, State<T>> {
        let mut state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
        match self.refresh(&mut state) {
            Ok(()) => {}
            Err(error) if error.kind() == io::ErrorKind::NotFound => *state = State::default(),
            Err(error) => {
                (state.settled, state.digest) = (None, None);
                state.report(self.unreadable(error));
            }
        }
        state
    }

    fn refresh(&self, state: &mut State<T>) -> io::Result<()> {
        let stamp = Stamp::of(&self.path)?;
        if state.settled == Some(stamp) {
            return Ok(());
        }
        state.settled = stamp.if_settled();
        let bytes = read_at_most(fs::File::open(&self.path)?, MAX_BYTES)?;
        let digest = Some(sha256(&bytes));
        match std::mem::replace(&mut state.digest, digest) {
            before if before == digest => return Ok(()),
            before => state.replaced = before.map(|_| Instant::now()),
        }
        match T::parse(&bytes) {
            Ok(parsed) => (state.last_good, state.fault) = (Some(Arc::new(parsed)), None),
            Err(fault) => {
                if let Some(both) = T::salvage(state.last_good.as_deref(), &bytes) {
                    state.last_good = Some(Arc::new(both));
                }
                state.report(match fault {
                    Fault::File(reason) => self.unreadable(reason),
                    Fault::Line(line, problem) => {
                        ListError::BadLine { path: self.path.clone(), line, problem }
                    }
                });
            }
        }
        Ok(())
    }
}

impl<T> State<T> {
    fn report(&mut self, fault: ListError) {
        if self.fault.as_ref() != Some(&fault) {
            tracing::warn!("{fault}; what was last read from it stays in force");
        }
        self.fault = Some(fault);
    }
}

/// A file that is missing counts by its directory.
pub fn is_changing(path: &Path) -> bool {
    let stamp = path.ancestors().take(2).find_map(|it| Stamp::of(it).ok());
    stamp.is_some_and(|it| Moment::now().secs().abs_diff(it.changed.0) < WRITING_SECS)
}

pub fn read_at_most(file: fs::File, limit: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if file.take(limit + 1).read_to_end(&mut bytes)? as u64 > limit {
        return Err(io::Error::other(format!("it is larger than {} MiB", limit >> 20)));
    }
    Ok(bytes)
}

/// The numbered, trimmed lines that are neither blank nor comments.
pub fn entries(text: &str) -> impl Iterator<Item = (usize, &str)> {
    // Files that were joined with `cat` have byte order marks in the middle.
    let lines = text
        .lines()
        .flat_map(|line| line.split('\r'))
        .map(|line| line.trim_start_matches('\u{feff}').trim());
    (1..).zip(lines).filter(|(_, line)| !line.is_empty() && !line.starts_with('#'))
}

#[cfg(test)]
mod tests {
    use super::*;

    impl Parse for Vec<u8> {
        fn parse(bytes: &[u8]) -> Result<Self, Fault> {
            Ok(bytes.into())
        }
    }

    #[test]
    fn a_settled_file_is_read_only_when_its_stamp_changes() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let watched = Watched::<Vec<u8>>::new(file.path());
        assert_eq!(watched.current(), Ok(Some(Arc::new(vec![]))));
        fs::write(&file, "unseen").unwrap();
        watched.state.lock().unwrap().settled = Stamp::of(file.path()).ok();
        assert_eq!(watched.current(), Ok(Some(Arc::new(vec![]))));
        fs::write(&file, "seen").unwrap();
        assert_eq!(watched.current(), Ok(Some(Arc::new(b"seen".into()))));
    }
}
