//! In an array's allocation, the session runs leased tasks instead of ranks.

use std::process::ExitStatus;

use downbeat_schemas::Moment;
use downbeat_schemas::agent::{ArrayOrders, Entry};
use downbeat_schemas::array::Tally;
use tokio::sync::mpsc;

use super::{Metering, Session};
use crate::program::Program;
use crate::supervisor::Event;
use crate::tasks::Runner;

/// Chunks on their way from the tasks' pipes to the journal.
const OUTPUT_BACKLOG: usize = 32;

impl Session {
    pub(super) fn start_tasks(&mut self, program: Program, array: &ArrayOrders) {
        let (sink, output) = mpsc::channel(OUTPUT_BACKLOG);
        let slots = self.plan.here.processes;
        match Runner::new(program, (&self.orders, array, &self.directory), slots, sink, self.clock)
        {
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
