//! A job through each queue, submitted as a worker would submit it.

use std::fs;
use std::path::Path;
use std::time::Duration;

use downbeat_gateway::{Config, make_private};
use downbeat_identity::random;
use downbeat_schemas::agent::Contact;
use downbeat_schemas::batch::{
    BATCH_LOG, BatchAction, BatchError, BatchJob, BatchRequest, BatchState, Tag,
};
use downbeat_schemas::{Capacity, Moment, Needs, PlacementId, Queue, Span, Ticket};
use downbeat_site_adapters::Adapter;
use futures_util::FutureExt;
use futures_util::future::join_all;
use serde::{Deserialize, Serialize};
use tokio::time::{sleep, timeout};

use super::clocks::check_clock;
use super::node::{Sighting, VERSION};
use super::report::Report;
use super::{Check, Severity, TrialOptions};

pub(super) const WAIT_LONGER: &str = "give a longer --wait, or try when the queue is less busy";
const WALLTIME: Span = Span::from_minutes(5);
const LOOK_EVERY: Duration = Duration::from_millis(100);
/// For a job that starts at the last moment, and whose call to the gatekeeper may time out.
const TIME_TO_REPORT: Duration = Duration::from_secs(30);
const ASK_EVERY: Span = Span::from_secs(2);
/// The job prints these before and after the agent, to tell its fault from the prologue's.
const BEGAN: &str = "downbeat-trial-began";
const ENDED: &str = "downbeat-trial-ended";
const LAST_WORDS: usize = 3;

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Trials {
    pub options: TrialOptions,
    /// `None` while the gatekeeper does not run.
    pub contact: Option<Contact>,
}

impl Trials {
    pub async fn send(
        &self,
        config: &Config,
        adapter: &dyn Adapter,
        capacity: &Capacity,
        account: Option<&str>,
        report: &Report,
    ) -> Option<()> {
        let remedy =
            "set `jobs` to a directory that the account owns or can make, and that the nodes share";
        let jobs = report.need(Check::Trial, config.jobs_directory(account), remedy)?;
        let this_program = std::env::current_exe().unwrap_or_default();
        let abandoned =
            async { _ = tokio::io::copy(&mut tokio::io::stdin(), &mut tokio::io::sink()).await };
        let abandoned = abandoned.shared();
        let through = async |queue: &Queue| {
            if queue.closed {
                let text = format!("queue `{}` is closed, so it was not tried", queue.name);
                return report.warn(
                    Check::Trial,
                    text,
                    "open it, or leave it out of `batch.queues`",
                );
            }
            let agent = config.agent_for(&queue.name).unwrap_or(&this_program);
            let request = self.request(queue, agent, &jobs);
            let made = make_private(&request.directory);
            let made = made.map_err(|why| {
                format!("cannot make a job's directory in {}: {why}", jobs.display())
            });
            if report.need(Check::Trial, made, remedy).is_some() {
                let whom = account.map(|name| format!(" as `{name}`")).unwrap_or_default();
                let name = format!("the trial job in queue `{}`{whom}", queue.name);
                let trial =
                    Trial { trials: self, config, adapter, request: &request, agent, name, report };
                trial.run(abandoned.clone()).await;
            }
            let _ = fs::remove_dir_all(&request.directory);
        };
        join_all(capacity.queues.iter().map(through)).await;
        Some(())
    }

    fn request(&self, queue: &Queue, agent: &Path, jobs: &Path) -> BatchRequest {
        let placement = PlacementId { ticket: Ticket::from_random(random()), serial: 1 };
        let script = format!("echo; echo {BEGAN}; \"$@\"; echo {ENDED}");
        let (agent, contact) =
            (agent.to_string_lossy(), serde_json::json!(self.contact).to_string());
        let command = ["/bin/sh", "-c", &script, "sh", &agent, "doctor", "--on-node", &contact];
        BatchRequest {
            directory: jobs.join(format!("trial.{placement}")),
            tag: Tag::new(placement),
            needs: Needs { queue: Some(queue.name.clone()), ..Needs::processes(1) },
            walltime: queue.max_walltime.unwrap_or(WALLTIME).min(WALLTIME),
            project: self.options.project.clone(),
            qos: None,
            reservation: None,
            native: vec![],
            command: command.map(Into::into).into(),
        }
    }
}

struct Trial<'a> {
    trials: &'a Trials,
    config: &'a Config,
    adapter: &'a dyn Adapter,
    request: &'a BatchRequest,
    agent: &'a Path,
    name: String,
    report: &'a Report,
}

