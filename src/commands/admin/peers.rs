//! Adds and removes a broker's sites, and a site's brokers.

use std::io::ErrorKind;
use std::net::{SocketAddr, TcpStream};
use std::path::Path;

use downbeat_api::admin::Filter;
use downbeat_api::{Addresses, Client, Reloadable, ServerUrl, without_passwords};
use downbeat_identity::same_subject;
use downbeat_schemas::{SiteName, Subject};
use miette::{Result, bail, ensure, miette};

use super::config_edit::Draft;
use super::local;
use crate::terminal::{Format, escaped, failure, note};

#[derive(clap::Subcommand)]
pub enum Change {
    /// Add a site to the broker of --config, or change its address or subject
    AddSite {
        /// As its gatekeeper's `name` has it
        name: SiteName,
        /// Where its gatekeeper listens. Leave it out for a site that dials the broker
        #[arg(value_name = "URL")]
        address: Option<ServerUrl>,
        /// The subject of its host certificate
        #[arg(long, required_unless_present = "address")]
        subject: Option<Subject>,
        /// Change a listed site even while jobs have parts there
        #[arg(long)]
        force: bool,
    },
    /// Take a site from the broker of --config
    RemoveSite {
        name: SiteName,
        /// Even while jobs have parts there
        #[arg(long)]
        force: bool,
    },
    /// Let a broker send jobs to the gatekeeper of --config
    AddBroker {
        /// The subject of its host certificate
        subject: Subject,
        /// Dial it, since it cannot reach this site. Put commas between several addresses
        #[arg(long, value_name = "URL")]
        dial: Option<Addresses>,
    },
    /// Take a broker from the gatekeeper of --config
    RemoveBroker {
        subject: Subject,
        /// Even while its jobs have parts here
        #[arg(long)]
        force: bool,
    },
}

impl Change {
    pub async fn make(self, config: Option<&Path>, format: Format) -> Result<()> {
        let config = config.ok_or_else(|| {
            miette!("this edits the server's configuration: run it there, with --config FILE")
        })?;
        let mut draft = Draft::open(config)?;
        let is_for_broker = matches!(self, Self::AddSite { .. } | Self::RemoveSite { .. });
        match (is_for_broker, draft.has("batch")) {
            (true, true) => bail!("{draft} is a gatekeeper's; it takes `add-broker`"),
            (false, false) => bail!("{draft} is a broker's; it takes `add-site`"),
            _ => {}
        }
        let is_shared = draft.has("store");
        let before = sites_of(&draft);
        let done = self.edit(&mut draft)?;
        let after = sites_of(&draft);
        let is_altered = |name: &SiteName| {
            before.get(name.as_str()).is_some_and(|old| after.get(name.as_str()) != Some(old))
        };
        let listen = match is_for_broker {
            true => checked::<downbeat_broker::Config>(&draft)?.listen,
            false => checked::<downbeat_gateway::Config>(&draft)?.listen,
        };
        let connect = async || match is_running(listen) {
            true => local::connect(draft.path()).await.map(Some),
            false => Ok(None),
        };
        let mut server = connect().await?;
        if let Some(server) = &server {
            self.check_idle(server, is_altered).await?;
        }
        let has_changed = draft.save()?;
        // A server reads its file again once it listens, so one that starts now misses nothing.
        if server.is_none() {
            server = connect().await?;
        }
        match server {
            Some(server) => put_in_force(&server, &draft, has_changed && is_shared).await?,
            None => note("the server is not running, and will read this when it starts"),
        }
        format.print(&done, || escaped(&done))
    }

