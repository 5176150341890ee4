//! A gatekeeper's first configuration.

use std::path::{Path, PathBuf};

use downbeat_api::GATEKEEPER_PORT;
use downbeat_gateway::Config;
use downbeat_schemas::{SiteName, Subject};
use downbeat_site_adapters::Installation;

use super::install::{Draft, install};
use super::layout::{Layout, Role, Service};
use super::{InitError, Options, Outcome, list, quoted, unit};
use crate::{host_name, word};

const ROLE: Role = Role { name: "gatekeeper", account: "downbeat", port: GATEKEEPER_PORT };
const FORK: &str = "fork";
const GRIDMAP: &str = "/etc/grid-security/grid-mapfile";
const EMPTY_GRIDMAP: &str = "# Who may run jobs here, and as which account. A change counts at once.\n\
                             # \"/O=Grid/CN=First User\" first\n";

#[derive(clap::Args)]
pub struct GatekeeperOptions {
    /// The site's name, as brokers list it [default: this host's]
    #[arg(long, value_name = "SITE")]
    name: Option<SiteName>,
    /// The subject of a broker that may place jobs here. May be repeated
    #[arg(long = "broker", value_name = "SUBJECT")]
    brokers: Vec<Subject>,
    /// The batch system [default: the one that answers here; with none, fork]
    #[arg(long, value_parser = Vec::from_iter(Installation::adapters().chain([FORK])))]
    adapter: Option<String>,
    #[command(flatten)]
    common: Options,
}

pub async fn gatekeeper(options: &GatekeeperOptions) -> Result<Outcome, InitError> {
    let layout = Layout::choose(&ROLE, &options.common)?;
    let mut outcome = layout.outcome();
    let name = options.name.clone().map_or_else(site_name, Ok)?;
    let batch = choose_batch_system(options.adapter.as_deref(), &mut outcome).await?;
    let gridmap = match options.common.dir {
        Some(_) => layout.config.with_file_name("grid-mapfile"),
        None => PathBuf::from(GRIDMAP),
    };
    let text = [
        head(&layout, &name, options),
        mode(&layout.service, &gridmap),
        batch_table(batch.as_ref()),
    ];
    let text = text.join("\n");
    let config: Config =
        toml::from_str(&text).map_err(|why| InitError::Refused(why.to_string()))?;
    config.check_brokers(layout.host.subject())?;
    let mut drafts = vec![
        Draft::public(&layout.config, text),
        Draft::public(&layout.unit, unit::gatekeeper(&layout, batch.is_none())),
    ];
    if layout.account().is_some() && gridmap.symlink_metadata().is_err() {
        drafts.push(Draft::public(&gridmap, EMPTY_GRIDMAP));
    }
    let vet = || {
        let exposures = config.exposures(&layout.config, &layout.program);
        exposures.into_iter().next().map_or(Ok(()), |first| Err(first.into()))
    };
    install(&layout, &drafts, options.common.force, vet, &mut outcome)?;
    outcome.steps = steps(&layout, &name, &gridmap, options);
    Ok(outcome)
}

fn site_name() -> Result<SiteName, InitError> {
    let name = host_name().split('.').next().unwrap_or_default().parse();
    name.map_err(|why| InitError::Refused(format!("give --name, since {why}")))
}

/// `None` stands for `fork`.
async fn choose_batch_system(
    wanted: Option<&str>,
    outcome: &mut Outcome,
) -> Result<Option<Installation>, InitError> {
    let found = Installation::find(wanted).await;
    let Some((first, others)) = found.split_first() else {
        return match wanted {
            Some(FORK) => Ok(None),
            Some(adapter) => Err(InitError::Refused(format!(
                "the commands of {adapter} are not on the PATH: add their directory to it"
            ))),
            None => {
                let note =
                    "found no batch system on the PATH, so jobs will run on this very machine";
                outcome.notes.push(note.into());
                Ok(None)
            }
        };
    };
    let (adapter, bin) = (first.adapter, first.bin.display());
    outcome.notes.push(match &first.capacity {
        Ok(capacity) => {
            let queues =
                Vec::from_iter(capacity.queues.iter().map(|it| it.name.as_str())).join(", ");
            format!(
                "found {adapter} in {bin}, with {} cores and the queues {queues}",
                capacity.cores
            )
        }
        Err(why) if others.is_empty() => {
            format!("warning: {adapter} in {bin} does not answer: {why}")
        }
        Err(_) => {
            let names = Vec::from_iter(found.iter().map(|it| it.adapter)).join(", ");
            let why =
                format!("these batch systems are here, and none answers: {names}; give --adapter");
            return Err(InitError::Refused(why));
        }
    });
    let rivals = others.iter().filter(|it| it.capacity.is_ok()).map(|it| it.adapter);
    outcome.notes.extend(rivals.map(|it| format!("{it} answers too: `--adapter {it}` chooses it")));
    Ok(Some(first.clone()))
}

