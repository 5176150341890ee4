//! The end of a round: store, then act.

use std::collections::{HashMap, HashSet};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use downbeat_api::admin::AuditEntry;
use downbeat_coalloc::part::Action;
use downbeat_schemas::agent::ToAgent;
use downbeat_schemas::array::Tasks;
use downbeat_schemas::link::{Event, Report};
use downbeat_schemas::{Moment, PlacementId, Subject};
use downbeat_store::{AttemptKey, Change, PartRow, Record, StoreError, weigh_output};

use super::Site;
use super::disclosure::screen_report;

/// All that has happened since the last commit.
#[derive(Default)]
pub(super) struct Round {
    pub changed: HashSet<PlacementId>,
    pub changed_followers: HashSet<Subject>,
    pub changes: Vec<Change>,
    pub audit: Vec<AuditEntry>,
    pub replies: Vec<Box<dyn FnOnce() + Send + Sync>>,
    pub actions: Vec<(PlacementId, Action)>,
    /// Answers about placements that have no part here.
    pub loose_reports: Vec<(Subject, PlacementId, Report)>,
    /// Attempts that were used up in this round, which the store does not know yet.
    pub started: HashSet<AttemptKey>,
    /// The same for arrays' tasks.
    pub leased: HashMap<AttemptKey, Tasks>,
}

pub(super) fn hash(record: &Record) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(record)
}

impl Site {
    pub(super) async fn commit(&mut self) -> Result<(), StoreError> {
        let mut round = std::mem::take(&mut self.round);
        self.remember_results(&round);
        self.store_parts(&mut round)?;
        self.store_unused_tasks(&mut round);
        super::recount::remember_tasks(&mut round)?;
        self.bill_ended_parts(&mut round);
        self.store_reports(&mut round)?;
        self.around.oversight.audit.write(&round.audit);
        self.around.store.insist(&round.changes).await?;
        round.replies.into_iter().for_each(|reply| reply());
        for (id, action) in round.actions {
            self.act(&id, action);
        }
        for (conductor, follower) in &mut self.followers {
            let view = || self.load.view(&self.around.config, conductor, &[]).ok();
            follower.publish(self.load.version_for(conductor), view);
        }
        for id in round.changed {
            if self.parts.get(&id).is_some_and(|entry| entry.record.part.is_settled()) {
                self.parts.remove(&id);
                self.around.backlog.forget(&id);
            }
        }
        Ok(())
    }

    fn store_parts(&mut self, round: &mut Round) -> Result<(), StoreError> {
        for id in &round.changed {
            let Some(entry) = self.parts.get_mut(id) else { continue };
            let record = Record::of(&entry.record)?;
            let hash = hash(&record);
            if std::mem::replace(&mut entry.stored_hash, hash) != hash {
                let part = &entry.record.part;
                round.changes.push(Change::Part(PartRow {
                    placement: id.clone(),
                    key: entry.record.key.clone(),
                    revision: entry.record.revision,
                    used: part.is_used(),
                    settled: part.is_settled(),
                    record,
                }));
            }
        }
        Ok(())
    }

    fn store_reports(&mut self, round: &mut Round) -> Result<(), StoreError> {
        let now = Moment::now();
        let is_report = |(_, action): &mut (_, Action)| matches!(action, Action::Report { .. });
        let of_parts = round.actions.extract_if(.., is_report).filter_map(|(id, action)| {
            let (record, Action::Report { at, report }) = (&self.parts.get(&id)?.record, action)
            else {
                return None;
            };
            let (job, subjob) = (&record.key.job, &record.key.subjob);
            match &report {
                Report::Queued { batch_id: Some(batch_id), note, .. } => {
                    tracing::info!(%job, %subjob, batch_id, note, "queued")
                }
                Report::CheckedIn { .. } if record.is_held => return None,
                Report::Started => round.audit.push(record.audit("started", None)),
                Report::Ended(ending) => {
                    round.audit.push(record.audit("ended", Some(ending.outcome.to_string())));
                    tracing::info!(%job, %subjob, outcome = ending.outcome.to_string(), "ended")
                }
                _ => {}
            }
            let mut report = screen_report(
                report,
                self.around.config.disclosure_to(&record.conductor, &record.groups),
            );
            if let Report::CheckedIn { relay, .. } = &mut report {
                *relay = record.has_ports.then(|| self.around.url.to_string());
            }
            Some((record.conductor.clone(), id, at, report))
        });
        let loose = round
            .loose_reports
            .drain(..)
            .map(|(conductor, id, report)| (conductor, id, now, report));
        for (conductor, placement, at, report) in of_parts.chain(loose) {
            let Some(follower) = self.followers.get_mut(&conductor) else { continue };
            let sequence = follower.next_sequence();
            if let (Report::Output(output), Some(entry)) = (&report, self.parts.get(&placement)) {
                self.around.backlog.add(&entry.record, sequence, weigh_output(output));
            }
            let event = Record::of(&Event { sequence, placement, at, report })?;
            round.changed_followers.insert(conductor.clone());
            round.changes.push(Change::Report { conductor, sequence, event });
        }
        for conductor in &round.changed_followers {
            if let Some(follower) = self.followers.get_mut(conductor) {
                round.changes.extend(follower.changes()?);
            }
        }
        Ok(())
    }

    fn act(&mut self, id: &PlacementId, action: Action) {
        let Some(entry) = self.parts.get(id) else { return };
        match action {
            Action::Call(call) => self.start_call(id, call),
            Action::Chore(chore) => self.start_chore(id, chore),
            Action::PollSoon => {
                self.pollers.entry(entry.record.account.clone()).or_default().hurry()
            }
            Action::Tell { node, message } => {
                let is_last = message == ToAgent::Dismissed;
                entry
                    .agents
                    .get(&node)
                    .into_iter()
                    .for_each(|agent| agent.sender.send(message.clone()));
                if is_last {
                    self.parts
                        .entry(id.clone())
                        .and_modify(|entry| drop(entry.agents.remove(&node)));
                }
            }
            Action::Report { .. } | Action::Attempted(_) | Action::Unused { .. } => {}
        }
    }
}
