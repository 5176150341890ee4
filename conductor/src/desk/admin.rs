//! What admins ask of the desk, and what it notes for them.

use std::collections::{HashMap, HashSet};

use downbeat_api::ApiError;
use downbeat_api::admin::{AuditEntry, Ban, Filter, JobAction, ListedJob};
use downbeat_coalloc::job::{Event, Job, Member};
use downbeat_identity::same_subject;
use downbeat_schemas::{Control, Drain, JobId, JobState, Moment, SiteName, Subject, Ticket};

use super::{Desk, Entry};
use crate::matching::is_closed;
use crate::oversight::metrics::{FINAL, Histogram};
use crate::{Metrics, Site, change_drains, unavailable};

/// Since the server started.
#[derive(Default)]
pub(super) struct Tallies {
    submitted: u64,
    ended: HashMap<JobState, u64>,
    waits: Histogram,
    pub commits: Histogram,
}

impl Desk {
    /// The jobs that users have submitted, without their children.
    fn unfinished(&self) -> impl Iterator<Item = &Entry> {
        let entries = self.tickets.values().filter_map(|ticket| self.jobs.get(ticket));
        entries.map(Box::as_ref).filter(|entry| !entry.record.job.has_ended())
    }

    pub(crate) fn list_all(&self, filter: &Filter) -> Vec<ListedJob> {
        let passes = |job: &Job| filter.passes(Some(&job.owner), Some(&job.id), None);
        let mut entries: Vec<_> = self.unfinished().filter(|it| passes(&it.record.job)).collect();
        entries.sort_unstable_by_key(|entry| entry.record.job.submitted);
        let row = |entry: &Entry| {
            let (case, job) = (entry.case(), &entry.record.job);
            let parts = job.members().iter().filter_map(Member::live_part);
            ListedJob {
                id: job.id.clone(),
                owner: job.owner.clone(),
                state: job.state(),
                name: case.job.name().map(Into::into),
                cores: case.cores(),
                since: job.submitted,
                sites: parts.map(|part| part.site.clone()).collect(),
                broker: None,
                account: None,
                batch_id: None,
            }
        };
        entries.into_iter().take(filter.most()).map(row).collect()
    }

    pub(crate) fn jobs_named(&self, prefix: &str) -> Vec<(Subject, JobId)> {
        let jobs = self.unfinished().map(|entry| &entry.record.job);
        let named = jobs.filter(|job| job.id.as_str().starts_with(prefix));
        named.map(|job| (job.owner.clone(), job.id.clone())).collect()
    }

    pub(crate) fn overrule(
        &mut self,
        job: &(Subject, JobId),
        action: JobAction,
    ) -> Result<(), ApiError> {
        let what = match action {
            JobAction::Hold => Control::Hold,
            JobAction::Release => Control::Release,
            JobAction::Cancel => Control::Cancel,
        };
        let ticket = self.tickets.get(job).cloned().ok_or_else(has_ended)?;
        self.impose(&ticket, what)
    }

    fn impose(&mut self, ticket: &Ticket, what: Control) -> Result<(), ApiError> {
        self.get_past_doubt(ticket, Some(what))?;
        let job = &mut self.jobs.get_mut(ticket).ok_or_else(has_ended)?.record.job;
        let before = job.state();
        let actions = job.overrule(what, Moment::now());
        let actions = actions.map_err(|why| ApiError::Conflict(why.to_string()))?;
        self.note_change(ticket, before);
        self.changed(ticket, actions);
        self.control_children(ticket, what);
        Ok(())
    }

    /// Gives the jobs that it has cancelled.
    pub(crate) fn ban(&mut self, ban: Ban, all: bool) -> Result<HashSet<JobId>, ApiError> {
        let subject = ban.subject.clone();
        self.round.changes.push(self.oversight.bans.set(&subject, Some(ban)).map_err(unavailable)?);
        let is_theirs = |job: &&Job| {
            job.portal().into_iter().chain([&job.owner]).any(|it| same_subject(it, &subject))
        };
        let theirs = self.unfinished().map(|entry| &entry.record.job).filter(is_theirs);
        let doomed = theirs.filter(|job| all || job.status().started.is_none());
        let doomed: Vec<_> = doomed.map(|job| (job.owner.clone(), job.id.clone())).collect();
        let cancelled =
            doomed.into_iter().filter(|it| self.overrule(it, JobAction::Cancel).is_ok());
        let cancelled = cancelled.map(|(_, id)| id).collect();
        // Steps and allocations that wait in a site's queue would start with no further check.
        let children = self.parents().flat_map(|(_, it)| &it.family).flat_map(|it| &it.children);
        let children = children.filter_map(|child| Some(&self.jobs.get(child)?.record.job));
        let unstarted = children
            .filter(is_theirs)
            .filter(|job| job.status().started.is_none() && !job.is_in_doubt());
        for child in Vec::from_iter(unstarted.map(|job| job.ticket.clone())) {
            let _ = self.impose(&child, Control::Cancel);
        }
        Ok(cancelled)
    }

