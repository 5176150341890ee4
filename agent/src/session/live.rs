//! Keeps an interactive job's console for as long as it is needed.

use std::io;
use std::pin::pin;

use downbeat_schemas::Outcome;
use downbeat_schemas::link::Grant;

use super::Session;
use crate::console::Console;
use crate::program::Program;

impl Session {
    /// Only the node with rank 0 has one.
    pub(super) fn open_console(
        &mut self,
        program: &mut Program,
        grant: &Grant,
    ) -> Result<(), Outcome> {
        let Some(how) = self.orders.live.filter(|_| grant.first_rank == 0) else { return Ok(()) };
        let (console, input) = Console::open(how, self.uplink.state.clone()).map_err(|error| {
            Outcome::SiteFailure { detail: format!("cannot connect it to its owner: {error}") }
        })?;
        (self.console, program.live_input) = (Some(console), Some(input));
        Ok(())
    }

    /// Word of the end must not overtake the last of the screen.
    pub(super) async fn drain_console(&mut self) -> io::Result<()> {
        let Some(closed) = self.console.as_mut().and_then(Console::close) else { return Ok(()) };
        let mut closed = pin!(closed);
        while !self.called_off {
            tokio::select! {
                () = &mut closed => break,
                heard = self.listen(None) => heard?,
            }
            self.settle();
        }
        Ok(())
    }
}
