//! The site, as its admins and its monitoring reach it.

use std::sync::Arc;

use async_trait::async_trait;
use downbeat_api::ApiError;
use downbeat_api::admin::{AuditEntry, Filter, JobAction, ListedJob};
use downbeat_conductor::{Metrics, OwnSite};
use downbeat_schemas::{Drain, JobId, Subject};
use tokio::sync::oneshot;

use super::{Input, PartRecord, Site, SiteHandle, Surroundings};

impl SiteHandle {
    /// Has the site's task work out an answer, which is given once what it rests on is stored.
    pub(super) async fn consult<T: Send + Sync + 'static>(
        &self,
        work: impl FnOnce(&mut Site) -> T + Send + 'static,
    ) -> Result<T, ApiError> {
        let (reply, answer) = oneshot::channel();
        let input = Input::Consult(Box::new(|site| {
            let answer = work(site);
            site.round.replies.push(Box::new(|| drop(reply.send(answer))));
        }));
        let _ = self.inbox.send(input).await;
        answer.await.map_err(|_| ApiError::Unknown("the site cannot write to its store".into()))
    }

    /// Shows conductors at once what a reload has changed.
    pub async fn keep_up(
        self: Arc<Self>,
        mut reloads: tokio::sync::watch::Receiver<Arc<crate::Config>>,
    ) {
        while reloads.changed().await.is_ok() && self.consult(|_| ()).await.is_ok() {}
    }
}

impl Site {
    pub(super) fn follow_config(&mut self) {
        let config = self.around.gate.config();
        if !Arc::ptr_eq(&config, &self.around.config) {
            self.turns.learn_brokers(&config);
            self.load.note_change();
            self.around = Arc::new(Surroundings { config, ..(*self.around).clone() });
        }
    }
}

impl PartRecord {
    pub(super) fn audit(&self, event: &str, detail: Option<String>) -> AuditEntry {
        AuditEntry {
            identity: Some(self.key.owner.clone()),
            account: self.account.clone().or_else(|| OWN_ACCOUNT.clone()),
            batch_id: self.batch_id.clone(),
            job: Some(self.key.job.clone()),
            placement: Some(self.id.to_string()),
            via: Some(self.conductor.clone()),
            detail,
            ..AuditEntry::now(event)
        }
    }
}

static OWN_ACCOUNT: std::sync::LazyLock<Option<String>> =
    std::sync::LazyLock::new(crate::disk::own_name);

#[async_trait]
impl OwnSite for SiteHandle {
    async fn drains(&self) -> Result<Vec<Drain>, ApiError> {
        self.consult(|site| site.load.drains().to_vec()).await
    }

    async fn drain(&self, drain: Drain, is_on: bool) -> Result<(), ApiError> {
        self.consult(move |site| site.drain(drain, is_on)).await?
    }

    async fn parts(&self, filter: Filter) -> Result<Vec<ListedJob>, ApiError> {
        self.consult(move |site| site.list_parts(&filter)).await
    }

    async fn jobs_named(&self, prefix: String) -> Result<Vec<(Subject, JobId)>, ApiError> {
        self.consult(move |site| site.jobs_named(&prefix)).await
    }

    async fn act(&self, job: (Subject, JobId), action: JobAction) -> Result<(), ApiError> {
        self.consult(move |site| site.rule(job, action)).await?
    }

    async fn expel(&self, subject: Subject, all: bool) -> Result<Vec<JobId>, ApiError> {
        self.consult(move |site| site.expel(&subject, all)).await
    }

    async fn metrics(&self) -> Result<Metrics, ApiError> {
        let measure = |site: &mut Site| {
            let mut metrics = Metrics::default();
            metrics.by_state("parts", "Unfinished parts here, whoever sent them", site.states());
            let is_up = u8::from(site.load.is_answering());
            metrics.single("batch_system_up", "Whether the batch system answers", is_up);
            let cores = site.load.capacity().map_or(0, |capacity| capacity.cores);
            metrics.single("batch_system_cores", "The batch system's size", cores);
            metrics
        };
        self.consult(measure).await
    }

    async fn readiness(&self) -> Result<(), String> {
        match self.consult(|site| site.load.is_answering()).await {
            Ok(true) => Ok(()),
            Ok(false) => Err("its batch system does not answer".into()),
            Err(why) => Err(why.to_string()),
        }
    }
}
