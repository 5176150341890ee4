//! Holds each user to their share of the server's memory and disk.

use std::collections::HashMap;
use std::io::{self, Write};
use std::sync::Arc;

use downbeat_api::ApiError;
use downbeat_coalloc::job::Job;
use downbeat_schemas::{Control, Description, Moment, Output, Size, Subject, Ticket};
use downbeat_store::{Store, StoreError, weigh_output};

use super::Desk;
use crate::{Holdings, Settings};

const TOPIC: &str = "stored";
/// What a job may still print once its owner's room is gone, since another may be to blame.
const GRACE: u64 = 1 << 20;
/// What a piece of text takes in memory, beside its letters.
const STRING: u64 = 48;
/// What any job takes, with its place in the line.
const RECORD: u64 = 1500;

pub(crate) struct Quotas {
    pub stored: Arc<Holdings>,
    most_unfinished: Size,
    unfinished: HashMap<Subject, u64>,
    /// How much of their grace jobs have used.
    overdrafts: HashMap<Ticket, u64>,
}

impl Quotas {
    pub async fn load(store: &Store, settings: &Settings) -> Result<Self, StoreError> {
        let Settings { quota, state, .. } = settings;
        Ok(Self {
            stored: Holdings::open(store, TOPIC, quota.stored, state.clone()).await?,
            most_unfinished: quota.unfinished,
            unfinished: HashMap::new(),
            overdrafts: HashMap::new(),
        })
    }

    /// Counts a job's memory, and says how much that is.
    pub fn take(&mut self, job: &Job, outline: &Description) -> u32 {
        let (owner, mut scales) = (&job.owner, Scales(RECORD));
        let _ = serde_json::to_writer(&mut scales, &(job.name(), job.labels(), outline));
        let weight = u32::try_from(scales.0).unwrap_or(u32::MAX);
        *self.unfinished.entry(owner.clone()).or_default() += u64::from(weight);
        weight
    }

    pub fn give_back(&mut self, owner: &Subject, ticket: &Ticket, weight: u32) {
        self.overdrafts.remove(ticket);
        let Some(sum) = self.unfinished.get_mut(owner) else { return };
        *sum = sum.saturating_sub(weight.into());
        if *sum == 0 {
            self.unfinished.remove(owner);
        }
    }
}

/// Judges the memory of a value by its JSON.
struct Scales(u64);

impl Write for Scales {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0 += if bytes == b"\"" { STRING / 2 } else { bytes.len() as u64 };
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Desk {
    /// Asked before anything new of the owner's is taken.
    pub(super) fn check_quotas(&mut self, owner: &Subject) -> Result<(), ApiError> {
        self.check_stored(owner)?;
        let Quotas { most_unfinished: most, unfinished, .. } = &self.quotas;
        if unfinished.get(owner).is_some_and(|sum| *sum >= most.bytes()) {
            return Err(ApiError::Forbidden(format!(
                "your unfinished jobs take all of the {most} of memory that `quota.unfinished` \
                 gives you here; wait for some to end, or use an array"
            )));
        }
        Ok(())
    }

    pub(super) fn check_stored(&mut self, owner: &Subject) -> Result<(), ApiError> {
        self.weigh_changes();
        let Some(ceiling) = self.quotas.stored.reached_by(owner) else { return Ok(()) };
        Err(ApiError::Forbidden(format!(
            "your jobs and what they printed take all of {ceiling} here; make room with \
             `downbeat logs --discard ID`, or ask an admin about `quota.stored`"
        )))
    }

    /// If there is no room for it, the job fails, so that no log with a gap passes for a whole one.
    pub(super) fn has_room_for(&mut self, root: &Ticket, output: &Output) -> bool {
        self.weigh_changes();
        let Some(job) = self.jobs.get_mut(root).map(|it| &mut it.record.job) else { return false };
        if job.is_cut_off() {
            return false;
        }
        let (used, ceiling) = self.quotas.stored.of(&job.owner);
        let Some(excess) = used.checked_sub(ceiling.bytes()) else { return true };
        let overdraft = self.quotas.overdrafts.entry(root.clone()).or_default();
        *overdraft += weigh_output(output);
        if job.has_ended()
            || (*overdraft <= GRACE && excess <= (ceiling.bytes() / 10).max(4 * GRACE))
        {
            return true;
        }
        let before = job.state();
        let actions = job.cut_off(Moment::now());
        self.note_change(root, before);
        self.changed(root, actions);
        self.control_children(root, Control::Cancel);
        false
    }

    /// Charges the owners for what the round has added since the last call.
    pub(super) fn weigh_changes(&mut self) {
        let round = &mut self.round;
        let new = round.changes.iter().skip(round.weighed).filter_map(|change| {
            let (ticket, weight) = change.weight()?;
            self.quotas.stored.add(&self.jobs.get(ticket)?.record.job.owner, weight)
        });
        let notes: Vec<_> = new.collect();
        round.changes.extend(notes);
        round.weighed = round.changes.len();
    }
}
