//! A user's checks, in their order.

use std::pin::pin;
use std::process::Stdio;
use std::time::Duration;

use downbeat_api::{Addresses, Client};
use downbeat_identity::{CredentialError, CredentialKind, NoProof, Proof, Trust};
use downbeat_schemas::{Moment, SiteStatus, Span};
use futures_util::future::join_all;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tokio::process::Command;
use tokio::time::timeout;

use super::report::Report;
use super::trial::{WAIT_LONGER, last_words};
use super::{Check, Findings, Severity, TrialOptions, certificates, peers};

const SHORT_LIFE: Span = Span::from_hours(1);
const CANCEL_PATIENCE: Duration = Duration::from_secs(30);

/// `server` is the one that their commands would call, or why there is none.
pub fn examine_user(server: Result<Addresses, String>, trials: TrialOptions) -> Findings {
    Findings::of(trials.wait, async move |report| _ = examine(server, &trials, report).await)
}

async fn examine(
    server: Result<Addresses, String>,
    trials: &TrialOptions,
    report: &Report,
) -> Option<()> {
    let proof = check_proof(report);
    let trust = certificates::check_trust(&Trust::default_directory(), report);
    let remedy =
        "ask the grid's admin for its address. To examine a server of your own, give --config";
    let server = report.need(Check::Server, server, remedy)?;
    let checks = server.all().iter().map(async |url| {
        let name = url.to_string();
        let subject =
            peers::check_peer(Check::Server, &name, url, trust.as_deref(), report).await?;
        report.ok(Check::Server, format!("{url} answers as {subject}"));
        Some(())
    });
    join_all(checks).await.into_iter().flatten().next()?;
    let (proof, trust) = proof.zip(trust)?;
    let call = async {
        let client = Client::connect_by(&server, &proof, trust).await?;
        tokio::try_join!(client.identity(), client.sites())
    };
    let answer = call.await.map_err(|why| format!("the server does not admit you: {why}"));
    let remedy = "unless that tells what to renew, send it to the server's admin with what \
                  `downbeat whoami` prints";
    let (identity, sites) = report.need(Check::Identity, answer, remedy)?;
    report.ok(Check::Identity, format!("the server admits you as {}", identity.subject));
    peers::check_sites(&sites, Severity::Warning, report);
    let linked = sites.iter().filter(|site| trials.trial && site.unreachable.is_none());
    let queues = linked.flat_map(|site| open_queues(site).into_iter().map(move |it| (site, it)));
    join_all(queues.map(|(site, queue)| send_trial(&server, site, queue, trials, report))).await;
    Some(())
}

/// A site that hides them is left to choose.
fn open_queues(site: &SiteStatus) -> Vec<Option<&str>> {
    match site.view.as_ref().and_then(|view| view.hardware.as_ref()) {
        Some(it) => it.queues.iter().filter(|it| !it.closed).map(|it| Some(&*it.name)).collect(),
        None => vec![None],
    }
}

/// By `downbeat run`, so that it goes the way of the user's own jobs.
async fn send_trial(
    server: &Addresses,
    site: &SiteStatus,
    queue: Option<&str>,
    TrialOptions { project, wait, .. }: &TrialOptions,
    report: &Report,
) {
    let in_queue = queue.map(|name| format!(" in queue `{name}`")).unwrap_or_default();
    let name = format!("the trial job{in_queue} at {}", site.name);
    let mut run = Command::new(std::env::current_exe().unwrap_or_default());
    run.args(["run", "--no-input", "--name=trial", "--walltime=1m"]);
    run.args([format!("--url={server}"), format!("--site={}", site.name)]);
    run.args(queue.map(|it| format!("--queue={it}")))
        .args(project.iter().map(|it| format!("--project={it}")));
    run.args(["--", "true"]).stdout(Stdio::null()).stderr(Stdio::piped()).kill_on_drop(true);
    let Some(child) = report.need(Check::Trial, run.spawn(), "run this again") else { return };
    let pid = child.id().map(|id| Pid::from_raw(id.cast_signed()));
    let mut ending = pin!(child.wait_with_output());
    let remedy = "unless that tells what to do, send it to the site's admin";
    match timeout(wait.duration(), &mut ending).await {
        Ok(Ok(ended)) if ended.status.success() => report.ok(Check::Trial, format!("{name} ran")),
        Ok(ended) => {
            let said = ended.map_or_else(
                |why| why.to_string(),
                |it| String::from_utf8_lossy(&it.stderr).into(),
            );
            report.fault(Check::Trial, format!("{name} failed: {}", last_words(&said)), remedy);
        }
        Err(_) => {
            // That makes it cancel its job.
            pid.map(|pid| kill(pid, Signal::SIGTERM));
            let _ = timeout(CANCEL_PATIENCE, ending).await;
            report.warn(
                Check::Trial,
                format!("{name} did not run within {wait}, and was cancelled"),
                WAIT_LONGER,
            );
        }
    }
}

fn check_proof(report: &Report) -> Option<Proof> {
    let remedy = "make a new proxy with `downbeat proxy`, or get a token with `downbeat login`";
    // These errors end in the same remedy.
    let found = Proof::find().map_err(|why| match why {
        NoProof::Neither(CredentialError::NoProxy { path }) => {
            format!("there is no proxy at {}, and no token", path.display())
        }
        NoProof::Neither(CredentialError::Expired { subject, at, proxy: true }) => {
            format!("your proxy as {subject} expired at {at}")
        }
        other => other.to_string(),
    });
    let proof = report.need(Check::Identity, found, remedy)?;
    if let Proof::Certificate(credential) = &proof {
        let left = credential.expires() - Moment::now();
        let text = format!(
            "your {} as {} lasts {}",
            credential.kind(),
            credential.subject(),
            left.rough()
        );
        if credential.kind() == CredentialKind::LimitedProxy {
            report.fault(Check::Identity, "your proxy is limited, and cannot sign jobs", remedy);
        } else if left < SHORT_LIFE {
            report.warn(
                Check::Identity,
                format!("{text}, and so do the jobs that it signs"),
                remedy,
            );
        } else {
            report.ok(Check::Identity, text);
        }
    }
    Some(proof)
}
