//! Every decision about one node's processes, with no I/O and no clock.

#[cfg(test)]
mod tests;

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use downbeat_schemas::link::{Grant, START_TOLERANCE};
use downbeat_schemas::{Ending, Moment, Outcome, Span, limits};
use nix::sys::signal::Signal;

use crate::system::family::KILL_PATIENCE;

/// How long before the instant the start is handed to threads that can sleep precisely. From then
/// on it cannot be called off.
const UPBEAT: Span = Span::from_millis(20);
/// No grant is given this far ahead. A clock was set on its way, and its instant is unknown.
const LONGEST_LEAD: Span = Span::from_secs(20);
/// From `TERM` to `KILL`.
const GRACE_AFTER_FAILURE: Span = Span::from_millis(1500);
const GRACE_WHEN_TOLD: Span = Span::from_secs(5);
/// One rank's failure is to end all within 2 s, and the news waits out a grace three times: on its
/// own node, on the part's other nodes, and at the other sites.
const GRACE_UNDER_MPI: Span = Span::from_millis(300);
/// For a background writer such as `tee` to finish, and for a pipe's last bytes.
const DRAIN: Span = Span::from_secs(1);
const KILL_INTERVAL: Span = Span::from_millis(10);

/// Moments count from the agent's start.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Event {
    /// The set-up has begun.
    SettingUp,
    /// The program can start, and we know this node's address.
    Prepared,
    Granted(Grant),
    /// The answer to [`Action::Start`]. `failure` says why there are too few.
    Started {
        processes: u32,
        failure: Option<Outcome>,
    },
    Exited {
        rank: u32,
        status: ExitStatus,
    },
    /// No descendant is left.
    Deserted,
    Printed,
    /// Every pipe is at its end.
    Silent,
    /// The program cannot start, has gone past a limit, or cannot be recorded.
    Failed(Outcome),
    Stop,
    Pause(bool),
    /// From the user, or a batch system's warning.
    Signal(Signal),
    /// Something outside told the agent to end.
    Interrupted(String),
    /// [`Supervisor::deadline`] has come.
    Tick,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Action {
    CheckIn,
    Start(Grant),
    SignalRanks(Signal),
    SignalDescendants(Signal),
    /// `TERM`, and `CONT` so that a stopped process can act on it. What a rank that failed by
    /// itself has left behind is spared, since a `tee` there may still hold its last words.
    Terminate {
        sparing: Option<u32>,
    },
    /// One round: a process may fork as it is killed.
    Kill,
    End {
        ending: Ending,
        interrupted: bool,
    },
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Phase {
    Preparing,
    CheckedIn,
    Granted(Grant),
    Starting,
    Running {
        alive: u32,
        until: Moment,
    },
    /// The processes have succeeded or were told to end, but some descendant is still there.
    Leaving {
        until: Moment,
    },
    Killing {
        next: Moment,
        until: Moment,
    },
    Flushing {
        until: Moment,
    },
    Ended,
}

pub struct Supervisor {
    hold: Span,
    walltime: Span,
    is_mpi: bool,
    phase: Phase,
    setup_due: Option<Moment>,
    /// The first thing that went wrong.
    failure: Option<Outcome>,
    ran: bool,
    interrupted: bool,
    paused: bool,
    silent: bool,
    /// Signals passed on for the user, so that a death by one is no outside interference.
    passed_on: Vec<Signal>,
}

impl Supervisor {
    pub fn new(hold: Span, walltime: Span, is_mpi: bool) -> Self {
        Self {
            hold,
            walltime,
            is_mpi,
            phase: Phase::Preparing,
            setup_due: None,
            failure: None,
            ran: false,
            interrupted: false,
            paused: false,
            silent: false,
            passed_on: vec![],
        }
    }

    pub fn deadline(&self) -> Option<Moment> {
        match &self.phase {
            Phase::Preparing => self.setup_due.into_iter().chain([Moment::EPOCH + self.hold]).min(),
            Phase::CheckedIn => Some(Moment::EPOCH + self.hold),
            Phase::Granted(grant) => grant.at.map(|at| at - UPBEAT),
            Phase::Running { until, .. } | Phase::Leaving { until } | Phase::Flushing { until } => {
                Some(*until)
            }
            Phase::Killing { next, .. } => Some(*next),
            Phase::Starting | Phase::Ended => None,
        }
    }

    pub fn is_preparing(&self) -> bool {
        self.phase == Phase::Preparing
    }

    pub fn awaits_grant(&self) -> bool {
        self.phase == Phase::CheckedIn
    }

    pub fn is_running(&self) -> bool {
        matches!(self.phase, Phase::Running { .. })
    }

    pub fn is_paused(&self) -> bool {
        self.paused
    }

    /// Whether it waits for [`Event::Deserted`].
    pub fn is_clearing(&self) -> bool {
        matches!(self.phase, Phase::Leaving { .. } | Phase::Killing { .. })
    }

    pub fn handle(&mut self, event: Event, now: Moment) -> Vec<Action> {
        match (event, &mut self.phase) {
            (Event::SettingUp, _) => {
                self.setup_due = Some(now + limits::SETUP);
                vec![]
            }
            (Event::Prepared, Phase::Preparing) => {
                self.phase = Phase::CheckedIn;
                vec![Action::CheckIn]
            }
            (Event::Granted(Grant { at: Some(at), .. }), Phase::CheckedIn)
                if at > now + LONGEST_LEAD =>
            {
                self.stop(Outcome::GrantTooLate, GRACE_AFTER_FAILURE, now)
            }
            (Event::Granted(grant), Phase::CheckedIn) => {
                self.phase = Phase::Granted(grant);
                self.on_time(now)
            }
            (Event::Started { processes, failure }, Phase::Starting) => {
                self.ran = processes > 0;
                self.phase = Phase::Running { alive: processes, until: now + self.walltime };
                match failure {
                    Some(outcome) => self.stop(outcome, GRACE_AFTER_FAILURE, now),
                    None if self.paused => vec![Action::SignalDescendants(Signal::SIGSTOP)],
                    None => vec![],
                }
            }
            (Event::Exited { status, .. }, Phase::Running { alive, .. }) if status.success() => {
                *alive = alive.saturating_sub(1);
                if *alive == 0 {
                    self.phase = Phase::Leaving { until: now + DRAIN };
                }
                vec![]
            }
            (Event::Exited { rank, status }, Phase::Running { .. }) => {
                let outcome = self.blame(rank, status);
                self.stop(outcome, GRACE_AFTER_FAILURE, now)
            }
            (Event::Deserted, Phase::Leaving { .. } | Phase::Killing { .. }) => self.flush(now),
            (Event::Printed, Phase::Flushing { until }) => {
                *until = now + DRAIN;
                vec![]
            }
            (Event::Silent, Phase::Flushing { .. }) => self.end(),
            (Event::Silent, _) => {
                self.silent = true;
                vec![]
            }
            (Event::Failed(outcome), _) => {
                // Lost output spoils even a job whose processes have all succeeded.
                self.failure.get_or_insert(outcome.clone());
                self.stop(outcome, GRACE_AFTER_FAILURE, now)
            }
            (Event::Stop, _) => self.stop(Outcome::Stopped, GRACE_WHEN_TOLD, now),
            (Event::Interrupted(detail), _) => self.on_interruption(detail, now),
            (Event::Pause(paused), _) => {
                let changed = std::mem::replace(&mut self.paused, paused) != paused;
                let signal = if paused { Signal::SIGSTOP } else { Signal::SIGCONT };
                Vec::from_iter(
                    (changed && self.is_running()).then_some(Action::SignalDescendants(signal)),
                )
            }
            (Event::Signal(signal), Phase::Running { .. }) => {
                if !self.passed_on.contains(&signal) {
                    self.passed_on.push(signal);
                }
                vec![Action::SignalRanks(signal)]
            }
            (Event::Tick, _) => self.on_time(now),
            _ => vec![],
        }
    }

    fn on_time(&mut self, now: Moment) -> Vec<Action> {
        if self.deadline().is_some_and(|deadline| now < deadline) {
            return vec![];
        }
        match self.phase.clone() {
            // A lapsed hold is placed again, and this would take as long the next time.
            Phase::Preparing if self.setup_due.is_some_and(|due| due <= now) => {
                let most = limits::SETUP;
                let detail = format!("`setup` took over {most}; move long work into the command");
                self.stop(Outcome::CannotStart { detail, code: 1 }, GRACE_AFTER_FAILURE, now)
            }
            Phase::Preparing | Phase::CheckedIn => {
                self.stop(Outcome::HoldLapsed, GRACE_AFTER_FAILURE, now)
            }
            Phase::Granted(grant) if grant.at.is_some_and(|at| now > at + START_TOLERANCE) => {
                self.stop(Outcome::GrantTooLate, GRACE_AFTER_FAILURE, now)
            }
            Phase::Granted(grant) => {
                self.phase = Phase::Starting;
                vec![Action::Start(grant)]
            }
            Phase::Running { .. } => self.stop(Outcome::Walltime, GRACE_WHEN_TOLD, now),
            Phase::Leaving { .. } => self.kill(now, now + KILL_PATIENCE),
            Phase::Killing { until, .. } if now < until => self.kill(now, until),
            Phase::Killing { .. } => self.flush(now),
            Phase::Flushing { .. } => self.end(),
            Phase::Starting | Phase::Ended => vec![],
        }
    }

    fn on_interruption(&mut self, detail: String, now: Moment) -> Vec<Action> {
        // A batch system signals everyone, and a process may well have died of it first.
        self.interrupted |= !self.is_ending()
            || matches!(self.failure, Some(Outcome::Exited { .. } | Outcome::Signalled { .. }));
        self.stop(Outcome::SiteFailure { detail }, GRACE_AFTER_FAILURE, now)
    }

    fn blame(&mut self, rank: u32, status: ExitStatus) -> Outcome {
        let Some(number) = status.signal() else {
            return Outcome::Exited { rank, code: status.code().unwrap_or(1) as u8 };
        };
        // The other sites' MPI ranks cannot wait for a batch system to say why one was killed. Had
        // it been ending the whole job, it would have signalled the agent too.
        let outside: &[Signal] =
            if self.is_mpi { &[Signal::SIGTERM] } else { &[Signal::SIGTERM, Signal::SIGKILL] };
        self.interrupted = outside
            .iter()
            .any(|signal| *signal as i32 == number && !self.passed_on.contains(signal));
        Outcome::Signalled { rank, signal: number as u8 }
    }

    fn is_ending(&self) -> bool {
        self.is_clearing() || matches!(self.phase, Phase::Flushing { .. } | Phase::Ended)
    }

    fn stop(&mut self, outcome: Outcome, grace: Span, now: Moment) -> Vec<Action> {
        if self.is_ending() {
            return vec![];
        }
        let sparing = if let Outcome::Exited { rank, .. } = outcome { Some(rank) } else { None };
        // Walltime ends at all nodes together, so no rank is left waiting for another.
        let is_hurried = self.is_mpi && outcome != Outcome::Walltime;
        let grace = if is_hurried { GRACE_UNDER_MPI } else { grace };
        self.failure = Some(outcome);
        self.phase = Phase::Leaving { until: now + grace };
        vec![Action::Terminate { sparing }]
    }

    fn kill(&mut self, now: Moment, until: Moment) -> Vec<Action> {
        self.phase = Phase::Killing { next: now + KILL_INTERVAL, until };
        vec![Action::Kill]
    }

    fn flush(&mut self, now: Moment) -> Vec<Action> {
        if self.silent || !self.ran {
            return self.end();
        }
        self.phase = Phase::Flushing { until: now + DRAIN };
        vec![]
    }

    fn end(&mut self) -> Vec<Action> {
        self.phase = Phase::Ended;
        let outcome = self.failure.clone().unwrap_or(Outcome::Succeeded);
        vec![Action::End {
            ending: Ending { outcome, ran: self.ran },
            interrupted: self.interrupted,
        }]
    }
}
