//! A gatekeeper's checks, in their order.

use std::os::unix::fs::MetadataExt;

use downbeat_gateway::{Config, StartError, only_root_can_change};
use downbeat_identity::{Credential, Rejection, Trust};
use downbeat_schemas::Moment;
use futures_util::future::join_all;
use nix::unistd::geteuid;

use super::config::Source;
use super::errand::{Actor, Errand, check_keys};
use super::report::Report;
use super::server::{Server, server};
use super::trial::Trials;
use super::{Check, TrialOptions, certificates, files, peers};
use crate::word;

pub(super) async fn examine(source: &Source, options: TrialOptions, report: &Report) {
    let Some(config) = source.parse::<Config>(report) else { return };
    let server = server!("gatekeeper", &source.path, config);
    let is_multi_user = config.is_multi_user().unwrap_or(false);
    if is_multi_user && !geteuid().is_root() {
        let text = "only root can examine a multi-user gatekeeper";
        return report.fault(Check::Accounts, text, "run this as root");
    }
    let trust = certificates::check_trust(&config.trust, report);
    let host = certificates::check_host(&server, trust.as_deref(), report);
    check_keys(&config, &server, host.as_ref(), report);
    if let Some((host, trust)) = host.as_ref().zip(trust.as_ref()) {
        check_url(&config, host, trust, report);
    }
    report.otherwise_ok(Check::Configuration, format!("{} is valid", source.path.display()));

    files::check_modes(&server, report);
    let actors = match is_multi_user {
        true => of_multi_user(&config, &server, &options, report),
        false => of_personal(&server, report),
    };
    report.otherwise_ok(Check::Files, "its key and its state are private");
    files::check_disk(&config.state, report);

    let is_running = peers::check_running(&server, host.as_ref(), report).await;
    let brokers =
        config.dial.iter().flat_map(|(it, urls)| urls.all().iter().map(move |url| (url, Some(it))));
    join_all(
        brokers.map(|it| peers::check_listed("the broker", it, "dial", trust.as_deref(), report)),
    )
    .await;
    if let Some((host, trust)) = host.zip(trust).filter(|_| is_running) {
        peers::ask_by_name(config.listen.port(), &host, trust, report).await;
    }
    let remedy = "restart the gatekeeper, which runs with another configuration than this";
    let contact = is_running.then(|| report.need(Check::Server, config.agents_contact(), remedy));
    let trials = (!options.no_trial).then(|| Trials { options, contact: contact.flatten() });
    for actor in actors {
        let trials = trials.clone().filter(|_| actor != Actor::Daemon);
        Errand { file: source.path.clone(), actor, trials }.send(&config, report).await;
    }
}

fn check_url(config: &Config, host: &Credential, trust: &Trust, report: &Report) {
    if let Ok(url) = config.public_url(config.listen, host)
        && config.is_reachable()
        && let Err(why @ Rejection::WrongHost { .. }) =
            trust.verify_server(host.chain(), &url.host, Moment::now())
    {
        let text = format!("other sites will not fetch files from {url}, or relay to it: {why}");
        report.warn(Check::Configuration, text, "set `url` to a name that the certificate has");
    }
}

/// Gives those who are to go on errands. Root runs no command that a user's file names.
fn of_personal(server: &Server, report: &Report) -> Vec<Actor> {
    files::check_unchangeable(server, report);
    let owners = [server.state, server.file].map(|path| path.metadata().map(|it| it.uid()));
    let other = owners.into_iter().flatten().find(|uid| ![0, geteuid().as_raw()].contains(uid));
    let exposure = only_root_can_change(server.file).err().filter(|_| geteuid().is_root());
    let why = match (other, exposure) {
        (Some(uid), _) => format!("this personal gatekeeper is that of uid {uid}"),
        (None, Some(_)) => format!("others than root can change {}", server.file.display()),
        (None, None) => return vec![Actor::Owner],
    };
    let text = format!("{why}, so its batch system was not tried");
    report.fault(Check::Accounts, text, "run this as its owner, or move it where only they write");
    vec![]
}

/// The same. Nor does root lend accounts to a file that others can change.
fn of_multi_user(
    config: &Config,
    server: &Server,
    options: &TrialOptions,
    report: &Report,
) -> Vec<Actor> {
    let mut is_trusted = true;
    let mut weak = vec![];
    for exposure in config.exposures(server.file, &std::env::current_exe().unwrap_or_default()) {
        let StartError::Exposed { path, step } = exposure else { continue };
        is_trusted &= path != server.file;
        if !weak.contains(&step) {
            let (path, name) = (path.display(), word(step.display()));
            let text =
                format!("the gatekeeper will not start, since others than root can change {path}");
            let remedy = format!("move it, or run `chown -h root {name}` and `chmod go-w {name}`");
            report.fault(Check::Files, text, remedy);
            weak.push(step);
        }
    }
    let remedy = "make an account for the daemon alone, with `useradd --system NAME`";
    let daemon =
        report.need(Check::Accounts, config.daemon_account(), remedy).map(|_| Actor::Daemon);
    let mapped = check_mapped(config, report);
    let remedy = "give --account the name of an account that may run jobs";
    let worker = match &options.account {
        Some(name) => {
            report.need(Check::Accounts, config.job_account(name), remedy).map(|_| name.clone())
        }
        None => mapped,
    };
    if worker.is_none() && !options.no_trial {
        report.warn(Check::Trial, "there is no account to send trial jobs as", remedy);
    }
    daemon.into_iter().chain(worker.map(Actor::Worker)).filter(|_| is_trusted).collect()
}

/// Gives the first account that can run jobs.
fn check_mapped(config: &Config, report: &Report) -> Option<String> {
    let mapped = config.mapped_accounts()?;
    if mapped.is_empty() {
        let remedy = "add a line for each user: the subject in quotes, and then the account";
        report.warn(Check::Accounts, "the grid-mapfile maps nobody", remedy);
    }
    let mut usable = vec![];
    for name in mapped {
        let name = name.and_then(|name| config.job_account(&name).map(|_| name));
        match name {
            Ok(name) => usable.push(name),
            Err(why) => report.warn(
                Check::Accounts,
                format!("some users of the grid-mapfile are refused: {why}"),
                "make or unlock an ordinary account for them, or correct their line",
            ),
        }
    }
    report.otherwise_ok(
        Check::Accounts,
        format!("each account of the grid-mapfile can run jobs ({})", usable.len()),
    );
    usable.into_iter().next()
}
