//! The faults that users of batch systems meet, by their numbers in `site-adapters/tests/README.md`.

use std::fs;
use std::sync::Arc;

use downbeat_schemas::batch::{BatchAction, BatchError, BatchId, BatchJob, BatchState};
use downbeat_schemas::{Needs, Outcome, Span};
use tokio::task::JoinSet;

use crate::job::{Job, LINGER, new_tag, until, whole_file};
use crate::site::{Site, quoted, text};

async fn submit_rigged(site: &Site, script: &str) -> (Job, Result<(), BatchError>) {
    let mut job = Job::new(&site.rigged(site.system.submit, script), LINGER);
    let result = job.submit().await;
    job.adapter = site.with("timeout", "1m").open();
    (job, result)
}

async fn status_rigged(job: &Job, script: &str) -> Result<BatchState, BatchError> {
    let adapter = job.site.rigged(job.site.system.list, script).open();
    Ok(adapter.status(&[job.handle()]).await?.remove(0))
}

pub async fn a_spent_budget_is_refused_and_an_outage_is_not(site: Site) {
    let says =
        async |words: &str| submit_rigged(&site, &format!("echo {words} >&2; exit 1")).await.1;
    let spent = "this would exceed the hours of p1, so try again next month";
    assert_eq!(says(spent).await, Err(BatchError::Refused(spent.into())));
    for words in ["Connection refused", "Maximum number of jobs already in queue"] {
        assert_eq!(says(words).await, Err(BatchError::Retry(words.into())));
    }
}

pub async fn kind_01_a_submission_with_no_answer_is_unknown(site: Site) {
    let lost = "real >/dev/null; echo 'Socket timed out on send/recv operation' >&2; exit 1";
    let (mut job, result) = submit_rigged(&site, lost).await;
    assert!(matches!(result, Err(BatchError::Unknown(_))), "{result:?}");
    job.id = job.adapter.find(&job.request.tag, job.since).await.unwrap().unwrap();
    job.reaches(&BatchState::Running).await;

    // What it leaves behind holds its pipes, and is beyond the reach of a signal to its group.
    let hung = r#"setsid sh -c 'while [ -d "$0" ]; do sleep 1; done' "$scratch" & sleep 600"#;
    let (job, result) = submit_rigged(&site.with("timeout", "1s"), hung).await;
    assert!(matches!(result, Err(BatchError::Unknown(_))), "{result:?}");
    assert_eq!(job.adapter.find(&job.request.tag, job.since).await, Ok(None));
}

pub async fn kind_02_noise_around_the_id_is_ignored(site: Site) {
    let noisy = r"printf 'Welcome!\n3 jobs of yours wait \351\n'; real && echo '12 hours are left'";
    let (job, result) = submit_rigged(&site, noisy).await;
    result.unwrap();
    assert_eq!(job.adapter.find(&job.request.tag, job.since).await, Ok(Some(job.id.clone())));
    job.act(BatchAction::Cancel).await.unwrap();
    let (_, result) = submit_rigged(&site, "echo 'Welcome!'").await;
    assert!(matches!(result, Err(BatchError::Unknown(_))), "{result:?}");
}

pub async fn kind_03_a_failed_poll_ends_nothing(site: Site) {
    let job = Job::running(&site).await;
    for failure in ["exit 1", "echo 'Connection refused' >&2", "real; kill -9 $$"] {
        let result = status_rigged(&job, failure).await;
        assert!(matches!(result, Err(BatchError::Retry(_))), "{failure}: {result:?}");
    }
    // Some systems print nothing when they have no job.
    let state = status_rigged(&job, "true").await;
    assert!(!matches!(state, Ok(BatchState::Finished(_))), "{state:?}");
    let down = ["qselect", site.system.list]
        .iter()
        .fold(site.clone(), |site, it| site.rigged(it, "exit 1"));
    assert!(down.open().find(&job.request.tag, job.since).await.is_err());
    assert!(down.open().act(&job.handle(), BatchAction::Cancel).await.is_err());
}

pub async fn kind_07_an_unknown_state_is_reported_verbatim(site: Site) {
    let job = Job::running(&site).await;
    let state = status_rigged(&job, &format!("real | sed {}", quoted(&[site.system.garble]))).await;
    assert!(
        matches!(&state, Ok(BatchState::Unrecognised(word)) if word.contains("99")),
        "{state:?}"
    );
}

pub async fn kind_08_no_job_waits_for_ever(site: Site) {
    let mut job = Job::new(&site, "");
    let capacity = job.adapter.capacity().await.unwrap();
    job.request.needs = Needs::processes(capacity.cores + 1);
    assert!(capacity.queue_for(&job.request.needs).is_err());
    // A pool may grow, so HTCondor calls no job hopeless, and only the check above stops it.
    if site.name() != "htcondor" {
        match job.submit().await {
            Ok(()) => drop(job.state_that(|state| matches!(state, BatchState::Stuck(_))).await),
            Err(error) => assert!(matches!(error, BatchError::Refused(_)), "{error:?}"),
        }
        job.act(BatchAction::Cancel).await.unwrap();
    }
}

