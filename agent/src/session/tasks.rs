//! In an array's allocation, the session runs leased tasks instead of ranks.

use std::process::ExitStatus;

use downbeat_schemas::agent::{ArrayOrders, Entry};
use downbeat_schemas::array::Tally;
use downbeat_schemas::{Moment, Outcome};
use tokio::sync::mpsc;

use super::{Metering, Session};
use crate::program::Program;
use crate::supervisor::Event;
use crate::tasks::{Runner, Workspace};

/// Chunks on their way from the tasks' pipes to the journal.
const OUTPUT_BACKLOG: usize = 32;

impl Session {
    /// Done as the node checks in.
    pub(super) fn prepare_tasks(&mut self) -> Result<(), Outcome> {
        let Some(array) = &self.orders.array else { return Ok(()) };
        let workspace = Workspace::new(
            self.orders.subjob.directory.as_deref(),
            &self.directory,
            &array.outputs,
        );
        let unreadable =
            |error| Outcome::SiteFailure { detail: format!("cannot list the inputs: {error}") };
        self.workspace = Some(workspace.map_err(unreadable)?);
        Ok(())
    }

    pub(super) fn start_tasks(
        &mut self,
        program: Program,
        array: &ArrayOrders,
        workspace: Workspace,
    ) {
        let (sink, output) = mpsc::channel(OUTPUT_BACKLOG);
        let slots = self.plan.here.processes;
        match Runner::new(program, (&self.orders, array), workspace, slots, sink, self.clock) {
            Ok(runner) => {
                (self.tasks, self.output) = (Some(runner), Some(output));
                self.events.push_front(Event::Started { processes: 1, failure: None });
                self.watch_memory();
                self.metering = Some(Metering::new(self.clock.now()));
                self.record(&Entry::Started { at: self.uplink.clock().to_peer(Moment::now()) });
            }
            Err(fault) => {
                self.events.push_front(Event::Started { processes: 0, failure: Some(fault) })
            }
        }
    }

    pub(super) fn run_tasks(&mut self) {
        let Some(runner) = self.tasks.as_mut().filter(|_| self.supervisor.is_running()) else {
            return;
        };
        let tallies = runner.advance(self.supervisor.is_paused());
        if tallies.iter().any(|tally| tally.is_last) {
            self.tasks = None;
            self.events.push_back(Event::Exited { rank: 0, status: ExitStatus::default() });
        }
        while let Some(Ok(output)) = self.output.as_mut().map(|it| it.try_recv()) {
            self.record_output(Some(output));
        }
        self.record_tallies(tallies);
    }

    /// Said before the tasks are signalled, in case the batch system kills the agent with them.
    pub(super) fn break_off_tasks(&mut self) {
        let tallies = self.tasks.take().map(Runner::break_off);
        self.record_tallies(tallies.unwrap_or_default());
    }

    fn record_tallies(&mut self, tallies: Vec<Tally>) {
        tallies.into_iter().for_each(|tally| self.record(&Entry::Tally(Box::new(tally))));
    }
}
