//! Brings a grid up: what is missing is made, and what has died is started.

use std::collections::BTreeMap;
use std::time::Instant;

use downbeat_api::Client;
use downbeat_schemas::{SiteName, SiteStatus};
use futures_util::future::{join, join_all};
use miette::{IntoDiagnostic, Result, bail};
use serde::Serialize;

use super::credentials::{Issuer, PROXY, TRUSTED, User};
use super::server::{PATIENCE, Running, Server};
use super::{GLANCE, Grid, SiteSpec, config, processes, replace, tokens};
use crate::terminal::note;

const DEFAULT_CORES: u32 = 8;
const ROSTER_FILE: &str = "grid.json";

/// What `grid.json` holds.
#[derive(Serialize)]
pub struct Roster {
    broker: Member,
    sites: BTreeMap<SiteName, Member>,
    issuer: tokens::Entry,
    /// The variables that lead a client to this grid.
    environment: BTreeMap<&'static str, String>,
}

#[derive(Serialize)]
struct Member {
    url: String,
    pid: i32,
    /// A site's resource, for Globus clients.
    #[serde(skip_serializing_if = "Option::is_none")]
    gram: Option<String>,
}

impl From<&Running> for Member {
    fn from(server: &Running) -> Self {
        Self { url: server.url.to_string(), pid: server.pid.as_raw(), gram: None }
    }
}

impl Member {
    fn site(server: &Running) -> Self {
        // Globus clients do not match an address against a certificate.
        Self { gram: Some(format!("localhost:{}/jobmanager", server.url.port)), ..server.into() }
    }
}

impl Roster {
    pub fn exports(&self) -> String {
        let line = |(name, value): (_, &String)| {
            // Only a NUL cannot be quoted, and no path holds one.
            format!("export {name}={}", shlex::try_quote(value).unwrap_or_default())
        };
        self.environment.iter().map(line).collect::<Vec<_>>().join("\n")
    }
}

impl Grid {
    /// A grid that has never been up is not left half started.
    pub async fn up(&self, wanted: &[SiteSpec]) -> Result<Roster> {
        let result = self.raise(wanted).await;
        if result.is_err() && !self.directory.join(ROSTER_FILE).exists() {
            self.stop_processes().await;
        }
        result
    }

    /// The grid's user, connected to its broker.
    pub async fn log_in(&self) -> Result<(User, Client)> {
        let user = Issuer::of(&self.directory)?.user(&self.directory)?;
        let client = self.broker().revive(&user).await?.client;
        Ok((user, client))
    }

    async fn raise(&self, wanted: &[SiteSpec]) -> Result<Roster> {
        let Some(directory) = self.directory.to_str() else {
            bail!("the name of {} is not UTF-8; choose another", self.directory.display());
        };
        let wanted = self.sites_to_have(wanted)?;
        let issuer = Issuer::of(&self.directory)?;
        let user = issuer.user(&self.directory)?;

        let token_issuer = self.token_issuer();
        let of_tokens = tokens::configure(&token_issuer, &issuer)?;
        let tokens_from = of_tokens.url();

        let (old, user) = (self.sites(), &user);
        let mut sites = BTreeMap::new();
        for (server, running) in
            old.iter().zip(join_all(old.iter().map(|it| it.revive(user))).await)
        {
            let running = running?;
            sites.extend(server.site.clone().map(|name| (name, running)));
        }
        for spec in &wanted {
            let server = Server::site(&self.directory, spec.name.clone());
            if !server.is_configured() {
                let running = server
                    .found(&issuer, user, |port| {
                        spec.gatekeeper(port) + &tokens::table(&tokens_from, port, "../..")
                    })
                    .await?;
                sites.insert(spec.name.clone(), running);
            } else if !spec.agrees_with(&server.config()?) {
                note(format!(
                    "warning: {} differs from --site, and is kept as it is",
                    server.config_file().display()
                ));
            }
        }
        let broker = self.raise_broker(&issuer, user, &sites, &wanted, &tokens_from);
        let (broker, token_issuer) = join(broker, token_issuer.revive(user)).await;
        let broker = broker?;

        let roster = Roster {
            broker: (&broker).into(),
            sites: sites.iter().map(|(name, site)| (name.clone(), Member::site(site))).collect(),
            issuer: tokens::Entry::of(of_tokens, &token_issuer?),
            environment: BTreeMap::from([
                ("DOWNBEAT_URL", broker.url.to_string()),
                ("X509_CERT_DIR", format!("{directory}/{TRUSTED}")),
                ("X509_USER_PROXY", format!("{directory}/{PROXY}")),
            ]),
        };
        let json = serde_json::to_string_pretty(&roster).into_diagnostic()?;
        self.await_contact(&broker.client).await?;
        replace(&self.directory.join(ROSTER_FILE), &(json + "\n"))?;
        Ok(roster)
    }

    fn sites_to_have(&self, wanted: &[SiteSpec]) -> Result<Vec<SiteSpec>> {
        for (index, spec) in wanted.iter().enumerate() {
            if wanted[..index].iter().any(|earlier| earlier.name == spec.name) {
                bail!("--site names `{}` twice", spec.name);
            }
        }
        let is_new = wanted.is_empty() && !self.broker().is_configured();
        Ok(if is_new { SiteSpec::compass(DEFAULT_CORES) } else { wanted.into() })
    }

    async fn raise_broker(
        &self,
        issuer: &Issuer,
        user: &User,
        sites: &BTreeMap<SiteName, Running>,
        wanted: &[SiteSpec],
        tokens_from: &str,
    ) -> Result<Running> {
        let entries = |chosen: &dyn Fn(&SiteName) -> bool| -> String {
            let sites = sites.iter().filter(|(name, _)| chosen(name));
            sites.map(|(name, site)| config::broker_entry(name, &site.url)).collect()
        };
        let broker = self.broker();
        if !broker.is_configured() {
            let all = entries(&|_| true);
            return broker
                .found(issuer, user, |port| {
                    config::broker(port, &all)
                        + &tokens::table(tokens_from, port, "..")
                        + &tokens::portal_table(tokens_from)
                })
                .await;
        }
        let config = broker.config()?;
        let is_listed =
            |name: &SiteName| config.get("sites").and_then(|it| it.get(name.as_str())).is_some();
        let added =
            entries(&|name| !is_listed(name) && wanted.iter().any(|spec| spec.name == *name));
        if !added.is_empty() {
            replace(&broker.config_file(), &(broker.config_text()? + &added))?;
            processes::stop(|process| broker.is(process)).await;
        }
        broker.revive(user).await
    }

    /// Until the broker is in touch with each of this grid's sites that it lists.
    async fn await_contact(&self, broker: &Client) -> Result<()> {
        let (begun, sites) = (Instant::now(), self.sites());
        let is_out_of_touch =
            |site: &&SiteStatus| site.unreachable.is_some() || site.view.is_none();
        loop {
            let listed = broker.sites().await;
            let listed =
                listed.map_err(|error| self.broker().failure(format!("failed ({error})")))?;
            let missing = listed.iter().filter(is_out_of_touch).find_map(|status| {
                Some((sites.iter().find(|it| it.site.as_ref() == Some(&status.name))?, status))
            });
            let Some((server, status)) = missing else { return Ok(()) };
            if server.pid().is_none() {
                return Err(server.failure("has died"));
            }
            if begun.elapsed() > PATIENCE {
                let reason = status.unreachable.as_deref().unwrap_or("no answer");
                return Err(server.failure(format!("is out of the broker's reach ({reason})")));
            }
            tokio::time::sleep(GLANCE).await;
        }
    }
}