pub async fn kind_08_a_job_in_error_is_stuck_with_its_reason(site: Site) {
    let job = Job::new(&site.with_directives(site.system.broken.to_vec()), "").submitted().await;
    job.state_that(|it| matches!(it, BatchState::Stuck(why) if why.contains("/no/such/input")))
        .await;
    job.act(BatchAction::Cancel).await.unwrap();
    job.state_that(|state| matches!(state, BatchState::Finished(_) | BatchState::Absent)).await;
}

pub async fn kind_09_a_bad_record_spoils_no_other(site: Site) {
    let other = Job::new(&site, LINGER).submitted().await;
    let job = Job::running(&site).await;
    let spoil = format!(r#"real | sed 's/{}/\xe9 "|<\\/'"#, other.request.tag);
    assert_eq!(status_rigged(&job, &spoil).await, Ok(BatchState::Running));
}

pub async fn kind_10_queries_have_a_fixed_locale_and_zone(site: Site) {
    let site =
        site.with_entry("environment", "TZ", "XXX-14").with_entry("environment", "LC_ALL", "de_DE");
    let job = Job::new(&site, "");
    status_rigged(&job, r#"echo "$TZ $LC_ALL" >"$scratch/seen"; real"#).await.unwrap();
    assert_eq!(whole_file(&site.file("seen")).unwrap(), "UTC C\n");
}

pub async fn kind_11_the_system_ends_a_job_at_its_walltime(site: Site) {
    let site = site.with_entry("environment", "STAND_IN_MINUTE", "1");
    let mut job = Job::new(&site, &format!("trap 'exit 0' TERM; {LINGER}"));
    job.request.needs = Needs::processes(2);
    job.request.walltime = Span::from_secs(5);
    let _turn = site.parallel_turn().await;
    let job = job.submitted().await;
    assert_eq!(job.end().await, BatchState::Finished(Some(Outcome::Walltime)));
}

pub async fn kind_13_what_cannot_be_had_is_refused(site: Site) {
    for queue in ["nonesuch", "a b", "-x", "q\n#PBS -l walltime=1", "q'; --"] {
        let mut job = Job::new(&site, "");
        job.request.needs.queue = Some(queue.into());
        assert_ne!(job.refusal().await, "");
    }
    let mut job = Job::new(&site, "");
    job.request.project = Some("p'.`id`.'".into());
    assert!(job.refusal().await.contains("project"));
    let mut job = Job::new(&site, "");
    job.request.directory.push("two\nlines");
    assert!(job.refusal().await.contains("directory"));
}

pub async fn kind_15_a_script_that_shows_late_still_runs(site: Site) {
    let mut job = Job::new(&site, "echo ran >ran");
    let directory = quoted(&[text(&job.request.directory)]);
    let hide = format!("mv {directory}/job.sh {directory}/late && touch {directory}/job.sh; real");
    job.adapter = site.rigged(site.system.submit, &hide).open();
    let job = job.submitted().await;
    job.reaches(&BatchState::Running).await;
    fs::rename(job.file("late"), job.file("job.sh")).unwrap();
    job.read("ran").await;
}

pub async fn kind_16_polls_are_few_and_delay_nothing(site: Site) {
    let first_hangs = r#"echo >>"$scratch/polls"
        if mkdir "$scratch/first" 2>/dev/null; then
            until [ -e "$scratch/go" ] || [ ! -d "$scratch" ]; do sleep 0.1; done
        fi
        real"#;
    let polls = || whole_file(&site.file("polls")).map(|lines| lines.len());
    let job = Job::running(&site).await;
    let mut other = Job::new(&site.rigged(site.system.list, first_hangs), LINGER);
    let mut viewers = JoinSet::new();
    for _ in 0..200 {
        let (adapter, handle) = (Arc::clone(&other.adapter), job.handle());
        viewers.spawn(async move { adapter.status(&[handle]).await });
    }
    until(site.pause(), async || site.file("first").metadata()).await;
    other.submit().await.unwrap();
    other.act(BatchAction::Cancel).await.unwrap();
    fs::write(site.file("go"), "").unwrap();
    assert_eq!(viewers.join_all().await, vec![Ok(vec![BatchState::Running]); 200]);
    let before = polls().unwrap();
    assert!(before <= 3, "{before} polls");

    let unknown =
        |n: u32| BatchJob { tag: new_tag(), id: BatchId(n.to_string()), since: job.since };
    let many: Vec<BatchJob> = (9_000_001..9_020_000).map(unknown).chain([job.handle()]).collect();
    let mut states = other.adapter.status(&many).await.unwrap();
    assert_eq!(states.pop(), Some(BatchState::Running));
    assert!(
        states.len() == 19_999 && states.iter().all(|state| *state == BatchState::Absent),
        "{:?}",
        states[0]
    );
    assert!(polls().unwrap() - before <= 2);
}
