//! A server's `[mail]` table. `docs/broker.md` describes each key.

use std::path::PathBuf;
use std::time::Duration;

use downbeat_schemas::MailAddress;
use lettre::message::Mailbox;
use lettre::transport::smtp::authentication::Credentials;
use lettre::{AsyncSmtpTransport, Tokio1Executor};
use serde::Deserialize;

const SMTP_TIMEOUT: Duration = Duration::from_secs(30);

type Smtp = AsyncSmtpTransport<Tokio1Executor>;

#[derive(Debug, thiserror::Error)]
#[error("in `[mail]`: {0}")]
pub struct BadMailConfig(String);

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct MailConfig {
    host: String,
    port: Option<u16>,
    #[serde(default)]
    tls: Tls,
    from: String,
    user: Option<String>,
    pub password_file: Option<PathBuf>,
    allow: Vec<Rule>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Tls {
    #[default]
    Starttls,
    Implicit,
    None,
}

/// Where the mail of matching owners may go.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Rule {
    /// May hold `*` and `?`.
    pub subject: String,
    /// Addresses, `*@` and a domain, or `*`.
    pub to: Vec<String>,
}

impl Rule {
    pub fn allows(&self, address: &MailAddress) -> bool {
        let domain = address.as_str().split_once('@').map_or("", |(_, domain)| domain);
        self.to.iter().any(|allowed| match allowed.strip_prefix("*@") {
            Some(whole) => whole.eq_ignore_ascii_case(domain),
            None => allowed == "*" || allowed.eq_ignore_ascii_case(address.as_str()),
        })
    }

    pub fn usual_address(&self) -> Option<MailAddress> {
        self.to.iter().find_map(|allowed| allowed.parse().ok())
    }
}

impl MailConfig {
    pub(super) fn rules(&self) -> Result<Vec<Rule>, BadMailConfig> {
        let is_sound = |allowed: &&String| {
            let example = allowed.strip_prefix("*@").map(|domain| format!("anybody@{domain}"));
            *allowed == "*" || example.as_ref().unwrap_or(allowed).parse::<MailAddress>().is_ok()
        };
        match self.allow.iter().flat_map(|rule| &rule.to).find(|it| !is_sound(it)) {
            Some(flawed) => Err(BadMailConfig(format!(
                "{flawed:?} cannot stand in `to`; write an address, `*@example.org` or `*`"
            ))),
            None => Ok(self.allow.clone()),
        }
    }

    pub(super) fn sender(&self) -> Result<Mailbox, BadMailConfig> {
        self.from.parse().map_err(|error| {
            BadMailConfig(format!("`from`: {error}; write it like `Grid <grid@example.org>`"))
        })
    }

    pub(super) fn transport(&self) -> Result<Smtp, BadMailConfig> {
        let relay = match self.tls {
            Tls::Starttls => Smtp::starttls_relay(&self.host),
            Tls::Implicit => Smtp::relay(&self.host),
            Tls::None => Ok(Smtp::builder_dangerous(&self.host)),
        };
        let mut relay = relay.map_err(|error| BadMailConfig(format!("`host`: {error}")))?;
        if let Some(port) = self.port {
            relay = relay.port(port);
        }
        if let Some(credentials) = self.credentials()? {
            relay = relay.credentials(credentials);
        }
        Ok(relay.timeout(Some(SMTP_TIMEOUT)).build())
    }

    fn credentials(&self) -> Result<Option<Credentials>, BadMailConfig> {
        let refuse = |why: &str| Err(BadMailConfig(why.into()));
        match (&self.user, &self.password_file) {
            (None, None) => Ok(None),
            (Some(_), Some(_)) if self.tls == Tls::None => refuse("a password needs `tls`"),
            (Some(user), Some(file)) => match std::fs::read_to_string(file) {
                Ok(text) => {
                    let password =
                        text.trim_start_matches('\u{feff}').lines().next().unwrap_or_default();
                    Ok(Some(Credentials::new(user.clone(), password.into())))
                }
                Err(error) => refuse(&format!("cannot read {}: {error}", file.display())),
            },
            _ => refuse("give both `user` and `password_file`, or neither"),
        }
    }
}
