//! What tasks are shown of their allocation's directory.

use std::collections::{BTreeSet, HashMap};
use std::ffi::OsString;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::{fs, io};

use downbeat_schemas::files::FilePath;

/// Where the tasks' directories are. It is hidden, so that no pattern gathers it.
pub const PRIVATE: &str = ".tasks";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Form {
    /// An output lies in it, so each task needs its own.
    Directory,
    /// It is an output too, so a task must not write to the one that all share.
    Copy,
    Link,
}

pub struct Shown {
    pub path: PathBuf,
    pub form: Form,
}

/// What all tasks are shown, but for outputs that have a task's index in their paths.
pub struct Inputs {
    pub shared: PathBuf,
    /// A directory comes just before what is in it.
    pub all: Vec<Shown>,
    places: HashMap<OsString, usize>,
    pub copies: Vec<usize>,
    /// The first is the task's directory itself.
    pub directories: Vec<PathBuf>,
}

/// How one task's view differs: the places of the links that it lacks, and what it has instead.
#[derive(Default)]
pub struct Particulars {
    pub replaced: BTreeSet<usize>,
    pub instead: Vec<Shown>,
}

impl Shown {
    pub fn make(&self, shared: &Path, own: &Path) -> io::Result<()> {
        let (from, to) = (shared.join(&self.path), own.join(&self.path));
        let made = match self.form {
            Form::Link => symlink(from, to),
            Form::Copy => fs::copy(from, to).map(drop),
            Form::Directory => fs::create_dir(to),
        };
        made.or_else(|it| if it.kind() == io::ErrorKind::AlreadyExists { Ok(()) } else { Err(it) })
    }
}

impl Inputs {
    pub fn read(shared: &Path, outputs: &[FilePath]) -> io::Result<Self> {
        let mut all = vec![];
        list(shared, Path::new(""), outputs, &mut all)?;
        all.sort_by(|one, other| one.path.cmp(&other.path));
        let of = |form| all.iter().zip(0..).filter(move |(it, _)| it.form == form);
        let directories = of(Form::Directory).map(|(it, _)| it.path.clone());
        Ok(Self {
            shared: shared.into(),
            places: all.iter().map(|it| it.path.clone().into()).zip(0..).collect(),
            copies: of(Form::Copy).map(|(_, place)| place).collect(),
            directories: [PathBuf::new()].into_iter().chain(directories).collect(),
            all,
        })
    }

    pub fn place_of(&self, path: &Path) -> Option<usize> {
        self.places.get(path.as_os_str()).copied()
    }

    /// The places of the links that lead to these outputs, or lie within them.
    pub fn links_along(&self, outputs: &[FilePath]) -> BTreeSet<usize> {
        let mut places = BTreeSet::new();
        for output in outputs.iter().map(AsRef::<Path>::as_ref) {
            places.extend(output.ancestors().filter_map(|it| self.place_of(it)));
            let first = self.all.partition_point(|it| it.path.as_path() < output);
            let within = self.all[first..].iter().take_while(|it| it.path.starts_with(output));
            places.extend(first..first + within.count());
        }
        places.retain(|&place| self.all[place].form == Form::Link);
        places
    }

    /// For the task that has these outputs to itself.
    pub fn particulars(&self, outputs: &[FilePath]) -> io::Result<Particulars> {
        let (replaced, mut instead) = (self.links_along(outputs), vec![]);
        for &place in &replaced {
            show(&self.shared, self.all[place].path.clone(), outputs, &mut instead)?;
        }
        Ok(Particulars { replaced, instead })
    }
}

fn list(
    root: &Path,
    inside: &Path,
    outputs: &[FilePath],
    shown: &mut Vec<Shown>,
) -> io::Result<()> {
    fs::read_dir(root.join(inside))?
        .try_for_each(|entry| show(root, inside.join(entry?.file_name()), outputs, shown))
}

fn show(
    root: &Path,
    path: PathBuf,
    outputs: &[FilePath],
    shown: &mut Vec<Shown>,
) -> io::Result<()> {
    let is_output = outputs.iter().any(|output| path.starts_with(output));
    let holds_output = outputs.iter().any(|output| output.as_ref().starts_with(&path));
    if (is_output || holds_output) && root.join(&path).is_dir() {
        shown.push(Shown { path: path.clone(), form: Form::Directory });
        list(root, &path, outputs, shown)?;
    } else if is_output {
        shown.push(Shown { path, form: Form::Copy });
    } else if path != Path::new(PRIVATE) {
        shown.push(Shown { path, form: Form::Link });
    }
    Ok(())
}
