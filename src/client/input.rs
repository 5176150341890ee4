//! Our standard input, as a live stream.

use std::io::{self, IsTerminal};
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::time::Duration;

use downbeat_api::LiveSource;
use downbeat_schemas::limits;
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::stat::fstat;
use tokio::sync::mpsc;

/// How often a command in the background looks whether it has the terminal again.
const BACKGROUND_PAUSE: Duration = Duration::from_millis(200);

/// Whether there is anything to forward. A command that starts in the background leaves the
/// terminal to the shell.
pub fn has_input() -> bool {
    let null = std::fs::metadata("/dev/null").map(|null| null.rdev()).ok();
    fstat(io::stdin()).is_ok_and(|ours| Some(ours.st_rdev) != null) && !is_in_background()
}

fn is_in_background() -> bool {
    nix::unistd::tcgetpgrp(io::stdin()).is_ok_and(|group| group != nix::unistd::getpgrp())
}

/// Reads on a thread, which is never waited for. `sift` may change the bytes, or end the reading
/// with an error.
pub fn read(mut sift: impl FnMut(&[u8]) -> io::Result<Vec<u8>> + Send + 'static) -> LiveSource {
    let (sender, source) = mpsc::channel(1);
    std::thread::spawn(move || {
        // With this blocked, a read in the background fails, and does not stop the whole command.
        let _ = SigSet::from(Signal::SIGTTIN).thread_block();
        let mut buffer = vec![0; limits::LIVE_CHUNK.bytes() as usize];
        loop {
            let bytes = match read_some(&mut buffer) {
                Ok(0) => return,
                read => read.and_then(|length| sift(&buffer[..length])),
            };
            let has_failed = bytes.is_err();
            if sender.blocking_send(bytes).is_err() || has_failed {
                return;
            }
        }
    });
    source
}

fn read_some(buffer: &mut [u8]) -> io::Result<usize> {
    let stdin = io::stdin();
    loop {
        match nix::unistd::read(&stdin, buffer) {
            Err(Errno::EINTR) => {}
            Err(Errno::EAGAIN) => {
                let _ =
                    poll(&mut [PollFd::new(stdin.as_fd(), PollFlags::POLLIN)], PollTimeout::NONE);
            }
            Err(Errno::EIO) if stdin.is_terminal() => std::thread::sleep(BACKGROUND_PAUSE),
            read => return Ok(read?),
        }
    }
}
