//! What is said of a site, when asked why a job is where it is.

use std::fmt;

use downbeat_schemas::{Moment, Span};
use serde::{Deserialize, Serialize};

/// How one site looks for one part.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Possible {
        wait: Span,
        transfer: Span,
        run: Span,
    },
    TooSmall {
        cores: u32,
    },
    Unreachable,
    /// With no end while one job is probing it.
    Paused {
        until: Option<Moment>,
    },
    FailsThisUser,
    Refusing,
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Possible { wait, transfer, run } => {
                write!(f, "done in {} (wait {}", (wait + transfer + run).rough(), wait.rough())?;
                if transfer > Span::ZERO {
                    write!(f, ", inputs {}", transfer.rough())?;
                }
                write!(f, ", run {})", run.rough())
            }
            Self::TooSmall { cores } => write!(f, "gives us only {cores} cores"),
            Self::Unreachable => write!(f, "cannot be reached"),
            Self::Paused { until: Some(until) } => {
                write!(f, "paused until {:.0}, as jobs fail at once there", until.timestamp())
            }
            Self::Paused { until: None } => write!(f, "paused while one job probes it"),
            Self::FailsThisUser => write!(f, "this user's last jobs failed at once there"),
            Self::Refusing => write!(f, "has just refused one of this user's jobs"),
        }
    }
}
