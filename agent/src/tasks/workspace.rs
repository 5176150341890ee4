//! Where a task with `outputs` runs: in a directory of its own, so that no other task's files pass
//! for its own or replace them. They then move to the allocation's directory, to be gathered.

use std::cell::{OnceCell, RefCell};
use std::collections::{BTreeMap, HashMap};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::SystemTime;
use std::{env, fs};

use downbeat_files::{Found, Kind, Pattern, Survey, at_site, survey};
use downbeat_schemas::Outcome;
use downbeat_schemas::agent::SCRATCH_DIRECTORY;
use downbeat_schemas::array::outputs::{DONE_PREFIX, FAILED_PREFIX, for_task};
use downbeat_schemas::files::{FilePath, OutputFile};

use super::inputs::{Form, Inputs, PRIVATE};
use super::spare::{Seal, Spare};

pub struct Workspace {
    /// The allocation's directory, where the inputs are.
    pub shared: PathBuf,
    outputs: Vec<OutputFile>,
    /// `None` where tasks run in the allocation's directory itself.
    inputs: Option<Inputs>,
    spares: RefCell<Vec<Spare>>,
    /// By the index of the running task.
    seals: RefCell<HashMap<u32, Seal>>,
    can_seal: OnceCell<bool>,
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
            inputs = Some(Inputs::read(&shared, &outputs)?);
        }
        let (spares, seals, can_seal) = Default::default();
        Ok(Self { shared, outputs: outputs.into(), inputs, spares, seals, can_seal })
    }

    /// Calls `start` from within the task's directory, with its path if it has its own.
    pub fn enter<T>(&self, index: u32, start: impl FnOnce(Option<&Path>) -> T) -> io::Result<T> {
        let Some(inputs) = &self.inputs else { return Ok(start(None)) };
        let (own, view) = (self.own(index), inputs.particulars(&self.numbered(index))?);
        // What an attempt on another node has left in it must not pass for an input.
        let is_new = !own.exists();
        let spare = self.spares.borrow_mut().pop();
        let lacking = spare.and_then(|it| it.hand_on(&own, inputs, &view.replaced).ok());
        let all = || (0..inputs.all.len()).filter(|it| !view.replaced.contains(it)).collect();
        fs::create_dir_all(&own)?;
        let common = lacking.unwrap_or_else(all).into_iter().map(|place| &inputs.all[place]);
        common.chain(&view.instead).try_for_each(|input| input.make(&self.shared, &own))?;
        if is_new
            && *self.can_seal.get_or_init(|| Seal::works_in(&own).unwrap_or(false))
            && let Ok(seal) = Seal::put(&own, &inputs.directories)
        {
            self.seals.borrow_mut().insert(index, seal);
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
        if let Some(inputs) = &self.inputs {
            let seal = self.seals.borrow_mut().remove(&index);
            let kept = self.keep(index, files, has_succeeded && fault.is_none());
            let is_all = is_all && kept.is_ok();
            fault =
                fault.or(kept.err().map(|error| format!("its outputs cannot be kept: {error}")));
            let (own, left) = (self.own(index), self.own(index).with_extension("left"));
            // What could not be taken stays, but not where another attempt would find it.
            let spare = || Spare::of(&own, inputs, inputs.links_along(&self.numbered(index)), seal);
            match (is_all && is_gone).then(spare) {
                Some(Ok(spare)) => self.spares.borrow_mut().push(spare),
                _ if is_all => drop(fs::remove_dir_all(&own)),
                _ => drop(fs::rename(&own, left)),
            }
        }
        fault.filter(|_| has_succeeded).map_or(outcome, |detail| Outcome::OutputFailed { detail })
    }

    /// What can be taken, the first output's fault, and whether that is all that there is.
    fn look(&self, index: u32) -> (Files, Option<String>, bool) {
        let root = if self.inputs.is_some() { self.own(index) } else { self.shared.clone() };
        let links = self.unlink_seeming_outputs(index);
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

    /// Gives each link that could have passed for an output, with when it was made.
    fn unlink_seeming_outputs(&self, index: u32) -> Vec<(PathBuf, SystemTime)> {
        let Some(inputs) = &self.inputs else { return vec![] };
        let wanted = Vec::from_iter(self.outputs.iter().map(|it| for_task(&it.from, index)));
        let (own, patterns) = (self.own(index), Vec::from_iter(wanted.iter().map(Pattern::new)));
        let seems_output = |path: &Path| {
            let path = path.to_string_lossy().parse().ok();
            path.is_none_or(|path| patterns.iter().any(|it| it.holds(&path)))
        };
        // Only a pattern can match a link that other tasks have too.
        let common = if wanted.iter().any(FilePath::is_pattern) { &inputs.all[..] } else { &[] };
        let view = inputs.particulars(&self.numbered(index)).unwrap_or_default();
        let mut links = vec![];
        for input in common.iter().chain(&view.instead) {
            if input.form == Form::Link
                && seems_output(&input.path)
                && let Ok(link) = own.join(&input.path).symlink_metadata()
                && link.is_symlink()
            {
                let _ = fs::remove_file(own.join(&input.path));
                links.extend(link.modified().map(|made| (input.path.clone(), made)));
            }
        }
        links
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
