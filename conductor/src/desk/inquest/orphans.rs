//! A job that was submitted after the backup is taken back from any site that it has reached.

use downbeat_api::admin::AuditEntry;
use downbeat_coalloc::job::Job;
use downbeat_identity::random;
use downbeat_schemas::{Moment, SiteName, Ticket};
use downbeat_store::{Change, Record, StoreError};

use crate::desk::{Desk, Submission};
use crate::record::JobRecord;

const TOPIC: &str = "unrecalled";

impl Desk {
    pub(super) async fn load_unrecalled(&mut self, is_restored: bool) -> Result<(), StoreError> {
        let unrecalled = &mut self.inquest.unrecalled;
        unrecalled.extend(self.store.notes::<(SiteName, Moment)>(TOPIC).await?);
        if is_restored {
            let newest = self.store.last_submission().await?.unwrap_or(Moment::EPOCH);
            for site in self.sites.keys() {
                let after = unrecalled.entry(site.clone()).or_insert(newest);
                let (name, record) = (site.to_string(), Record::of(&(site, after))?);
                self.round.changes.push(Change::Note { topic: TOPIC, name, record });
            }
        }
        Ok(())
    }

    pub(in crate::desk) fn finish_recall(&mut self, site: &SiteName) {
        if self.inquest.unrecalled.remove(site).is_some() {
            self.round.changes.push(Change::NoteRemoved { topic: TOPIC, name: site.to_string() });
        }
    }

    /// `ticket` and `submitted` are those of one of its parts at `site`.
    pub(in crate::desk) async fn take_orphan(
        &mut self,
        site: &SiteName,
        (ticket, submitted): (Ticket, Moment),
        Submission { owner, groups, mandate, envelope }: Submission,
    ) -> Result<(), StoreError> {
        let name = (owner.clone(), mandate.job.clone());
        if !self.inquest.unrecalled.contains_key(site)
            || self.tickets.contains_key(&name)
            || self.store.job::<JobRecord>(&owner, &mandate.job).await?.is_some()
        {
            return Ok(());
        }
        let (identity, job) = (Some(owner.clone()), Some(mandate.job.clone()));
        let entry = |event| AuditEntry {
            identity,
            job,
            site: Some(site.clone()),
            ..AuditEntry::now(event)
        };
        // A site has only some steps of a workflow, and the whole cannot be made from those.
        if mandate.step.is_some() {
            tracing::warn!(job = %mandate.job, %owner, %site, "stopping a workflow that is not in the backup");
            self.round.audit.push(entry("abandoned"));
            self.ask_for_strays(site, name);
            return Ok(());
        }
        // A site must not choose the ticket of another job.
        if self.jobs.contains_key(&ticket) || self.store.has_ticket(&ticket).await? {
            return Ok(());
        }
        tracing::info!(job = %mandate.job, %owner, %site, "took back a job that is not in the backup");
        self.round.audit.push(entry("recovered"));
        let is_array = mandate.description.array.is_some();
        let ticket = if is_array { Ticket::from_random(random()) } else { ticket };
        let mut job = Job::new(ticket.clone(), owner, &mandate, submitted.min(Moment::now()));
        job.groups = groups.into();
        job.doubt();
        self.keep_envelope(&ticket, mandate.revision, &envelope);
        let signed = self.commons.keep(&mandate);
        self.adopt(JobRecord { is_orphan: true, ..JobRecord::new(job) }, signed, &envelope);
        self.open_case(ticket);
        let doubt = self.inquest.open.entry(name.clone()).or_default();
        doubt.awaited.insert(site.clone());
        for site in doubt.awaited.clone() {
            self.ask_about(&site, std::slice::from_ref(&name));
        }
        Ok(())
    }

    /// With no job to go with them, the traces that come are stopped.
    fn ask_for_strays(&mut self, site: &SiteName, name: super::Name) {
        self.inquest.open.entry(name.clone()).or_default();
        self.ask_about(site, &[name]);
    }
}
