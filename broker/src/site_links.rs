//! Keeps a link open to each site and, for as long as that lasts, a ferry for files.

use std::sync::Arc;
use std::time::Duration;

use downbeat_api::{HostCredential, connect_site, ferry_to_site};
use downbeat_conductor::Conductor;
use downbeat_identity::Trust;
use downbeat_schemas::{SiteName, Subject};
use tokio::time::Instant;

use crate::config::SiteConfig;

const SHORTEST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);
/// A link that lasted this long was a working one.
const STEADY: Duration = Duration::from_secs(1);

pub(crate) async fn keep_linked(
    conductor: Conductor,
    name: SiteName,
    site: SiteConfig,
    host: Arc<HostCredential>,
    trust: Arc<Trust>,
) {
    let mut down_since = Instant::now();
    loop {
        let reason = match connect_site(&site.url, &host.credential(), trust.clone()).await {
            Ok((_, subject))
                if site.subject.as_ref().is_some_and(|expected| *expected != subject) =>
            {
                format!("{} answers as {subject}, which is not its configured `subject`", site.url)
            }
            Ok((link, subject)) => {
                let linked = Instant::now();
                let ferry = keep_ferry(&conductor, &name, &site, subject.clone(), &host, &trust);
                let reason = tokio::select! {
                    reason = conductor.follow_site(&name, subject, link) => reason,
                    never = ferry => match never {},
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
        tokio::time::sleep((down_since.elapsed() / 10).clamp(SHORTEST_PAUSE, LONGEST_PAUSE)).await;
    }
}

async fn keep_ferry(
    conductor: &Conductor,
    name: &SiteName,
    site: &SiteConfig,
    subject: Subject,
    host: &HostCredential,
    trust: &Trust,
) -> std::convert::Infallible {
    loop {
        match ferry_to_site(&site.url, &subject, &host.credential(), trust).await {
            Ok(stream) => conductor.ferry_for(name, subject.clone(), stream).await,
            Err(error) => tracing::debug!(site = %name, %error, "no ferry"),
        }
        tokio::time::sleep(STEADY).await;
    }
}
