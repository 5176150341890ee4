//! Where a task with `outputs` runs: in a directory of its own, so that no other task's files pass
//! for its own or replace them. They then move to the allocation's directory, to be gathered.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::time::SystemTime;
use std::{env, fs};

use downbeat_files::{Found, Kind, Pattern, Survey, at_site, survey};
use downbeat_schemas::Outcome;
use downbeat_schemas::agent::SCRATCH_DIRECTORY;
use downbeat_schemas::array::outputs::{DONE_PREFIX, FAILED_PREFIX, for_task};
use downbeat_schemas::files::{FilePath, OutputFile};

use super::spare::{Shown, Spare};

/// It is hidden, so that no pattern gathers it.
const PRIVATE: &str = ".tasks";

pub struct Workspace {
    /// The allocation's directory, where the inputs are.
    pub shared: PathBuf,
    outputs: Vec<OutputFile>,
    /// What a task is shown of the allocation's directory. `None` where tasks run in that itself.
    inputs: Option<Vec<Shown>>,
    spares: RefCell<Vec<Spare>>,
}

/// Each with whether it may keep its name, beside other tasks' files.
type Files = BTreeMap<Found, bool>;

impl Workspace {
    /// Call it before the start, while no other node's outputs can be mistaken for inputs. If the
    /// user chose the directory, or `setup` has left it, tasks run where the agent is.
    pub fn new(
        chosen: Option<&str>,
        job_directory: &Path,
        outputs: &[OutputFile],
    ) -> io::Result<Self> {
        let shared = match chosen {
            Some(path) => at_site(path).map_err(io::Error::other)?,
            None => job_directory.join(SCRATCH_DIRECTORY),
        };
        let mut inputs = None;
        if chosen.is_none() && !outputs.is_empty() && shared.canonicalize()? == env::current_dir()?
        {
            let outputs: Vec<_> = outputs.iter().map(|it| it.from.clone()).collect();
            list(&shared, Path::new(""), &outputs, inputs.insert(vec![]))?;
        }
        Ok(Self { shared, outputs: outputs.into(), inputs, spares: RefCell::default() })
    }

    /// Calls `start` from within the task's directory, with its path if it has its own.
    pub fn enter<T>(&self, index: u32, start: impl FnOnce(Option<&Path>) -> T) -> io::Result<T> {
        if self.inputs.is_none() {
            return Ok(start(None));
        }
        let (own, shown) = (self.own(index), self.shown_to(index)?);
        let spare = self.spares.borrow_mut().pop();
        let there = spare.and_then(|it| it.hand_on(&own, &shown).ok()).unwrap_or_default();
        fs::create_dir_all(&own)?;
        for input in shown.iter().filter(|it| !there.contains(it)) {
            let made = match input {
                Shown::Link(path) => symlink(self.shared.join(path), own.join(path)),
                Shown::Copy(path) => fs::copy(self.shared.join(path), own.join(path)).map(drop),
                Shown::Directory(path) => fs::create_dir(own.join(path)),
            };
            made.or_else(
                |it| if it.kind() == ErrorKind::AlreadyExists { Ok(()) } else { Err(it) },
            )?;
        }
        env::set_current_dir(&own)?;
        let started = start(Some(&own));
        let _ = env::set_current_dir(&self.shared);
        Ok(started)
    }

    /// Keeps a task's outputs, and fails it by the name of one that is missing. Its directory is used
    /// again if it `is_gone`, with every process that it started.
    pub fn leave(&self, index: u32, outcome: Outcome, is_gone: bool) -> Outcome {
        let (files, lack, is_all) = self.look(index);
        let has_succeeded = outcome == Outcome::Succeeded;
        let mut fault = lack;
        if self.inputs.is_some() {
            let kept = self.keep(index, files, has_succeeded && fault.is_none());
            let is_all = is_all && kept.is_ok();
            fault =
                fault.or(kept.err().map(|error| format!("its outputs cannot be kept: {error}")));
            let (own, left) = (self.own(index), self.own(index).with_extension("left"));
            // What could not be taken stays, but not where another attempt would find it.
            let _ = if is_all { self.clear(index, is_gone) } else { fs::rename(own, left) };
        }
        fault.filter(|_| has_succeeded).map_or(outcome, |detail| Outcome::OutputFailed { detail })
    }

    fn clear(&self, index: u32, is_gone: bool) -> io::Result<()> {
        let own = self.own(index);
        let spare = || Spare::of(&own, &self.shared, self.shown_to(index)?);
        match is_gone.then(spare) {
            Some(Ok(spare)) => self.spares.borrow_mut().push(spare),
            _ => fs::remove_dir_all(own)?,
        }
        Ok(())
    }

