//! What users ask of the desk.

use downbeat_api::ApiError;
use downbeat_coalloc::job::Job;
use downbeat_identity::random;
use downbeat_schemas::{
    Control, Envelope, Forecast, JobState, JobStatus, Mandate, Moment, SiteName, Span, Subject,
    Ticket,
};
use downbeat_store::Change;
use tokio::sync::watch;

use super::{Answer, Desk, Scene, Submission};
use crate::attesting::repeats;
use crate::matching::Options;
use crate::record::{JobRecord, Snapshot};
use crate::{Case, Signed, mail, unavailable};

/// The job that a request was about.
pub(super) enum Found {
    Live(Ticket),
    Settled(Box<JobStatus>),
}

impl Desk {
    pub(super) async fn submit(&mut self, submission: Submission) -> Result<Found, ApiError> {
        if let Some((found, is_same)) = self.existing(&submission).await? {
            let id = &submission.mandate.job;
            let clash = || ApiError::Conflict(format!("you have another job with the id {id}"));
            return is_same.then_some(found).ok_or_else(clash);
        }
        if submission.mandate.revision != 1 {
            return Err(ApiError::Invalid("a new job has revision 1".into()));
        }
        self.check_quotas(&submission.owner)?;
        let ticket = timely_ticket();
        let (job, signed) =
            self.admit(&ticket, &submission.owner, &submission.groups, &submission.mandate)?;
        let (owner, description) = (&submission.owner, &submission.mandate.description);
        let inherited = self.inherit_steps(&ticket, owner, description).await?;
        tracing::info!(job = %job.id, owner = %job.owner, "submitted");
        self.note_submission(&job);
        self.last_submitted = job.submitted;
        self.keep_envelope(&ticket, 1, &submission.envelope);
        self.adopt(JobRecord::new(job), signed, &submission.envelope);
        self.keep_settled(&inherited);
        self.recall_steps(&ticket, inherited);
        self.round.changed_jobs.insert(ticket.clone());
        Ok(Found::Live(ticket))
    }

    /// The job as it would be if it were new, unless it can never run or may not.
    pub(super) fn admit(
        &mut self,
        ticket: &Ticket,
        owner: &Subject,
        groups: &[String],
        mandate: &Mandate,
    ) -> Result<(Job, Signed), ApiError> {
        if let Some((office, mail)) =
            self.post_office.as_ref().zip(mandate.description.mail.as_ref())
        {
            office.admit(owner, mail)?;
        }
        let submitted = Moment::now().max(self.last_submitted + Span::from_micros(1));
        let mut job = Job::new(ticket.clone(), owner.clone(), mandate, submitted);
        job.groups = groups.into();
        let signed = self.commons.keep(mandate);
        let case = Case { job: &job, signed: &signed };
        if mandate.description.array.is_some() {
            return self.admit_array(ticket, &job, mandate).map(|()| (job, signed));
        }
        if mandate.description.is_workflow() {
            return self.admit_steps(ticket, owner, groups, mandate).map(|()| (job, signed));
        }
        Options::check(case, &self.sites).map_err(ApiError::Invalid)?;
        if let Some(Err(why)) = self.lodging(case) {
            return Err(ApiError::Invalid(why));
        }
        self.dispatcher.admit(case)?;
        Ok((job, signed))
    }

    pub(super) async fn revise(&mut self, submission: Submission) -> Result<Found, ApiError> {
        let Submission { owner, groups, mandate: new, .. } = &submission;
        let ticket = match self.existing(&submission).await? {
            None => return Err(ApiError::NotFound(format!("you have no job {} here", new.job))),
            Some((found, true)) => return Ok(found),
            Some((Found::Settled(_), _)) => {
                return Err(ApiError::Conflict("the job has ended".into()));
            }
            Some((Found::Live(ticket), _)) => ticket,
        };
        self.get_past_doubt(&ticket, None)?;
        self.check_stored(owner)?;
        let revision = self.jobs.get(&ticket).map_or(0, |entry| entry.record.job.revision());
        let old = self.envelope(&ticket, revision).await.map_err(unavailable)?;
        let old = old.and_then(|envelope| envelope.unverified_mandate().ok());
        let old = old.ok_or_else(|| ApiError::Retry("the job's envelope cannot be read".into()))?;
        let signed = match old.description == new.description {
            true => self.commons.keep(new),
            false => {
                self.check_quotas(owner)?;
                self.admit(&ticket, owner, groups, new)?.1
            }
        };
        let Some(entry) = self.jobs.get_mut(&ticket) else { return Ok(Found::Live(ticket)) };
        let old_tags = Vec::from_iter(entry.case().tags().map(Change::Untag));
        let actions = entry.record.job.revise(&old, new, Moment::now());
        let actions = actions.map_err(|why| ApiError::Conflict(why.to_string()))?;
        tracing::info!(job = %new.job, revision = new.revision, "revised");
        self.round.changes.extend(old_tags);
        if old.description != new.description {
            entry.record.job.groups = groups.as_slice().into();
        }
        self.quotas.give_back(owner, &ticket, entry.weight);
        entry.weight = self.quotas.take(&entry.record.job, &signed.description);
        entry.signed = signed;
        self.keep_envelope(&ticket, new.revision, &submission.envelope);
        self.changed(&ticket, actions);
        self.renew_family(&ticket, &submission.envelope);
        Ok(Found::Live(ticket))
    }

