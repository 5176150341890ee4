//! A gatekeeper's configuration. `docs/gatekeeper.md` describes each key.

mod attesters;
mod check;
mod commands;
mod files;
mod places;

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;

use downbeat_api::{
    Addresses, GATEKEEPER_PORT, HostCredential, HttpSettings, ServerUrl, TokenSettings,
};
use downbeat_identity::{Attester, Trust, is_group, is_member, names_user, same_subject};
use downbeat_schemas::{Disclosure, SiteName, Span, Speed, Subject, Traits};
use downbeat_site_adapters::BatchConfig;
pub(crate) use places::own_url;
use serde::Deserialize;

use crate::StartError;

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Config {
    pub name: SiteName,
    #[serde(default = "everywhere")]
    pub listen: SocketAddr,
    pub state: PathBuf,
    #[serde(default = "HostCredential::usual_certificate")]
    pub certificate: PathBuf,
    #[serde(default = "HostCredential::usual_key")]
    pub key: PathBuf,
    #[serde(default = "Trust::default_directory")]
    pub trust: PathBuf,
    #[serde(default = "Trust::usual_vomsdir")]
    pub vomsdir: PathBuf,
    #[serde(default)]
    pub tokens: TokenSettings,
    #[serde(default)]
    pub(crate) attesters: Vec<Attester>,
    pub bans: Option<PathBuf>,
    #[serde(default)]
    pub http: HttpSettings,
    #[serde(default)]
    pub portal: downbeat_portal::Config,
    #[serde(default)]
    pub brokers: Vec<Subject>,
    /// Those of the brokers that cannot reach this site, and where it reaches them.
    #[serde(default)]
    pub dial: BTreeMap<Subject, Addresses>,
    personal: Option<Personal>,
    multi_user: Option<MultiUser>,
    pub batch: BatchConfig,
    #[serde(default)]
    pub files: files::FilesConfig,
    #[serde(default)]
    pub quota: downbeat_conductor::Quota,
    /// Holds the job directories. The nodes must see it under the same path.
    pub jobs: Option<String>,
    /// Where nodes reach this gatekeeper.
    pub node_contact: Option<ServerUrl>,
    /// This program, as the nodes see it.
    pub agent: Option<PathBuf>,
    #[serde(default)]
    pub queues: BTreeMap<String, QueueConfig>,
    #[serde(default)]
    pub charge: Vec<Charge>,
    #[serde(default = "an_hour")]
    pub default_walltime: Span,
    arch: Option<String>,
    #[serde(default)]
    speed: Speed,
    #[serde(default)]
    attributes: BTreeMap<String, toml::Value>,
    /// Each package's set-up recipe.
    #[serde(default)]
    pub software: BTreeMap<String, String>,
    /// The command that runs a program in an image, such as `["apptainer", "exec"]`.
    #[serde(default)]
    pub apptainer: Vec<String>,
    #[serde(default)]
    pub disclose: Vec<Disclose>,
    pub reservations: Option<Reservations>,
    /// Relay the ports that jobs declare.
    #[serde(default)]
    pub relay: bool,
    gram: Option<bool>,
    /// Where other gatekeepers reach this one.
    pub url: Option<ServerUrl>,
    #[serde(default)]
    pub shells: Shells,
    pub commands: Option<commands::Commands>,
    /// Serves metrics and health without TLS.
    pub monitor: Option<SocketAddr>,
    pub audit: Option<PathBuf>,
    /// How long records stay after their jobs' ends.
    #[serde(default = "downbeat_conductor::usual_retention")]
    pub retention: Span,
    /// Patterns. They need no account here.
    #[serde(default)]
    pub admins: Vec<String>,
    /// For the jobs that users hand to this gatekeeper themselves.
    pub mail: Option<downbeat_conductor::MailConfig>,
    poll_interval: Option<Span>,
    record_delay: Option<Span>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Personal {
    pub owner: Subject,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct MultiUser {
    /// The unprivileged account that faces the network.
    pub daemon_account: String,
    #[serde(default = "usual_gridmap")]
    pub gridmap: PathBuf,
    /// A program, with its first arguments, that is asked before the grid-mapfile.
    #[serde(default)]
    pub map_program: Vec<String>,
    /// Holds the leases of pool accounts.
    #[serde(default = "usual_gridmapdir")]
    pub gridmapdir: PathBuf,
    /// Accounts below this are the system's, and never run jobs.
    #[serde(default = "first_user")]
    pub min_uid: u32,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct QueueConfig {
    pub agent: Option<PathBuf>,
    /// Patterns of the only groups whose jobs it takes.
    pub groups: Option<Vec<String>>,
}

/// What the jobs of matching identities are charged to.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Charge {
    /// A subject or a group. It may hold `*` and `?`.
    pub subject: String,
    /// The batch accounts that they may name; the first is their default. Empty allows any.
    #[serde(default)]
    pub projects: Vec<String>,
    pub qos: Option<String>,
}

/// What matching brokers or VOs are told, and how much their jobs may have.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Disclose {
    /// A broker's subject, or a VO's group. It may hold `*` and `?`.
    pub to: String,
    #[serde(default)]
    pub level: Disclosure,
    /// Cores, for all those brokers together.
    pub cap: Option<u32>,
}

impl Disclose {
    fn is_default(&self) -> bool {
        self.to == "*"
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Reservations {
    /// In multi-user mode, the account that makes them where users may not.
    pub operator: Option<String>,
    #[serde(default = "a_day")]
    pub max_length: Span,
    #[serde(default = "a_month")]
    pub max_ahead: Span,
    pub max_cores: Option<u32>,
    /// That one user may have at once.
    #[serde(default = "a_handful")]
    pub per_user: usize,
}

/// Jobs with a `terminal`.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Shells {
    pub allow: bool,
    /// One ends when its user has not been connected for this long.
    pub abandon_after: Span,
}

impl Default for Shells {
    fn default() -> Self {
        Self { allow: true, abandon_after: Span::from_minutes(2) }
    }
}

pub enum Mode<'a> {
    Personal(&'a Personal),
    MultiUser(&'a MultiUser),
}

impl Config {
    pub(crate) fn mode(&self) -> Result<Mode<'_>, StartError> {
        match (&self.personal, &self.multi_user) {
            (Some(personal), None) => Ok(Mode::Personal(personal)),
            (None, Some(multi_user)) => Ok(Mode::MultiUser(multi_user)),
            _ => Err(StartError::Config(
                "give exactly one of `[personal]` and `[multi_user]`".into(),
            )),
        }
    }

    pub(crate) fn multi_user(&self) -> Result<&MultiUser, StartError> {
        match self.mode()? {
            Mode::MultiUser(rules) => Ok(rules),
            Mode::Personal(_) => {
                Err(StartError::Config("a personal gatekeeper has no launcher".into()))
            }
        }
    }

    pub fn is_multi_user(&self) -> Result<bool, StartError> {
        Ok(matches!(self.mode()?, Mode::MultiUser(_)))
    }

    /// Whether it answers Globus clients. That hands the daemon their proxies, and with them their
    /// accounts, so a multi-user site must ask for it.
    pub(crate) fn has_gram(&self) -> bool {
        self.gram.unwrap_or(self.multi_user.is_none())
    }

    pub(crate) fn personal_owner(&self) -> Option<&Subject> {
        self.personal.as_ref().map(|personal| &personal.owner)
    }

    /// Jobs run on this machine, and nothing stands between us and them.
    pub(crate) fn is_local(&self) -> bool {
        self.batch.name() == "fork"
    }

    /// A site that dials out is taken to be closed to other sites too, unless it gives a `url`.
    pub fn is_reachable(&self) -> bool {
        self.dial.is_empty() || self.url.is_some()
    }

    pub(crate) fn lists_broker(&self, subject: &Subject) -> bool {
        self.brokers.iter().any(|listed| same_subject(listed, subject))
    }

    /// The first rule that matches, with its index. Only the default rule is for the site's own
    /// conductor, since what that is told, any user can ask for. `groups` are those of a job's
    /// owner, or of a user who asks.
    pub(crate) fn rule_for(
        &self,
        conductor: &Subject,
        groups: &[String],
    ) -> Option<(usize, &Disclose)> {
        self.disclose.iter().enumerate().find(|(_, rule)| {
            rule.is_default()
                || (names_user(&rule.to, conductor, groups)
                    && (is_group(&rule.to) || self.lists_broker(conductor)))
        })
    }

    pub(crate) fn disclosure_to(&self, conductor: &Subject, groups: &[String]) -> Disclosure {
        self.rule_for(conductor, groups).map(|(_, rule)| rule.level).unwrap_or_default()
    }

    pub(crate) fn is_open_to(&self, queue: &str, groups: &[String]) -> bool {
        let allowed = self.queues.get(queue).and_then(|queue| queue.groups.as_ref());
        allowed.is_none_or(|allowed| is_member(groups, allowed))
    }

    /// The account whose worker makes `account`'s reservations.
    pub(crate) fn reserver_for(&self, account: Option<&String>) -> Option<String> {
        let operator = self.reservations.as_ref().and_then(|rules| rules.operator.as_ref());
        account.map(|account| operator.unwrap_or(account).clone())
    }

    pub(crate) fn traits(&self) -> Traits {
        let text =
            |value: &toml::Value| value.as_str().map_or_else(|| value.to_string(), Into::into);
        Traits {
            arch: self.arch.clone().unwrap_or_else(|| std::env::consts::ARCH.into()),
            speed: self.speed,
            software: self.software.keys().cloned().collect(),
            containers: !self.apptainer.is_empty(),
            attributes: self.attributes.iter().map(|(name, it)| (name.clone(), text(it))).collect(),
        }
    }

    pub fn poll_interval(&self) -> Span {
        let usual = Span::from_secs(if self.is_local() { 1 } else { 15 });
        self.poll_interval.unwrap_or(usual).max(Span::from_millis(100))
    }

    pub fn record_delay(&self) -> Span {
        self.record_delay.unwrap_or(Span::from_secs(if self.is_local() { 2 } else { 90 }))
    }
}

fn everywhere() -> SocketAddr {
    (Ipv4Addr::UNSPECIFIED, GATEKEEPER_PORT).into()
}

fn an_hour() -> Span {
    Span::from_hours(1)
}

fn a_day() -> Span {
    Span::from_hours(24)
}

fn a_month() -> Span {
    Span::from_hours(31 * 24)
}

fn a_handful() -> usize {
    8
}

fn usual_gridmap() -> PathBuf {
    "/etc/grid-security/grid-mapfile".into()
}

fn usual_gridmapdir() -> PathBuf {
    "/etc/grid-security/gridmapdir".into()
}

fn first_user() -> u32 {
    1000
}
