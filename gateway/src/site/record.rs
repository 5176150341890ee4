//! A part as it is stored.

use std::sync::Arc;

use downbeat_coalloc::part::Part;
use downbeat_coalloc::share;
use downbeat_schemas::agent::Secret;
use downbeat_schemas::array::{Lease, Tally};
use downbeat_schemas::batch::{BatchJob, Slots, Tag};
use downbeat_schemas::link::Share;
use downbeat_schemas::{Mandate, Moment, Needs, PlacementId, Subject};
use downbeat_store::AttemptKey;
use serde::{Deserialize, Serialize};

use crate::Config;
use crate::worker::{Booking, PartName};

/// What is stored of a part.
#[derive(Serialize, Deserialize)]
pub(super) struct PartRecord {
    pub id: PlacementId,
    pub conductor: Subject,
    pub key: AttemptKey,
    pub revision: u32,
    pub account: Option<String>,
    pub groups: Vec<String>,
    pub arrived: Moment,
    pub share: Share,
    /// Its job declares ports.
    pub has_ports: bool,
    pub array: Option<Box<Extent>>,
    pub is_interactive: bool,
    /// What it is charged to.
    pub project: Option<String>,
    pub needs: Arc<Needs>,
    pub booking: Arc<Booking>,
    pub secret: Secret,
    /// When `fork` gave it cores, and which.
    pub slots: Option<Box<(Moment, Slots)>>,
    /// The part forgets it when it is over, and the audit log still needs it.
    pub batch_id: Option<String>,
    /// By an admin of the site.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_held: bool,
    /// As they were reported, for a conductor that has forgotten.
    pub results: Option<Box<downbeat_schemas::files::Results>>,
    pub part: Part,
}

impl PartRecord {
    /// The account whose worker acts for it.
    pub fn caller(&self, config: &Config) -> Option<String> {
        match self.part.window() {
            Some(_) => config.reserver_for(self.account.as_ref()),
            None => self.account.clone(),
        }
    }

    /// Parts come in floods that are much alike.
    pub fn share_memory_with(&mut self, other: &Self) {
        share(&mut self.conductor, &other.conductor);
        share(&mut self.key.owner, &other.key.owner);
        share(&mut self.key.subjob, &other.key.subjob);
        share(&mut self.share.subjob, &other.key.subjob);
        share(&mut self.needs, &other.needs);
        share(&mut self.booking, &other.booking);
    }

    pub fn holds_cores(&self) -> bool {
        self.part.is_allocated() || (self.slots.is_some() && self.part.holds_turn())
    }

    pub fn name(&self) -> PartName {
        PartName {
            job: self.key.job.clone(),
            subjob: self.key.subjob.clone(),
            placement: self.id.clone(),
        }
    }

    pub fn batch_job(&self) -> Option<BatchJob> {
        let id = self.part.batch_id()?.clone();
        Some(BatchJob { tag: Tag::new(self.id.clone()), id, since: self.arrived })
    }
}

/// What the owner of an array signed.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Extent {
    tasks: u32,
    attempts: u32,
}

impl Extent {
    pub fn of(mandate: &Mandate) -> Option<Self> {
        let tasks = mandate.description.array.as_ref()?.tasks();
        Some(Self { tasks, attempts: mandate.attempts() })
    }

    pub fn covers(self, lease: &Lease) -> bool {
        lease.tasks.end() <= self.tasks
            && (1..=self.attempts).contains(&lease.attempt)
            && lease.tasks.runs().count() <= Tally::MOST_RUNS
    }
}
