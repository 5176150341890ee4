//! The faults of `site-adapters/tests/README.md` as a user sees them, on each stand-in.

use std::fs;
use std::time::Instant;

use downbeat_schemas::{JobState, JobStatus};
use serde_json::json;

use crate::harness::systems::{PBS, STAND_INS, System};
use crate::harness::{
    Cluster, Gate, Grid, Job, Site, Trace, assert_says, batch_id, eventually, side_by_side,
};

const NO_ANSWER: &str = "echo 'Socket timed out on send/recv operation' >&2; exit 1";

struct Stage {
    grid: Grid,
    cluster: Cluster,
    system: System,
    ran: Trace,
    gate: Gate,
}

impl Stage {
    fn new(system: System, record_delay: &str, others: Option<Site>) -> Self {
        let cluster = Cluster::new(system);
        let site = cluster.site("north", "").with(&format!("record_delay = '{record_delay}'"));
        let grid = Cluster::grid(&[&cluster], [site].into_iter().chain(others));
        Self { ran: grid.trace(), gate: grid.gate(), grid, cluster, system }
    }

    /// It notes its start, waits at the gate, and then runs `last`.
    fn submit(&self, last: &str) -> Job {
        let command = format!("{}; {}; {last}", self.ran.note("ran"), self.gate.wait());
        self.grid.user.submit(json!({"command": command}))
    }

    fn running(&self, last: &str) -> Job {
        let job = self.submit(last);
        job.until(|it| it.state == JobState::Running && it.subjobs[0].batch_id.is_some());
        self.ran.reaches(1);
        job
    }

    /// The stand-in knows it as job 1.
    fn waiting(&self) -> Job {
        let job = json!({"command": self.ran.note("ran"), "native": self.system.wait});
        let job = self.grid.user.submit(job);
        batch_id(&job);
        job
    }

    /// Lets the job end while its gatekeeper is down, and gives the exit record's path.
    fn end_unseen(&mut self, job: &Job) -> std::path::PathBuf {
        self.grid.kill("north");
        self.gate.open();
        eventually("the batch job is over", || self.cluster.unfinished().is_empty());
        downbeat_schemas::agent::journal_path(&self.cluster.job_directories(job)[0], 0)
    }

    /// Until the site has asked its batch system a good many times more.
    fn let_polls_pass(&self) {
        // Surveys of the queues use `qstat` too.
        let more = if self.system.list == "qstat" { 9 } else { 4 };
        let goal = self.cluster.calls(self.system.list) + more;
        eventually("polls have passed", || self.cluster.calls(self.system.list) >= goal);
    }

    #[track_caller]
    fn succeeds_once(&self, job: &Job, submissions: usize) {
        self.gate.open();
        assert_eq!(job.succeeds().attempt, 1);
        self.cluster.becomes_empty();
        assert_eq!(self.ran.lines(), ["ran"]);
        assert_eq!(self.cluster.calls(self.system.submit), submissions);
    }
}

fn on_each(record_delay: &str, case: fn(Stage)) {
    side_by_side(STAND_INS.map(|it| (it.name, move || case(Stage::new(it, record_delay, None)))));
}

fn note(status: &JobStatus) -> &str {
    status.subjobs[0].reason.as_deref().unwrap_or_default()
}

#[test]
fn kinds_01_02_a_submission_with_no_answer_or_no_id_runs_once() {
    on_each("1m", |stage| {
        stage.cluster.rig(stage.system.submit, &format!("real >/dev/null; {NO_ANSWER}"));
        stage.succeeds_once(&stage.running("true"), 1);
        stage.cluster.rig(stage.system.submit, "real >/dev/null; echo 'Welcome, user 17!'");
        stage.submit("true").succeeds();
        stage.cluster.becomes_empty();
        assert_eq!((stage.ran.lines().len(), stage.cluster.calls(stage.system.submit)), (2, 2));
    });
}

#[test]
fn kind_01_a_submission_that_turns_up_after_its_repeat_runs_nothing() {
    on_each("1m", |stage| {
        let keep = format!(
            "mkdir $scratch/once || {{ real; exit; }}
             declare -p words input >$scratch/late; declare -f real >>$scratch/late; {NO_ANSWER}"
        );
        stage.cluster.rig(stage.system.submit, &keep);
        let job = stage.running("true");
        stage.cluster.run(". ./late; real");
        eventually("the copy has left", || stage.cluster.unfinished().len() == 1);
        stage.let_polls_pass();
        stage.succeeds_once(&job, 2);
    });
}

