//! Of the brokers on one database, one plans. The others forward to it until their turn comes.

use std::time::Duration;

use downbeat_api::{Planner, Server, monitor_standby};
use downbeat_identity::random;
use downbeat_schemas::{Subject, Ticket};
use downbeat_store::{Candidate, Election, Outcome, Store, StoreError};
use tokio::sync::watch;
use tokio::task::JoinHandle;

use crate::{Config, StartError};

const STAND_EVERY: Duration = Duration::from_millis(200);

/// The right to plan.
pub(crate) struct Office {
    pub store: Store,
    /// Only a database that can be shared has one.
    lease: Option<JoinHandle<StoreError>>,
    /// Callers who came during the takeover are forwarded to this very broker.
    _planner: watch::Sender<Planner>,
}

impl Office {
    /// Returns when this broker is the planner.
    pub async fn take(
        config: &Config,
        subject: &Subject,
        server: &Server,
    ) -> Result<Self, StartError> {
        config.store.check(&config.state).await?;
        let (database, run) =
            (config.store.database(&config.state)?, Ticket::from_random(random()));
        let (planner, followed) = watch::channel(None);
        if config.store.database.is_none() {
            let store = Store::seize(&database, run).await?;
            return Ok(Self { store, lease: None, _planner: planner });
        }
        let candidate = candidate(config, subject, run);
        let mut election = Election::new(database, candidate.clone());
        let store = tokio::select! {
            store = stand_by(&mut election, &candidate, &planner) => store?,
            never = server.forward(followed.clone()) => match never {},
            error = monitor_standby(config.monitor, followed) => return Err(error.into()),
        };
        tracing::info!(epoch = store.epoch().number, "this broker plans");
        planner.send_replace(Some((candidate.run, candidate.address)));
        Ok(Self { store, lease: Some(tokio::spawn(election.hold_office())), _planner: planner })
    }

    /// Runs `work` for as long as this broker may plan.
    pub async fn during<T>(
        self,
        work: impl Future<Output = Result<T, StartError>>,
    ) -> Result<T, StartError> {
        let Self { lease, _planner, .. } = self;
        let Some(lease) = lease else { return work.await };
        let ended = tokio::select! {
            ended = work => ended,
            lost = lease => Err(lost.unwrap_or(StoreError::Deposed).into()),
        };
        ended.map_err(|error| match error {
            StartError::Store(why) if why.is_passing() || matches!(why, StoreError::Deposed) => {
                StartError::OutOfOffice(why)
            }
            error => error,
        })
    }
}

fn candidate(config: &Config, subject: &Subject, run: Ticket) -> Candidate {
    let host = nix::unistd::gethostname().unwrap_or_default().to_string_lossy().into_owned();
    let address = match &config.store.advertise {
        Some(url) => url.authority(),
        None if config.listen.ip().is_unspecified() => format!("{host}:{}", config.listen.port()),
        None => config.listen.to_string(),
    };
    let files = config.store.whereabouts_of_files(&config.state, &host);
    Candidate { run, address, setup: format!("is {subject} and keeps files in {files}") }
}

async fn stand_by(
    election: &mut Election,
    own: &Candidate,
    planner: &watch::Sender<Planner>,
) -> Result<Store, StartError> {
    let mut was_away = false;
    loop {
        let outcome = election.stand().await;
        let is_away = outcome.is_err();
        match outcome {
            Ok(Outcome::Won(store)) => return Ok(store),
            // An earlier run of this broker.
            Ok(Outcome::LostTo(other)) if other.address == own.address => {
                planner.send_if_modified(|it| it.take().is_some());
            }
            Ok(Outcome::LostTo(other)) if other.setup != own.setup => {
                return Err(StartError::Storage(format!(
                    "brokers on one database need one certificate subject and one file store; \
                     the one at {} {}, and this one {}",
                    other.address, other.setup, own.setup
                )));
            }
            Ok(Outcome::LostTo(Candidate { run, address, .. })) => {
                let now = Some((run, address.clone()));
                if *planner.borrow() != now {
                    tracing::info!(planner = address, "standing by");
                    planner.send_replace(now);
                }
            }
            Err(error) if !error.is_passing() => return Err(error.into()),
            Err(error) if !was_away => tracing::warn!(%error, "waiting for the database"),
            Err(_) => {}
        }
        was_away = is_away;
        tokio::time::sleep(STAND_EVERY).await;
    }
}
