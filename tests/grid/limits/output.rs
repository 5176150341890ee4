//! One user's jobs print, or write, without end.

use downbeat_identity::sign;
use downbeat_schemas::Outcome;
use downbeat_schemas::link::{FromSite, Instruction, Report};
use serde_json::json;

use super::{MIB, bytes_in, gets_work_done, neighbours};
use crate::harness::{BROKER, Grid, HandBroker, Site, assert_says, eventually, mandate};
use crate::refusals::placement;

const ENDLESS: &str = "while head -c 200000 /dev/zero; do sleep 0.1; done";
const CUT_OFF: &str = "it printed more than the server has room for in its owner's quota";

#[test]
fn the_sum_of_a_user_s_output_is_bounded_and_can_be_discarded() {
    let (grid, other) = neighbours("quota.stored = '4MiB'");
    let (start, end) = (grid.gate(), grid.gate());
    let endless = format!("{}; {ENDLESS}", start.wait());
    let modest = format!("{}; echo modest", end.wait());
    let modest = grid.user.submit(json!({"command": modest, "site": "north"}));
    let plain = grid.user.submit(json!({"command": endless, "site": "north"}));
    let array = json!({"command": endless, "site": "north", "array": "1-1000", "retries": 9});
    let array = grid.user.submit(array);
    start.open();
    gets_work_done(&other, "south");
    plain.fails(&[CUT_OFF]);
    array.fails(&[CUT_OFF]);
    end.open();
    modest.succeeds();
    assert_eq!(modest.logs(), "modest\n");
    let kept = plain.logs().len() + array.logs().len();
    assert!((4 * MIB..7 * MIB).contains(&kept), "{kept}");
    assert!(bytes_in(&grid[BROKER].directory.join("state")) < 24 * MIB);
    gets_work_done(&other, "south");

    grid.user.try_submit(json!({"command": "true"})).is_refused("`downbeat logs --discard ID`");
    other.job(&plain.id).command(&["logs", "--discard"]).is_refused("you have no job");
    for job in [&plain, &array, &array] {
        job.command(&["logs", "--discard"]).exits(0);
        assert_eq!(job.logs(), "");
        assert_says(job.command(&["logs", "--stderr"]).text(), "the owner has discarded");
    }
    gets_work_done(&grid.user, "north");
}

#[test]
fn a_job_that_succeeds_with_a_gap_in_its_log_fails() {
    let grid = Grid::of([Site::fork("north", 1).with("quota.stored = '1MiB'")]);
    let job = json!({"command": format!("head -c {} /dev/zero", 3 * MIB)});
    grid.user.at(&grid["north"]).submit(job).fails(&[CUT_OFF]);
}

#[test]
fn output_waits_in_the_journal_while_the_broker_lags_and_holds_back_no_other_job() {
    const PRINTED: usize = 14 * MIB;
    let mut grid = Grid::of([Site::fork("north", 2)]);
    grid.kill(BROKER);
    let (mut broker, printer, done) =
        (HandBroker::connect(&grid, "north"), HandBroker::new_id(), grid.trace());
    let job = |command: &str| {
        let job = mandate(json!({"command": command}), &["north"]);
        placement(&sign(&job, &grid.user.credential()).unwrap())
    };
    let command = format!("head -c {PRINTED} /dev/zero; {}", done.note("printed"));
    broker.tell(&printer, Instruction::Place(job(&command)));
    broker.grant(&printer, 1);
    done.reaches(1);
    eventually("its agent has left the rest on disk", || grid.processes("agent").is_empty());
    assert_eq!(broker.run(job("true")), Outcome::Succeeded);
    let printed = |heard: &[FromSite]| {
        let bytes = heard.iter().map(|message| match message {
            FromSite::Event(event) => match &event.report {
                Report::Output(output) => output.data.0.len(),
                _ => 0,
            },
            _ => 0,
        });
        bytes.sum::<usize>()
    };
    assert!(printed(&broker.heard) < 11 * MIB, "{}", printed(&broker.heard));

    broker.acknowledge(u64::MAX);
    assert_eq!(broker.see_through(&printer, 1), Outcome::Succeeded);
    assert_eq!(printed(&broker.heard), PRINTED);
}

#[test]
fn a_running_job_is_held_to_the_scratch_quota() {
    let grid = Grid::of([Site::fork("north", 2).with("files.scratch.quota = '2MiB'")]);
    let gate = grid.gate();
    let writing =
        |mib| json!({"command": format!("head -c {mib}M /dev/urandom > data; {}", gate.wait())});
    let (within, beyond) = (grid.user.submit(writing(1)), grid.user.submit(writing(3)));
    beyond.fails(&["its scratch directory has outgrown the quota of 2MiB"]);
    gate.open();
    within.succeeds();
}
