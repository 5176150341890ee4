//! What an array means for the rest of its description.

use super::validate::{Checked, require};
use super::{Description, Launch, Reserve, Subjob};
use crate::array::outputs::{DONE_PREFIX, FAILED_PREFIX, for_task};
use crate::files::{FilePath, Location, OutputFile};
use crate::limits;

impl Subjob {
    /// One task of an array, as a batch system sees it: one process with all that the task needs.
    pub fn as_slot(&self) -> Self {
        Self {
            count: 1,
            cores: self.cores.saturating_mul(self.count),
            gpus: self.gpus.saturating_mul(self.count),
            memory: self.memory.map(|each| each * self.count),
            nodes: None,
            launch: Launch::Each,
            outputs: allocation_outputs(self),
            cpu_time: self.cpu_time.map(|each| each * (self.count / self.ranks(self.count).max(1))),
            ..self.clone()
        }
    }
}

impl Description {
    pub(super) fn validate_array(&self) -> Checked {
        let Some(array) = &self.array else { return Ok(()) };
        let holds = |holds, problem: &str| require("array", holds, || problem.into());
        holds(array.range.is_some() || array.file().is_some(), "give `range`, `lines` or `table`")?;
        holds(array.lines.is_none() || array.table.is_none(), "give `lines` or `table`, not both")?;
        let has_row_zero = array.range.as_ref().is_some_and(|range| range.first() == 0);
        holds(!(has_row_zero && array.file().is_some()), "a file's rows count from 1")?;
        holds(array.max_running != Some(0), "`max_running` must be 1 or more")?;
        let [subjob] = self.subjobs.as_slice() else {
            return holds(
                false,
                "an array runs one command, with no `subjobs` or `steps`; a step may be an array",
            );
        };
        let slot = subjob.as_slot();
        holds(
            subjob.nodes.is_none_or(|nodes| nodes == 1)
                && slot.cores.max(slot.gpus) <= limits::PER_PROCESS,
            "a task's `count` processes run on one node; `max_running` says how many tasks run at once",
        )?;
        let is_one_place = |to: &Location| !to.to_string().ends_with('/');
        holds(
            !subjob.outputs.iter().filter_map(|output| output.to.as_ref()).any(is_one_place),
            "each task has its own outputs, so end their `to` with `/`",
        )?;
        let is_brought = |path: &str| {
            let mut names = subjob.inputs.iter().filter_map(|input| input.name());
            path.parse().is_ok_and(|path| names.any(|name| name.covers(&path)))
        };
        holds(array.file().is_none_or(|(path, _)| is_brought(path)), "its file is not an input")?;
        let books = matches!(self.reserve, Reserve::Always | Reserve::Only);
        let conflicts = [
            ("mpi", self.mpi),
            ("connected", self.connected),
            ("hold_barrier", self.hold_barrier),
            ("deadline", self.deadline.is_some()),
            ("reserve", books),
            ("reservation", self.reservation.is_some()),
            ("interactive", self.interactive || self.terminal.is_some()),
            ("ports", !subjob.ports.is_empty()),
            ("split", subjob.split.is_some()),
        ];
        conflicts.into_iter().try_for_each(|(field, is_set)| {
            require(field, !is_set, || "an array's tasks run apart, and cannot have this".into())
        })
    }
}

/// What an allocation gathers. Its agents have seen to it that each task left what it had to.
fn allocation_outputs(task: &Subjob) -> Vec<OutputFile> {
    let may_share_directory = task.directory.is_some() || task.setup.is_some();
    let places = |(output, any): (&OutputFile, FilePath)| {
        let apart = |prefix| format!("{prefix}*/{any}").parse().ok();
        let on_top = (output.from.is_pattern() || may_share_directory).then(|| any.clone());
        let done = [on_top, apart(DONE_PREFIX)].map(|from| (from, output.to.clone()));
        let all = done.into_iter().chain([(apart(FAILED_PREFIX), None)]);
        all.filter_map(|(from, to)| Some(OutputFile { from: from?, to, optional: true }))
    };
    let spellings = task.outputs.iter().flat_map(|output| {
        let any = for_task(&output.from, '*');
        let literal = with_plain_brackets(&any).filter(|it| *it != any);
        [Some(any), literal].into_iter().flatten().map(move |any| (output, any))
    });
    spellings.flat_map(places).collect()
}

/// A name such as `r[1].txt` also stands for itself, and must still do so inside a pattern.
fn with_plain_brackets(name: &FilePath) -> Option<FilePath> {
    name.as_str().replace('[', "[[]").replace('{', "[{]").replace('}', "[}]").parse().ok()
}
