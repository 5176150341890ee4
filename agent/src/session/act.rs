//! Carries out the supervisor's decisions.

use std::io;

use downbeat_schemas::Outcome;
use downbeat_schemas::agent::Entry;
use downbeat_schemas::link::{Grant, Node, Rendezvous};
use nix::sys::signal::{Signal, killpg};
use tokio::sync::mpsc;

use super::{Metering, Session};
use crate::console::Console;
use crate::paths::{self, Beacon};
use crate::program::Launched;
use crate::supervisor::{Action, Event};
use crate::system::family;
use crate::tasks::Runner;

/// Chunks on their way from the pipes to the journal.
const OUTPUT_BACKLOG: usize = 4;

impl Session {
    pub(super) fn act(&mut self, action: Action) {
        match action {
            Action::CheckIn => self.check_in(),
            Action::Start(grant) => self.start(&grant),
            Action::SignalRanks(signal) => {
                for leader in self.ranks.keys().chain(self.tasks.iter().flat_map(Runner::leaders)) {
                    let _ = killpg(*leader, signal);
                }
            }
            Action::SignalDescendants(signal) => family::signal(signal, self.launchers.groups()),
            Action::Terminate { sparing } => {
                self.break_off_tasks();
                let mut spared = self.launchers.groups().clone();
                spared.extend(sparing.and_then(|rank| self.departed.get(&rank)));
                // An interactive shell ignores `TERM`.
                if self.console.as_ref().is_some_and(Console::is_terminal) {
                    family::signal(Signal::SIGHUP, &spared);
                }
                family::signal(Signal::SIGTERM, &spared);
                family::signal(Signal::SIGCONT, self.launchers.groups());
            }
            Action::Kill => family::kill_children(self.launchers.groups()),
            Action::End { ending, interrupted } => {
                self.called_off |= !ending.ran;
                (self.ended, self.output) = (true, None);
                self.record_usage();
                self.record_end(ending, interrupted);
            }
        }
    }

    fn check_in(&mut self) {
        if let Err(outcome) = self.prepare_tasks() {
            return self.events.push_back(Event::Failed(outcome));
        }
        match self.rendezvous() {
            Ok(rendezvous) => {
                let (host, processes) = (self.plan.here.host.clone(), self.plan.here.processes);
                let node = Node { host, processes, rendezvous };
                self.record(&Entry::CheckedIn { node, of: self.plan.of });
            }
            Err(error) => {
                let detail = format!("the node has no free TCP port: {error}");
                self.events.push_back(Event::Failed(Outcome::SiteFailure { detail }));
            }
        }
    }

    fn rendezvous(&mut self) -> io::Result<Rendezvous> {
        let address = self.uplink.state.borrow().address.clone().unwrap_or_default();
        let (socket, port) = paths::free_port(&address)?;
        if self.orders.connected {
            self.beacon = Some(Beacon::light(socket, &self.orders.job, &self.orders.site)?);
        }
        Ok(Rendezvous { address, port })
    }

    fn start(&mut self, grant: &Grant) {
        let Some(mut program) = self.program.take() else { return };
        if let Some((array, workspace)) = self.orders.array.clone().zip(self.workspace.take()) {
            return self.start_tasks(program, &array, workspace);
        }
        if let Err(outcome) = self.open_console(&mut program, grant) {
            return self.events.push_front(Event::Started { processes: 0, failure: Some(outcome) });
        }
        let Launched { processes, at, sources, failure } =
            program.start(&self.orders, self.plan.here.processes, grant, self.clock);
        self.events.push_front(Event::Started { processes: processes.len() as u32, failure });
        self.ranks.extend(processes);
        let (sink, output) = mpsc::channel(OUTPUT_BACKLOG);
        for source in sources {
            tokio::spawn(source.forward(sink.clone()));
        }
        self.output = Some(output);
        self.watch_memory();
        if let Some(at) = at {
            self.metering = Some(Metering::new(self.clock.at(at)));
            self.record(&Entry::Started { at: self.uplink.clock().to_peer(at) });
        }
    }
}
