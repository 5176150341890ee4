//! One task's processes. A table's values reach it as variables or as whole arguments, never as code.

use std::ffi::OsString;
use std::io;
use std::path::Path;

use downbeat_schemas::agent::{ArrayOrders, Orders};
use downbeat_schemas::array::{Indices, Table, placeholder};
use downbeat_schemas::{Command, Outcome, Output, Stream};
use nix::sched::{sched_getaffinity, sched_setaffinity};
use nix::unistd::Pid;
use tokio::sync::mpsc;

use super::workspace::Workspace;
use crate::output::Source;
use crate::program::{Binding, GPU_VARIABLE, Program, THIS_THREAD, raise_descriptor_limit};
use crate::system::spawn::{Environment, Spawn, pipes};

pub struct Launcher {
    program: Program,
    /// A shell's line takes its values from variables alone.
    has_placeholders: bool,
    processes: u32,
    indices: Indices,
    table: Option<Table>,
    binding: Binding,
    workspace: Workspace,
}

fn cannot_start(detail: String) -> Outcome {
    Outcome::CannotStart { detail, code: 1 }
}

fn unwritable(error: io::Error) -> Outcome {
    Outcome::SiteFailure { detail: format!("cannot make a task's directory: {error}") }
}

impl Launcher {
    pub fn new(
        mut program: Program,
        orders: &Orders,
        ArrayOrders { array, processes, .. }: &ArrayOrders,
        workspace: Workspace,
        slots: u32,
    ) -> Result<Self, Outcome> {
        let indices = array.range.clone().ok_or_else(|| cannot_start("it has no tasks".into()))?;
        let read = |(path, layout): (&str, _)| {
            let bytes =
                std::fs::read(workspace.shared.join(path)).map_err(|error| error.to_string());
            let table = bytes.and_then(|it| Table::read(it, layout).map_err(|it| it.to_string()));
            table.map_err(|why| cannot_start(format!("cannot read {path}: {why}")))
        };
        program.set("DOWNBEAT_SIZE", processes.to_string());
        program.set("DOWNBEAT_CORES", (orders.subjob.cores / (*processes).max(1)).to_string());
        raise_descriptor_limit(slots.saturating_mul(*processes).saturating_add(16));
        Ok(Self {
            program,
            has_placeholders: matches!(orders.subjob.command, Command::Program(_)),
            processes: *processes,
            indices,
            table: array.file().map(read).transpose()?,
            binding: Binding::new(orders, slots),
            workspace,
        })
    }

    /// Adds its processes to `leaders`, in the order of their ranks. What they print goes to `sink`,
    /// with the task's index for a rank.
    pub fn start(
        &self,
        task: u32,
        slot: u32,
        sink: &mpsc::Sender<Output>,
        leaders: &mut Vec<Pid>,
    ) -> Result<(), Outcome> {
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

        let start_all = |own: Option<&Path>| {
            variables.extend(own.map(|directory| ("PWD".into(), directory.into())));
            for rank in 0..self.processes {
                let names = ["DOWNBEAT_RANK", "DOWNBEAT_LOCAL_RANK"];
                variables.extend(names.map(|name| (name.into(), rank.to_string().into())));
                let (readers, writers) = pipes()?;
                let spawn = self.program.variant(filled, &variables, &writers)?;
                leaders.push(self.start_in_slot(&spawn, slot)?);
                for (pipe, stream) in readers.into_iter().zip([Stream::Stdout, Stream::Stderr]) {
                    let source = Source { pipe, rank: index, stream, whole_lines: true };
                    tokio::spawn(source.forward(sink.clone()));
                }
            }
            Ok(())
        };
        let started = self.workspace.enter(index, start_all).map_err(unwritable)?;
        started.map_err(|error| self.program.explain(&error))
    }

    /// How a task has fared, once its outputs have been looked for.
    pub fn finish(&self, task: u32, outcome: Outcome, is_gone: bool) -> Outcome {
        match self.indices.at(task) {
            Some(index) => self.workspace.leave(index, outcome, is_gone),
            None => outcome,
        }
    }

    fn start_in_slot(&self, spawn: &Spawn, slot: u32) -> io::Result<Pid> {
        let Some(cpus) = self.binding.cpus(slot as usize) else { return spawn.start() };
        let unbound = sched_getaffinity(THIS_THREAD)?;
        sched_setaffinity(THIS_THREAD, &cpus)?;
        let started = spawn.start();
        let _ = sched_setaffinity(THIS_THREAD, &unbound);
        started
    }
}
