//! What the command line adds to a job file, as `qsub`'s does to a script.

use std::path::Path;
use std::{env, fs};

use downbeat_schemas::files::{InputFile, Location, OutputFile};
use downbeat_schemas::{Description, Flaw};
use downbeat_scripts::{Resources, Submission};

use crate::terminal::times;

#[derive(Default, clap::Args)]
pub struct Additions {
    #[command(flatten)]
    resources: ResourceLists,
    /// Also send this file, directory or pattern; `.` is the whole folder. May be repeated
    #[arg(long = "input", value_name = "PATH")]
    inputs: Vec<Location>,
    /// Bring back this file, directory or pattern. May be repeated [default for a script: all that is new]
    #[arg(long = "output", value_name = "PATH")]
    outputs: Vec<OutputFile>,
}

#[derive(Default, clap::Args)]
pub struct ResourceLists {
    /// Resources as oarsub or qsub takes them, such as /nodes=1/core=2,walltime=2:00:00
    #[arg(short = 'l', long = "resources", value_name = "LIST")]
    lists: Vec<Resources>,
}

impl ResourceLists {
    pub fn merged(&self) -> Resources {
        self.lists.iter().fold(Resources::default(), |earlier, later| later.over(earlier))
    }
}

impl Additions {
    /// For a job that is no script, and was read from `file`.
    pub fn apply(&self, job: &mut Description, file: &Path) -> Result<(), Flaw> {
        if job.subjobs.is_empty() && !(self.inputs.is_empty() && self.outputs.is_empty()) {
            let problem = "a workflow's files belong to its steps; list them there".into();
            return Err(Flaw { path: vec!["steps".into()], problem });
        }
        for subjob in &mut job.subjobs {
            subjob.inputs.extend(self.inputs.iter().map(|from| from_here(from, file)));
            subjob.outputs.extend(self.outputs.iter().cloned());
        }
        self.resources.merged().apply(job)?;
        job.validate()
    }

    /// For the script in `file`.
    pub fn submission(&self, file: &Path) -> Submission {
        let name = file.file_name().filter(|name| *name != "-").unwrap_or("script".as_ref());
        let here = entries(Path::new(".")).into_iter().map(|entry| from_here(&entry, file));
        let beside = entries(directory_of(file)).into_iter().map(InputFile::new);
        let text = |(name, value): (std::ffi::OsString, std::ffi::OsString)| {
            name.into_string().ok().zip(value.into_string().ok())
        };
        Submission {
            file_name: name.to_string_lossy().into(),
            clock: times::clock(),
            environment: env::vars_os().filter_map(text).collect(),
            folder: here.chain(beside).collect(),
            resources: self.resources.merged(),
            inputs: self.inputs.iter().map(|from| from_here(from, file)).collect(),
            outputs: self.outputs.clone(),
        }
    }
}

fn directory_of(file: &Path) -> &Path {
    file.parent().filter(|parent| *parent != Path::new("")).unwrap_or(Path::new("."))
}

/// The files and directories there, in order.
fn entries(directory: &Path) -> Vec<Location> {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    let usable =
        entries.filter(|it| it.path().metadata().is_ok_and(|it| it.is_file() || it.is_dir()));
    let mut names: Vec<_> =
        usable.filter_map(|it| it.file_name().into_string().ok()).map(Location::Local).collect();
    names.sort();
    names
}

/// A description's paths start at its `file`, but the command line's at the current directory.
fn from_here(from: &Location, file: &Path) -> InputFile {
    let (input, here) = (InputFile::new(from.clone()), env::current_dir().unwrap_or_default());
    let Location::Local(path) = from else { return input };
    if path.starts_with(['/', '~']) || directory_of(file).canonicalize().is_ok_and(|it| it == here)
    {
        return input;
    }
    // A pattern's matches land under the directory in which it starts.
    let fixed = match path.split_once(['*', '?', '[', '{']).filter(|_| !Path::new(path).exists()) {
        Some((before, _)) => before.rsplit_once('/').map_or("", |(directory, _)| directory),
        None => path,
    };
    InputFile {
        to: fixed.parse().ok(),
        ..InputFile::new(Location::Local(format!("{}/{path}", here.display())))
    }
}
