//! The checks that a process makes as one of a gatekeeper's accounts, with that one's environment.
//! It prints its findings as JSON, and cancels its trial jobs once its input is closed.

use std::io;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use downbeat_gateway::{Account, Config, StartError};
use downbeat_identity::{Credential, Trust};
use downbeat_schemas::{Capacity, Span};
use downbeat_site_adapters::Adapter;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::Command;
use tokio::time::timeout;

use super::certificates::INSTALL_CAS;
use super::config::Source;
use super::report::Report;
use super::server::{CORRECT, MEND_LIST, Server, server};
use super::trial::Trials;
use super::{Check, Findings, files};

const BATCH_PATIENCE: Duration = Duration::from_secs(30);

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) enum Actor {
    /// Whoever runs a personal gatekeeper.
    Owner,
    Daemon,
    Worker(String),
}

#[derive(Serialize, Deserialize)]
pub(super) struct Errand {
    pub file: PathBuf,
    pub actor: Actor,
    pub trials: Option<Trials>,
}

/// `orders` are the value of `--errand`.
pub fn run_errand(orders: &str) -> serde_json::Result<Findings> {
    let errand: Errand = serde_json::from_str(orders)?;
    let wait = errand.trials.as_ref().map_or(Span::ZERO, |trials| trials.options.wait);
    Ok(Findings::of(wait, async move |report| _ = errand.run(report).await))
}

impl Errand {
    pub async fn send(&self, config: &Config, report: &Report) {
        let done = self.follow(config, report).await;
        let done = done.map_err(|why| format!("the batch system could not be tried: {why}"));
        report.need(Check::Batch, done, "mend the other faults, and run this again");
    }

    async fn follow(&self, config: &Config, report: &Report) -> io::Result<()> {
        let mut command = Command::new(std::env::current_exe()?);
        command.args(["doctor", "--json", "--errand"]).arg(serde_json::to_string(self)?);
        // Either way Ctrl-C does not reach it, so that it can clear up.
        match self.account(config).map_err(io::Error::other)? {
            Some(account) => command.env_clear().envs(account.environment()),
            None => command.process_group(0),
        };
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let output = child.stdout.take().ok_or(io::ErrorKind::BrokenPipe)?;
        let mut lines = BufReader::new(output).lines();
        while let Some(line) = lines.next_line().await? {
            report.tell(serde_json::from_str(&line)?);
        }
        let status = child.wait().await?;
        status.success().then_some(()).ok_or_else(|| io::Error::other(status.to_string()))
    }

    fn account(&self, config: &Config) -> Result<Option<Account>, String> {
        match &self.actor {
            Actor::Owner => Ok(None),
            Actor::Daemon => config.daemon_account().map(Some).map_err(|why| why.to_string()),
            Actor::Worker(name) => config.job_account(name).map(Some),
        }
    }

    async fn run(self, report: &Report) -> Option<()> {
        let config: Config = Source::read(&self.file, report)?.parse(report)?;
        let remedy = "run this as root";
        let account = report.need(Check::Accounts, self.account(&config), remedy)?;
        report.need(Check::Accounts, account.as_ref().map(Account::assume).transpose(), remedy)?;
        let name = account.as_ref().map(Account::name);

        let server = server!("gatekeeper", &self.file, config);
        check_keys(&config, &server, None, report);
        report.need(Check::Trust, Trust::open(&config.trust), INSTALL_CAS);
        if !matches!(self.actor, Actor::Worker(_)) {
            server.check_tables(report);
            // A launcher makes it for its daemon.
            if self.actor == Actor::Owner || config.state.exists() {
                files::check_writable(&server, report);
            }
        }
        let adapter = config.batch.open().ok()?;
        let capacity = check_batch_system(&config, &*adapter, name, report).await?;
        self.trials?.send(&config, &*adapter, &capacity, name, report).await
    }
}

/// Each of the gatekeeper's accounts must find them sound.
pub(super) fn check_keys(
    config: &Config,
    server: &Server,
    host: Option<&Credential>,
    report: &Report,
) {
    for flaw in config.flaws(host.map(Credential::subject)) {
        let remedy = if matches!(flaw, StartError::List(_)) { MEND_LIST } else { CORRECT };
        report.fault(Check::Configuration, flaw, remedy);
    }
    server.check_bans(report);
}

async fn check_batch_system(
    config: &Config,
    adapter: &dyn Adapter,
    account: Option<&str>,
    report: &Report,
) -> Option<Capacity> {
    let system = config.batch.name();
    let answer = match timeout(BATCH_PATIENCE, adapter.capacity()).await {
        Ok(answer) => answer.map_err(|why| why.to_string()),
        Err(_) => Err(format!("nothing came within {BATCH_PATIENCE:?}")),
    };
    let whom = account.map(|name| format!(" `{name}`")).unwrap_or_default();
    let answer = answer.map_err(|why| format!("{system} does not answer{whom}: {why}"));
    let remedy = "check that it runs. A service has no login environment, so put the directory \
                  of its commands in `batch.bin`, and their variables in `batch.environment`";
    let capacity = report.need(Check::Batch, answer, remedy)?;
    let queues = Vec::from_iter(capacity.queues.iter().map(|queue| queue.name.as_str()));
    let listed = queues.join(", ");
    report.ok(
        Check::Batch,
        format!("{system} has {} cores, and the queues {listed}", capacity.cores),
    );
    for stray in config.queues.keys().filter(|name| !queues.contains(&name.as_str())) {
        let text = format!("`[queues.{stray}]` has no effect, since the site offers no such queue");
        report.fault(Check::Batch, text, format!("name one of {listed}, or remove the table"));
    }
    Some(capacity)
}
