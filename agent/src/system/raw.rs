//! The few system calls that have no safe form.

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use downbeat_schemas::{Size, Span};
use nix::libc;
use nix::sys::signal::{SigHandler, SigSet, Signal, signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::{ForkResult, Pid};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

/// Undoes what the batch system may have left us: descriptors that would leak into the job, and
/// an ignored `SIGCHLD`, under which exit statuses are thrown away.
pub fn shed_inheritance() -> io::Result<()> {
    // SAFETY: the default disposition runs no code of ours.
    unsafe { signal(Signal::SIGCHLD, SigHandler::SigDfl) }?;
    for descriptor in super::numbered_entries("/proc/self/fd")? {
        if descriptor > libc::STDERR_FILENO {
            // SAFETY: this sets a flag, and fails harmlessly on a descriptor that is not open.
            unsafe { libc::fcntl(descriptor, libc::F_SETFD, libc::FD_CLOEXEC) };
        }
    }
    Ok(())
}

/// Refuses if the process has a second thread, whose locks the child could never release.
pub fn fork() -> io::Result<ForkResult> {
    if super::numbered_entries("/proc/self/task")?.len() != 1 {
        return Err(io::Error::other("an agent must be started before any thread"));
    }
    // SAFETY: this is the only thread, so the child inherits a consistent process.
    Ok(unsafe { nix::unistd::fork() }?)
}

/// Where `signals`, which must be blocked, can be read.
pub fn signal_queue(signals: &SigSet) -> io::Result<AsyncFd<SignalFd>> {
    let queue = SignalFd::with_flags(signals, SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC)?;
    // SAFETY: a `SignalFd` owns its descriptor, and keeps the same one until it is dropped.
    Ok(unsafe { AsyncFd::register_with_interest(queue, Interest::READABLE) }?)
}

/// For a descriptor that does not block, and is neither a pipe nor a socket.
pub fn register(descriptor: OwnedFd) -> io::Result<AsyncFd<OwnedFd>> {
    // SAFETY: an `OwnedFd` keeps the same open descriptor until it is dropped.
    Ok(unsafe { AsyncFd::register(descriptor) }?)
}

pub enum Reaped {
    Child {
        pid: Pid,
        status: ExitStatus,
        /// The most that it, or any one process that it waited for, had resident.
        peak: Size,
        /// Its own, and that of all that it waited for.
        cpu: Span,
    },
    StillRunning,
    NoChildren,
}

/// Collects one child that has ended, without blocking. Unlike `waitpid` in `nix`, this gives the
/// peak memory, and keeps the status of a child that a real-time signal killed.
pub fn reap() -> Reaped {
    let span = |time: libc::timeval| Span::from_secs(time.tv_sec) + Span::from_micros(time.tv_usec);
    let mut status = 0;
    // SAFETY: `rusage` is plain integers, for which zero is valid.
    let mut usage: libc::rusage = unsafe { std::mem::zeroed() };
    // SAFETY: both pointers are to live locals of the right type.
    match unsafe { libc::wait4(-1, &mut status, libc::WNOHANG | libc::__WALL, &mut usage) } {
        0 => Reaped::StillRunning,
        ..0 => Reaped::NoChildren,
        pid => Reaped::Child {
            pid: Pid::from_raw(pid),
            status: ExitStatus::from_raw(status),
            peak: Size::from_kib(usage.ru_maxrss.try_into().unwrap_or(0)),
            cpu: span(usage.ru_utime) + span(usage.ru_stime),
        },
    }
}
