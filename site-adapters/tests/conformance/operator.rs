//! What only an operator can bring about, and so only a stand-in can show.

use std::process::Command;

use downbeat_schemas::Outcome;
use downbeat_schemas::batch::{BatchId, BatchState};

use crate::job::Job;
use crate::site::{Site, stand_ins};

fn operate(job: &Job, event: &str) {
    operate_on(&job.site, event, &job.id);
}

pub fn operate_on(site: &Site, event: &str, id: &BatchId) {
    let mut operator = Command::new(stand_ins().join("cluster.py"));
    operator.env("STAND_IN_STATE", site.scratch.path()).args([event, &id.0]);
    assert!(operator.status().unwrap().success());
}

pub async fn endings_are_told_apart(site: Site) {
    for (event, words) in
        [("memory", "out of memory"), ("cancel", "cancelled by the site"), ("node", "node failure")]
    {
        let job = Job::running(&site).await;
        operate(&job, event);
        let BatchState::Finished(Some(outcome)) = job.end().await else { panic!("{event}") };
        assert!(outcome.to_string().starts_with(words), "{event}: {outcome}");
    }
}

pub async fn kind_04_history_knows_a_purged_job(site: Site) {
    let job = Job::running(&site).await;
    operate(&job, "memory");
    job.end().await;
    operate(&job, "archive");
    assert_eq!(job.state().await, BatchState::Finished(Some(Outcome::OutOfMemory)));
    assert_eq!(job.adapter.find(&job.request.tag, job.since).await, Ok(Some(job.id.clone())));
    operate(&job, "forget");
    assert_eq!(job.state().await, BatchState::Absent);
}

/// The next job would get its number, and be killed when it ends.
pub async fn a_command_that_is_killed_starts_no_job_of_which_there_is_no_record(site: Site) {
    // The job would inherit a copy of the output, which is read to its end.
    const KILLED_BEFORE_SAVING: &str = "
import cluster, os
os.dup2(1, 9)
cluster.save = lambda *_: os.kill(os.getpid(), 9)
cluster.submit(cluster.Job('stray', ['/bin/sh', '-c', 'echo it ran >&9'], 60))";
    let mut python = Command::new("python3");
    python.args(["-BSc", KILLED_BEFORE_SAVING]).env("PYTHONPATH", stand_ins());
    let ended = python.env("STAND_IN_STATE", site.scratch.path()).output().unwrap();
    assert_eq!((ended.status.code(), ended.stdout), (None, vec![]));
}
