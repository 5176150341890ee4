//! Parents and children. A parent runs nothing itself: its machine makes ordinary jobs, hears how
//! they fare, and says when it is over.

use std::collections::{BTreeMap, BTreeSet};

use downbeat_coalloc::job::Job;
use downbeat_identity::random;
use downbeat_schemas::{Control, Description, Envelope, Moment, Output, Ticket};
use downbeat_store::{Change, StoreError, StoredOutput};

use super::{Desk, Entry};
use crate::Signed;
use crate::record::{JobRecord, Kin, Lack, Take};
use crate::workflow::Workflow;

/// What is kept in memory of a parent.
pub(super) struct Family {
    pub envelope: Envelope,
    /// Those that have not ended.
    pub children: BTreeSet<Ticket>,
    pub machine: Machine,
}

pub(super) enum Machine {
    Workflow(Box<Workflow>),
    /// Its machine is stored, so it is in the job's record.
    Array,
}

/// The parents that are due a turn, each with the children that have changed.
pub(super) type Roused = BTreeMap<Ticket, BTreeSet<Ticket>>;

impl Family {
    pub fn of(signed: &Signed, envelope: &Envelope) -> Option<Box<Self>> {
        let machine = match &signed.description {
            it if it.is_workflow() => Machine::Workflow(Workflow::new(it, envelope).into()),
            it if it.array.is_some() => Machine::Array,
            _ => return None,
        };
        Some(Box::new(Self { envelope: envelope.clone(), children: BTreeSet::new(), machine }))
    }

    /// The envelope that a child's sites are given.
    fn envelope_for(&self, number: u32) -> Option<Envelope> {
        match &self.machine {
            Machine::Workflow(workflow) => workflow.excerpts.step(number as usize),
            Machine::Array => Some(self.envelope.clone()),
        }
    }
}

impl Desk {
    pub(super) fn parents(&self) -> impl Iterator<Item = (&Ticket, &Entry)> {
        self.parents.iter().filter_map(|ticket| Some((ticket, &**self.jobs.get(ticket)?)))
    }

    pub(super) fn rouse(&mut self, parent: &Ticket) {
        self.roused.entry(parent.clone()).or_default();
    }

    /// Gives each parent its turn, until none has anything more to do.
    pub(super) fn attend_families(&mut self) {
        while let Some((parent, children)) = self.roused.pop_first() {
            let entry = self.jobs.get(&parent).filter(|entry| !entry.record.job.has_ended());
            let entry = entry.filter(|entry| !entry.record.job.is_in_doubt());
            let children = children.into_iter().collect();
            match entry.and_then(|entry| Some(&entry.family.as_ref()?.machine)) {
                Some(Machine::Workflow(_)) => self.attend_workflow(&parent, children),
                Some(Machine::Array) => self.attend_array(&parent, children),
                None => {}
            }
        }
    }

    /// Makes a child, which is planned as `description` if there is one.
    /// `adjust` has a say in it before any dispatcher sees it.
    pub(super) fn spawn_with(
        &mut self,
        parent: &Ticket,
        number: u32,
        envelope: Envelope,
        description: Option<Description>,
        adjust: impl FnOnce(&mut JobRecord, &mut Signed),
    ) -> Option<Ticket> {
        let elder = &self.jobs.get(parent)?.record;
        let mandate = envelope.unverified_mandate().ok()?;
        let kin = Kin {
            root: elder.kin.as_ref().map_or(parent, |kin| &kin.root).clone(),
            parent: parent.clone(),
            number,
            step: mandate.step.as_ref().map(|step| step.name.clone()),
            take: Take::default(),
            gathered: vec![],
            lack: None,
            description: description.map(Box::new),
        };
        let step = kin.step.as_ref().filter(|_| kin.root == *parent);
        let (used, traces) = step.map(|it| self.traces_of_step(parent, it)).unwrap_or_default();
        let ticket =
            used.filter(|it| mandate.description.array.is_none() && !self.jobs.contains_key(it));
        let ticket = ticket.unwrap_or_else(|| Ticket::from_random(random()));
        let (elder, mandate) = (&self.jobs.get(parent)?.record, kin.narrow(mandate));
        let mut job = Job::new(ticket, elder.job.owner.clone(), &mandate, Moment::now());
        (job.submitted, job.groups) = (elder.job.submitted, elder.job.groups.clone());
        let mut record = JobRecord { kin: Some(kin.into()), ..JobRecord::new(job) };
        let revision = mandate.revision;
        let mut signed = self.commons.keep(&mandate);
        adjust(&mut record, &mut signed);
        let ticket = record.job.ticket.clone();
        self.keep_envelope(&ticket, revision, &envelope);
        self.adopt(record, signed, &envelope);
        self.round.changed_jobs.insert(ticket.clone());
        if !traces.is_empty() {
            self.round.changed_jobs.insert(parent.clone());
            self.catch_up(&ticket, &traces);
        }
        Some(ticket)
    }

