//! Gathers, once all is calm, what the servers say and what is left lying about.

use std::fs;

use downbeat_api::{Follow, JobQuery};
use downbeat_schemas::{JobState, JobStatus, Stream, Update};
use serde_json::json;

use super::check::Told;
use super::shapes::{Shape, Spec};
use super::stage::{NORTH, Process, SERVERS, SITES, SOUTH, Stage};
use crate::Result;
use crate::rig::User;

const BATCH_LEFT: &str =
    "print(*[job.name for job in jobs.values() if not job.finished], *diary.read())";

pub async fn all_jobs(user: &User) -> Result<Vec<JobStatus>> {
    let mut jobs: Vec<JobStatus> = vec![];
    loop {
        let before = jobs.last().map(|job| job.id.to_string());
        let query = JobQuery { limit: Some(1000), before, ..JobQuery::default() };
        match user.client.jobs(&query).await? {
            page if page.is_empty() => return Ok(jobs),
            page => jobs.extend(page),
        }
    }
}

pub async fn about(stage: &Stage, spec: &Spec, mut status: JobStatus) -> Result<Told> {
    let (user, id) = (&stage.users[spec.server], status.id.to_string());
    if spec.shape == Shape::Workflow {
        status = user.client.status(&id).await?;
    }
    let mut updates =
        user.client.follow(&id, &Follow { output: true, ..Follow::default() }).await?;
    let mut printed = vec![];
    while let Some(update) = updates.next().await? {
        if let Update::Output { output, .. } = update
            && output.stream == Stream::Stdout
        {
            printed.extend(output.data.0);
        }
    }
    let mut failed_tasks = vec![];
    if spec.shape == Shape::Array {
        for failed in user.client.failed_tasks(&id, None).await? {
            let tasks = (0..).map_while(|position| failed.indices.at(position));
            failed_tasks.extend(tasks.map(|task| (task, failed.reason.clone())));
        }
    }
    let mut output = String::new();
    if spec.has_files() && status.state == JobState::Done {
        output = match user.downbeat(&["get", &id, "--to", &format!("got/{id}")]).await {
            Ok(_) => fs::read_to_string(stage.path(&format!("got/{id}/c.txt"))).unwrap_or_default(),
            Err(error) => error.to_string(),
        };
    }
    let step = |it: &downbeat_schemas::workflow::StepStatus| {
        (it.name.to_string(), it.state, it.reason.clone().unwrap_or_default(), it.attempt)
    };
    let mut steps = Vec::from_iter(status.steps.iter().map(step));
    if steps.is_empty() {
        let reason = status.reason.clone().unwrap_or_default();
        steps.push((String::new(), status.state, reason, status.attempt));
    }
    Ok(Told { state: status.state, steps, failed_tasks, log: String::from_utf8(printed)?, output })
}

/// Processes, batch jobs, reservations and job directories.
pub async fn leftovers(stage: &Stage) -> Result<Vec<String>> {
    let is_server =
        |it: &Process| ["broker", "gatekeeper", "worker"].iter().any(|role| it.is(role));
    // A site's own polls come and go.
    let is_poll = |it: &Process| it.words.iter().any(|word| word.contains("/pbs/"));
    let strays = Process::all().into_iter().filter(|it| !is_server(it) && !is_poll(it));
    let mut left = Vec::from_iter(strays.map(|it| format!("the process {:?}", it.words)));
    let batch = stage.with_batch_jobs(BATCH_LEFT).await?;
    left.extend(batch.split_whitespace().map(|it| format!("{it} in the batch system")));
    for site in SITES {
        for account in fs::read_dir(stage.path(site).join("jobs"))? {
            for entry in fs::read_dir(account?.path())? {
                let directory = entry?.path();
                // What a job has written stays for its owner, and so do cache and results.
                let inside = |it: &std::path::Path| fs::read_dir(it).map_or(0, Iterator::count);
                let is_work = inside(&directory) == 1 && inside(&directory.join("work")) > 0;
                if directory.extension().is_some() && !is_work && directory.exists() {
                    left.push(format!("{} with {} files", directory.display(), inside(&directory)));
                }
            }
        }
    }
    Ok(left)
}

/// `fork` shows its reservations to nobody, but while one stands no job can have every core.
pub async fn check_cores_are_free(stage: &Stage, cores: usize) -> Result {
    for site in [NORTH, SOUTH] {
        let user = &stage.users[site];
        let job =
            user.submit(&json!({"command": "true", "cores": cores, "walltime": "12h"})).await?;
        user.finish(&job.id).await?;
    }
    Ok(())
}

pub fn log_lines(stage: &Stage, containing: &str) -> Vec<String> {
    let of = |server: &'static str| {
        let log = fs::read(stage.path(server).join("log")).unwrap_or_default();
        let log = String::from_utf8_lossy(&log);
        let lines = log.lines().filter(|line| line.contains(containing));
        Vec::from_iter(lines.map(|line| format!("{server}: {line}")))
    };
    SERVERS.into_iter().flat_map(of).collect()
}