impl Trial<'_> {
    async fn run(&self, abandoned: impl Future<Output = ()>) {
        let (tag, since) = (self.request.tag.clone(), Moment::now());
        let id = match self.adapter.submit(self.request).await {
            Err(why @ BatchError::Unknown(_)) => {
                self.adapter.find(&tag, since).await.ok().flatten().ok_or(why)
            }
            answer => answer,
        };
        let id = id.map_err(|why| format!("{} was not taken: {why}", self.name));
        let remedy = "correct `batch.queues` or `batch.directives`. If the queue is not for \
                      everybody, give --account or --project";
        let Some(id) = self.report.need(Check::Trial, id, remedy) else { return };
        let (job, mut state) = (BatchJob { tag, id, since }, BatchState::Queued { estimate: None });
        let waiting = async {
            let wait = self.trials.options.wait.duration();
            let is_late = timeout(wait, self.await_end(&job, &mut state)).await.is_err();
            if is_late && (state == BatchState::Running || !self.log().is_empty()) {
                sleep(TIME_TO_REPORT).await;
            }
        };
        tokio::select! {
            () = self.await_last_line() => {}
            () = waiting => {}
            () = abandoned => {}
        }
        let log = self.log();
        if !log.contains(ENDED) && !is_over(&state) {
            let cancelled = self.adapter.act(&job, BatchAction::Cancel).await;
            let cancelled =
                cancelled.map_err(|why| format!("{} could not be cancelled: {why}", self.name));
            self.report.need(
                Check::Trial,
                cancelled,
                format!("remove batch job {} yourself", job.id),
            );
        }
        self.judge(&log, &state);
    }

    fn log(&self) -> String {
        let bytes = fs::read(self.request.directory.join(BATCH_LOG)).unwrap_or_default();
        String::from_utf8_lossy(&bytes).into()
    }

    async fn await_last_line(&self) {
        while !self.log().contains(ENDED) {
            sleep(LOOK_EVERY).await;
        }
    }

    async fn await_end(&self, job: &BatchJob, state: &mut BatchState) {
        let pause = self.config.poll_interval().min(ASK_EVERY).duration();
        let patience = self.config.record_delay();
        while !matches!(state, BatchState::Stuck(_) | BatchState::Finished(_)) {
            sleep(pause).await;
            let answer = self.adapter.status(std::slice::from_ref(job)).await;
            match answer.unwrap_or_default().pop() {
                None | Some(BatchState::Unrecognised(_)) => {}
                // A listing may show a job late.
                Some(BatchState::Absent) if Moment::now() > job.since + patience => {
                    *state = BatchState::Finished(None)
                }
                Some(news) => *state = news,
            }
        }
        // So may a shared file system show its log.
        if is_over(state) {
            sleep(if self.log().is_empty() { patience.duration() } else { pause }).await;
        }
    }

    fn judge(&self, log: &str, state: &BatchState) {
        let Self { name, report, .. } = self;
        let wait = self.trials.options.wait;
        let from_agent = log.split_once(BEGAN).map(|(_, rest)| rest);
        let sighting =
            from_agent.and_then(|it| it.lines().find_map(|line| serde_json::from_str(line).ok()));
        let (text, remedy) = match (sighting, from_agent, state) {
            (Some(sighting), ..) => return self.judge_node(&sighting),
            (_, Some(said), _) if said.contains(ENDED) => (
                format!(
                    "{name} cannot run the agent {} on its node: {}",
                    self.agent.display(),
                    last_words(said)
                ),
                "install this program on the nodes or on a file system that they share, and give \
                 its path there as `agent`",
            ),
            (.., BatchState::Stuck(why)) => (
                format!("{name} can never start: {why}"),
                "correct `batch.directives`, or leave the queue out of `batch.queues`",
            ),
            (_, None, BatchState::Finished(None) | BatchState::Absent)
                if self.request.directory.join(BATCH_LOG).exists() =>
            {
                (
                    format!("{name} ended before it came to the agent: {}", last_words(log)),
                    "correct `batch.prologue`, which must not exit, or `batch.shell`",
                )
            }
            (_, None, BatchState::Finished(None) | BatchState::Absent) => (
                format!("{name} ended, and wrote nothing in {}", self.request.directory.display()),
                "set `jobs` to a directory that the nodes see under the same path, and check \
                 that the account exists there",
            ),
            (.., BatchState::Finished(Some(outcome))) => (
                format!("{name} was ended by the batch system: {outcome}"),
                "look for the cause in the batch system's log",
            ),
            (_, Some(_), _) | (.., BatchState::Running) => (
                format!("{name} started, but did not report within {wait}"),
                "check `batch.prologue`, and that the nodes see `jobs`, `agent` and this host; \
                 or give a longer --wait",
            ),
            _ => {
                let text = format!("{name} did not start within {wait}, and was cancelled");
                return report.warn(Check::Trial, text, WAIT_LONGER);
            }
        };
        report.fault(Check::Trial, text, remedy);
    }

    fn judge_node(&self, sighting: &Sighting) {
        let (Self { name, report, .. }, Sighting { host, version, cut_off, .. }) = (self, sighting);
        let agent = self.agent.display();
        if version != VERSION {
            let text =
                format!("the agent {agent} on {host} is release {version}, and this is {VERSION}");
            report.fault(Check::Trial, text, "install the same release on the nodes");
        }
        let contact = self.trials.contact.as_ref();
        if let Some(why) = cut_off {
            let remedy = match contact {
                Some(Contact::Socket { .. }) => {
                    "let every account pass through `state` and the \
                                                 directories above it, with `chmod o+x`"
                }
                _ => {
                    "set `node_contact` to an address of this host that the nodes can reach, and \
                      let them through the firewall"
                }
            };
            let text = format!("{name} cannot reach the gatekeeper from {host}: {why}");
            report.fault(Check::Trial, text, remedy);
        } else {
            let reached = if contact.is_some() { ", and reached the gatekeeper" } else { "" };
            report.ok(Check::Trial, format!("{name} ran {agent} on {host}{reached}"));
        }
        // Agents measure the gap, and allow for it.
        if let Some(ahead) = sighting.seconds_ahead {
            check_clock(&format!("node {host}"), ahead, Severity::Warning, report);
        }
    }
}

fn is_over(state: &BatchState) -> bool {
    matches!(state, BatchState::Finished(_))
}

pub(super) fn last_words(log: &str) -> String {
    let lines = Vec::from_iter(log.lines().map(str::trim).filter(|it| !["", ENDED].contains(it)));
    match &lines[lines.len().saturating_sub(LAST_WORDS)..] {
        [] => "it printed nothing".into(),
        last => last.join("; "),
    }
}
