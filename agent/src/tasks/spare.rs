//! A task's directory, handed on to the next task. With an input for each of N tasks, making every
//! task its own links would take N² of them.

use std::collections::BTreeSet;
use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

/// How a task sees something of its allocation's directory.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Shown {
    /// An output lies in it, so each task needs its own.
    Directory(PathBuf),
    /// It is an output too, so a task must not write to the one that all share.
    Copy(PathBuf),
    Link(PathBuf),
}

pub struct Spare {
    directory: PathBuf,
    /// All that is in it.
    holds: BTreeSet<Shown>,
}

impl Spare {
    /// Removes all from `own` but the links to `shared`, and their directories, that are as `shown`.
    pub fn of(own: &Path, shared: &Path, shown: Vec<Shown>) -> io::Result<Self> {
        let mut spare = Self { directory: own.with_extension("spare"), holds: BTreeSet::new() };
        fs::rename(own, &spare.directory)?;
        let usual = own.with_file_name("").metadata()?.permissions();
        let (shown, mut unread) = (BTreeSet::from_iter(shown), vec![PathBuf::new()]);
        while let Some(inside) = unread.pop() {
            if spare.directory.join(&inside).metadata()?.permissions() != usual {
                return Err(ErrorKind::PermissionDenied.into());
            }
            for entry in fs::read_dir(spare.directory.join(&inside))? {
                let entry = entry?;
                let (path, is_directory) =
                    (inside.join(entry.file_name()), entry.file_type()?.is_dir());
                let is_as_made = is_directory
                    || entry.path().read_link().is_ok_and(|it| it == shared.join(&path));
                let found = if is_directory { Shown::Directory } else { Shown::Link }(path.clone());
                if is_as_made && shown.contains(&found) {
                    unread.extend(is_directory.then_some(path));
                    spare.holds.insert(found);
                } else if is_directory {
                    fs::remove_dir_all(entry.path())?;
                } else {
                    fs::remove_file(entry.path())?;
                }
            }
        }
        Ok(spare)
    }

    /// Moves it to `own`, with no more than is `wanted`. Gives what it has of that.
    pub fn hand_on(mut self, own: &Path, wanted: &[Shown]) -> io::Result<BTreeSet<Shown>> {
        let has: BTreeSet<Shown> = wanted.iter().filter_map(|it| self.holds.take(it)).collect();
        // Backwards, links come first, and a directory after those in it.
        for unwanted in self.holds.iter().rev() {
            match unwanted {
                Shown::Directory(path) => fs::remove_dir(self.directory.join(path))?,
                Shown::Link(path) | Shown::Copy(path) => {
                    fs::remove_file(self.directory.join(path))?
                }
            }
        }
        fs::rename(&self.directory, own).map(|()| has)
    }
}

impl Drop for Spare {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.directory);
    }
}
