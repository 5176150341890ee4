//! The end of a round: store, then act.

use std::collections::{HashMap, HashSet};

use downbeat_api::admin::AuditEntry;
use downbeat_coalloc::job::{Action, Order};
use downbeat_schemas::link::{Instruction, Placement, Purpose, ToSite, Window};
use downbeat_schemas::{Envelope, Moment, SiteName, Ticket};
use downbeat_store::{Change, JobRow, Record, StoreError};

use super::{CURSORS_TOPIC, Desk, SITES_TOPIC};

pub(crate) type Continuation = Box<dyn FnOnce(&mut Desk) + Send + Sync>;

/// All that has happened since the last commit.
#[derive(Default)]
pub(super) struct Round {
    pub changed_jobs: HashSet<Ticket>,
    pub changed_sites: HashSet<SiteName>,
    /// Those whose cursors have moved.
    pub heard_sites: HashSet<SiteName>,
    pub changes: Vec<Change>,
    /// So many of `changes` have been charged to their owners.
    pub weighed: usize,
    pub audit: Vec<AuditEntry>,
    pub actions: Vec<Action>,
    /// By revision. Envelopes are large, so older ones are read back when they are needed.
    pub envelopes: HashMap<(Ticket, u32), Envelope>,
    continuations: Vec<Continuation>,
}

impl Desk {
    pub(crate) fn after_commit(&mut self, then: impl FnOnce(&mut Self) + Send + Sync + 'static) {
        self.round.continuations.push(Box::new(then));
    }

    pub(super) async fn envelope(
        &self,
        ticket: &Ticket,
        revision: u32,
    ) -> Result<Option<Envelope>, StoreError> {
        match self.round.envelopes.get(&(ticket.clone(), revision)) {
            Some(envelope) => Ok(Some(envelope.clone())),
            None => self.store.envelope(ticket, revision).await,
        }
    }

    pub(super) async fn commit(&mut self) -> Result<(), StoreError> {
        self.write_letters()?;
        self.weigh_changes();
        let changes = self.changes()?;
        self.oversight.audit.write(&self.round.audit);
        let began = Moment::now();
        self.store.insist(&changes).await?;
        if !changes.is_empty() {
            self.tallies.commits.observe(Moment::now() - began);
        }
        for action in std::mem::take(&mut self.round.actions) {
            self.send(action).await?;
        }
        let round = std::mem::take(&mut self.round);
        for site in round.heard_sites.iter().filter_map(|name| self.sites.get(name)) {
            if let (Ok(link), Some(cursor)) = (&site.link, &site.cursor) {
                link.sender.send(ToSite::Acknowledge { sequence: cursor.sequence });
            }
        }
        round.continuations.into_iter().for_each(|then| then(self));
        round.changed_jobs.iter().for_each(|ticket| self.publish(ticket));
        Ok(())
    }

    fn changes(&mut self) -> Result<Vec<Change>, StoreError> {
        let mut changes = std::mem::take(&mut self.round.changes);
        changes.extend(self.dispatcher.notes(Moment::now())?);
        for entry in self.round.changed_jobs.iter().filter_map(|ticket| self.jobs.get(ticket)) {
            let job = &entry.record.job;
            if let Some(kin) = &entry.record.kin {
                changes.push(Change::Child {
                    ticket: job.ticket.clone(),
                    root: kin.root.clone(),
                    settled: job.is_settled(),
                    revision: job.revision(),
                    record: Record::of(&entry.record)?,
                });
                continue;
            }
            changes.push(Change::Job(JobRow {
                ticket: job.ticket.clone(),
                owner: job.owner.clone(),
                id: job.id.clone(),
                submitted: job.submitted,
                state: job.state(),
                changed: self.bulletin.next_change(),
                settled: job.is_settled(),
                revision: job.revision(),
                record: Record::of(&entry.record)?,
            }));
            if job.has_ended()
                || self.round.envelopes.contains_key(&(job.ticket.clone(), job.revision()))
            {
                changes.extend(entry.case().tags().map(Change::Tag));
            }
        }
        for site in self.round.changed_sites.iter().filter_map(|name| self.sites.get(name)) {
            let (name, record) = (site.name().to_string(), Record::of(&site.known.without_load())?);
            changes.push(Change::Note { topic: SITES_TOPIC, name, record });
        }
        for site in self.round.heard_sites.iter().filter_map(|name| self.sites.get(name)) {
            let (name, record) =
                (site.name().to_string(), Record::of(&(site.name(), &site.cursor))?);
            changes.push(Change::Note { topic: CURSORS_TOPIC, name, record });
        }
        Ok(changes)
    }

    /// With no link, the order is dropped: the job repeats it when the link is back.
    async fn send(&self, Action { site, placement, order }: Action) -> Result<(), StoreError> {
        let Some(Ok(link)) = self.sites.get(&site).map(|site| &site.link) else { return Ok(()) };
        let clock = link.sender.clock();
        let instruction = match order {
            Order::Place(mut share) => {
                share.allocation = self.allocation_terms(&placement.ticket);
                if let Purpose::Reserve(Window { start, end }) = &mut share.purpose {
                    (*start, *end) = (clock.to_peer(*start), clock.to_peer(*end));
                }
                let job = self.jobs.get(&placement.ticket).map(|entry| &entry.record.job);
                let Some(job) = job.filter(|job| job.listens_to(&site, placement.serial)) else {
                    return Ok(());
                };
                let envelope = self.envelope(&job.ticket, job.revision()).await?;
                let missing = || StoreError::Corrupt(format!("job {} has no envelope", job.id));
                let envelope = envelope.ok_or_else(missing)?;
                let step = self.step_of(&job.ticket);
                share.passed =
                    step.map(|(workflow, step)| workflow.passed(step)).unwrap_or_default();
                Instruction::Place(Placement { envelope, share })
            }
            Order::Other(Instruction::Start(mut grant)) => {
                grant.at = grant.at.map(|at| clock.to_peer(at));
                Instruction::Start(grant)
            }
            Order::Other(instruction) => instruction,
        };
        link.sender.send(ToSite::Instruction { placement, instruction });
        Ok(())
    }

    /// Tells a job's followers, and forgets the job if it is settled.
    fn publish(&mut self, ticket: &Ticket) {
        let is_watched = self.jobs.get(ticket).is_some_and(|entry| entry.watchers.is_some());
        let snapshot = is_watched.then(|| self.snapshot(ticket)).flatten();
        let Some(entry) = self.jobs.get(ticket) else { return };
        if let Some((watchers, snapshot)) = entry.watchers.as_ref().zip(snapshot) {
            watchers.send_replace(snapshot);
        }
        let job = &entry.record.job;
        if entry.record.kin.is_none() {
            self.bulletin.announce(&job.owner);
            if job.is_settled() {
                self.tickets.remove(&(job.owner.clone(), job.id.clone()));
            }
        }
        if job.is_settled() {
            self.quotas.give_back(&job.owner, ticket, entry.weight);
            self.parents.remove(ticket);
            self.jobs.remove(ticket);
        }
    }
}
