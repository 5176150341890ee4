//! A conductor owns jobs for a server: it takes them from users, sends their parts to sites, runs the
//! barrier, and keeps what happened.
//!
//! A broker is a conductor with many sites. A gatekeeper has one too, linked to its own site, for
//! the jobs that users hand to it directly. They differ only in their [`Dispatcher`].

mod admin_api;
mod allocations;
mod attesting;
mod case;
mod desk;
mod discard;
mod events;
mod files;
mod follow;
mod job_api;
mod lodging;
mod mail;
pub mod matching;
mod oversight;
mod quota;
mod record;
mod signed;
mod site_link;
mod sites;
mod switchboard;
mod usage;
mod workflow;

use std::sync::Arc;

pub use case::Case;
pub use desk::{Booking, Dispatcher, Scene};
use desk::{Desk, Input};
use downbeat_api::{ApiError, HostCredential};
use downbeat_identity::{Peer, Trust};
use downbeat_schemas::{SiteName, SiteView, Span, Subject};
use downbeat_store::{Store, StoreError};
pub use files::{Depot, FileRules};
use futures_util::future::BoxFuture;
pub use mail::{BadMailConfig, MailConfig, PostOffice};
pub use oversight::{
    Bans, Configured, Metrics, Oversight, OwnSite, Signals, Terms, UnusableLog, audit_files,
    between_sweeps, change_drains, forget_in_batches, usual_retention,
};
pub use quota::{Holdings, Quota};
pub use signed::{Outline, Signed};
pub use sites::{Site, Sites};
use switchboard::Switchboard;
use tokio::sync::{mpsc, oneshot};

/// Inputs that can wait for the desk. Past that, whoever brings more waits too.
const INBOX: usize = 1024;
/// A desk that takes longer to answer cannot write to its disk.
const PATIENCE: Span = Span::from_secs(30);

/// Says whether a user may use the server.
pub type Doorman = Arc<dyn Fn(&Peer) -> Result<(), ApiError> + Send + Sync>;

/// Gets a caller the view of the server's own site, if they are due another than the conductor's.
pub type Lookout = Arc<dyn Fn(&Peer) -> Option<BoxFuture<'static, Option<SiteView>>> + Send + Sync>;

pub struct Settings {
    /// The subject of the server's certificate, which mandates must name.
    pub subject: Subject,
    /// Each site that it starts with, and its subject if that is known beforehand.
    pub sites: Vec<(SiteName, Option<Subject>)>,
    /// Where they listen, for users who name a site that way.
    pub addresses: std::collections::HashMap<SiteName, String>,
    /// How long a site may be out of reach before jobs go on without it, where they may.
    pub silence: Span,
    pub trust: Arc<Trust>,
    /// It attests jobs with this.
    pub host: Arc<HostCredential>,
    /// How long such a signature lasts.
    pub attestation_life: Span,
    pub lookout: Option<Lookout>,
    pub doorman: Doorman,
    pub depot: Arc<Depot>,
    pub quota: Quota,
    /// The server's own directory.
    pub state: std::path::PathBuf,
    pub oversight: Arc<Oversight>,
    pub post_office: Option<Arc<PostOffice>>,
}

/// The way in to the desk. It serves the job API, and takes links to sites.
#[derive(Clone)]
pub struct Conductor {
    inbox: mpsc::Sender<Input>,
    store: Store,
    settings: Arc<Settings>,
    switchboard: Switchboard,
    memberships: Arc<attesting::Memberships>,
    holdings: Arc<Holdings>,
    /// Held while output is deleted, so that its room is given back once.
    discarding: Arc<tokio::sync::Mutex<()>>,
}

impl Conductor {
    /// Loads the unfinished jobs. The future is the desk at work; it ends only if the store fails
    /// for good.
    pub async fn open(
        store: Store,
        settings: Settings,
        dispatcher: Box<dyn Dispatcher>,
    ) -> Result<(Self, impl Future<Output = StoreError> + Send + 'static), StoreError> {
        let (inbox, inputs) = mpsc::channel(INBOX);
        settings.oversight.bans.recall(&store).await?;
        let desk = Desk::load(store.clone(), &settings, dispatcher).await?;
        let switchboard = desk.switchboard.clone();
        if let Some(office) = &settings.post_office {
            tokio::spawn(office.clone().keep_sending(store.clone()));
        }
        let (settings, memberships) = (Arc::new(settings), Arc::default());
        let (holdings, discarding) = (desk.quotas.stored.clone(), Arc::default());
        let conductor =
            Self { inbox, store, switchboard, settings, memberships, holdings, discarding };
        tokio::spawn(conductor.clone().keep_attesting());
        Ok((conductor, desk.run(inputs)))
    }

    /// Has the desk work out an answer, which is given once what it rests on is stored.
    async fn consult<T: Send + Sync + 'static>(
        &self,
        work: impl FnOnce(&mut Desk) -> T + Send + Sync + 'static,
    ) -> Result<T, ApiError> {
        self.ask(|reply| {
            Input::Consult(Box::new(|desk| {
                let answer = work(desk);
                desk.after_commit(|_| drop(reply.send(answer)));
            }))
        })
        .await
    }

    async fn ask<T>(&self, input: impl FnOnce(oneshot::Sender<T>) -> Input) -> Result<T, ApiError> {
        let (reply, answer) = oneshot::channel();
        let asking = async {
            self.inbox.send(input(reply)).await.ok()?;
            answer.await.ok()
        };
        let answer = tokio::time::timeout(PATIENCE.duration(), asking).await.ok().flatten();
        answer.ok_or_else(|| ApiError::Unknown("the server cannot write to its store".into()))
    }
}

fn unavailable(error: StoreError) -> ApiError {
    tracing::error!(%error, "cannot read the store");
    ApiError::Retry("the server cannot read its store".into())
}
