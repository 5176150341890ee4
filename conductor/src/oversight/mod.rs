//! Running a server: its admins' orders, the audit log, metrics, retention, and its signals.

mod audit;
mod bans;
mod drains;
pub(crate) mod metrics;
mod retention;
mod signals;

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use async_trait::async_trait;
pub use audit::{AuditLog, UnusableLog, audit_files};
pub use bans::Bans;
use downbeat_api::admin::{AuditEntry, Filter, JobAction, ListedJob};
use downbeat_api::{ApiError, HostCredential, Reloaded, Traffic};
use downbeat_identity::{Expiry, same_subject, subject_matches};
use downbeat_schemas::{Drain, JobId, Moment, Span, Subject};
pub use drains::change_drains;
pub use metrics::Metrics;
pub use retention::{between_sweeps, forget_in_batches, usual_retention};
pub use signals::Signals;

/// The keys that both kinds of server have.
pub struct Terms {
    pub admins: Vec<String>,
    pub retention: Span,
    pub audit: PathBuf,
    pub certificate: PathBuf,
    pub trust: PathBuf,
}

/// A server's configuration.
pub trait Configured: Send + Sync + 'static {
    /// As they are now.
    fn terms(&self) -> Terms;

    /// Whether the `bans` file has them.
    fn bans(&self, subject: &Subject) -> bool;

    /// It may block.
    fn reload(&self) -> Result<Reloaded, String>;
}

/// A gatekeeper's site, which also has the parts that brokers have sent.
#[async_trait]
pub trait OwnSite: Send + Sync + 'static {
    async fn drains(&self) -> Result<Vec<Drain>, ApiError>;

    /// Drains, or resumes if `is_on` is false.
    async fn drain(&self, drain: Drain, is_on: bool) -> Result<(), ApiError>;

    async fn parts(&self, filter: Filter) -> Result<Vec<ListedJob>, ApiError>;

    /// The jobs that have parts here, or are held here, and whose ids start so.
    async fn jobs_named(&self, prefix: String) -> Result<Vec<(Subject, JobId)>, ApiError>;

    async fn act(&self, job: (Subject, JobId), action: JobAction) -> Result<(), ApiError>;

    /// Stops their parts that have not started or, with `all`, every one. Says whose they were.
    async fn expel(&self, subject: Subject, all: bool) -> Result<Vec<JobId>, ApiError>;

    async fn metrics(&self) -> Result<Metrics, ApiError>;

    async fn readiness(&self) -> Result<(), String>;
}

pub struct Oversight {
    pub audit: AuditLog,
    pub traffic: Arc<Traffic>,
    pub(crate) bans: Arc<Bans>,
    pub(crate) config: Arc<dyn Configured>,
    pub(crate) host: Arc<HostCredential>,
    subject: Subject,
    pub(crate) site: OnceLock<Arc<dyn OwnSite>>,
    /// Of the trust directory, as last read.
    expiries: Mutex<Vec<Expiry>>,
    /// What the last reload left undone.
    reload_warning: Mutex<Option<String>>,
    reload_failed: AtomicBool,
}

impl Oversight {
    pub fn open(
        config: Arc<dyn Configured>,
        host: Arc<HostCredential>,
        bans: Arc<Bans>,
    ) -> Result<Arc<Self>, UnusableLog> {
        Ok(Arc::new(Self {
            audit: AuditLog::open(&config.terms().audit)?,
            traffic: Arc::default(),
            subject: host.credential().subject().clone(),
            bans,
            config,
            host,
            site: OnceLock::new(),
            expiries: Mutex::default(),
            reload_warning: Mutex::default(),
            reload_failed: AtomicBool::new(false),
        }))
    }

    /// It is called once, by a gatekeeper.
    pub fn oversee(&self, site: Arc<dyn OwnSite>) {
        let _ = self.site.set(site);
    }

    pub fn retention(&self) -> Span {
        self.config.terms().retention
    }

    /// Whoever holds the host's key could be the server, so they are one too.
    pub(crate) fn is_admin(&self, caller: &Subject) -> bool {
        same_subject(caller, &self.subject)
            || self.config.terms().admins.iter().any(|pattern| subject_matches(pattern, caller))
    }

    /// `by` is `None` for a signal.
    pub(crate) async fn reload(self: Arc<Self>, by: Option<Subject>) -> Result<Reloaded, String> {
        let reloading = tokio::task::spawn_blocking(move || {
            let done = self.config.reload();
            self.note_reload(by, &done);
            self.warn_of_expiries();
            done
        });
        reloading.await.map_err(|error| error.to_string())?
    }

    fn note_reload(&self, identity: Option<Subject>, done: &Result<Reloaded, String>) {
        let warning = match done {
            Err(why) => Some(format!("cannot reload, so the old settings stay in force: {why}")),
            Ok(Reloaded { need_restart, .. }) if need_restart.is_empty() => None,
            Ok(it) => Some(format!("a restart is needed for `{}`", it.need_restart.join("`, `"))),
        };
        warning.iter().for_each(|warning| tracing::warn!("{warning}"));
        let applied = done.as_ref().ok().map(|it| it.applied.join(", "));
        applied.iter().for_each(|applied| tracing::info!(applied, "reloaded"));
        let said =
            applied.map(|keys| format!("applied [{keys}]")).into_iter().chain(warning.clone());
        let detail = Some(said.collect::<Vec<_>>().join("; "));
        self.audit.write(&[AuditEntry { identity, detail, ..AuditEntry::now("reload") }]);
        self.reload_failed.store(done.is_err(), Ordering::Relaxed);
        *self.reload_warning.lock().unwrap_or_else(PoisonError::into_inner) = warning;
    }

    /// It reads the whole trust directory.
    fn warn_of_expiries(&self) {
        let found = Expiry::all_in(&self.config.terms().trust);
        *self.expiries.lock().unwrap_or_else(PoisonError::into_inner) = found;
        self.expiry_warnings().iter().for_each(|warning| tracing::warn!("{warning}"));
    }

    fn expiries(&self) -> Vec<Expiry> {
        let own =
            Expiry::of_host(&self.config.terms().certificate, self.host.credential().expires());
        let others = self.expiries.lock().unwrap_or_else(PoisonError::into_inner).clone();
        [vec![own], others].concat()
    }

    fn expiry_warnings(&self) -> Vec<String> {
        self.expiries().iter().filter_map(|it| it.warning(Moment::now())).collect()
    }

    pub(crate) fn warnings(&self) -> Vec<String> {
        let reload = self.reload_warning.lock().unwrap_or_else(PoisonError::into_inner).clone();
        reload.into_iter().chain(self.expiry_warnings()).collect()
    }
}
