//! Why a job is where it is, as data and in words.

use std::fmt;

use downbeat_schemas::{SiteName, Span};
use serde::{Deserialize, Serialize};

use crate::record::Phase;
use crate::verdict::Verdict;
use crate::{Forecast, Policy};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Explanation {
    pub queue: String,
    pub policy: Policy,
    pub reason: Reason,
    /// At speed 1.
    pub predicted_run: Span,
    pub forecast: Option<Forecast>,
    /// How often it was moved from one site's queue to another site.
    pub moves: u32,
    pub parts: Vec<PartExplanation>,
}

/// Why a job waits, if it does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reason {
    /// In a dry run: nothing stands in its way.
    Ready,
    UserLimit,
    GroupLimit,
    NoUsableSite,
    /// `ahead` is about how many waiting jobs would go first.
    NoFreeCores {
        ahead: u64,
    },
    CoresKept {
        ahead: u64,
    },
    InSiteQueue,
    Started,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stage {
    /// Held by the planner.
    Waiting,
    /// In a site's own queue.
    Queued,
    Running,
    Over,
}

impl Stage {
    pub(crate) fn of(phase: Phase) -> Self {
        match phase {
            Phase::Waiting => Self::Waiting,
            Phase::Queued(_) => Self::Queued,
            Phase::Running(_) => Self::Running,
            Phase::Over => Self::Over,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PartExplanation {
    pub width: u32,
    pub stage: Stage,
    pub site: Option<SiteName>,
    /// Where a waiting part would go, as things stand.
    pub favourite: Option<SiteName>,
    /// The candidates, soonest finish first: as they look now or, once the part is placed, those
    /// that were tried as they looked then. Empty for a placed part that had no choice.
    pub sites: Vec<(SiteName, Verdict)>,
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (text, ahead) = match *self {
            Self::Ready => ("nothing stands in its way", 0),
            Self::UserLimit => ("waiting, as its owner is at the queue's limit", 0),
            Self::GroupLimit => ("waiting, as its owner's group is at the queue's limit", 0),
            Self::NoUsableSite => ("waiting for a site that it can use", 0),
            Self::NoFreeCores { ahead } => ("waiting for free cores", ahead),
            Self::CoresKept { ahead } => ("waiting, as the free cores are kept for others", ahead),
            Self::InSiteQueue => ("waiting in a site's own queue", 0),
            Self::Started => ("it has its cores", 0),
        };
        match ahead {
            0 => write!(f, "{text}"),
            1 => write!(f, "{text}, behind 1 job"),
            _ => write!(f, "{text}, behind about {ahead} jobs"),
        }
    }
}
