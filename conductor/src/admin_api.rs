//! The admins' API. At a gatekeeper, it covers the site as well as the desk.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use downbeat_api::admin::{
    AdminApi, AuditEntry, Ban, Filter, JobAction, ListedJob, Order, Overview,
};
use downbeat_api::{ApiError, Reloaded, Traffic};
use downbeat_identity::{Peer, same_subject};
use downbeat_schemas::{Drain, JobId, Moment, SiteName, Subject};
use tokio::time::timeout;

use crate::desk::Input;
use crate::{Conductor, OwnSite};

const LONGEST_REASON: usize = 200;
const PROBE_PATIENCE: Duration = Duration::from_secs(5);

#[async_trait]
impl AdminApi for Conductor {
    fn admit_admin(&self, caller: &Peer) -> Result<(), ApiError> {
        let (oversight, subject) = (&self.settings.oversight, &caller.subject);
        let why = if !oversight.is_admin(subject) {
            format!("{subject} is not among this server's `admins`")
        } else if caller.limited || caller.portal.is_some() {
            "an admin acts in person: not with a limited proxy, or through a portal".into()
        } else if oversight.config.bans(subject) || oversight.bans.contains(subject) {
            format!("{subject} is banned here")
        } else {
            return Ok(());
        };
        Err(ApiError::Forbidden(why))
    }

    async fn overview(&self) -> Result<Overview, ApiError> {
        let drains = match self.own_site() {
            Some((name, site)) => {
                site.drains().await?.into_iter().map(|it| (name.clone(), it)).collect()
            }
            None => self.consult(|desk| desk.drains()).await?,
        };
        let oversight = &self.settings.oversight;
        let sites = self.ask(|reply| Input::Sites { reply }).await?;
        let jobs_at_sites = self.consult(|desk| desk.jobs_at_sites()).await?;
        let (bans, warnings) = (oversight.bans.all(), oversight.warnings());
        Ok(Overview { drains, bans, warnings, jobs_at_sites, sites })
    }

    async fn all_jobs(&self, filter: Filter) -> Result<Vec<ListedJob>, ApiError> {
        let (most, again) = (filter.most(), filter.clone());
        let mut listed = self.consult(move |desk| desk.list_all(&filter)).await?;
        if let Some((_, site)) = self.own_site() {
            let parts = site.parts(again).await?;
            let shown: HashSet<_> = parts.iter().map(|it| (&it.owner, &it.id)).collect();
            listed.retain(|job| !shown.contains(&(&job.owner, &job.id)));
            listed.extend(parts);
            listed.sort_by_key(|it| it.since);
            listed.truncate(most);
        }
        Ok(listed)
    }

    async fn order(&self, caller: &Peer, order: Order) -> Result<String, ApiError> {
        if let Order::Drain { reason: Some(reason), .. } | Order::Ban { reason: Some(reason), .. } =
            &order
            && (reason.chars().count() > LONGEST_REASON || reason.contains(char::is_control))
        {
            let rule = format!("a reason is one line of at most {LONGEST_REASON} characters");
            return Err(ApiError::Invalid(rule));
        }
        let (event, job, done) = match order {
            Order::Drain { site, queue, reason } => {
                ("drain", None, self.drain(site, Drain { queue, reason }, true).await?)
            }
            Order::Resume { site, queue } => {
                ("resume", None, self.drain(site, Drain { queue, reason: None }, false).await?)
            }
            Order::Job { action, job, user } => {
                let (event, done) = match action {
                    JobAction::Hold => ("hold", "held"),
                    JobAction::Release => ("release", "released"),
                    JobAction::Cancel => ("cancel", "cancelled"),
                };
                let (owner, id) = self.act_on(&job, user, action).await?;
                let done = format!("{id} of {owner} is {done}");
                (event, Some(id), done)
            }
            Order::Ban { subject, reason, cancel } => {
                let ban = Ban { subject, reason, by: caller.subject.clone(), at: Moment::now() };
                ("ban", None, self.ban(ban, cancel).await?)
            }
            Order::Unban { subject } => ("unban", None, self.unban(subject).await?),
        };
        tracing::info!(admin = %caller.subject, done, "obeyed an admin");
        let (identity, detail) = (Some(caller.subject.clone()), Some(done.clone()));
        let entry = AuditEntry { identity, job, detail, ..AuditEntry::now(event) };
        self.settings.oversight.audit.write(&[entry]);
        Ok(done)
    }

    async fn reload(&self, caller: &Peer) -> Result<Reloaded, ApiError> {
        let done = self.settings.oversight.clone().reload(Some(caller.subject.clone())).await;
        done.map_err(|why| ApiError::Invalid(format!("{why}; the old settings stay in force")))
    }

    async fn audit(&self, filter: Filter) -> Result<Vec<AuditEntry>, ApiError> {
        let oversight = self.settings.oversight.clone();
        let read = tokio::task::spawn_blocking(move || oversight.audit.latest(&filter)).await;
        let read = read.unwrap_or_else(|panic| Err(panic.into()));
        read.map_err(|error| ApiError::Retry(format!("cannot read the audit log: {error}")))
    }

    async fn metrics(&self) -> Result<String, ApiError> {
        let mut metrics = self.consult(|desk| desk.metrics()).await?;
        self.settings.oversight.measure(&mut metrics);
        if let Some((_, site)) = self.own_site() {
            metrics.0 += &site.metrics().await?.0;
        }
        Ok(metrics.0)
    }

