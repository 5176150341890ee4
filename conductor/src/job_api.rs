//! The job API. Signatures are checked and the store is read here, beside the desk, not at it.

use async_trait::async_trait;
use downbeat_api::{
    ApiError, Attachment, EventStream, Follow, JobApi, JobQuery, Unsigned, UpdateStream,
};
use downbeat_identity::{Peer, verify_envelope};
use downbeat_schemas::array::FailedTasks;
use downbeat_schemas::planning::{Explanation, Policies, PolicySwitch, Schedule};
use downbeat_schemas::usage::{UsageQuery, UsageRecord, UsageRow};
use downbeat_schemas::{Control, Envelope, JobState, JobStatus, Moment, SiteStatus};
use downbeat_store::{Search, Tag};

use crate::desk::{Input, Submission};
use crate::record::JobRecord;
use crate::{Conductor, unavailable};

#[async_trait]
impl JobApi for Conductor {
    fn admit(&self, caller: &Peer) -> Result<(), ApiError> {
        (self.settings.doorman)(caller).inspect(|()| self.memberships.note(caller))
    }

    async fn sites(&self, caller: &Peer) -> Result<Vec<SiteStatus>, ApiError> {
        let mut sites = self.ask(|reply| Input::Sites { reply }).await?;
        let looking = self.settings.lookout.as_ref().and_then(|lookout| lookout(caller));
        if let (Some(view), [own]) = (looking, sites.as_mut_slice()) {
            own.view = view.await;
        }
        Ok(sites)
    }

    fn files(&self) -> &dyn downbeat_api::FileApi {
        self
    }

    fn admin(&self) -> &dyn downbeat_api::admin::AdminApi {
        self
    }

    async fn submit(&self, caller: &Peer, envelope: Envelope) -> Result<JobStatus, ApiError> {
        let submission = self.open_envelope(caller, envelope)?;
        self.hold_inputs(&submission).await?;
        self.ask(|reply| Input::Submit { submission, reply }).await?
    }

    async fn attest(&self, caller: &Peer, job: Unsigned) -> Result<JobStatus, ApiError> {
        self.submit(caller, self.attest_job(caller, job).await?).await
    }

    async fn rehearse(&self, caller: &Peer, job: Unsigned) -> Result<Explanation, ApiError> {
        self.dry_run(caller, self.attest_job(caller, job).await?).await
    }

    async fn revise(&self, caller: &Peer, envelope: Envelope) -> Result<JobStatus, ApiError> {
        let submission = self.open_envelope(caller, envelope)?;
        self.hold_inputs(&submission).await?;
        self.ask(|reply| Input::Revise { submission, reply }).await?
    }

    async fn jobs(&self, caller: &Peer, query: JobQuery) -> Result<Vec<JobStatus>, ApiError> {
        let before = match &query.before {
            Some(job) => Some(self.find(caller, job).await?.job.submitted),
            None => None,
        };
        let labels = query.label.iter().map(|it| (it.key.clone(), it.value.clone())).collect();
        let mut search = Search {
            only_active: query.active,
            state: query.state,
            tags: Tag::all(query.name.as_deref(), &labels),
            since: query.since,
            before: before.into_iter().chain(query.until).min(),
            limit: query.page_size(),
        };
        let (mut found, most) = (vec![], search.limit as usize);
        loop {
            let page: Vec<JobRecord> =
                self.store.search(&caller.subject, &search).await.map_err(unavailable)?;
            let is_last = page.len() < most;
            search.before = page.last().map(|it| it.job.submitted);
            found.extend(
                page.into_iter().filter(|it| !query.reservations || it.job.is_reservation()),
            );
            if is_last || found.len() >= most {
                found.truncate(most);
                return self.statuses(found).await;
            }
        }
    }

    async fn events(
        &self,
        caller: &Peer,
        after: Option<u64>,
    ) -> Result<(u64, EventStream), ApiError> {
        self.changes(caller.subject.clone(), after).await
    }