fn head(layout: &Layout, name: &SiteName, options: &GatekeeperOptions) -> String {
    let (brokers, admins) = (list(&options.brokers), list(&options.common.admins));
    let (common, port) = (layout.common_keys(), layout.listen.port());
    // A personal site's jobs are in its state, where nodes cannot see them if that is a local disk.
    let is_needed = layout.account().is_none() && options.common.state.is_some();
    let jobs = format!("{}jobs = \"~/.downbeat/{name}\"", if is_needed { "" } else { "# " });
    format!(
        "# A Downbeat gatekeeper. After a change, run `downbeat admin --config FILE reload`.\n\
         name = \"{name}\"\n\
         {common}\n\
         # The subjects of the brokers that may place jobs here.\n\
         brokers = {brokers}\n\
         # Who may operate it, beside whoever holds the host's key. `*` and `?` are wildcards.\n\
         admins = {admins}\n\
         \n\
         # The nodes must see the job directories and this program, and must reach this host.\n\
         {jobs}\n\
         # agent = {}\n\
         # node_contact = {}\n",
        quoted(layout.program.display()),
        quoted(format!("{}:{port}", host_name())),
    )
}

fn mode(service: &Service, gridmap: &Path) -> String {
    match service {
        Service::System { account } => format!(
            "# With `true`, Globus clients are served too, and the daemon can act for their users.\n\
             gram = false\n\
             \n\
             # Each job runs as the account that the grid-mapfile gives its owner.\n\
             [multi_user]\n\
             daemon_account = {}\n\
             gridmap = {}\n",
            quoted(account),
            quoted(gridmap.display())
        ),
        Service::Personal { owner } => format!(
            "# It runs under your login, and admits only you.\n[personal]\nowner = {}\n",
            quoted(owner)
        ),
    }
}

fn batch_table(batch: Option<&Installation>) -> String {
    let Some(Installation { adapter, bin, environment, capacity }) = batch else {
        return "# Jobs run on this machine.\n[batch]\nadapter = \"fork\"\n# cores = 4\n".into();
    };
    let mut table = format!("[batch]\nadapter = \"{adapter}\"\nbin = {}\n", quoted(bin.display()));
    if let Ok(capacity) = capacity {
        let queues = list(capacity.queues.iter().map(|queue| &queue.name));
        table += &format!("# The queues to offer, the default first.\nqueues = {queues}\n");
    }
    for (name, value) in environment {
        table += &format!("environment.{name} = {}\n", quoted(value));
    }
    table
}

fn steps(
    layout: &Layout,
    name: &SiteName,
    gridmap: &Path,
    options: &GatekeeperOptions,
) -> Vec<(String, String)> {
    let mut steps = vec![];
    if layout.account().is_some() {
        let command = format!("echo '\"SUBJECT\" ACCOUNT' >> {}", word(gridmap.display()));
        steps.push(("Give each user an account".into(), command));
    }
    steps.extend(layout.starting_steps(""));
    if options.brokers.is_empty() {
        let config = word(layout.config.display());
        let command = format!("downbeat admin --config {config} add-broker SUBJECT");
        steps.push(("To take a broker's jobs".into(), command));
    }
    let (url, subject) = (word(layout.url()), word(layout.host.subject()));
    let command =
        format!("downbeat admin --config BROKER.toml add-site {name} {url} --subject {subject}");
    steps.push(("Have the broker's admin run".into(), command));
    steps
}
