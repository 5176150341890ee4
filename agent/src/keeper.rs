//! An agent is two processes, so that whichever is killed, the other ends the job.
//!
//! The keeper is the one that the batch system started. It only passes signals on, and clears up
//! after its child, the agent proper.

use std::io;

use nix::sys::prctl::{set_child_subreaper, set_pdeathsig};
use nix::sys::signal::{SigSet, Signal, kill, raise};
use nix::sys::signalfd::SignalFd;
use nix::unistd::{ForkResult, Pid, getpid, getppid, setpgid};

use crate::system::family;
use crate::system::raw::{self, Reaped};

pub enum Side {
    /// The agent proper has ended, and so has all that it started.
    Keeper,
    /// It has [`watched_signals`] blocked, and gets `SIGHUP` if its keeper dies.
    Agent { keeper: Pid },
}

pub fn watched_signals() -> SigSet {
    use Signal::*;
    [SIGCHLD, SIGTERM, SIGINT, SIGHUP, SIGQUIT, SIGXCPU, SIGUSR1, SIGUSR2].into_iter().collect()
}

pub fn split() -> io::Result<Side> {
    // With `SIGXFSZ` blocked, a journal past the file size limit is an error like any other.
    (watched_signals() | Signal::SIGXFSZ).thread_block()?;
    set_child_subreaper(true)?;
    let keeper = getpid();
    if let ForkResult::Parent { child } = raw::fork()? {
        let result = attend(child);
        family::sweep();
        return result.map(|()| Side::Keeper);
    }
    set_child_subreaper(true)?;
    // One `KILL` to the batch job's process group must not take both.
    setpgid(Pid::from_raw(0), Pid::from_raw(0))?;
    set_pdeathsig(Signal::SIGHUP)?;
    if getppid() != keeper {
        raise(Signal::SIGHUP)?;
    }
    Ok(Side::Agent { keeper })
}

fn attend(agent: Pid) -> io::Result<()> {
    let signals = SignalFd::new(&watched_signals())?;
    loop {
        let Some(info) = signals.read_signal()? else { continue };
        let signal = Signal::try_from(info.ssi_signo as i32)?;
        // The kernel hangs up on a stopped process whose starter dies, but a job outlives its gatekeeper.
        let is_orphaned = signal == Signal::SIGHUP && info.ssi_code == nix::libc::SI_KERNEL;
        if signal != Signal::SIGCHLD && !is_orphaned {
            let _ = kill(agent, signal);
        }
        while let Reaped::Child { pid, status, .. } = raw::reap() {
            if pid == agent {
                if !status.success() {
                    crate::complain(format_args!("died ({status}); killing the job's processes"));
                }
                return Ok(());
            }
        }
    }
}
