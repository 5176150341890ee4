//! Whether servers answer, as whom, and what their clocks say.

use std::sync::Arc;
use std::time::{Duration, Instant};

use downbeat_api::admin::Overview;
use downbeat_api::{ApiError, Client, ServerUrl, Sounding, sound};
use downbeat_identity::{Credential, Rejection, Trust, same_subject};
use downbeat_schemas::{Moment, SiteStatus, Subject};
use futures_util::future::join_all;
use tokio::time::sleep;

use super::certificates::INSTALL_CAS;
use super::clocks::{SET_CLOCKS, check_clock};
use super::report::Report;
use super::server::Server;
use super::{Check, Finding, Severity};
use crate::word;

/// What a server that was just started may need.
const START_UP: Duration = Duration::from_secs(3);
const MOST_NAMES: usize = 8;

/// Gives its subject, if it answers and is trusted.
pub(super) async fn check_peer(
    check: Check,
    name: &str,
    url: &ServerUrl,
    trust: Option<&Trust>,
    report: &Report,
) -> Option<Subject> {
    let remedy = format!(
        "check the address of {name}, that it runs, and that firewalls let this machine through \
         to port {}",
        url.port
    );
    let sounding = report.need(check, sound(url).await, remedy)?;
    check_clock(name, sounding.seconds_ahead, Severity::Fault, report);
    if let Some(why) = &sounding.unready {
        report.warn(
            check,
            format!("{name} says: {why}"),
            "have its admin run `downbeat doctor` there",
        );
    }
    let why = match trust?.verify_server(&sounding.chain, &url.host, Moment::now()) {
        Ok(peer) => return Some(peer.subject),
        Err(why) => why,
    };
    let remedy = match why {
        Rejection::WrongHost { .. } => "call it by a name that its certificate has",
        Rejection::NotYetValid { .. } => SET_CLOCKS,
        Rejection::Expired { .. } | Rejection::Revoked { .. } => {
            "have its admin renew its certificate"
        }
        _ => INSTALL_CAS,
    };
    report.fault(check, format!("{name} cannot be trusted: {why}"), remedy);
    None
}

/// For a site or a broker. `table` is where the configuration lists it.
pub(super) async fn check_listed(
    name: &str,
    (url, expected): (&ServerUrl, Option<&Subject>),
    table: &str,
    trust: Option<&Trust>,
    report: &Report,
) {
    let Some(found) = check_peer(Check::Peers, name, url, trust, report).await else { return };
    match expected.filter(|expected| !same_subject(expected, &found)) {
        None => report.ok(Check::Peers, format!("{name} answers at {url}")),
        Some(expected) => {
            let text = format!("{url} answers as {found}, and not as {expected}");
            report.fault(
                Check::Peers,
                text,
                format!("correct the address or the subject in `[{table}]`"),
            );
        }
    }
}

/// What a server says of its sites. `severity` is that of one that it cannot reach.
pub(super) fn check_sites(sites: &[SiteStatus], severity: Severity, report: &Report) {
    for SiteStatus { name, unreachable, view, .. } in sites {
        if let Some(why) = unreachable {
            let remedy = "the site must run, have this name, and list the broker: there, run \
                          `downbeat doctor` and `downbeat admin add-broker`";
            let text = format!("the broker has no link to {name}: {why}");
            report.tell(Finding::of(severity, Check::Peers, text, remedy));
        } else if let Some(why) = view.as_ref().and_then(|view| view.trouble.as_ref()) {
            let text = format!("the batch system of {name} does not answer: {why}");
            report.warn(Check::Peers, text, "have its admin run `downbeat doctor` there");
        } else {
            report.ok(Check::Peers, format!("{name} is linked"));
        }
    }
}

/// Says whether the server itself runs.
pub(super) async fn check_running(
    server: &Server<'_>,
    host: Option<&Credential>,
    report: &Report,
) -> bool {
    let Server { role, listen, .. } = *server;
    let url = ServerUrl::local(listen);
    let answer =
        sound_until_ready(&url).await.map_err(|why| format!("the {role} does not answer: {why}"));
    let remedy = format!(
        "start the service downbeat-{role}, or run `downbeat {role} --config {}` and read what \
         it says",
        word(server.file.display())
    );
    let Some(sounding) = report.need(Check::Server, answer, remedy) else { return false };
    if let Some((theirs, ours)) = sounding.subject().zip(host.map(Credential::subject))
        && theirs != *ours
    {
        let text = format!("{url} answers as {theirs}, and not as {ours}");
        let remedy = "restart the server if its certificate has a new subject, or else choose a \
                      free port in `listen`";
        report.fault(Check::Server, text, remedy);
        return false;
    }
    match sounding.unready {
        Some(why) => report.fault(
            Check::Server,
            format!("the {role} says: {why}"),
            "mend the other faults, and read its log",
        ),
        None => report.ok(Check::Server, format!("the {role} is ready on {listen}")),
    }
    true
}

async fn sound_until_ready(url: &ServerUrl) -> Result<Sounding, ApiError> {
    let began = Instant::now();
    loop {
        match sound(url).await {
            Ok(ready @ Sounding { unready: None, .. }) => return Ok(ready),
            other if began.elapsed() > START_UP => return other,
            _ => sleep(START_UP / 10).await,
        }
    }
}

/// Calls the running server as others must, by a name in its certificate, and asks how it fares.
pub(super) async fn ask_by_name(
    port: u16,
    host: &Credential,
    trust: Arc<Trust>,
    report: &Report,
) -> Option<Overview> {
    trust.verify(host.chain(), Moment::now()).ok()?;
    let names = host.host_names().into_iter().filter(|name| !name.contains('*')).take(MOST_NAMES);
    let urls = Vec::from_iter(names.map(|host| ServerUrl { host, port }));
    let call = async |url: &ServerUrl| {
        let client = Client::connect(url, host, trust.clone()).await?;
        match client.server() == host.subject() {
            true => client.overview().await.map(|overview| (url.clone(), overview)),
            false => Err(ApiError::Untrusted(format!("{url} is {}", client.server()))),
        }
    };
    match join_all(urls.iter().map(call)).await.into_iter().reduce(Result::or)? {
        Ok((url, overview)) => {
            report.ok(Check::Server, format!("it answers at {url}"));
            for (site, drain) in &overview.drains {
                report.warn(
                    Check::Server,
                    drain.describe(site),
                    "when it is ready, run `downbeat admin resume`",
                );
            }
            Some(overview)
        }
        Err(why) => {
            let text = format!("no name in its certificate leads to the server from here: {why}");
            let remedy = "callers must use such a name: check DNS, the firewall and `listen`, or \
                          get a certificate for the right name";
            report.warn(Check::Server, text, remedy);
            None
        }
    }
}
