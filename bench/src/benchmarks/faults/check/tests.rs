//! An honest story passes, and no doctored one does.

use downbeat_schemas::JobState::{Cancelled, Done, Failed, Lost, Running};
use serde_json::Value;

use super::super::ledger;
use super::*;

const FIRST: &str = "j,,0,0,north,1.00,7";
const SECOND: &str = "j,,0,1,south,1.01,8";
const NO_RECORD: &str = "at north: lost: its batch job is gone, and left no exit record";

struct Story {
    order: Order,
    told: Told,
    ledger: String,
    blows: Vec<Blow>,
}

impl Story {
    /// Of two ranks that succeed.
    fn honest() -> Self {
        let (shape, description) = (Shape::Coallocated, Value::Null);
        let spec = Spec { shape, server: "broker", retries: 0, ranks: 2, tasks: 0, description };
        Self {
            order: Order { spec, sent: 0.0, missed: Some(5.0), was_cancelled: false },
            told: Told {
                state: Done,
                steps: vec![(String::new(), Done, String::new(), 1)],
                failed_tasks: vec![],
                log: format!("{FIRST}\n{SECOND}\n"),
                output: String::new(),
            },
            ledger: format!("{FIRST}\n{SECOND}\n{FIRST} 2.0 0\n{SECOND} 2.0 0\n"),
            blows: vec![],
        }
    }

    fn ends(&mut self, state: JobState, reason: &str) {
        (self.told.state, self.told.steps[0]) = (state, (String::new(), state, reason.into(), 1));
    }

    fn doctor(&mut self, old: &str, new: &str) {
        self.ledger = self.ledger.replace(old, new);
        self.told.log = self.told.log.replace(old, new);
    }

    fn kill_agent_of(&mut self, job: &str) {
        let fault = Fault::Kill(Victim::Agent);
        self.blows.push(Blow { fault, target: job.into(), began: 1.5, ended: 1.5 });
    }
}

fn verdict(change: impl FnOnce(&mut Story)) -> Verdict {
    let mut story = Story::honest();
    change(&mut story);
    let (Story { order, told, blows, .. }, runs) = (&story, ledger::read(&story.ledger).unwrap());
    Case { id: "j", order, told, runs: &runs["j"], blows }.check()
}

#[track_caller]
fn caught(words: &str, change: impl FnOnce(&mut Story)) {
    let why = verdict(change).unwrap_err();
    assert!(why.contains(words), "{why}");
}

#[test]
fn a_success_must_be_whole_and_single() {
    assert_eq!(verdict(|_| {}), Ok(()));
    caught("too often", |it| it.ledger += "j,,0,1,west,3.00,9\n");
    caught("nobody asked", |it| it.ledger += "j,,0,2,west,1.00,9\n");
    caught("no success", |it| it.doctor("8 2.0 0", "8 2.0 3"));
    caught("no success", |it| it.told.log = format!("{FIRST}\n"));
    caught("misquotes", |it| it.told.log += FIRST);
    caught("together", |it| it.doctor("1.01", "31.01"));
    caught("output", |it| it.order.spec.shape = Shape::WithFiles);
    caught("task 1", |it| (it.order.spec.shape, it.order.spec.tasks) = (Shape::Array, 1));
}

#[test]
fn any_other_end_needs_a_true_reason() {
    caught("still running", |it| it.ends(Running, ""));
    caught("nobody cancelled", |it| it.ends(Cancelled, ""));
    for reason in ["rank 1 exited with code 3", "killed by signal 9", "too late", "refused: no"] {
        caught("nothing bears out", |it| it.ends(Failed, reason));
    }
    caught("nothing bears out", |it| {
        it.ends(Failed, "at north: cannot write the host file: No space left on device");
        it.blows.push(Blow {
            fault: Fault::FullJobs,
            target: "north".into(),
            began: 0.0,
            ended: 2.0,
        });
    });
    let fails = |it: &mut Story| {
        it.doctor("8 2.0 0", "8 2.0 3");
        it.ends(Failed, "rank 1 exited with code 3");
    };
    assert_eq!(verdict(fails), Ok(()));
    caught("retries left", |it| {
        fails(it);
        it.order.spec.retries = 1;
    });
}

#[test]
fn a_job_is_lost_only_with_its_own_agent() {
    let lost_with = |job| {
        verdict(|it| {
            it.ends(Lost, NO_RECORD);
            it.kill_agent_of(job);
        })
    };
    assert_eq!(lost_with("j"), Ok(()));
    assert!(lost_with("another").is_err());
}

#[test]
fn a_start_is_missed_only_at_a_site_that_fell_silent_just_before_it() {
    let silent_since = |began| {
        verdict(|it| {
            (it.ledger, it.told.log) = (format!("{FIRST}\n"), String::new());
            it.ends(Failed, "`part2` at south: heard of the start too late to join it");
            let (fault, target) = (Fault::SitePartition, "south".into());
            it.blows.push(Blow { fault, target, began, ended: 4.0 });
        })
    };
    assert_eq!(silent_since(0.9), Ok(()));
    assert!(silent_since(-9.0).is_err());
}
