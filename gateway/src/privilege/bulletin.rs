//! How the launcher tells the daemon and the workers which configuration is in force. They never
//! read the file, which may be half edited, or readable only by root.
//!
//! It is a file in memory that only root can write: each version in turn, ended by a zero byte.

use std::fs::{File, Permissions};
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::PermissionsExt;
use std::sync::{Mutex, PoisonError};

use rustix::fs::{MemfdFlags, memfd_create};

use crate::StartError;
use crate::error::cannot;

/// The launcher's end.
pub(super) struct Board(File);

impl Board {
    pub fn new() -> io::Result<Self> {
        let file = File::from(memfd_create("downbeat-settings", MemfdFlags::CLOEXEC)?);
        file.set_permissions(Permissions::from_mode(0o400))?;
        Ok(Self(file))
    }

    pub fn post(&self, text: &str) -> io::Result<()> {
        (&self.0).write_all(format!("{text}\0").as_bytes())
    }

    /// It becomes a child's standard output.
    pub fn reader(&self) -> io::Result<File> {
        File::open(format!("/proc/self/fd/{}", self.0.as_raw_fd()))
    }
}

/// With what has been read of a version that is not whole yet.
pub(crate) struct Bulletin(Mutex<(File, Vec<u8>)>);

impl Bulletin {
    /// Takes it off standard output, so that no batch command or job inherits it.
    pub fn from_stdout() -> Result<Self, StartError> {
        let take = || -> io::Result<File> {
            let file = io::stdout().as_fd().try_clone_to_owned()?;
            nix::unistd::dup2_stdout(File::options().write(true).open("/dev/null")?)?;
            Ok(file.into())
        };
        Ok(Self(Mutex::new((take().map_err(cannot("hear the launcher"))?, vec![]))))
    }

    /// The latest version, if it has not been given before.
    pub fn news(&self) -> Option<String> {
        let (file, unread) = &mut *self.0.lock().unwrap_or_else(PoisonError::into_inner);
        file.read_to_end(unread).ok()?;
        let end = unread.iter().rposition(|byte| *byte == 0)?;
        let whole: Vec<u8> = unread.drain(..=end).collect();
        String::from_utf8(whole.rsplit(|byte| *byte == 0).nth(1)?.into()).ok()
    }
}