    fn edit(&self, draft: &mut Draft) -> Result<String> {
        Ok(match self {
            Self::AddSite { name, address, subject, .. } => {
                let site = ["sites", name.as_str()];
                match address {
                    Some(url) => draft.set(&site, "url", &url.to_string())?,
                    None => _ = draft.remove(&site, |key| key == "url"),
                }
                subject.iter().try_for_each(|it| draft.set(&site, "subject", it.as_str()))?;
                let way = address.as_ref().map_or("to dial in".into(), |url| format!("at {url}"));
                format!("{name} is listed, {way}; `downbeat sites` shows when it is linked")
            }
            Self::RemoveSite { name, .. } => {
                let was_listed = draft.remove(&["sites"], |key| key == name.as_str());
                ensure!(was_listed, "{draft} lists no site `{name}`");
                format!("{name} is removed")
            }
            Self::AddBroker { subject, dial } => {
                draft.add_to_list("brokers", subject.as_str(), is(subject))?;
                let Some(addresses) = dial else { return Ok(format!("{subject} is listed")) };
                draft.set(&["dial"], subject.as_str(), &addresses.to_string())?;
                draft.remove(&["dial"], |key| key != subject.as_str() && is(subject)(key));
                format!("{subject} is listed, to be dialled at {addresses}")
            }
            Self::RemoveBroker { subject, .. } => {
                let was_listed = draft.remove_from_list("brokers", is(subject));
                ensure!(was_listed, "{draft} lists no broker {subject}");
                draft.remove(&["dial"], is(subject));
                format!("{subject} is removed")
            }
        })
    }

    async fn check_idle(
        &self,
        server: &Client,
        is_altered: impl Fn(&SiteName) -> bool,
    ) -> Result<()> {
        match self {
            Self::RemoveSite { name, force: false } | Self::AddSite { name, force: false, .. }
                if is_altered(name) =>
            {
                let jobs = server.overview().await.map_err(failure)?.jobs_at_sites.remove(name);
                ensure!(
                    jobs.is_none(),
                    "jobs still have parts at {name} ({}); `admin drain {name}` and let them end, \
                     or give --force",
                    jobs.unwrap_or_default()
                );
            }
            Self::RemoveBroker { subject, force: false } => {
                let all = Filter { user: None, job: None, limit: Some(u32::MAX) };
                let parts = server.all_jobs(&all).await.map_err(failure)?;
                let brokers = parts.iter().filter_map(|part| part.broker.as_ref());
                let count = brokers.filter(|it| same_subject(it, subject)).count();
                ensure!(
                    count == 0,
                    "its jobs still have parts here ({count}); let them end, or give --force"
                );
            }
            _ => {}
        }
        Ok(())
    }
}

fn is(subject: &Subject) -> impl Fn(&str) -> bool {
    |text| text.parse().is_ok_and(|it| same_subject(&it, subject))
}

fn sites_of(draft: &Draft) -> toml::Table {
    let sites = draft.text().parse::<toml::Table>().ok().and_then(|mut all| all.remove("sites"));
    sites.and_then(|it| it.try_into().ok()).unwrap_or_default()
}

fn checked<Config: Reloadable>(draft: &Draft) -> Result<Config> {
    let config =
        toml::from_str::<Config>(&draft.text()).map_err(|why| without_passwords(&why.to_string()));
    config
        .and_then(|config| config.vet().map(|()| config))
        .map_err(|why| miette!("{draft} is left as it was, since it would not work: {why}"))
}

fn is_running(listen: SocketAddr) -> bool {
    let call = TcpStream::connect(ServerUrl::local(listen).authority());
    !call.is_err_and(|error| error.kind() == ErrorKind::ConnectionRefused)
}

/// With `may_miss`, the file has changed, and may be a standby's, which passes the call on.
async fn put_in_force(server: &Client, draft: &Draft, may_miss: bool) -> Result<()> {
    let reloaded = server.reload().await;
    let done = reloaded.map_err(|why| miette!("{draft} is saved, but not in force: {why}"))?;
    if may_miss && done.applied.is_empty() {
        note("the planner has seen no change; with several brokers, do this at each");
    }
    if !done.need_restart.is_empty() {
        let keys = done.need_restart.join("`, `");
        note(format!("an earlier change to `{keys}` still needs a restart"));
    }
    Ok(())
}
