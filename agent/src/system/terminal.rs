//! A pseudo-terminal.

use std::ffi::CString;
use std::io;
use std::os::fd::OwnedFd;

use downbeat_schemas::live::TerminalSize;
use rustix::fs::{Mode, OFlags};
use rustix::pty::{self, OpenptFlags};
use rustix::termios::{self, InputModes, OptionalActions, Winsize};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use super::raw;

/// The agent's end.
pub struct Terminal(AsyncFd<OwnedFd>);

/// The processes' end. While it is open, the terminal does not hang up.
pub struct Device {
    pub path: CString,
    _open: OwnedFd,
}

impl Terminal {
    pub fn open(size: TerminalSize) -> io::Result<(Self, Device)> {
        let ours = pty::openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC)?;
        pty::grantpt(&ours)?;
        pty::unlockpt(&ours)?;
        rustix::io::ioctl_fionbio(&ours, true)?;
        let path = pty::ptsname(&ours, vec![])?;
        let theirs = rustix::fs::open(
            &*path,
            OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC,
            Mode::empty(),
        )?;
        let mut modes = termios::tcgetattr(&theirs)?;
        // So that one backspace takes back a whole character.
        modes.input_modes |= InputModes::IUTF8;
        termios::tcsetattr(&theirs, OptionalActions::Now, &modes)?;
        let terminal = Self(raw::register(ours)?);
        terminal.resize(size);
        Ok((terminal, Device { path, _open: theirs }))
    }

    /// The processes are signalled only if the size changes.
    pub fn resize(&self, size: TerminalSize) {
        let size = Winsize { ws_row: size.rows, ws_col: size.columns, ws_xpixel: 0, ws_ypixel: 0 };
        let _ = termios::tcsetwinsize(self.0.get_ref(), size);
    }

    /// It fails once the device is closed, and all has been read.
    pub async fn read(&self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.async_io(Interest::READABLE, |it| Ok(rustix::io::read(it, &mut *buffer)?)).await
    }

    pub async fn write(&self, mut bytes: &[u8]) -> io::Result<()> {
        while !bytes.is_empty() {
            let mut ready = self.0.writable().await?;
            if ready.ready().is_write_closed() {
                return Err(io::ErrorKind::BrokenPipe.into());
            }
            if let Ok(written) = ready.try_io(|it| Ok(rustix::io::write(it.get_ref(), bytes)?)) {
                bytes = &bytes[written?..];
            }
        }
        Ok(())
    }
}