    /// Its owner or its portal, if that has been banned since the job was accepted.
    pub(super) fn banned_behind<'a>(&self, job: &'a Job) -> Option<&'a Subject> {
        let (ordered, file) = (&self.oversight.bans, &self.oversight.config);
        job.portal()
            .into_iter()
            .chain([&job.owner])
            .find(|it| ordered.contains(it) || file.bans(it))
    }

    pub(crate) fn unban(&mut self, subject: &Subject) -> Result<(), ApiError> {
        self.round.changes.push(self.oversight.bans.set(subject, None).map_err(unavailable)?);
        Ok(())
    }

    pub(crate) fn drains(&self) -> Vec<(SiteName, Drain)> {
        let sites = self.sites.values();
        sites.flat_map(|site| site.drains().map(|it| (site.name().clone(), it.clone()))).collect()
    }

    pub(crate) fn drain(
        &mut self,
        name: &SiteName,
        change: Drain,
        is_on: bool,
    ) -> Result<(), ApiError> {
        let unknown = || ApiError::NotFound(format!("there is no site {name}; `sites` lists them"));
        let known = &mut self.sites.get_mut(name).ok_or_else(unknown)?.known;
        let hardware = known.view.as_ref().and_then(|(_, view)| view.hardware.as_ref());
        let queues = hardware.map(|it| it.queues.iter().map(|queue| queue.name.as_str()).collect());
        change_drains(&mut known.drains, change, is_on, queues)?;
        self.sites.get(name).into_iter().for_each(|site| self.dispatcher.observe_site(site));
        self.round.changed_sites.insert(name.clone());
        self.heed_drains(name);
        Ok(())
    }

    /// Takes back the jobs that only queue at a drained site, if another could run them.
    pub(super) fn heed_drains(&mut self, name: &SiteName) {
        self.rouse_arrays(Some(name));
        self.rouse_workflows();
        let Some(why) = self.sites.get(name).and_then(Site::why_drained) else { return };
        let should_leave = |ticket: &&Ticket| {
            let Some(case) = self.jobs.get(*ticket).map(|entry| entry.case()) else { return false };
            let is_shut_out = |member: &Member| {
                let subjob = case.description().subjobs.get(member.subjob);
                member.live_part().zip(subjob).is_some_and(|(part, subjob)| {
                    part.site == *name
                        && part.has_alternative
                        && part.checked_in.is_none()
                        && is_closed(case, subjob, member.count, name, &self.sites) == Ok(true)
                })
            };
            case.job.state() == JobState::Queued
                && case.job.window().is_none()
                && case.job.can_be_placed_anew(Moment::now())
                && case.job.members().iter().any(is_shut_out)
        };
        let there = self.present.get(name).into_iter().flatten();
        for ticket in there.filter(should_leave).cloned().collect::<Vec<_>>() {
            self.step(&ticket, Event::Recalled(why.clone()));
        }
    }

    pub(super) fn note_submission(&mut self, job: &Job) {
        self.tallies.submitted += 1;
        let detail = job.portal().map(|portal| format!("through {portal}"));
        self.round.audit.push(AuditEntry { detail, ..about(job, "submitted") });
    }

    pub(super) fn note_change(&mut self, ticket: &Ticket, before: JobState) {
        let Some(record) = self.jobs.get(ticket).map(|entry| &entry.record) else { return };
        let (job, state) = (&record.job, record.job.state());
        if state == before || record.kin.is_some() {
            return;
        }
        if state.is_final() {
            *self.tallies.ended.entry(state).or_default() += 1;
            self.round
                .audit
                .push(AuditEntry { detail: Some(state.to_string()), ..about(job, "finished") });
        } else if state == JobState::Running && job.attempt() == 1 && before != JobState::Suspended
        {
            self.tallies.waits.observe(Moment::now() - job.submitted);
        }
    }

    pub(crate) fn metrics(&self) -> Metrics {
        let (mut metrics, tallies) = (Metrics::default(), &self.tallies);
        let states = self.unfinished().map(|entry| entry.record.job.state());
        metrics.by_state("jobs", "Unfinished jobs that were submitted here", states);
        metrics.single("jobs_submitted_total", "Jobs taken", tallies.submitted);
        let ended = FINAL.map(|state| (state, tallies.ended.get(&state).unwrap_or(&0)));
        metrics.by("jobs_ended_total", "state", "Jobs that have ended", ended);
        metrics.histogram("job_wait_seconds", "From submission to start", &tallies.waits);
        metrics.histogram("commit_seconds", "Time to store a round's changes", &tallies.commits);
        let each =
            |value: fn(&Site) -> u32| self.sites.iter().map(move |(name, it)| (name, value(it)));
        metrics.by("site_up", "site", "Whether it is linked", each(|it| it.link.is_ok().into()));
        let drained = each(|it| it.drains().next().is_some().into());
        metrics.by("site_drained", "site", "Whether it, or a queue of it, is drained", drained);
        metrics.by(
            "site_cores_held",
            "site",
            "Cores that this server's jobs hold",
            each(|it| it.held),
        );
        metrics
    }
}

pub(super) fn about(job: &Job, event: &str) -> AuditEntry {
    let (identity, job) = (Some(job.owner.clone()), Some(job.id.clone()));
    AuditEntry { identity, job, ..AuditEntry::now(event) }
}

fn has_ended() -> ApiError {
    ApiError::Conflict("the job has ended".into())
}
