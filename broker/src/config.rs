//! A broker's configuration. `docs/broker.md` describes each key.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::PathBuf;

use downbeat_api::{HostCredential, HttpSettings, ServerUrl, TokenSettings};
use downbeat_identity::{Trust, is_group};
use downbeat_schemas::{SiteName, Span, Subject};
use serde::Deserialize;

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Config {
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
    pub bans: Option<PathBuf>,
    #[serde(default)]
    pub http: HttpSettings,
    #[serde(default)]
    pub files: downbeat_conductor::FileRules,
    #[serde(default)]
    pub quota: downbeat_conductor::Quota,
    #[serde(default)]
    pub store: crate::StoreConfig,
    #[serde(default)]
    pub portal: downbeat_portal::Config,
    /// Subjects or groups of VOs, which may hold `*` and `?`.
    #[serde(default = "anybody")]
    pub users: Vec<String>,
    #[serde(default = "ten_minutes")]
    pub silence: Span,
    #[serde(default)]
    pub sites: BTreeMap<SiteName, SiteConfig>,
    /// Patterns, as are the members of `groups`.
    #[serde(default)]
    pub admins: Vec<String>,
    /// Serves metrics and health without TLS.
    pub monitor: Option<SocketAddr>,
    pub audit: Option<PathBuf>,
    /// How long records stay after their jobs' ends.
    #[serde(default = "downbeat_conductor::usual_retention")]
    pub retention: Span,
    pub mail: Option<downbeat_conductor::MailConfig>,
    #[serde(default)]
    pub groups: BTreeMap<String, Vec<String>>,
    #[serde(default)]
    pub planning: downbeat_planner::Config,
}

impl Config {
    /// A group that `[planning]` names and `[groups]` does not, and that is no VO's.
    pub(crate) fn unknown_group(&self) -> Option<&String> {
        let with_access = self.planning.queues.iter().flat_map(|it| it.groups.iter().flatten());
        let mut named = with_access.chain(self.planning.fair_share.groups.keys());
        named.find(|name| {
            !self.groups.contains_key(*name) && (!is_group(name) || name.contains(['*', '?']))
        })
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "SiteKeys")]
pub struct SiteConfig {
    /// If left out, the site dials the broker, and has a `subject`.
    pub url: Option<ServerUrl>,
    /// If left out, any trusted certificate for the URL's host will do.
    pub subject: Option<Subject>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct SiteKeys {
    url: Option<ServerUrl>,
    subject: Option<Subject>,
}

impl TryFrom<SiteKeys> for SiteConfig {
    type Error = &'static str;

    fn try_from(SiteKeys { url, subject }: SiteKeys) -> Result<Self, Self::Error> {
        match (&url, &subject) {
            (None, None) => Err("give the site's `url` or, if it dials the broker, its `subject`"),
            _ => Ok(Self { url, subject }),
        }
    }
}

impl SiteConfig {
    pub(crate) fn address(&self) -> Option<String> {
        self.url.as_ref().map(ServerUrl::authority)
    }
}

fn anybody() -> Vec<String> {
    vec!["*".into()]
}

fn ten_minutes() -> Span {
    Span::from_minutes(10)
}
