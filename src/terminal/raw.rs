//! The user's terminal, while another's programs drive it.

use std::io::{self, IsTerminal};
use std::sync::atomic::{AtomicBool, Ordering};

use downbeat_schemas::live::TerminalSize;
use rustix::termios::{OptionalActions, Termios, tcgetattr, tcgetwinsize, tcsetattr};

static IS_RAW: AtomicBool = AtomicBool::new(false);

/// Every key goes to us unchanged, until this is dropped.
pub struct RawMode(Termios);

impl RawMode {
    /// `None` if standard input is no terminal.
    pub fn enter() -> io::Result<Option<Self>> {
        if !io::stdin().is_terminal() {
            return Ok(None);
        }
        let before = tcgetattr(io::stdin())?;
        let mut raw = before.clone();
        raw.make_raw();
        tcsetattr(io::stdin(), OptionalActions::Drain, &raw)?;
        IS_RAW.store(true, Ordering::Relaxed);
        Ok(Some(Self(before)))
    }
}

impl Drop for RawMode {
    fn drop(&mut self) {
        let _ = tcsetattr(io::stdin(), OptionalActions::Now, &self.0);
        IS_RAW.store(false, Ordering::Relaxed);
    }
}

/// A raw terminal does not go back to the margin by itself.
pub(super) fn end_of_line() -> &'static str {
    if IS_RAW.load(Ordering::Relaxed) { "\r\n" } else { "\n" }
}

pub fn size() -> Option<TerminalSize> {
    let size = tcgetwinsize(io::stdin()).or_else(|_| tcgetwinsize(io::stdout())).ok()?;
    (size.ws_col > 0 && size.ws_row > 0)
        .then_some(TerminalSize { columns: size.ws_col, rows: size.ws_row })
}
