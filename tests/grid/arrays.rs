//! Arrays: tasks, their files, their allocations, and what survives a crash.

use std::fs;
use std::ops::Range;

use downbeat_identity::sign;
use downbeat_schemas::array::{Allocation, Lease};
use downbeat_schemas::link::{Instruction, Placement, Purpose, Report, Share};
use downbeat_schemas::{Envelope, JobState, Moment, Outcome, Span};
use nix::sys::signal::{Signal, kill};
use serde_json::json;

use crate::harness::systems::SLURM;
use crate::harness::{BROKER, Cluster, Grid, HandBroker, Site, assert_says, mandate, processes};
use crate::manual::blocks;

fn numbers(lines: impl IntoIterator<Item = impl AsRef<str>>) -> Vec<u32> {
    let mut numbers: Vec<u32> = lines.into_iter().map(|it| it.as_ref().parse().unwrap()).collect();
    numbers.sort_unstable();
    numbers
}

#[test]
fn each_task_runs_once_through_a_broker_or_a_gatekeeper() {
    let grid = Grid::compass(2);
    for server in [BROKER, "north"] {
        let user = grid.user.at(&grid[server]);
        let printed =
            user.downbeat(&["run", "--array", "1-300", "--", "printenv", "DOWNBEAT_TASK"]);
        assert_eq!(numbers(printed.text().lines()), Vec::from_iter(1..=300));
        assert_eq!(numbers(user.downbeat(&["logs", "last"]).text().lines()).len(), 300);
        assert_eq!(user.downbeat(&["logs", "--task", "217", "last"]).text(), "217\n");
        let status = user.downbeat(&["status", "--json", "last"]).json();
        assert_eq!((&status["state"], &status["array"]["done"]), (&json!("done"), &json!(300)));
    }
    grid.becomes_idle();
}

#[test]
fn a_few_long_tasks_spread_over_the_sites_within_their_limit() {
    let grid = Grid::compass(4);
    let (ran, gate) = (grid.trace(), grid.gate());
    let command = format!("{}; {}", ran.note("$DOWNBEAT_SITE"), gate.wait());
    let job = grid.user.submit(json!({"command": command, "array": "1-9%3"}));
    ran.reaches(3);
    assert_eq!(ran.sorted(), ["north", "south", "west"]);
    gate.admit(2);
    ran.reaches(5);
    let array = job.until(|it| it.array.as_ref().is_some_and(|it| it.done == 2)).array.unwrap();
    assert!(array.running <= 3 && ran.lines().len() == 5, "{array:?}");
    gate.open();
    assert_eq!(job.succeeds().array.unwrap().allocations, 3);
}

#[test]
fn an_array_takes_the_cores_that_a_job_just_before_it_has_left() {
    let grid = Grid::of([Site::fork("north", 4)]);
    let (site, gate) = (grid["north"].pid.unwrap(), grid.gate());
    // So all four cores still look free when the array comes.
    kill(site, Signal::SIGSTOP).unwrap();
    let before = grid.user.submit(json!({"command": gate.wait()}));
    let array = grid.user.submit(json!({"command": "true", "array": "1-20"}));
    kill(site, Signal::SIGCONT).unwrap();
    array.succeeds();
    gate.open();
    before.succeeds();
}

#[test]
fn failed_tasks_are_retried_summed_up_and_resubmitted() {
    let grid = Grid::compass(2);
    let (ran, mended) = (grid.trace(), grid.directory.join("mended"));
    let note = ran.note("$DOWNBEAT_TASK");
    let command = format!("{note}; [ -e {mended:?} ] || exit $((DOWNBEAT_TASK % 4))");
    let job = grid.user.submit(json!({"command": command, "array": "0-12:2", "retries": 1}));
    let end = job.fails(&["3 of 7 tasks failed; task 2: exited with code 2"]);
    assert_eq!(end.exit_code, Some(2));
    assert_eq!(numbers(ran.lines()), [0, 2, 2, 4, 6, 6, 8, 10, 10, 12]);
    assert_says(job.command(&["status"]).text(), "2,6,10  exited with code 2");

    fs::write(mended, "").unwrap();
    let again = job.command(&["resubmit", "--failed"]).text();
    assert_eq!(grid.user.job(again.trim()).succeeds().array.unwrap().total, 3);
    assert_eq!(numbers(&ran.lines()[10..]), [2, 6, 10]);
    grid.user.downbeat(&["resubmit", "--failed", "last"]).is_refused("no task");
}

