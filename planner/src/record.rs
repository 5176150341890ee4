//! What the planner keeps of each job.

use std::sync::Arc;

use downbeat_schemas::{Moment, Span};
use smallvec::SmallVec;

use crate::choices::{Choice, Choices, SHORTLIST};
use crate::index::SiteIndex;
use crate::learn::{Estimate, Evidence, Omens, Shape};
use crate::queues::Account;
use crate::site::{Basis, FEW, Site, SiteSet};
use crate::verdict::Verdict;
use crate::{Policy, seconds};

/// A waiting job is planned as this part of its mean run time. Most jobs are shorter than the mean,
/// and a gap left empty costs more than a small overrun.
const OPTIMISM: f64 = 0.75;

/// A place in line: the submit time, earlier by what priority is worth, then the order of arrival.
pub type Rank = (Moment, u64);

#[derive(Clone, Debug)]
pub struct Record {
    pub shape: Shape,
    pub group: Option<usize>,
    pub account: Account,
    /// The cores that count against the account's limits.
    pub charged: u32,
    pub policy: Policy,
    pub priority: i32,
    pub least_loaded: bool,
    pub rank: Rank,
    pub parts: SmallVec<[PartRecord; 1]>,
    pub estimate: Estimate,
    /// Where the last plan had it, if it was in one.
    pub planned: Option<Moment>,
    /// What `conservative` has promised, and the promise's serial number.
    pub booking: Option<(Slot, u64)>,
    /// While it is queued at sites: when it may next move.
    pub movable: Option<Moment>,
    pub moves: u32,
    /// It has several parts, all placed and not all started.
    pub assembling: bool,
    /// What its first forecast and its last prediction rested on, to learn from the outcome.
    pub omens: Option<Box<Omens>>,
    pub evidence: Evidence,
}

#[derive(Clone, Debug)]
pub struct PartRecord {
    pub width: u32,
    /// Shared among jobs, since most have the same.
    pub choices: Arc<Choices>,
    pub phase: Phase,
    /// How the sites that were tried looked when the part was placed, unless the job had only one.
    pub verdicts: Vec<(SiteIndex, Verdict)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    Waiting,
    Queued(SiteIndex),
    Running(SiteIndex),
    Over,
}

impl Phase {
    pub fn site(self) -> Option<SiteIndex> {
        match self {
            Self::Queued(site) | Self::Running(site) => Some(site),
            Self::Waiting | Self::Over => None,
        }
    }
}

/// A time and a site for each part of a job.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Slot {
    /// When the cores are free, as far as can be seen.
    pub start: Moment,
    /// When the job is likely to get them, given the sites' own queues.
    pub expected: Moment,
    pub seats: SmallVec<[Seat; 1]>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Seat {
    pub site: SiteIndex,
    pub width: u32,
    pub length: Span,
}

impl Record {
    pub fn is_waiting(&self) -> bool {
        self.parts[0].phase == Phase::Waiting
    }

    pub fn has_started(&self) -> bool {
        self.parts.iter().all(|part| matches!(part.phase, Phase::Running(_) | Phase::Over))
    }

    pub fn choices(&self) -> impl Iterator<Item = &Choice> {
        self.parts.iter().flat_map(|part| part.choices.iter())
    }

    pub fn reach(&self) -> SiteSet {
        self.parts.iter().fold(SiteSet::default(), |all, part| all.and(part.choices.sites))
    }

    /// Whether only the best of its sites are tried. No ranking says which are best for several
    /// parts together, or emptiest.
    pub fn has_shortlist(&self) -> bool {
        matches!(&self.parts[..], [part] if part.choices.len() > FEW) && !self.least_loaded
    }

    /// The number of sites that one look for a slot visits.
    pub fn effort(&self) -> usize {
        let all = self.parts.iter().map(|part| part.choices.len());
        if self.has_shortlist() { SHORTLIST } else { all.sum() }
    }

    /// How long to book cores for. Other schedulers go by limits, so at their sites we do too.
    pub fn length_at(&self, site: &Site, choice: &Choice, basis: Basis) -> Span {
        let limit = self.shape.limit;
        let predicts = site.predicts(basis);
        choice.delay
            + if predicts {
                site.run_time(seconds(self.estimate.run.secs_f64() * OPTIMISM), limit)
            } else {
                limit
            }
    }

    /// Predicted core-seconds.
    pub fn work(&self) -> f64 {
        f64::from(self.shape.cores) * self.estimate.run.secs_f64()
    }
}

impl PartRecord {
    pub fn choice(&self, site: SiteIndex) -> Choice {
        let listed = self.choices.place_of(site).map(|place| self.choices[place]);
        listed.unwrap_or(Choice { site, delay: Span::ZERO })
    }
}
