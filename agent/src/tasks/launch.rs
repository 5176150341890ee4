//! One task's process. A table's values reach it as variables or as whole arguments, never as code.

use std::ffi::OsString;

use downbeat_schemas::agent::Orders;
use downbeat_schemas::array::{Array, Indices, Table, placeholder};
use downbeat_schemas::{Command, Outcome, Output, Stream};
use nix::sched::{sched_getaffinity, sched_setaffinity};
use nix::unistd::Pid;
use tokio::sync::mpsc;

use crate::output::Source;
use crate::program::{Binding, GPU_VARIABLE, Program, THIS_THREAD};
use crate::system::spawn::{Environment, pipes};

pub struct Launcher {
    program: Program,
    /// A shell's line takes its values from variables alone.
    has_placeholders: bool,
    indices: Indices,
    table: Option<Table>,
    binding: Binding,
}

fn cannot_start(detail: String) -> Outcome {
    Outcome::CannotStart { detail, code: 1 }
}

impl Launcher {
    pub fn new(
        mut program: Program,
        orders: &Orders,
        array: &Array,
        slots: u32,
    ) -> Result<Self, Outcome> {
        let indices = array.range.clone().ok_or_else(|| cannot_start("it has no tasks".into()))?;
        let read = |(path, layout): (&str, _)| {
            let bytes = std::fs::read(path).map_err(|error| error.to_string());
            let table = bytes.and_then(|it| Table::read(it, layout).map_err(|it| it.to_string()));
            table.map_err(|why| cannot_start(format!("cannot read {path}: {why}")))
        };
        program.set("DOWNBEAT_RANK", "0");
        program.set("DOWNBEAT_SIZE", "1");
        program.set("DOWNBEAT_LOCAL_RANK", "0");
        Ok(Self {
            program,
            has_placeholders: matches!(orders.subjob.command, Command::Program(_)),
            indices,
            table: array.file().map(read).transpose()?,
            binding: Binding::new(orders, slots),
        })
    }

    /// What the process prints goes to `sink`, with the task's index for a rank.
    pub fn start(&self, task: u32, slot: u32, sink: &mpsc::Sender<Output>) -> Result<Pid, Outcome> {
        let index = self.indices.at(task).ok_or_else(|| cannot_start("no such task".into()))?;
        let mut variables = Environment::from([("DOWNBEAT_TASK".into(), index.to_string().into())]);
        let mut values = vec![("task".to_string(), OsString::from(index.to_string()))];
        if let Some(table) = &self.table {
            let row = table.row(index);
            let row = row.ok_or_else(|| cannot_start("its row is not in the file".into()))?;
            for (column, value) in table.columns().iter().zip(row) {
                let (folded, value) = (column.to_ascii_lowercase(), OsString::from(&*value));
                variables.extend([column, &folded].map(|name| (name.into(), value.clone())));
                values.push((folded, value));
            }
        }
        variables
            .extend(self.binding.gpus(slot as usize).map(|it| (GPU_VARIABLE.into(), it.into())));
        let filled = |word: &OsString| {
            let name = word.to_str().and_then(placeholder).filter(|_| self.has_placeholders)?;
            values.iter().rev().find(|(known, _)| *known == name).map(|(_, value)| value.clone())
        };

        let explain = |error| self.program.explain(&error);
        let (readers, writers) = pipes().map_err(explain)?;
        let spawn = self.program.variant(filled, &variables, &writers).map_err(explain)?;
        let pid = match self.binding.cpus(slot as usize) {
            None => spawn.start().map_err(explain)?,
            Some(cpus) => {
                let unbound = sched_getaffinity(THIS_THREAD).map_err(|it| explain(it.into()))?;
                sched_setaffinity(THIS_THREAD, &cpus).map_err(|it| explain(it.into()))?;
                let started = spawn.start();
                let _ = sched_setaffinity(THIS_THREAD, &unbound);
                started.map_err(explain)?
            }
        };
        for (pipe, stream) in readers.into_iter().zip([Stream::Stdout, Stream::Stderr]) {
            let source = Source { pipe, rank: index, stream, whole_lines: true };
            tokio::spawn(source.forward(sink.clone()));
        }
        Ok(pid)
    }
}