#[test]
fn run_exits_with_the_status_of_the_first_failure() {
    let grid = Grid::compass(2);
    let run =
        |command: &[&str]| grid.user.downbeat(&[&["run", "--array=3-5", "--"], command].concat());
    let failed = run(&["sh", "-c", "exit $DOWNBEAT_TASK"]);
    failed.exits(3);
    assert_says(failed.stderr(), "exited with code 5");
    let missing = run(&["no-such-program"]);
    missing.exits(127);
    assert_says(missing.stderr(), "no-such-program");
    grid.user.downbeat(&["run", "--array=100", "--", "true"]).exits(2);
}

#[test]
fn a_task_may_be_several_processes_and_fails_with_any() {
    let grid = Grid::of([Site::fork("north", 5)]);
    let echo = "echo $DOWNBEAT_TASK$DOWNBEAT_RANK$DOWNBEAT_SIZE";
    let printed = grid.user.downbeat(&["run", "--array=1-3", "-n2", "--", "sh", "-c", echo]);
    assert_eq!(numbers(printed.text().lines()), [102, 112, 202, 212, 302, 312]);
    let command = "[ $DOWNBEAT_RANK = 0 ] && exec sleep 600; exit 7";
    let job = grid.user.submit(json!({"command": command, "array": "1-3", "count": 2}));
    let end = job.fails(&["3 of 3 tasks failed; task 1: rank 1 exited with code 7"]);
    assert_eq!(end.subjobs[0].count, 2);
    grid.user.downbeat(&["run", "--array=1-3", "-n6", "--", "true"]).is_refused("no site can run");
}

#[test]
fn walltime_is_per_task_and_allocations_are_replaced_at_the_queues_limit() {
    let grid = Grid::of([Site::new("north", "adapter = 'fork'\ncores = 2\nmax_walltime = '4s'")]);
    let command = "[ $DOWNBEAT_TASK != 3 ] || sleep 60";
    let job = grid.user.submit(json!({"command": command, "array": "1-6", "walltime": "3s"}));
    let array = job.fails(&["1 of 6 tasks failed; task 3: walltime exceeded"]).array.unwrap();
    assert!(array.done == 5 && array.allocations >= 3, "{array:?}");
    grid.becomes_idle();
}

#[test]
fn a_task_past_its_memory_fails_alone() {
    let grid = Grid::of([Site::fork("north", 2)]);
    let gate = grid.gate();
    let hog = "x=$(head -c 60000000 /dev/zero | tr '\\0' x)";
    let command = format!("[ $DOWNBEAT_TASK = 1 ] || {hog}; {}", gate.wait());
    let job = grid.user.submit(json!({"command": command, "array": "1-2", "memory": "16MiB"}));
    job.until(|it| it.array.as_ref().is_some_and(|array| array.failed == 1));
    gate.open();
    job.fails(&["1 of 2 tasks failed; task 2: out of memory"]);
}

#[test]
fn an_idle_allocation_is_given_back_and_a_cancelled_array_can_go_on() {
    let grid = Grid::of([Site::fork("north", 1), Site::fork("south", 1)]);
    let (ran, gate) = (grid.trace(), grid.gate());
    let command =
        format!("{}; [ $DOWNBEAT_TASK != 1 ] || {}", ran.note("$DOWNBEAT_TASK"), gate.wait());
    let job = grid.user.submit(json!({"command": command, "array": "1-4"}));
    job.until(|it| {
        let is_one_left = it.array.as_ref().is_some_and(|array| array.done == 3);
        is_one_left && it.subjobs.iter().any(|part| part.ended.is_some())
    });
    ran.reaches(4);
    job.command(&["cancel"]).exits(0);
    job.reaches(JobState::Cancelled);
    grid.becomes_idle();
    gate.open();
    job.command(&["resubmit", "--failed", "--wait"]).exits(0);
    assert_eq!(numbers(ran.lines()), [1, 1, 2, 3, 4]);
}

#[test]
fn killed_servers_lose_no_result_and_repeat_no_task() {
    let mut grid = Grid::of([Site::fork("north", 2), Site::fork("south", 2)]);
    let (ran, gate) = (grid.trace(), grid.gate());
    let command = format!("{}; echo $DOWNBEAT_TASK; {}", ran.note("$DOWNBEAT_TASK"), gate.wait());
    let job = grid.user.submit(json!({"command": command, "array": "1-200"}));
    ran.reaches(1);
    for (round, victim) in [BROKER, "north", BROKER, "south"].into_iter().enumerate() {
        gate.admit(40);
        ran.reaches(40 * round + 20);
        grid.restart(victim);
    }
    gate.open();
    assert_eq!(job.succeeds().array.unwrap().done, 200);
    assert_eq!(numbers(ran.lines()), Vec::from_iter(1..=200));
    assert_eq!(numbers(job.logs().lines()), Vec::from_iter(1..=200));
}