#[test]
fn kind_01_a_gatekeeper_that_is_killed_in_mid_submission_runs_the_job_once() {
    for is_taken in [true, false] {
        let case = move |system| {
            let mut stage = Stage::new(system, "1m", None);
            let (hang, reached) = (stage.grid.gate(), stage.grid.trace());
            let pause = format!("{}; {}", reached.note("here"), hang.wait());
            let rig = if is_taken { format!("real; {pause}") } else { format!("{pause}; real") };
            stage.cluster.rig(system.submit, &rig);
            let job = stage.submit("true");
            reached.reaches(1);
            stage.cluster.unrig(system.submit);
            stage.grid.restart("north");
            job.until(|it| it.state == JobState::Running && it.subjobs[0].batch_id.is_some());
            hang.open();
            stage.let_polls_pass();
            stage.succeeds_once(&job, if is_taken { 1 } else { 2 });
        };
        side_by_side(STAND_INS.map(|it| (it.name, move || case(it))));
    }
}

#[test]
fn kind_03_a_failed_poll_changes_nothing_and_the_view_is_stale() {
    on_each("1s", |stage| {
        let (waiting, job) = (stage.waiting(), stage.running("true"));
        let is_stale = |stale: bool| {
            stage.grid.sites_until(|it| it.view.as_ref().unwrap().trouble.is_some() == stale);
        };
        stage.cluster.rig(stage.system.list, "exit 1");
        is_stale(true);
        assert_says(stage.grid.user.downbeat(&["sites"]).text(), "stale");
        eventually("several polls have failed", || {
            stage.grid["north"].log().matches("a poll failed").count() >= 2
        });
        stage.cluster.rig(stage.system.list, "mkdir $scratch/silent 2>/dev/null || real");
        is_stale(false);
        stage.let_polls_pass();
        let states = [&waiting, &job].map(|job| job.status().state);
        assert_eq!(states, [JobState::Queued, JobState::Running]);
        waiting.command(&["cancel"]).exits(0);
        stage.succeeds_once(&job, 2);
    });
}

#[test]
fn kind_04_a_forgotten_job_is_known_by_its_exit_record() {
    on_each("1s", |mut stage| {
        let job = stage.running("echo last words; exit 3");
        stage.end_unseen(&job);
        stage.cluster.run("cluster.py forget 1");
        stage.grid.start("north");
        assert_eq!(job.fails(&["rank 0 exited with code 3"]).exit_code, Some(3));
        assert_eq!(job.logs(), "last words\n");
        stage.cluster.becomes_empty();
    });
}

#[test]
fn kinds_04_15_a_job_whose_record_stays_empty_is_lost() {
    on_each("1s", |mut stage| {
        let job = stage.running("true");
        fs::write(stage.end_unseen(&job), "").unwrap();
        stage.grid.start("north");
        let end = job.reaches(JobState::Lost);
        assert_says(end.reason.unwrap(), "left no exit record");
        assert_eq!((end.exit_code, stage.ran.lines().len()), (None, 1));
        stage.cluster.becomes_empty();
    });
}

#[test]
fn kind_15_a_record_that_shows_late_and_in_pieces_counts() {
    on_each("5m", |mut stage| {
        let job = stage.running("echo late");
        let path = stage.end_unseen(&job);
        let record = fs::read(&path).unwrap();
        fs::write(&path, "").unwrap();
        stage.grid.start("north");
        for shown in [record.len() - 5, record.len()] {
            stage.let_polls_pass();
            assert_eq!(job.status().state, JobState::Running);
            fs::write(&path, &record[..shown]).unwrap();
        }
        stage.succeeds_once(&job, 1);
        assert_eq!(job.logs(), "late\n");
    });
}