    async fn readiness(&self) -> Result<(), String> {
        let oversight = &self.settings.oversight;
        if oversight.traffic.is_stopping() {
            return Err("it is shutting down".into());
        }
        if oversight.host.credential().expires() < Moment::now() {
            return Err("its certificate has expired".into());
        }
        let stuck = || "its store does not answer".to_owned();
        let probe = async {
            self.consult(|_| ()).await.map_err(|_| stuck())?;
            self.store.notes::<()>("").await.map_err(|_| stuck())?;
            match self.own_site() {
                Some((_, site)) => site.readiness().await,
                None => Ok(()),
            }
        };
        timeout(PROBE_PATIENCE, probe).await.unwrap_or_else(|_| Err(stuck()))
    }

    fn traffic(&self) -> Arc<Traffic> {
        self.settings.oversight.traffic.clone()
    }
}

impl Conductor {
    fn own_site(&self) -> Option<(&SiteName, &Arc<dyn OwnSite>)> {
        let site = self.settings.oversight.site.get()?;
        Some((&self.settings.sites.first()?.0, site))
    }

    async fn drain(
        &self,
        site: Option<SiteName>,
        drain: Drain,
        is_on: bool,
    ) -> Result<String, ApiError> {
        let change = drain.clone();
        let name = match (self.own_site(), site) {
            (Some((own, _)), Some(other)) if other != *own => {
                return Err(ApiError::NotFound(format!(
                    "this is {own}'s gatekeeper, not {other}'s"
                )));
            }
            (Some((own, site)), _) => site.drain(change, is_on).await.map(|()| own.clone())?,
            (None, Some(name)) => {
                self.consult(move |desk| desk.drain(&name, change, is_on).map(|()| name)).await??
            }
            (None, None) => return Err(ApiError::Invalid("at a broker, name the site".into())),
        };
        Ok(if is_on {
            drain.describe(&name)
        } else {
            format!("{} is resumed", drain.target(&name))
        })
    }

    /// A job that was handed to this server is the desk's; of any other, the site has only parts.
    async fn act_on(
        &self,
        job: &str,
        user: Option<Subject>,
        action: JobAction,
    ) -> Result<(Subject, JobId), ApiError> {
        let (prefix, site) = (job.to_ascii_lowercase(), self.own_site().map(|(_, site)| site));
        if prefix.is_empty() {
            return Err(ApiError::Invalid("name the job".into()));
        }
        let of_site = match site {
            Some(site) => site.jobs_named(prefix.clone()).await?,
            None => vec![],
        };
        let whole = prefix.clone();
        let of_desk = self.consult(move |desk| desk.jobs_named(&prefix)).await?;
        let is_theirs =
            |(owner, _): &&(Subject, JobId)| user.as_ref().is_none_or(|it| same_subject(it, owner));
        let theirs = || of_desk.iter().chain(&of_site).filter(is_theirs);
        let is_whole = theirs().any(|(_, id)| id.as_str() == whole);
        let mut found = theirs().filter(|(_, id)| !is_whole || id.as_str() == whole);
        let first = found.next().cloned().ok_or_else(|| {
            ApiError::NotFound(format!(
                "no unfinished job here is {job:?}; `admin jobs` lists them"
            ))
        })?;
        if let Some((owner, id)) = found.find(|it| **it != first) {
            return Err(ApiError::Conflict(format!(
                "{job:?} could be {} of {} or {id} of {owner}; give more of the id, or the user",
                first.1, first.0
            )));
        }
        let chosen = first.clone();
        match site.filter(|_| !of_desk.contains(&first)) {
            Some(site) => site.act(chosen, action).await?,
            None => self.consult(move |desk| desk.overrule(&chosen, action)).await??,
        }
        Ok(first)
    }

    async fn ban(&self, ban: Ban, cancel: bool) -> Result<String, ApiError> {
        let (subject, reason) = (ban.subject.clone(), ban.reason.clone());
        if [&ban.by, &self.settings.subject].iter().any(|it| same_subject(it, &subject)) {
            return Err(ApiError::Invalid("you cannot ban yourself, or the server".into()));
        }
        if subject.as_str().contains('*') {
            return Err(ApiError::Invalid("a ban names one subject, and takes no `*`".into()));
        }
        let mut jobs = self.consult(move |desk| desk.ban(ban, cancel)).await??;
        if let Some((_, site)) = self.own_site() {
            jobs.extend(site.expel(subject.clone(), cancel).await?);
        }
        let reason = reason.map(|it| format!(" ({it})")).unwrap_or_default();
        Ok(format!("{subject} is banned{reason}; jobs cancelled: {}", jobs.len()))
    }

    async fn unban(&self, subject: Subject) -> Result<String, ApiError> {
        let is_in_file = self.settings.oversight.config.bans(&subject);
        if !self.settings.oversight.bans.contains(&subject) {
            return Err(ApiError::NotFound(match is_in_file {
                true => format!("{subject} is banned by the `bans` file; remove the line there"),
                false => format!("{subject} is not banned; `admin status` lists who is"),
            }));
        }
        let done = match is_in_file {
            true => format!("the admins' ban is lifted, but the `bans` file still has {subject}"),
            false => format!("{subject} is no longer banned"),
        };
        self.consult(move |desk| desk.unban(&subject)).await?.map(|()| done)
    }
}
