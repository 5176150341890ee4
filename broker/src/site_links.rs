//! Keeps a link open to each listed site and, for as long as that lasts, a ferry for files.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use downbeat_api::{ApiError, HostCredential, Parking};
use downbeat_conductor::Conductor;
use downbeat_identity::Trust;
use downbeat_schemas::{SiteName, Subject};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use crate::Config;
use crate::config::SiteConfig;
use crate::site_path::SitePath;

const SHORTEST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);
/// A link that lasted this long was a working one.
const STEADY: Duration = Duration::from_secs(1);

pub(crate) struct SiteLinks {
    conductor: Conductor,
    host: Arc<HostCredential>,
    trust: Arc<Trust>,
    pub parking: Arc<Parking>,
    kept: BTreeMap<SiteName, (SiteConfig, JoinSet<Infallible>)>,
}

impl SiteLinks {
    /// `conductor` has these sites already.
    pub fn open(
        conductor: Conductor,
        sites: &BTreeMap<SiteName, SiteConfig>,
        host: Arc<HostCredential>,
        trust: Arc<Trust>,
    ) -> Self {
        let parking = Parking::new(trust.clone());
        let mut links = Self { conductor, host, trust, parking, kept: BTreeMap::new() };
        sites.iter().for_each(|(name, site)| links.keep(name, site));
        links
    }

    pub async fn follow(mut self, mut reloads: watch::Receiver<Arc<Config>>) {
        loop {
            let config = reloads.borrow_and_update().clone();
            if let Err(error) = self.match_up(&config.sites).await {
                tracing::warn!(%error, "cannot change the sites yet");
                sleep(STEADY).await;
            } else if reloads.changed().await.is_err() {
                return;
            }
        }
    }

    /// Sites that have not changed keep their links.
    async fn match_up(&mut self, listed: &BTreeMap<SiteName, SiteConfig>) -> Result<(), ApiError> {
        for (name, site) in listed {
            if self.kept.get(name).is_none_or(|(old, task)| old != site || task.is_empty()) {
                self.hang_up(name, "its entry under `sites` has changed").await;
                self.conductor.add_site(name, site.subject.clone(), site.address()).await?;
                self.keep(name, site);
            }
        }
        let gone = self.kept.keys().filter(|name| !listed.contains_key(*name));
        for name in gone.cloned().collect::<Vec<_>>() {
            self.hang_up(&name, "it was taken out of `sites`").await;
            self.conductor.remove_site(&name).await?;
            self.kept.remove(&name);
        }
        Ok(())
    }

    fn keep(&mut self, name: &SiteName, site: &SiteConfig) {
        let path = match (&site.url, &site.subject) {
            (Some(url), subject) => SitePath::Dialled {
                url: url.clone(),
                subject: subject.clone(),
                host: self.host.clone(),
                trust: self.trust.clone(),
            },
            (None, Some(subject)) => SitePath::Parked(self.parking.reserve(name, subject)),
            (None, None) => return,
        };
        let mut task = JoinSet::new();
        task.spawn(keep_linked(self.conductor.clone(), name.clone(), path));
        self.kept.insert(name.clone(), (site.clone(), task));
    }

    async fn hang_up(&mut self, name: &SiteName, reason: &str) {
        if let Some((_, task)) = self.kept.get_mut(name) {
            task.shutdown().await;
            self.conductor.lose_site(name, reason.into()).await;
        }
    }
}

async fn keep_linked(conductor: Conductor, name: SiteName, path: SitePath) -> Infallible {
    if let SitePath::Parked(_) = path {
        conductor.lose_site(&name, "it has not dialled in yet".into()).await;
    }
    let mut down_since = Instant::now();
    loop {
        let reason = match path.link().await {
            Ok((link, subject)) => {
                let linked = Instant::now();
                let reason = tokio::select! {
                    reason = conductor.follow_site(&name, subject.clone(), link) => reason,
                    never = keep_ferry(&conductor, &name, &path, &subject) => match never {},
                };
                if linked.elapsed() > STEADY {
                    down_since = Instant::now();
                }
                reason
            }
            Err(error) => error.to_string(),
        };
        conductor.lose_site(&name, reason).await;
        // An outage is noticed to be over within a tenth of its length.
        sleep((down_since.elapsed() / 10).clamp(SHORTEST_PAUSE, LONGEST_PAUSE)).await;
    }
}

async fn keep_ferry(
    conductor: &Conductor,
    name: &SiteName,
    path: &SitePath,
    subject: &Subject,
) -> Infallible {
    loop {
        match path.ferry(subject).await {
            Ok(stream) => conductor.ferry_for(name, subject.clone(), stream).await,
            Err(error) => tracing::debug!(site = %name, %error, "no ferry"),
        }
        sleep(STEADY).await;
    }
}