#[test]
fn kind_05_a_stranger_with_our_id_is_neither_believed_nor_touched() {
    on_each("1s", |stage| {
        let job = stage.waiting();
        stage.cluster.run(r#"with_jobs 'jobs[1].name = "stranger"'"#);
        job.fails(&["vanished from the queue"]);
        stage.cluster.becomes_empty();
        assert_eq!(stage.cluster.run(stage.system.unfinished), "1 stranger\n");
        stage.ran.assert_empty();
    });
}

#[test]
fn kind_06_a_job_that_the_site_requeues_does_not_run_again() {
    on_each("1s", |mut stage| {
        let job = stage.running("true");
        stage.grid.kill("north");
        stage.cluster.run("cluster.py node 1");
        eventually("the node is dead", || {
            !stage.cluster.has_processes() && stage.cluster.unfinished().is_empty()
        });
        let requeue = r#"vars(jobs[1]).update(hosts=[], status=None, cause="", deferred=True)"#;
        stage.cluster.run(&format!("with_jobs '{requeue}'"));
        stage.grid.start("north");
        stage.let_polls_pass();
        stage.cluster.run("with_jobs 'jobs[1].deferred = False'");
        assert_ne!(job.until(|it| it.state.is_final()).state, JobState::Done);
        stage.cluster.becomes_empty();
        assert_eq!((stage.ran.lines().len(), stage.cluster.calls(stage.system.submit)), (1, 1));
    });
}

#[test]
fn kinds_07_09_an_unknown_state_is_shown_and_a_bad_record_spoils_nothing() {
    on_each("1s", |stage| {
        let job = stage.running("true");
        stage.cluster.run(
            r#"with_jobs 'jobs[2] = it = cluster.Job("PIN", [], 60); it.number = 2; it.held = True'"#,
        );
        let garble = r#"s/\(job_state[^A-Z]*\)R/\1ZZ/g; s/"RUN"/"ZZ"/; s/PIN/\xe9 "|<\\/"#;
        stage.cluster.rig(stage.system.list, &format!("real | sed '{garble}'"));
        assert_eq!(job.until(|it| note(it).contains("ZZ")).state, JobState::Running);
        stage.cluster.unrig(stage.system.list);
        job.until(|it| note(it).is_empty());
        stage.succeeds_once(&job, 1);
    });
}

/// TORQUE and LSF refuse such a job when it is submitted.
#[test]
fn kind_08_a_stuck_job_is_removed_and_fails_or_moves() {
    let stick = |stage: &Stage| {
        stage.cluster.run("with_jobs 'vars(jobs[1]).update(chunks=[99], deferred=False)'");
    };
    let stage = Stage::new(PBS, "1s", None);
    let job = stage.waiting();
    stick(&stage);
    job.fails(&["would never start it", "Insufficient amount of resource"]);
    stage.cluster.becomes_empty();

    let stage = Stage::new(PBS, "1s", Some(Site::fork("south", 1)));
    let blocker = stage.grid.occupy(&stage.grid.user, "south", 1);
    let job = stage.grid.user.submit(json!({
        "command": stage.ran.note("$DOWNBEAT_SITE"), "per_site": {"north": {"native": PBS.wait}},
    }));
    batch_id(&job);
    stick(&stage);
    stage.cluster.becomes_empty();
    blocker.open();
    assert_eq!(job.succeeds().attempt, 1);
    assert_eq!(stage.ran.lines(), ["south"]);
}

#[test]
fn kind_16_many_jobs_and_viewers_cost_few_commands() {
    /// A poll, and a survey of queues, server and load.
    const IN_AN_INTERVAL: u128 = 5;
    on_each("1m", |stage| {
        let user = stage.grid.user.at(&stage.grid["north"]);
        let file = user.write(&json!({"command": "true", "native": stage.system.wait}));
        let ids = user.downbeat(&[&["submit"][..], &[&*file; 40]].concat()).text();
        let jobs: Vec<Job> = ids.lines().map(|id| user.job(id)).collect();
        assert_eq!(jobs.iter().map(batch_id).count(), 40);

        let (began, before) = (Instant::now(), stage.cluster.calls(stage.system.list));
        for job in jobs.iter().cycle().take(80) {
            assert_eq!(job.status().state, JobState::Queued);
        }
        stage.let_polls_pass();
        let calls = (stage.cluster.calls(stage.system.list) - before) as u128;
        let intervals =
            began.elapsed().as_millis() / stage.cluster.poll_interval().duration().as_millis();
        assert!(calls <= IN_AN_INTERVAL * (intervals + 2), "{calls} in {intervals} intervals");
    });
}