#[test]
fn the_tasks_of_a_lost_lease_run_again_only_within_retries() {
    let grid = Grid::of([Site::fork("north", 2)]);
    for (retries, expected) in [(0, &[1, 2, 3, 4][..]), (1, &[1, 1, 2, 2, 3, 4])] {
        let (ran, gate) = (grid.trace(), grid.gate());
        let command = format!("{}; {}", ran.note("$DOWNBEAT_TASK"), gate.wait());
        let job = grid.user.submit(json!({"command": command, "array": "1-4", "retries": retries}));
        ran.reaches(2);
        grid.processes("agent").into_iter().for_each(processes::kill);
        ran.reaches(4);
        gate.open();
        let array = job.until(|it| it.state.is_final()).array.unwrap();
        assert_eq!((array.done, array.failed), (2 + 2 * retries, 2 - 2 * retries));
        assert_eq!(numbers(ran.lines()), expected);
        grid.becomes_idle();
    }
}

#[test]
fn with_retries_the_tasks_of_a_silent_site_run_elsewhere() {
    let mut grid = Grid::of([Site::fork("north", 1), Site::fork("south", 1)]);
    grid.reconfigure(BROKER, |config| format!("silence = '1s'\n{config}"));
    let (ran, gate) = (grid.trace(), grid.gate());
    let note = ran.note("$DOWNBEAT_SITE");
    let command = format!("{note}; [ $DOWNBEAT_SITE = south ] || exec sleep 600; {}", gate.wait());
    let job = grid.user.submit(json!({"command": command, "array": "1-2", "retries": 1}));
    ran.reaches(2);
    grid.kill("north");
    gate.open();
    assert_eq!(job.succeeds().array.unwrap().retried, 1);
    assert_eq!(ran.sorted(), ["north", "south", "south"]);
}

#[test]
fn a_retry_that_has_succeeded_does_not_tie_later_tasks_to_a_silent_site() {
    let mut grid = Grid::of([Site::fork("north", 1), Site::fork("south", 1)]);
    grid.add_keys(BROKER, "silence = '1s'");
    let (ran, busy) = (grid.trace(), grid.occupy(&grid.user, "south", 1));
    let mark = tempfile::tempdir().unwrap();
    let command = format!(
        "mkdir {}/tried && exit 1; [ $DOWNBEAT_TASK$DOWNBEAT_SITE = 2north ] || exit 0; {}; sleep 600",
        mark.path().display(),
        ran.note("second")
    );
    let job = grid.user.submit(json!({"command": command, "array": "1-2", "retries": 1}));
    ran.reaches(1);
    job.until(|status| status.array.as_ref().is_some_and(|it| it.done == 1));
    grid.kill("north");
    busy.open();
    assert_eq!(job.succeeds().array.unwrap().retried, 2);
}

#[test]
fn a_held_array_gives_its_cores_back() {
    let grid = Grid::of([Site::fork("north", 1)]);
    let (ran, gate) = (grid.trace(), grid.gate());
    let command = format!("{}; {}", ran.note("it"), gate.wait());
    let job = grid.user.submit(json!({"command": command, "array": "1-3"}));
    ran.reaches(1);
    job.command(&["hold"]).text();
    gate.open();
    grid.user.submit(json!({"command": "true"})).succeeds();
    assert_eq!(ran.lines().len(), 1);
    job.command(&["release"]).text();
    job.succeeds();
}

#[test]
fn a_task_on_its_last_attempt_waits_for_its_silent_site() {
    let mut grid = Grid::of([Site::fork("north", 2), Site::fork("south", 1)]);
    grid.add_keys(BROKER, "silence = '1s'");
    let (ran, gate, busy) = (grid.trace(), grid.gate(), grid.occupy(&grid.user, "south", 1));
    let waits = format!("{}; [ $DOWNBEAT_SITE = south ] || {{ {}; }}", ran.note("x"), gate.wait());
    let mark = tempfile::tempdir().unwrap();
    let fails_once = format!("mkdir {}/tried && exit 1; {waits}", mark.path().display());
    let array = json!({"command": fails_once, "site": "north", "array": "1-1", "retries": 1});
    let array = grid.user.submit(array);
    ran.reaches(1);
    // Once this one has moved, the broker has given up on what it may.
    let moving = grid.user.submit(json!({"command": waits, "retries": 1}));
    ran.reaches(2);
    grid.kill("north");
    busy.open();
    moving.succeeds();
    gate.open();
    grid.start("north");
    assert_eq!(array.succeeds().array.unwrap().retried, 1);
}