    async fn status(&self, caller: &Peer, job: &str) -> Result<JobStatus, ApiError> {
        let record = self.find(caller, job).await?;
        let is_workflow = record.job.steps.is_some();
        let steps = if is_workflow { self.steps(&record.job).await? } else { vec![] };
        let mut status = self.statuses(vec![record]).await?.pop().ok_or_else(|| no_such(job))?;
        if (status.subjobs.is_empty() || status.array.is_some()) && status.state.is_final() {
            let of_children = self.files().results(caller, status.id.as_str()).await?;
            status.results_until = of_children.iter().map(|part| part.kept_until).min();
        }
        Ok(JobStatus { steps, ..status })
    }

    async fn envelope(&self, caller: &Peer, job: &str) -> Result<Envelope, ApiError> {
        let JobRecord { job: found, .. } = self.find(caller, job).await?;
        let envelope = self.store.envelope(&found.ticket, found.revision()).await;
        envelope.map_err(unavailable)?.ok_or_else(|| no_such(job))
    }

    async fn control(
        &self,
        caller: &Peer,
        job: &str,
        what: Control,
    ) -> Result<JobStatus, ApiError> {
        let ticket = self.find(caller, job).await?.job.ticket;
        if let Some(answer) = self.ask(|reply| Input::Control { ticket, what, reply }).await? {
            return answer;
        }
        // It is over, so this changes nothing, and only says whether it was a fair thing to ask.
        let mut settled = self.find(caller, job).await?.job;
        settled.control(what, Moment::now()).map_err(|why| ApiError::Conflict(why.to_string()))?;
        Ok(settled.status())
    }

    async fn follow(
        &self,
        caller: &Peer,
        job: &str,
        how: Follow,
    ) -> Result<UpdateStream, ApiError> {
        let record = self.find(caller, job).await?;
        self.updates(record, how).await
    }

    async fn discard_output(&self, caller: &Peer, job: &str) -> Result<(), ApiError> {
        self.discard(self.find(caller, job).await?).await
    }

    async fn attach(&self, caller: &Peer, job: &str) -> Result<Attachment, ApiError> {
        self.switchboard.attach(&self.find(caller, job).await?.job)
    }

    async fn usage(&self, caller: &Peer, query: UsageQuery) -> Result<Vec<UsageRow>, ApiError> {
        self.sum_usage(caller, query).await
    }

    async fn job_usage(&self, caller: &Peer, job: &str) -> Result<Vec<UsageRecord>, ApiError> {
        match (self.find(caller, job).await, job.parse()) {
            (Ok(JobRecord { job, .. }), _) => {
                self.store.usage_of_job(Some(&job.owner), &job.id).await.map_err(unavailable)
            }
            (Err(ApiError::NotFound(_)), Ok(id)) => {
                let records = self.usage_of_other_job(caller, &id).await?;
                Some(records).filter(|records| !records.is_empty()).ok_or_else(|| no_such(job))
            }
            (Err(error), _) => Err(error),
        }
    }

    async fn dry_run(&self, caller: &Peer, envelope: Envelope) -> Result<Explanation, ApiError> {
        let submission = self.open_envelope(caller, envelope)?;
        self.consult(move |desk| desk.dry_run(&submission)).await?
    }

    async fn explain(&self, caller: &Peer, job: &str) -> Result<Explanation, ApiError> {
        let JobRecord { job: found, .. } = self.find(caller, job).await?;
        let envelope = self.store.envelope(&found.ticket, found.revision()).await;
        let mandate = envelope.map_err(unavailable)?.and_then(|it| it.unverified_mandate().ok());
        let mandate = mandate.ok_or_else(|| no_such(job))?;
        self.consult(move |desk| desk.explain(&found, mandate)).await
    }

    async fn failed_tasks(
        &self,
        caller: &Peer,
        job: &str,
        after: Option<u32>,
    ) -> Result<Vec<FailedTasks>, ApiError> {
        let ticket = self.find(caller, job).await?.job.ticket;
        self.store.failed_tasks(&ticket, after).await.map_err(unavailable)
    }

