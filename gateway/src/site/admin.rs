//! What the site's admins order: drains, and holds and cancellations of anybody's parts.

use std::collections::HashMap;

use downbeat_api::ApiError;
use downbeat_api::admin::{Filter, JobAction, ListedJob};
use downbeat_coalloc::part::Event;
use downbeat_conductor::change_drains;
use downbeat_identity::same_subject;
use downbeat_schemas::link::{Purpose, Report};
use downbeat_schemas::{Drain, JobId, JobState, Moment, Outcome, PlacementId, Subject, limits};
use downbeat_store::{Change, Record, Store, StoreError};
use serde::{Deserialize, Serialize};

use super::{PartRecord, Site};

const DRAINS_TOPIC: &str = "drains";
const RULINGS_TOPIC: &str = "rulings";

pub(super) type JobKey = (Subject, JobId);

/// It also meets the parts of the job that come later: other attempts, steps and allocations.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Ruling {
    action: JobAction,
    at: Moment,
}

pub(super) async fn load_drains(store: &Store) -> Result<Vec<Drain>, StoreError> {
    Ok(store.notes(DRAINS_TOPIC).await?.pop().unwrap_or_default())
}

pub(super) async fn load_rulings(store: &Store) -> Result<HashMap<JobKey, Ruling>, StoreError> {
    let stored: Vec<(JobKey, Ruling)> = store.notes(RULINGS_TOPIC).await?;
    Ok(stored.into_iter().collect())
}

impl PartRecord {
    pub(super) fn job(&self) -> JobKey {
        (self.key.owner.clone(), self.key.job.clone())
    }
}

impl Site {
    fn records(&self) -> impl Iterator<Item = &PartRecord> {
        self.parts.values().map(|entry| &entry.record).filter(|it| it.part.ending().is_none())
    }

    fn select(&self, is_meant: impl Fn(&PartRecord) -> bool) -> Vec<PlacementId> {
        self.records().filter(|it| is_meant(it)).map(|it| it.id.clone()).collect()
    }

    pub(super) fn states(&self) -> impl Iterator<Item = JobState> {
        self.records().map(|record| record.part.state())
    }

    pub(super) fn drain(&mut self, change: Drain, is_on: bool) -> Result<(), ApiError> {
        let (mut drains, capacity) = (self.load.drains().to_vec(), self.load.capacity().ok());
        let queues = capacity.map(|it| it.queues.iter().map(|queue| queue.name.as_str()).collect());
        change_drains(&mut drains, change, is_on, queues)?;
        let record = Record::of(&drains).map_err(unstorable)?;
        self.round.changes.push(Change::Note { topic: DRAINS_TOPIC, name: String::new(), record });
        self.load.set_drains(drains);
        for id in self.select(|it| it.part.wants_turn()) {
            self.step(&id, Event::Tick);
            self.say_why_it_waits(&id);
        }
        Ok(())
    }

    /// Tells a part's conductor of a hold or a drain that keeps it back, or that none does now.
    pub(super) fn say_why_it_waits(&mut self, id: &PlacementId) {
        let Some(record) = self.parts.get(id).map(|entry| &entry.record) else { return };
        let note = match self.load.drain_of(record) {
            _ if record.is_held => Some("held by the site's admin".into()),
            Some(Drain { reason, .. }) if record.part.wants_turn() => Some(
                Drain { queue: None, reason: reason.clone() }.describe(&self.around.config.name),
            ),
            _ => None,
        };
        if record.part.window().is_none() {
            let report = Report::Queued { batch_id: record.batch_id.clone(), estimate: None, note };
            let level = self.around.config.disclosure_to(&record.conductor, &record.groups);
            let report = super::disclosure::screen_report(report, level);
            self.round.loose_reports.push((record.conductor.clone(), id.clone(), report));
        }
    }

    /// For a placement that has just arrived: whether it is to be held.
    pub(super) fn meet_orders(
        &self,
        job: &JobKey,
        purpose: &Purpose,
        queue: &str,
    ) -> Result<bool, Outcome> {
        let refused = |detail: &str| Err(Outcome::Refused { detail: detail.into() });
        let is_drained = self.load.drains().iter().any(|drain| drain.covers(Some(queue)));
        match (self.rulings.get(job).map(|it| it.action), purpose) {
            (Some(JobAction::Cancel), _) => refused("the site's admin has cancelled this job"),
            (_, Purpose::Reserve(_)) if is_drained => refused("the site is drained"),
            (Some(_), Purpose::Reserve(_)) => refused("the site's admin holds this job"),
            (ruling, _) => Ok(ruling.is_some()),
        }
    }