#[test]
fn a_tables_values_stay_text() {
    let grid = Grid::compass(1);
    let table = "\u{feff}Name;the value\r\na b;$(echo no)\r\n\r\n\"c;\"\"d\";`x` *\r\nlast;007\r\n";
    grid.user.save("t.csv", table);
    let run = |arguments: &[&str]| {
        let printed = grid.user.downbeat(&[&["run"], arguments].concat()).text();
        let mut lines: Vec<String> = printed.lines().map(Into::into).collect();
        lines.sort();
        lines
    };
    let expected = ["1|a b|$(echo no)", "2|c;\"d|`x` *", "3|last|007"];
    let whole = ["--table=t.csv", "--", "printf", "%s|%s|%s\n", "{task}", "{name}", "{the_value}"];
    assert_eq!(run(&whole), expected);
    let line = "echo \"$DOWNBEAT_TASK|$Name|$the_value\"";
    assert_eq!(run(&["--table=t.csv", "--array=2-3", "--", "sh", "-c", line]), expected[1..]);
    assert_eq!(run(&["--lines=t.csv", "--array=2-2", "--", "echo", "{line}"]), ["a b;$(echo no)"]);

    let refused =
        |options: &[&str]| grid.user.downbeat(&[&["run"], options, &["--", "true"]].concat());
    refused(&["--table=t.csv", "--array=1-4"]).is_refused("it has 3 tasks");
    grid.user.downbeat(&["run", "--table=t.csv", "--", "echo", "{nmae}"]).is_refused("only name");
    grid.user.save("t.csv", "a,b\n1,2\n3\n");
    refused(&["--table=t.csv"]).is_refused("t.csv: line 3");
}

#[test]
fn each_task_has_its_own_outputs() {
    let grid = Grid::of([Site::fork("north", 2), Site::fork("south", 1)]);
    grid.user.save("in.txt", "in ");
    let command = "n=$DOWNBEAT_TASK; (cat in.txt; echo $n) > result; echo $n > same.log; \
                   [ $n = 3 ] || echo $n > out-$n.txt";
    let outputs = ["result", "out-{task}.txt", "*.log"];
    let job = json!({"command": command, "array": "1-6", "inputs": ["in.txt"], "outputs": outputs});
    let job = grid.user.submit(job);
    job.fails(&["1 of 6 tasks failed; task 3: output `out-{task}.txt` is missing"]);
    job.command(&["get", "--to", "got"]).exits(0);
    let read = |script: &str| grid.user.sh(&format!("cd got; {script}")).text();
    assert_eq!(read("cat task-*/result failed-3/result"), "in 1\nin 2\nin 4\nin 5\nin 6\nin 3\n");
    assert_eq!(numbers(read("cat out-*.txt").lines()), [1, 2, 4, 5, 6]);
    assert_eq!(numbers(read("find . -name same.log | xargs cat").lines()), [1, 2, 3, 4, 5, 6]);
    assert_eq!(read("find . -name in.txt"), "");
}

#[test]
fn a_task_has_its_own_copy_of_an_input_that_is_an_output() {
    let grid = Grid::of([Site::fork("north", 2)]);
    let files = "state/log run-1/in run-2/in run-2/out";
    grid.user.sh(&format!("mkdir state run-1 run-2; echo old | tee {files}")).exits(0);
    let job = grid.user.submit(json!({
        "command": "n=$DOWNBEAT_TASK; echo $n >> state/log; sed s/old/new$n/ run-$n/in > run-$n/out",
        "array": "1-2", "inputs": ["state", "run-*"], "outputs": ["state", "run-{task}/out"],
    }));
    job.succeeds();
    job.command(&["get"]).exits(0);
    assert_eq!(
        grid.user.sh("cat task-*/state/log run-*/out").text(),
        "old\n1\nold\n2\nnew1\nnew2\n"
    );
}

