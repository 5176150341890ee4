//! What an array rules out in the rest of its description.

use super::validate::{Checked, require};
use super::{Description, Reserve};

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
        holds(
            subjob.count == 1,
            "each task is one process, so leave out `count`: `cores` makes a task wider, and \
             `max_running` says how many run at once",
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
