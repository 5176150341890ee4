//! How a part ends, in the same words on every batch system.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{Moment, PlacementId, Signal, Span, limits};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    /// Every process exited with 0.
    Succeeded,
    Exited {
        rank: u32,
        code: u8,
    },
    Signalled {
        rank: u32,
        signal: u8,
    },
    Walltime,
    CpuTime {
        limit: Span,
    },
    /// Its terminal's user was not heard from for too long.
    Abandoned,
    OutOfMemory,
    TooMuchOutput,
    /// An input could not be brought. `producer` is the part that made it, if its outputs are gone
    /// or out of reach.
    InputFailed {
        detail: String,
        producer: Option<PlacementId>,
    },
    /// The processes succeeded, but an output is missing or could not be delivered.
    OutputFailed {
        detail: String,
    },
    CancelledBySite,
    Preempted,
    NodeFailure {
        detail: String,
    },
    /// The site's own machinery failed; the job may fare better elsewhere.
    SiteFailure {
        detail: String,
    },
    /// The program, its directory or its set-up is at fault. `code` is what a shell would give.
    CannotStart {
        detail: String,
        code: u8,
    },
    /// The site, or its batch system, will not take this job from this user.
    Refused {
        detail: String,
    },
    /// A reservation's window is taken. `earliest` is the site's counter-offer.
    Busy {
        earliest: Option<Moment>,
    },
    /// The signature ran out before the site admitted the job.
    SignatureLapsed,
    /// The part let its cores go, because no grant came in time.
    HoldLapsed,
    /// The grant came after its instant, so the part did not start.
    GrantTooLate,
    /// Its conductor asked for that.
    Stopped,
    /// No evidence survives.
    Lost {
        detail: String,
    },
}

/// An outcome, and whether it used up an attempt.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ending {
    pub outcome: Outcome,
    /// False only if it is certain that no process was started.
    pub ran: bool,
}

impl Outcome {
    /// The status that a shell would report, where the program itself decided it.
    pub fn exit_code(&self) -> Option<u8> {
        match self {
            Self::Succeeded => Some(0),
            Self::Exited { code, .. } | Self::CannotStart { code, .. } => Some(*code),
            Self::Signalled { signal, .. } => Some(signal.saturating_add(128)),
            _ => None,
        }
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Succeeded => write!(f, "succeeded"),
            Self::Exited { rank, code } => write!(f, "rank {rank} exited with code {code}"),
            Self::Signalled { rank, signal } => match Signal::from_number(*signal) {
                Some(name) => write!(f, "rank {rank} was killed by signal {signal} ({name})"),
                None => write!(f, "rank {rank} was killed by signal {signal}"),
            },
            Self::Walltime => write!(f, "walltime exceeded"),
            Self::CpuTime { limit } => write!(f, "CPU time exceeded: `cpu_time` is {limit}"),
            Self::Abandoned => write!(f, "abandoned: nobody was connected to its terminal"),
            Self::OutOfMemory => write!(f, "out of memory"),
            Self::TooMuchOutput => {
                write!(f, "printed more than {}; write large results to a file", limits::OUTPUT)
            }
            Self::InputFailed { detail, .. } | Self::OutputFailed { detail } => f.write_str(detail),
            Self::CancelledBySite => write!(f, "cancelled by the site's operator"),
            Self::Preempted => write!(f, "preempted by another job"),
            Self::NodeFailure { detail } => write!(f, "node failure: {detail}"),
            Self::SiteFailure { detail } => write!(f, "the site failed to run it: {detail}"),
            Self::CannotStart { detail, .. } => write!(f, "cannot start: {detail}"),
            Self::Refused { detail } => write!(f, "refused: {detail}"),
            Self::Busy { .. } => write!(f, "its cores are taken at that time"),
            Self::SignatureLapsed => write!(f, "the signature has expired; run `downbeat renew`"),
            Self::HoldLapsed => write!(f, "gave its cores back while waiting for the start"),
            Self::GrantTooLate => write!(f, "heard of the start too late to join it"),
            Self::Stopped => write!(f, "stopped"),
            Self::Lost { detail } => write!(f, "lost: {detail}"),
        }
    }
}