#[test]
fn a_task_gets_the_links_of_the_one_before_but_nothing_that_it_did() {
    let grid = Grid::of([Site::fork("north", 1)]);
    grid.user
        .sh("mkdir a b run-1 run-2 run-3; echo in | tee run-1/in run-2/in run-3/in a/x b/y")
        .exits(0);
    let command = "n=$DOWNBEAT_TASK; seen=$(find -L . -type f ! -name out ! -name made | sort); stat -c %y a > run-$n/made; \
                   echo $seen > run-$n/out; rm b; ln -s a b; mkdir stray; touch stray/file run-$n/stray";
    let job = grid.user.submit(json!({
        "command": command, "array": "1-3",
        "inputs": ["a", "b", "run-*"], "outputs": ["run-{task}/out", "run-{task}/made"],
    }));
    job.succeeds();
    job.command(&["get"]).exits(0);
    let inputs = "./a/x ./b/y ./run-1/in ./run-2/in ./run-3/in\n";
    assert_eq!(grid.user.sh("cat run-*/out").text(), inputs.repeat(3));
    assert_eq!(grid.user.sh("sort -u run-*/made | wc -l").text(), "1\n");
}

#[test]
fn a_task_that_keeps_to_its_own_folder_leaves_nothing_to_the_next_either() {
    let grid = Grid::of([Site::fork("north", 1)]);
    grid.user
        .sh("for n in 1 2 3 4; do mkdir run-$n; echo in > run-$n/in; done; echo in > log")
        .exits(0);
    let command = "n=$DOWNBEAT_TASK; seen=$(find -L . -type f ! -name out | sort | xargs cat); \
                   echo $seen > run-$n/out; echo more >> log; echo stray > run-$n/stray; \
                   if [ $n = 2 ]; then echo stray > stray; fi";
    let job = grid.user.submit(json!({
        "command": command, "array": "1-4",
        "inputs": ["log", "run-*"], "outputs": ["log", "run-{task}/out"],
    }));
    job.succeeds();
    job.command(&["get"]).exits(0);
    assert_eq!(grid.user.sh("cat run-*/out").text(), "in in in in in\n".repeat(4));
}

#[test]
fn an_array_runs_again_in_a_folder_that_holds_its_results() {
    let grid = Grid::of([Site::fork("north", 2)]);
    let script = r#"mkdir sweep; cd sweep; touch data; for word in old new; do
        downbeat run --array 1-3 --input . --output 'size-*' -- sh -c "echo $word > size-\$DOWNBEAT_TASK"
        done; cat size-*"#;
    assert_eq!(grid.user.sh(script).text(), "new\n".repeat(3));
}

#[test]
fn no_task_is_done_whose_outputs_an_allocation_took_with_it() {
    let grid = Grid::of([Site::new(
        "north",
        "adapter = 'fork'\ncores = 1\n[files]\nresults.quota = '100KiB'",
    )]);
    let sent = json!([{"from": "out", "to": format!("site://north{}/", grid.user.home.display())}]);
    for outputs in [sent, json!(["out", "large"])] {
        let (ran, gate) = (grid.trace(), grid.gate());
        let (note, wait) = (ran.note("$DOWNBEAT_TASK"), gate.wait());
        let command = format!(
            "echo > out; head -c 200K /dev/zero > large; {note}; [ $DOWNBEAT_TASK = 1 ] || {wait}"
        );
        let job = grid.user.submit(json!({"command": command, "array": "1-2", "outputs": outputs}));
        job.until(|it| it.array.as_ref().is_some_and(|array| array.done == 1));
        ran.reaches(2);
        grid.processes("agent").into_iter().for_each(processes::kill);
        let array = job.until(|it| it.state.is_final()).array.unwrap();
        assert_eq!((array.done, array.failed), (0, 2), "{outputs}");
        gate.open();
    }
}

#[test]
fn an_array_is_a_step_between_others() {
    let grid = Grid::compass(1);
    let job = grid.user.submit(json!({"steps": [
        {"name": "list", "command": "seq 11 15 > list", "outputs": ["list"]},
        {
            "name": "map", "array": {"lines": "list", "range": "1-5"},
            "command": "echo $line > part-$DOWNBEAT_TASK; echo 1$line > named",
            "outputs": ["part-{task}", "named"],
        },
        {"name": "sum", "command": "cat part-* task-*/named", "inputs": ["part-*", "named"]},
    ]}));
    job.succeeds();
    assert_eq!(numbers(job.logs().lines()), Vec::from_iter((11..=15).chain(111..=115)));
}

