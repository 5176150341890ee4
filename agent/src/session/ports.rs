//! Keeps the job's declared ports relayed for as long as they are needed.

use std::io;
use std::pin::pin;

use downbeat_schemas::agent::Entry;
use downbeat_schemas::{Ending, Outcome};

use super::Session;
use crate::console::Console;
use crate::relay::Complaint;
use crate::supervisor::Event;

impl Session {
    /// The part's relays end with it, so word of a success waits for what is still in them.
    pub(super) fn record_end(&mut self, ending: Ending, interrupted: bool) {
        let must_wait =
            (self.ports.is_some() || self.moves_files()) && ending.outcome == Outcome::Succeeded;
        let entry = Entry::Ended { ending, interrupted };
        if must_wait || self.console.as_ref().is_some_and(Console::is_terminal) {
            self.withheld = Some(entry);
        } else {
            self.record_complaints();
            self.record(&entry);
        }
    }

    pub(super) fn record_withheld_end(&mut self) {
        if let Some(entry) = self.withheld.take() {
            self.record(&entry);
        }
    }

    pub(super) async fn drain_ports(&mut self) -> io::Result<()> {
        let Some(ports) = self.ports.as_ref().filter(|_| self.withheld.is_some()) else {
            return Ok(());
        };
        let mut drained = pin!(ports.drain());
        while !self.called_off {
            tokio::select! {
                () = &mut drained => break,
                heard = self.listen(None) => heard?,
            }
            self.settle();
        }
        self.record_complaints();
        if let Some(Entry::Ended { ending, .. }) = &mut self.withheld
            && let Some(failure) = self.relay_loss.take()
        {
            ending.outcome = failure;
        }
        Ok(())
    }

    pub(super) fn heed_ports(&mut self, complaint: Complaint) {
        match complaint {
            Complaint::Reset(output) => self.record_output(Some(output)),
            Complaint::Loss(detail) => {
                let failure = self.relay_loss.insert(Outcome::OutputFailed { detail });
                self.events.push_back(Event::Failed(failure.clone()));
            }
        }
    }

    fn record_complaints(&mut self) {
        let Some(mut ports) = self.ports.take() else { return };
        while let Ok(complaint) = ports.complaints.try_recv() {
            self.heed_ports(complaint);
        }
    }
}
