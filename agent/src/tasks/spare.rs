//! A task's directory, handed on to the next task. With an input for each of N tasks, making or even
//! checking every task's links would take N² steps.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use super::inputs::{Form, Inputs};

/// Far more than a tick of any file system's clock.
const BACKDATING: Duration = Duration::from_secs(1000);

/// When the directories that a task was given last changed. They are backdated, so that no change
/// can leave them as they are.
#[derive(PartialEq, Eq)]
pub struct Seal(Vec<(SystemTime, i64, i64)>);

impl Seal {
    pub fn put(own: &Path, directories: &[PathBuf]) -> io::Result<Self> {
        let past = SystemTime::now() - BACKDATING;
        directories.iter().try_for_each(|it| File::open(own.join(it))?.set_modified(past))?;
        Self::read(own, directories)
    }

    /// Some file systems keep no time for a directory.
    pub fn works_in(own: &Path) -> io::Result<bool> {
        let (itself, probe) = ([PathBuf::new()], own.join(super::inputs::PRIVATE));
        let before = Self::put(own, &itself)?;
        fs::create_dir(&probe).and_then(|()| fs::remove_dir(&probe))?;
        Ok(before.0[0].0 != Self::read(own, &itself)?.0[0].0)
    }

    fn read(own: &Path, directories: &[PathBuf]) -> io::Result<Self> {
        let times = |inside: &PathBuf| {
            let found = own.join(inside).symlink_metadata()?;
            Ok((found.modified()?, found.ctime(), found.ctime_nsec()))
        };
        directories.iter().map(times).collect::<io::Result<_>>().map(Self)
    }
}

pub struct Spare {
    directory: PathBuf,
    /// The places of the inputs that are not in it. Nothing else is.
    lacks: BTreeSet<usize>,
}

impl Spare {
    /// Removes all from `own` but the links and directories that are as every task is shown them.
    pub fn of(
        own: &Path,
        inputs: &Inputs,
        mut replaced: BTreeSet<usize>,
        seal: Option<Seal>,
    ) -> io::Result<Self> {
        let is_intact = seal.is_some() && seal == Seal::read(own, &inputs.directories).ok();
        let mut spare = Self { directory: own.with_extension("spare"), lacks: BTreeSet::new() };
        fs::rename(own, &spare.directory)?;
        if is_intact {
            inputs.directories.iter().try_for_each(|inside| spare.check_permissions(inside))?;
            replaced.extend(&inputs.copies);
            for &place in &replaced {
                remove(&spare.directory.join(&inputs.all[place].path))?;
            }
            spare.lacks = replaced;
        } else {
            spare.lacks = spare.sift(inputs)?;
        }
        Ok(spare)
    }

    /// Looks at all that is in it, and gives what it lacks.
    fn sift(&self, inputs: &Inputs) -> io::Result<BTreeSet<usize>> {
        let (mut holds, mut unread) = (vec![false; inputs.all.len()], vec![PathBuf::new()]);
        while let Some(inside) = unread.pop() {
            self.check_permissions(&inside)?;
            for entry in fs::read_dir(self.directory.join(&inside))? {
                let entry = entry?;
                let (path, is_directory) =
                    (inside.join(entry.file_name()), entry.file_type()?.is_dir());
                let is_as_made = |place: &usize| match inputs.all[*place].form {
                    Form::Directory => is_directory,
                    Form::Link => entry.path().read_link().ok() == Some(inputs.shared.join(&path)),
                    Form::Copy => false,
                };
                match inputs.place_of(&path).filter(is_as_made) {
                    Some(place) => {
                        holds[place] = true;
                        unread.extend(is_directory.then_some(path));
                    }
                    None => remove(&entry.path())?,
                }
            }
        }
        Ok((0..holds.len()).filter(|&place| !holds[place]).collect())
    }

    fn check_permissions(&self, inside: &Path) -> io::Result<()> {
        let usual = self.directory.with_file_name("").metadata()?.permissions();
        let is_usual = self.directory.join(inside).metadata()?.permissions() == usual;
        is_usual.then_some(()).ok_or(ErrorKind::PermissionDenied.into())
    }

    /// Moves it to `own`, without the links that are to be `replaced`. Gives what else it lacks.
    pub fn hand_on(
        self,
        own: &Path,
        inputs: &Inputs,
        replaced: &BTreeSet<usize>,
    ) -> io::Result<BTreeSet<usize>> {
        for &place in replaced.difference(&self.lacks) {
            fs::remove_file(self.directory.join(&inputs.all[place].path))?;
        }
        fs::rename(&self.directory, own).map(|()| &self.lacks - replaced)
    }
}

impl Drop for Spare {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.directory);
    }
}

fn remove(path: &Path) -> io::Result<()> {
    if path.symlink_metadata()?.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) }
}
