//! A broker's first configuration.

use std::fs;
use std::path::Path;

use super::install::{Draft, install};
use super::layout::{Layout, Role, Service};
use super::{InitError, Options, Outcome, cannot, list, unit};
use crate::word;

const ROLE: Role = Role { name: "broker", account: "downbeat-broker", port: 8443 };

#[derive(clap::Args)]
pub struct BrokerOptions {
    /// A subject or VO group that may use it, in which * and ? are wildcards. May be repeated
    /// [default: anybody with a trusted certificate; if personal, you]
    #[arg(long = "user", value_name = "PATTERN")]
    users: Vec<String>,
    #[command(flatten)]
    common: Options,
}

pub fn broker(options: &BrokerOptions) -> Result<Outcome, InitError> {
    let mut layout = Layout::choose(&ROLE, &options.common)?;
    let mut outcome = layout.outcome();
    let mut drafts = vec![];
    if let Some(account) = layout.account() {
        let own = layout.config.with_file_name(ROLE.name);
        outcome.notes.push(format!(
            "`{account}` gets its own copy of that certificate and its key: when you renew them, \
             do so in {} too",
            own.display()
        ));
        let read = |path: &Path| fs::read(path).map_err(cannot(format!("read {}", path.display())));
        let (certificate, key) = (own.join("hostcert.pem"), own.join("hostkey.pem"));
        // The certificate's file may hold the key.
        drafts.push(Draft::secret(&certificate, read(&layout.certificate)?));
        drafts.push(Draft::secret(&key, read(&layout.key)?));
        (layout.certificate, layout.key) = (certificate, key);
    }
    drafts.push(Draft::public(&layout.config, configuration(&layout, options)));
    drafts.push(Draft::public(&layout.unit, unit::broker(&layout)));
    install(&layout, &drafts, options.common.force, || Ok(()), &mut outcome)?;

    let runuser = layout.account().map(|account| format!("runuser -u {} -- ", word(account)));
    let (config, subject) = (word(layout.config.display()), word(layout.host.subject()));
    outcome.steps = layout.starting_steps(&runuser.unwrap_or_default());
    outcome.steps.extend([
        ("Add each site".into(), format!("downbeat admin --config {config} add-site NAME URL")),
        (
            "Have that site's admin run".into(),
            format!("downbeat admin --config GATEKEEPER.toml add-broker {subject}"),
        ),
        ("Tell the users".into(), format!("export DOWNBEAT_URL={}", word(layout.url()))),
    ]);
    Ok(outcome)
}

fn configuration(layout: &Layout, options: &BrokerOptions) -> String {
    let owner = match &layout.service {
        Service::Personal { owner } => Some(owner.to_string()),
        Service::System { .. } => None,
    };
    let mut users = Vec::from_iter(owner.iter().chain(&options.users).map(String::as_str));
    if users.is_empty() {
        users.push("*");
    }
    let (users, admins) = (list(users), list(owner.iter().chain(&options.common.admins)));
    format!(
        "# A Downbeat broker. After a change, run `downbeat admin --config FILE reload`.\n\
         {}\n\
         # Who may submit jobs, of those with a trusted certificate. `*` and `?` are wildcards.\n\
         users = {users}\n\
         # Who may operate it, beside whoever holds the host's key.\n\
         admins = {admins}\n\
         \n\
         # Metrics and health, without TLS.\n\
         # monitor = \"127.0.0.1:9443\"\n",
        layout.common_keys()
    )
}