    pub(super) fn control(
        &mut self,
        ticket: &Ticket,
        what: Control,
    ) -> Option<Result<Found, ApiError>> {
        if let Err(why) = self.get_past_doubt(ticket, Some(what)) {
            return Some(Err(why));
        }
        // A signal is not repeated when a link comes back, so it must not be sent into a dead one.
        if let Control::Signal(_) = what
            && let Some(site) = self.site_out_of_reach(ticket)
        {
            return Some(Err(ApiError::Retry(format!(
                "{site} is out of reach; no signal was sent"
            ))));
        }
        let job = &mut self.jobs.get_mut(ticket)?.record.job;
        let (now, before) = (Moment::now(), job.state());
        let actions = match job.control(what, now) {
            Ok(actions) => actions,
            Err(why) => return Some(Err(ApiError::Conflict(why.to_string()))),
        };
        // Not as `job`, since this can be repeated without end, and so must be rationed.
        tracing::info!(id = %job.id, ?what, "controlled");
        self.note_change(ticket, before);
        self.changed(ticket, actions);
        self.control_children(ticket, what);
        Some(Ok(Found::Live(ticket.clone())))
    }

    /// One of the job's own, or of a child that has started.
    fn site_out_of_reach(&self, ticket: &Ticket) -> Option<&SiteName> {
        let entry = self.jobs.get(ticket)?;
        let is_down = |name: &&_| self.sites.get(*name).is_none_or(|site| site.link.is_err());
        let has_started = |child: &&Ticket| {
            let state = self.jobs.get(*child).map(|it| it.record.job.state());
            matches!(state, Some(JobState::Running | JobState::Suspended))
        };
        let children = entry.family.iter().flat_map(|family| &family.children);
        let own = entry.record.job.sites().find(is_down);
        own.or_else(|| children.filter(has_started).find_map(|it| self.site_out_of_reach(it)))
    }

    pub(super) fn answer_with_status(
        &mut self,
        found: Result<Found, ApiError>,
        reply: impl FnOnce(Answer) + Send + Sync + 'static,
    ) {
        self.after_commit(move |desk| {
            reply(found.and_then(|found| match found {
                Found::Settled(status) => Ok(*status),
                Found::Live(ticket) => {
                    desk.status(&ticket).ok_or_else(|| ApiError::Unknown("the job is gone".into()))
                }
            }));
        });
    }

    pub(super) fn status(&mut self, ticket: &Ticket) -> Option<JobStatus> {
        let scene = Scene::new(&self.sites, &self.jobs);
        let case = scene.case(ticket)?;
        let mut status = case.job.status();
        status.reason = self.why_in_doubt(ticket).or(status.reason);
        if let Some(wanted) = &case.description().mail {
            status.warnings.extend(mail::warning(
                self.post_office.as_deref(),
                &status.owner,
                wanted,
            ));
        }
        if case.job.wants_placing() {
            let why = match &case.description().reservation {
                Some(host) => Some(format!("waiting for reservation {host} to be booked")),
                None => self.dispatcher.why_waiting(case, scene),
            };
            let reasons = [why, status.reason].into_iter().flatten();
            status.reason = reasons.reduce(|now, then| format!("{now} (earlier, {then})"));
        }
        if case.awaits_start() {
            let booked = self.booked_start(case).map(|start| Forecast::at(start.max(scene.now)));
            let planned = booked.or_else(|| self.dispatcher.forecast(case, scene));
            status.forecast = planned.or_else(|| case.announced_start(scene.now).map(Forecast::at));
        }
        Some(status)
    }

    pub(super) fn snapshot(&mut self, ticket: &Ticket) -> Option<Snapshot> {
        Some(Snapshot {
            status: self.status(ticket)?,
            printed: self.jobs.get(ticket)?.record.printed,
        })
    }

    pub(super) fn watch(&mut self, ticket: &Ticket) -> Option<watch::Receiver<Snapshot>> {
        let snapshot = self.snapshot(ticket)?;
        let watchers = &mut self.jobs.get_mut(ticket)?.watchers;
        let watchers = watchers.get_or_insert_with(|| watch::Sender::new(snapshot.clone()));
        // A forecast differs at each look, and one follower's coming is no news to the others.
        watchers.send_if_modified(|last| {
            *last = snapshot;
            false
        });
        Some(watchers.subscribe())
    }

    /// The job with this id, and whether it already has this very envelope.
    async fn existing(&self, submission: &Submission) -> Result<Option<(Found, bool)>, ApiError> {
        let Submission { owner, mandate, envelope, .. } = submission;
        let (ticket, found) = match self.tickets.get(&(owner.clone(), mandate.job.clone())) {
            Some(ticket) => (ticket.clone(), Found::Live(ticket.clone())),
            None if !self.store.has_job(owner, &mandate.job).await.map_err(unavailable)? => {
                return Ok(None);
            }
            None => match self.store.job(owner, &mandate.job).await.map_err(unavailable)? {
                Some(JobRecord { job, .. }) => {
                    (job.ticket.clone(), Found::Settled(job.status().into()))
                }
                None => return Ok(None),
            },
        };
        let kept = self.envelope(&ticket, mandate.revision).await.map_err(unavailable)?;
        Ok(Some((found, kept.is_some_and(|kept| kept == *envelope || repeats(&kept, mandate)))))
    }

    pub(super) fn keep_envelope(&mut self, ticket: &Ticket, revision: u32, envelope: &Envelope) {
        let envelope = envelope.clone();
        self.round.envelopes.insert((ticket.clone(), revision), envelope.clone());
        self.round.changes.push(Change::JobEnvelope { ticket: ticket.clone(), revision, envelope });
    }
}

/// It begins with the time, so that new jobs lie together in the indexes of a large store.
/// Fifty random bits remain.
fn timely_ticket() -> Ticket {
    let (mut digits, ticks) = (random::<16>(), Moment::now().micros() >> 15);
    for (digit, shift) in digits.iter_mut().zip([25, 20, 15, 10, 5, 0]) {
        *digit = (ticks >> shift) as u8;
    }
    Ticket::from_random(digits)
}