    async fn schedule(&self, caller: &Peer) -> Result<Schedule, ApiError> {
        let caller = caller.subject.clone();
        self.consult(move |desk| desk.schedule(&caller)).await
    }

    async fn policies(&self) -> Result<Policies, ApiError> {
        self.consult(|desk| desk.dispatcher.policies()).await
    }

    async fn switch_policy(
        &self,
        caller: &Peer,
        switch: PolicySwitch,
    ) -> Result<Policies, ApiError> {
        if self.policies().await?.policy.is_some() {
            self.admin().admit_admin(caller)?;
        }
        let caller = caller.subject.clone();
        self.consult(move |desk| desk.dispatcher.switch_policy(&caller, &switch)).await??;
        self.policies().await
    }
}

impl Conductor {
    fn open_envelope(
        &self,
        caller: &Peer,
        envelope: Envelope,
    ) -> Result<Box<Submission>, ApiError> {
        let envelope = self.attest_if_unsigned(caller, envelope)?;
        let signed = verify_envelope(&envelope, &self.settings.trust, Moment::now())?;
        if signed.owner != caller.subject {
            let owner = signed.owner;
            return Err(ApiError::Forbidden(format!(
                "only {owner}, who signed the job, can submit it"
            )));
        }
        if signed.mandate.step.is_some() {
            return Err(ApiError::Invalid(
                "this is one step of a workflow; submit the whole".into(),
            ));
        }
        if signed.mandate.description.steps.len() != envelope.pieces().sheets.len() {
            return Err(ApiError::Invalid("a workflow's steps are signed as sheets".into()));
        }
        let (wanted, ours) = (&signed.mandate.server, &self.settings.subject);
        if wanted != ours {
            return Err(ApiError::Forbidden(format!(
                "the job was signed for {wanted}, and this is {ours}"
            )));
        }
        Ok(Box::new(Submission {
            owner: signed.owner,
            groups: signed.groups,
            mandate: signed.mandate,
            envelope,
        }))
    }

    /// Looks only among the caller's own jobs, so that another's is no different from none.
    pub(crate) async fn find(&self, caller: &Peer, job: &str) -> Result<JobRecord, ApiError> {
        let prefix = job.to_ascii_lowercase();
        let found = match prefix.as_str() {
            "last" => {
                self.store.search(&caller.subject, &Search { limit: 1, ..Search::default() }).await
            }
            prefix => self.store.jobs_by_prefix(&caller.subject, prefix).await,
        };
        let mut found = found.map_err(unavailable)?.into_iter();
        let first: JobRecord = found.next().ok_or_else(|| no_such(job))?;
        match found.next() {
            Some(second) if first.job.id.as_str() != prefix => Err(ApiError::Conflict(format!(
                "{job:?} could be {} or {}; give more of the id",
                first.job.id, second.job.id
            ))),
            _ => Ok(first),
        }
    }

    pub(crate) async fn statuses(
        &self,
        records: Vec<JobRecord>,
    ) -> Result<Vec<JobStatus>, ApiError> {
        let mut statuses: Vec<JobStatus> = records.iter().map(|it| it.job.status()).collect();
        // Only the desk knows why a job waits, and for how long.
        let waits = |it: &JobStatus| {
            (it.started.is_none() && !it.state.is_final()) || it.state == JobState::Held
        };
        if statuses.iter().any(waits) {
            let tickets = records.into_iter().map(|record| record.job.ticket).collect();
            let fresh = self.ask(|reply| Input::Statuses { tickets, reply }).await?;
            for (status, fresh) in statuses.iter_mut().zip(fresh) {
                fresh.into_iter().for_each(|fresh| *status = fresh);
            }
        }
        Ok(statuses)
    }
}

fn no_such(job: &str) -> ApiError {
    ApiError::NotFound(match job {
        "last" => "you have no jobs here yet".into(),
        _ => format!("you have no job {job:?} here; `downbeat status` lists your jobs"),
    })
}