#[test]
fn the_examples_of_the_manual_run() {
    let grid = Grid::compass(2);
    let examples = concat!(env!("CARGO_MANIFEST_DIR"), "/examples");
    grid.user.sh(&format!("cp -r '{examples}' .")).exits(0);
    let printed = grid.user.sh(blocks(include_str!("../../docs/arrays.md"), "sh")[0]).text();
    assert!(printed.contains("task 100 at ") && printed.contains("beta\n"), "{printed}");
    let owed = grid.user.sh("find . -name owed-2.txt | xargs cat").text();
    assert_eq!(owed, "Smith, Jones & Co owes 2812.16\n");
}

/// Starts allocation `number` and leases it `tasks`, once. Gives how it ends.
fn lease(
    broker: &mut HandBroker,
    job: &Envelope,
    number: u32,
    attempt: u32,
    tasks: Range<u32>,
) -> Outcome {
    let share = Share {
        subjob: "main".parse().unwrap(),
        attempt: 1,
        count: 1,
        age: Moment::EPOCH,
        hold: Span::ZERO,
        purpose: Purpose::Run,
        passed: vec![],
        allocation: Some(Allocation { number, length: Span::from_hours(2) }),
    };
    let id = HandBroker::new_id();
    broker.tell(&id, Instruction::Place(Placement { envelope: job.clone(), share }));
    let (mut left, mut sent) = (tasks, 0);
    broker.see_through_with(&id, 1, |report| match report {
        Report::Tally(tally) if tally.taken == sent && tally.room > 0 => {
            let tasks = std::mem::take(&mut left).into();
            sent += 1;
            let lease = Lease { node: 0, serial: sent, attempt, width: 1, tasks };
            Some(Instruction::Lease(lease))
        }
        _ => None,
    })
}

#[test]
fn a_site_runs_no_task_more_often_than_was_signed() {
    let mut grid = Grid::of([Site::fork("north", 2)]);
    let ran = grid.trace();
    let job = json!({"command": ran.note("$DOWNBEAT_TASK"), "array": "1-9", "retries": 1});
    let job = sign(&mandate(job, &["north"]), &grid.user.credential()).unwrap();
    grid.kill(BROKER);
    let mut broker = HandBroker::connect(&grid, "north");
    assert_eq!(lease(&mut broker, &job, 1, 1, 0..1), Outcome::Succeeded);
    grid.restart("north");
    let mut broker = HandBroker::connect(&grid, "north");
    assert_says(lease(&mut broker, &job, 1, 1, 4..5), "started here before");
    assert_says(lease(&mut broker, &job, 2, 1, 0..3), "leased here before");
    assert_says(lease(&mut broker, &job, 3, 1, 8..10), "beyond what was signed");
    assert_says(lease(&mut broker, &job, 4, 3, 0..1), "beyond what was signed");
    assert_eq!(lease(&mut broker, &job, 5, 2, 0..1), Outcome::Succeeded);
    assert_eq!(ran.lines(), ["1", "1"]);
}

#[test]
#[ignore = "needs Slurm"]
fn on_real_slurm_ten_thousand_tasks_cost_at_most_twenty_batch_jobs() {
    let cluster = Cluster::new(SLURM);
    let grid = Cluster::grid(&[&cluster], [cluster.site("north", "")]);
    let command = ["printenv", "DOWNBEAT_TASK"];
    let job = grid.user.submit(json!({"command": command, "array": "1-10000", "walltime": "10s"}));
    for tenth in 1..10 {
        job.until(|it| it.array.as_ref().is_some_and(|array| array.done >= 1000 * tenth));
    }
    assert_eq!(job.succeeds().array.unwrap().done, 10_000);
    assert_eq!(numbers(job.logs().lines()), Vec::from_iter(1..=10_000));
    let submitted = cluster.calls("sbatch");
    assert!((1..=20).contains(&submitted), "{submitted} batch jobs");
    cluster.becomes_empty();
}

#[test]
fn an_output_with_brackets_in_its_name_comes_back_from_every_task() {
    let grid = Grid::of([Site::fork("north", 1)]);
    let command = "echo $DOWNBEAT_TASK > 'r[1].txt'";
    let job =
        grid.user.submit(json!({"array": "1-3", "command": command, "outputs": ["r[1].txt"]}));
    job.succeeds();
    job.command(&["get", "--to", "got"]).exits(0);
    let all = grid.user.sh("find got -name 'r*.txt' -exec cat {} + | sort").text();
    assert_eq!(all, "1\n2\n3\n");
}