    /// What can be taken, the first output's fault, and whether that is all that there is.
    fn look(&self, index: u32) -> (Files, Option<String>, bool) {
        let root = if self.inputs.is_some() { self.own(index) } else { self.shared.clone() };
        let patterns = self.outputs.iter().map(|it| Pattern::new(&for_task(&it.from, index)));
        let (patterns, mut links) = (Vec::from_iter(patterns), vec![]);
        let seems_output = |path: &Path| {
            path.to_string_lossy()
                .parse()
                .ok()
                .is_none_or(|path| patterns.iter().any(|it| it.holds(&path)))
        };
        for input in self.shown_to(index).into_iter().flatten() {
            if let Shown::Link(path) = input
                && seems_output(&path)
                && let Ok(link) = root.join(&path).symlink_metadata()
                && link.is_symlink()
            {
                let _ = fs::remove_file(root.join(&path));
                links.extend(link.modified().map(|made| (path, made)));
            }
        }
        let (mut files, mut faults, mut is_all) = (Files::new(), vec![], true);
        for output in &self.outputs {
            let (from, wanted) = (&output.from, for_task(&output.from, index));
            let fault = match survey(&root, Some(&wanted)).map(Survey::without_unreadable) {
                Ok(survey) => {
                    let is_there = !survey.found.is_empty() || self.has_rewritten(&wanted, &links);
                    let lack = (!is_there && !output.optional).then(|| "is missing".into());
                    let fault = survey.fault(output, &wanted);
                    is_all &= fault.is_none();
                    files.extend(survey.found.into_iter().map(|it| (it, from.is_pattern())));
                    fault.or(lack)
                }
                Err(why) => {
                    is_all = false;
                    Some(format!("fails: {why}"))
                }
            };
            faults.extend(fault.map(|why| format!("output `{from}` {why}")));
        }
        (files, faults.into_iter().next(), is_all)
    }

    /// Whether an input that matches has changed since its link was made, as when a job runs again
    /// in a folder that holds its old results. The allocation gathers that where it lies.
    fn has_rewritten(&self, wanted: &FilePath, links: &[(PathBuf, SystemTime)]) -> bool {
        let pattern = Pattern::new(wanted);
        links.iter().any(|(path, made)| {
            let is_newer =
                |it: fs::Metadata| it.is_file() && it.modified().is_ok_and(|at| at >= *made);
            path.to_string_lossy().parse().is_ok_and(|path| pattern.holds(&path))
                && self.shared.join(path).metadata().is_ok_and(is_newer)
        })
    }

    fn keep(&self, index: u32, files: Files, has_succeeded: bool) -> io::Result<()> {
        let [done, failed] =
            [DONE_PREFIX, FAILED_PREFIX].map(|it| self.shared.join(format!("{it}{index}")));
        // That of an earlier attempt.
        let _ = fs::remove_dir_all(&failed);
        let apart = if has_succeeded { done } else { failed };
        let numbered = self.numbered(index);
        for (file, has_own_name) in files {
            if has_succeeded && numbered.iter().any(|output| output.covers(&file.path)) {
                // It replaces the input that it was copied from.
                let _ = fs::remove_file(self.shared.join(&file.path));
            }
            let on_top = (has_own_name && has_succeeded).then(|| place(&file, &self.shared));
            match on_top {
                Some(Err(error)) if error.kind() != ErrorKind::AlreadyExists => return Err(error),
                Some(Ok(())) => {}
                _ => place(&file, &apart)?,
            }
        }
        Ok(())
    }

    /// The outputs that have the task's index in their paths.
    fn numbered(&self, index: u32) -> Vec<FilePath> {
        let own = |it: &OutputFile| Some(for_task(&it.from, index)).filter(|own| *own != it.from);
        self.outputs.iter().filter_map(own).collect()
    }

    fn shown_to(&self, index: u32) -> io::Result<Vec<Shown>> {
        let (numbered, mut shown) = (self.numbered(index), vec![]);
        for input in self.inputs.iter().flatten() {
            match input {
                Shown::Link(path) => show(&self.shared, path.clone(), &numbered, &mut shown)?,
                other => shown.push(other.clone()),
            }
        }
        Ok(shown)
    }

    fn own(&self, index: u32) -> PathBuf {
        self.shared.join(PRIVATE).join(index.to_string())
    }
}

/// Unlike a rename, a new link never replaces a file, whichever node has just put it there.
fn place(file: &Found, directory: &Path) -> io::Result<()> {
    let to = directory.join(&file.path);
    if file.kind == Kind::Directory {
        return fs::create_dir_all(to);
    }
    to.parent().map_or(Ok(()), fs::create_dir_all)?;
    let source = file.source.canonicalize()?;
    match fs::hard_link(&source, &to) {
        // Some file systems have no links.
        Err(error) if error.kind() != ErrorKind::AlreadyExists => {
            fs::File::create_new(&to).and_then(|_| fs::copy(source, to)).map(drop)
        }
        linked => linked,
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
        shown.push(Shown::Directory(path.clone()));
        list(root, &path, outputs, shown)?;
    } else if is_output {
        shown.push(Shown::Copy(path));
    } else if path != Path::new(PRIVATE) {
        shown.push(Shown::Link(path));
    }
    Ok(())
}
