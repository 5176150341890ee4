//! Tells the inputs that a job has left alone from the files that it wrote.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, SystemTime};

use downbeat_schemas::Moment;
use downbeat_schemas::files::{FilePath, InputFile};
use serde::{Deserialize, Serialize};

use crate::{FileError, FileResult, Found, Survey, survey};

/// In a job's directory from the first input on, so that no sweep takes it for a finished one's.
pub const STAGED_FILE: &str = "staged.json";

#[derive(Default, Serialize, Deserialize)]
pub struct Staged {
    /// Each of `files` was given this time, which no write by the job can give it.
    stamp: Moment,
    /// With their inodes and sizes, since `mv` and `cp -p` give one input the time of another.
    files: HashMap<FilePath, (u64, u64)>,
}

impl Staged {
    pub fn read(job_directory: &Path) -> Self {
        let json = fs::read(job_directory.join(STAGED_FILE)).unwrap_or_default();
        serde_json::from_slice(&json).unwrap_or_default()
    }

    /// Adds inputs that have just come into `root`.
    pub fn add(
        job_directory: &Path,
        root: &Path,
        inputs: impl IntoIterator<Item = FilePath>,
    ) -> FileResult<()> {
        let mut staged = Self::read(job_directory);
        if staged.files.is_empty() {
            staged.stamp = Moment::from_secs(Moment::now().secs() - 600);
        }
        let time = SystemTime::UNIX_EPOCH + Duration::from_secs(staged.stamp.secs().unsigned_abs());
        let mark = || -> io::Result<()> {
            for path in inputs {
                let file = File::open(root.join(&path))?;
                file.set_modified(time)?;
                staged.files.insert(path, file.metadata().map(|it| (it.ino(), it.len()))?);
            }
            fs::write(job_directory.join(STAGED_FILE), serde_json::to_vec(&staged)?)
        };
        mark().map_err(FileError::cannot("mark", root))
    }

    /// What there is of an output. A pattern leaves out the inputs that are as they came.
    pub fn survey(
        &self,
        root: &Path,
        output: &FilePath,
        inputs: &[InputFile],
    ) -> FileResult<Survey> {
        let mut survey = match survey(root, Some(output)) {
            Err(FileError::Missing(_)) => Survey::default(),
            other => other?,
        };
        if output.is_pattern() {
            let in_place = inputs.iter().filter(|input| input.from.site().is_some());
            let links = Vec::from_iter(in_place.filter_map(InputFile::name));
            let inputs = Vec::from_iter(survey.found.extract_if(.., |it| self.is_untouched(it)));
            // Their directories come with whatever is new in them.
            let around: HashSet<&Path> =
                inputs.iter().flat_map(|it| it.path.as_ref().ancestors()).collect();
            survey.found.retain(|it| !around.contains(it.path.as_ref()));
            survey.unfit.retain(|it| !links.iter().any(|link| link.as_str() == it.path));
        }
        Ok(survey.without_unreadable())
    }

    fn is_untouched(&self, file: &Found) -> bool {
        self.files.get(&file.path).is_some_and(|staged| {
            let now = file.source.metadata();
            now.is_ok_and(|it| it.mtime() == self.stamp.secs() && (it.ino(), it.len()) == *staged)
        })
    }
}