    /// Called after each change to any job.
    pub(super) fn tell_parent(&mut self, ticket: &Ticket) {
        let Some(record) = self.jobs.get(ticket).map(|entry| &entry.record) else { return };
        let Some(parent) = record.kin.as_ref().map(|kin| kin.parent.clone()) else { return };
        let has_ended = record.job.has_ended();
        let Some(family) = self.family(&parent) else { return };
        // Its end is told once, though it may change until its sites have let go.
        let is_news = match has_ended {
            true => family.children.remove(ticket),
            false => {
                family.children.insert(ticket.clone());
                true
            }
        };
        if is_news && has_ended {
            self.gather(&parent, ticket);
        }
        if is_news {
            self.roused.entry(parent).or_default().insert(ticket.clone());
        }
    }

    /// After a restart, when all jobs have been loaded.
    pub(super) async fn reunite_families(&mut self) -> Result<(), StoreError> {
        for ticket in self.jobs.keys().cloned().collect::<Vec<_>>() {
            self.tell_parent(&ticket);
            if self.jobs.get(&ticket).is_some_and(|it| it.signed.description.is_workflow()) {
                let children = self.store.children(&ticket).await?;
                self.recall_steps(&ticket, children);
            }
        }
        Ok(())
    }

    /// A child for which it is too early or too late is left as it is.
    pub(super) fn control_children(&mut self, parent: &Ticket, what: Control) {
        if self.family(parent).is_some() {
            self.rouse(parent);
        }
        for child in self.children_of(parent) {
            self.control(&child, what);
            // One that has not started must not do so meanwhile.
            match what {
                Control::Suspend => self.control(&child, Control::Hold),
                Control::Resume => self.control(&child, Control::Release),
                _ => None,
            };
        }
    }

    /// Passes a parent's new signature on.
    pub(super) fn renew_family(&mut self, parent: &Ticket, envelope: &Envelope) {
        let Some(entry) = self.jobs.get(parent) else { return };
        let (revision, signed) = (entry.record.job.revision(), &entry.signed);
        let (sites, expires) = (signed.sites.clone(), signed.expires);
        let Some(family) = self.family(parent) else { return };
        family.envelope = envelope.clone();
        match &mut family.machine {
            Machine::Workflow(workflow) => workflow.renew(envelope),
            Machine::Array => {}
        }
        for child in self.children_of(parent) {
            let number = self.jobs.get(&child).and_then(|it| Some(it.record.kin.as_ref()?.number));
            let envelope = number.and_then(|number| self.family(parent)?.envelope_for(number));
            let Some((entry, envelope)) = self.jobs.get_mut(&child).zip(envelope) else { continue };
            (entry.signed.sites, entry.signed.expires) = (sites.clone(), expires);
            let actions = entry.record.job.renew(revision, expires, Moment::now());
            self.keep_envelope(&child, revision, &envelope);
            self.changed(&child, actions);
            self.renew_family(&child, &envelope);
        }
    }

    /// Adds to the log of a job or, for a child, to that of its root.
    pub(super) fn print(&mut self, ticket: &Ticket, attempt: u32, output: Output) {
        let kin = self.jobs.get(ticket).and_then(|entry| entry.record.kin.as_ref());
        let (root, step) =
            (kin.map_or(ticket, |kin| &kin.root).clone(), kin.and_then(|it| it.step.clone()));
        if !self.has_room_for(&root, &output) {
            return;
        }
        let Some(record) = self.jobs.get_mut(&root).map(|entry| &mut entry.record) else { return };
        record.printed += 1;
        let output = StoredOutput { position: record.printed, step, attempt, output };
        self.round.changes.push(Change::Output { ticket: root.clone(), output });
        self.round.changed_jobs.insert(root);
    }

    pub(super) fn family(&mut self, parent: &Ticket) -> Option<&mut Family> {
        self.jobs.get_mut(parent)?.family.as_deref_mut()
    }

    /// A child's record leaves memory at its end, and later steps may need its outputs.
    fn gather(&mut self, parent: &Ticket, child: &Ticket) {
        let [Some(elder), Some(child)] = self.jobs.get_disjoint_mut([parent, child]) else {
            return;
        };
        if let Some(kin) = &mut elder.record.kin {
            kin.gathered.extend(child.record.results().cloned());
            kin.lack = Lack::of(&child.record).or(kin.lack.take());
            self.round.changed_jobs.insert(parent.clone());
        }
    }

    pub(super) fn children_of(&mut self, parent: &Ticket) -> BTreeSet<Ticket> {
        self.family(parent).map(|family| family.children.clone()).unwrap_or_default()
    }
}
