//! A broker's checks, in their order.

use std::ffi::CString;
use std::os::unix::fs::MetadataExt;

use downbeat_api::Reloadable;
use downbeat_broker::{Config, StartError};
use downbeat_identity::Trust;
use futures_util::future::join_all;
use nix::unistd::{User, geteuid, initgroups, setgid, setuid};

use super::config::Source;
use super::report::Report;
use super::server::{CORRECT, server};
use super::{Check, Severity, certificates, files, peers};

pub(super) async fn examine(source: &Source, report: &Report) {
    let Some(config) = source.parse::<Config>(report) else { return };
    if let Some(account) = account_of(&config).filter(|_| geteuid().is_root()) {
        let name = &account.name;
        let assumed = assume(&account).map_err(|why| format!("cannot become `{name}`: {why}"));
        if report.need(Check::Accounts, assumed, "run this as that account").is_none() {
            return;
        }
        report.ok(Check::Accounts, format!("the checks are made as `{name}`, who owns its files"));
        Source::read(&source.path, report);
    }
    let server = server!("broker", &source.path, config);
    report.need(Check::Configuration, config.vet(), CORRECT);
    server.check_bans(report);
    server.check_tables(report);
    report.otherwise_ok(Check::Configuration, format!("{} is valid", source.path.display()));

    let database = config.store.database.as_deref().and_then(|it| url::Url::parse(it).ok());
    if database.is_some_and(|url| url.password().is_some()) {
        files::check_secret(&source.path, "the database's password", report);
    }
    files::check_modes(&server, report);
    files::check_unchangeable(&server, report);
    files::check_writable(&server, report);
    report.otherwise_ok(Check::Files, "its key and its state are private");
    check_store(&config, report).await;

    let trust = certificates::check_trust(&config.trust, report);
    let host = certificates::check_host(&server, trust.as_deref(), report);
    let is_running = peers::check_running(&server, host.as_ref(), report).await;
    check_sites(&config, trust.as_deref(), report).await;
    let Some((host, trust)) = host.zip(trust).filter(|_| is_running) else { return };
    match peers::ask_by_name(config.listen.port(), &host, trust, report).await {
        Some(overview) => peers::check_sites(&overview.sites, Severity::Fault, report),
        None => report.warn(
            Check::Peers,
            "it is not known whether the sites accept this broker, since it could not be asked",
            "run `downbeat sites` where its name leads to it",
        ),
    }
}

fn account_of(config: &Config) -> Option<User> {
    let owners = [&config.state, &config.key].map(|path| path.metadata().map(|it| it.uid()));
    User::from_uid(owners.into_iter().flatten().find(|uid| *uid != 0)?.into()).ok()?
}

fn assume(account: &User) -> std::io::Result<()> {
    initgroups(&CString::new(account.name.as_str())?, account.gid)?;
    Ok(setgid(account.gid).and_then(|()| setuid(account.uid))?)
}

async fn check_store(config: &Config, report: &Report) {
    let Config { store, state, .. } = config;
    let remedy = "correct `[store]`, and let the broker's account write where it points";
    report.need(Check::Storage, store.check(state).await, remedy);
    if store.database.is_none() {
        return files::check_disk(state, report);
    }
    let answer = async { Ok::<_, StartError>(store.database(state)?.try_out().await?) };
    let remedy =
        "check `store.database`, that PostgreSQL runs, and that it admits this host and user";
    if report.need(Check::Storage, answer.await, remedy).is_some() {
        report.ok(Check::Storage, "PostgreSQL answers");
    }
}

async fn check_sites(config: &Config, trust: Option<&Trust>, report: &Report) {
    if config.sites.is_empty() {
        report.warn(Check::Peers, "it has no site", "add one with `downbeat admin add-site`");
    }
    let checks = config.sites.iter().map(async |(name, site)| {
        let Some(url) = &site.url else { return };
        let (peer, table) = ((url, site.subject.as_ref()), format!("sites.{name}"));
        peers::check_listed(name.as_str(), peer, &table, trust, report).await;
    });
    join_all(checks).await;
}