    pub(super) fn list_parts(&self, filter: &Filter) -> Vec<ListedJob> {
        let passes = |it: &&PartRecord| {
            filter.passes(Some(&it.key.owner), Some(&it.key.job), it.batch_id.as_deref())
        };
        let mut records: Vec<_> = self.records().filter(passes).collect();
        records.sort_unstable_by_key(|it| it.arrived);
        let row = |it: &PartRecord| ListedJob {
            id: it.key.job.clone(),
            owner: it.key.owner.clone(),
            state: it.part.state(),
            name: Some(it.key.step.as_ref().map_or(it.key.subjob.to_string(), ToString::to_string)),
            cores: it.needs.total_cores(),
            since: it.arrived,
            sites: vec![],
            broker: Some(it.conductor.clone()).filter(|it| it != self.around.gate.subject()),
            account: it.account.clone(),
            batch_id: it.batch_id.clone(),
        };
        records.into_iter().take(filter.most()).map(row).collect()
    }

    pub(super) fn jobs_named(&self, prefix: &str) -> Vec<JobKey> {
        let held = self.rulings.iter().filter(|(_, it)| it.action == JobAction::Hold);
        let named = self.records().filter(|it| it.key.job.as_str().starts_with(prefix));
        let held =
            held.map(|(job, _)| job.clone()).filter(|(_, id)| id.as_str().starts_with(prefix));
        named.map(PartRecord::job).chain(held).collect()
    }

    pub(super) fn rule(&mut self, job: JobKey, action: JobAction) -> Result<(), ApiError> {
        let is_its = |it: &PartRecord| it.key.job == job.1 && it.key.owner == job.0;
        let can_wait = |it: &PartRecord| !it.part.is_allocated() && it.part.window().is_none();
        let is_held = self.rulings.get(&job).is_some_and(|it| it.action == JobAction::Hold);
        let has_more =
            self.records().any(|it| is_its(it) && (it.array.is_some() || it.key.step.is_some()));
        let ids = self.select(|it| match action {
            JobAction::Hold => is_its(it) && can_wait(it),
            JobAction::Release => is_its(it) && it.is_held,
            JobAction::Cancel => is_its(it),
        });
        match action {
            JobAction::Hold if ids.is_empty() && !has_more && !is_held => {
                let why = "the job has its cores here already, so it can only be cancelled";
                return Err(ApiError::Conflict(why.into()));
            }
            JobAction::Release if !is_held => {
                return Err(ApiError::Conflict("this site's admins do not hold the job".into()));
            }
            _ => self.store_ruling(job, action).map_err(unstorable)?,
        }
        for id in &ids {
            match action {
                JobAction::Cancel => self.step(id, Event::Stop(Outcome::CancelledBySite)),
                _ => self.hold(id, action == JobAction::Hold),
            }
        }
        Ok(())
    }

    pub(super) fn hold(&mut self, id: &PlacementId, is_held: bool) {
        let Some(record) = self.parts.get_mut(id).map(|entry| &mut entry.record) else { return };
        record.is_held = is_held;
        let has_cores = record.part.is_allocated();
        self.step(id, Event::Pause(is_held));
        // Where the batch system could not hold it, its check-in was kept back.
        if has_cores { self.step(id, Event::Confirm) } else { self.say_why_it_waits(id) }
    }

    fn store_ruling(&mut self, job: JobKey, action: JobAction) -> Result<(), StoreError> {
        let (ruling, name) =
            (Ruling { action, at: Moment::now() }, |job: &JobKey| format!("{} {}", job.1, job.0));
        if action != JobAction::Release {
            let record = Record::of(&(&job, ruling))?;
            self.round.changes.push(Change::Note {
                topic: RULINGS_TOPIC,
                name: name(&job),
                record,
            });
        }
        self.rulings.insert(job, ruling);
        let is_over = |_: &JobKey, it: &mut Ruling| {
            it.action == JobAction::Release || ruling.at - it.at > limits::WALLTIME
        };
        let over = self.rulings.extract_if(is_over);
        let removed =
            over.map(|(job, _)| Change::NoteRemoved { topic: RULINGS_TOPIC, name: name(&job) });
        self.round.changes.extend(removed);
        Ok(())
    }

    /// `subject` may be a user's or a broker's.
    pub(super) fn expel(&mut self, subject: &Subject, all: bool) -> Vec<JobId> {
        let ids = self.select(|it| {
            (all || !it.part.is_granted())
                && [&it.key.owner, &it.conductor].iter().any(|it| same_subject(it, subject))
        });
        ids.iter().for_each(|id| self.step(id, Event::Stop(Outcome::CancelledBySite)));
        ids.iter().filter_map(|id| Some(self.parts.get(id)?.record.key.job.clone())).collect()
    }
}

fn unstorable(error: StoreError) -> ApiError {
    ApiError::Unknown(error.to_string())
}
