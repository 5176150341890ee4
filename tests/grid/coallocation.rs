//! Roles at the barrier, changes before the start, timing, idling and deadlock.

use downbeat_schemas::SubjobState::{Cancelled, Done, Failed, Queued, Ready, Running};
use downbeat_schemas::{JobState, JobStatus, Moment, Span};
use serde_json::{Value, json};

use crate::harness::{Grid, Job, SECOND_BROKER, Site, User, assert_says, on_compass, processes};
use crate::manual::blocks;

const WHO: &str = "$DOWNBEAT_RANK/$DOWNBEAT_SIZE $DOWNBEAT_SUBJOB $DOWNBEAT_SITE";

fn two_sites(cores: u32) -> [Site; 2] {
    ["north", "south"].map(|name| Site::fork(name, cores))
}

fn says(status: &JobStatus, words: &str) -> bool {
    status.reason.as_ref().is_some_and(|reason| reason.contains(words))
}

#[track_caller]
fn is_gathered(job: &Job) -> JobStatus {
    job.until(|status| says(status, "all parts are ready"))
}

#[track_caller]
fn release(job: &Job) {
    job.command(&["barrier", "release"]).exits(0);
}

/// `main` at north, and before it `extra` at south, which has `role`.
fn with_extra(role: &str, command: &str) -> Value {
    json!({"command": command, "subjobs": [
        {"name": "extra", "site": "south", "barrier": role},
        {"name": "main", "site": "north"},
    ]})
}

#[test]
fn an_optional_part_is_waited_for_and_has_its_rank() {
    let grid = Grid::of(two_sites(1));
    let (ran, late) = (grid.trace(), grid.gate());
    let mut job = with_extra("optional", &ran.note(WHO));
    job["subjobs"][0]["setup"] = late.wait().into();
    let job = grid.user.submit(job);
    job.parts_reach([Queued, Ready]);
    ran.assert_empty();
    late.open();
    assert_eq!(job.succeeds().reason, None);
    assert_eq!(ran.sorted(), ["0/2 extra south", "1/2 main north"]);
}

#[test]
fn an_optional_part_that_cannot_start_or_is_too_late_takes_no_rank() {
    let grid = Grid::of(two_sites(1));
    let never = grid.gate();
    for (setup, timeout, why) in
        [("false", "1h", "cannot start"), (&never.wait(), "1s", "too late")]
    {
        let ran = grid.trace();
        let mut job = with_extra("optional", &ran.note(WHO));
        (job["subjobs"][0]["setup"], job["barrier_timeout"]) = (setup.into(), timeout.into());
        let reason = grid.user.submit(job).succeeds().reason.unwrap();
        assert_says(&reason, "it went on without `extra`");
        assert_says(&reason, why);
        assert_eq!(ran.lines(), ["0/1 main north"]);
        grid.becomes_idle();
    }
}

#[test]
fn the_others_run_on_when_an_optional_or_outside_part_fails() {
    let grid = Grid::of(two_sites(1));
    for role in ["optional", "outside"] {
        let gate = grid.gate();
        let mut job = with_extra(role, &gate.wait());
        job["subjobs"][0]["command"] = "exit 3".into();
        let job = grid.user.submit(job);
        job.parts_reach([Failed, Running]);
        gate.open();
        assert_says(job.succeeds().reason.unwrap(), "exited with code 3");
    }
}

#[test]
fn a_part_that_may_go_anywhere_leaves_room_for_an_optional_one_that_may_not() {
    let grid = Grid::of(two_sites(1));
    for site in ["north", "south"] {
        let subjobs =
            json!([{"name": "main"}, {"name": "extra", "site": site, "barrier": "outside"}]);
        let job = grid.user.submit(json!({"command": "true", "subjobs": subjobs}));
        assert_eq!(job.succeeds().reason, None);
    }
}

#[test]
fn an_outside_part_is_not_waited_for_and_has_the_last_ranks() {
    let grid = Grid::of(two_sites(1));
    let (ran, late) = (grid.trace(), grid.gate());
    let mut job = with_extra("outside", &ran.note(WHO));
    job["subjobs"][0]["setup"] = late.wait().into();
    let job = grid.user.submit(job);
    job.parts_reach([Queued, Done]);
    late.open();
    job.succeeds();
    assert_eq!(ran.lines(), ["0/2 main north", "1/2 extra south"]);
}

#[test]
fn an_outside_part_does_not_start_before_the_others() {
    let grid = Grid::of(two_sites(1));
    let (ran, late) = (grid.trace(), grid.gate());
    let mut job = with_extra("outside", &ran.note(WHO));
    job["subjobs"][1]["setup"] = format!("{}; false", late.wait()).into();
    let job = grid.user.submit(job);
    job.parts_reach([Ready, Queued]);
    late.open();
    job.fails(&["`main` at north"]);
    job.parts_reach([Cancelled, Failed]);
    ran.assert_empty();
}

#[test]
fn a_failed_part_is_placed_elsewhere_while_the_other_keeps_its_agent() {
    let grid = Grid::compass(1);
    let (ran, prepared) = (grid.trace(), grid.trace());
    let job = grid.user.submit(json!({
        "command": ran.note(WHO),
        "hold_barrier": true,
        "subjobs": [{"name": "stays", "site": "north", "setup": prepared.note("once")}, {"name": "moves"}],
    }));
    let before = is_gathered(&job).subjobs;
    let first = before[1].site.clone().unwrap();
    let other = if first.as_str() == "south" { "west" } else { "south" };
    grid[first.as_str()].ban(&grid.user.subject());
    let directory = grid[first.as_str()].directory.to_str().unwrap();
    let is_there = |pid: &_| processes::command_line(*pid).iter().any(|it| it.contains(directory));
    grid.processes("agent").into_iter().filter(is_there).for_each(processes::kill);

    job.until(|status| status.subjobs[1].site == other.parse().ok());
    release(&job);
    let end = job.succeeds();
    assert_eq!((end.attempt, end.subjobs[0].checked_in), (1, before[0].checked_in));
    assert_eq!(prepared.lines(), ["once"]);
    assert_eq!(ran.sorted(), ["0/2 stays north".to_owned(), format!("1/2 moves {other}")]);
}

#[test]
fn subjobs_are_added_removed_and_replaced_while_the_rest_keep_their_places() {
    let grid = Grid::compass(1);
    let (user, ran, prepared) = (&grid.user, grid.trace(), grid.trace());
    let job = user.submit(json!({
        "command": ran.note(WHO),
        "setup": prepared.note("prepared"),
        "hold_barrier": true,
        "subjobs": [{"name": "air", "site": "south"}, {"name": "ocean", "site": "north"}],
    }));
    let ocean = is_gathered(&job).subjobs.remove(1);
    let change = |how: &[&str]| job.command(&[&["modify"], how].concat());

    let ice = user.write(&json!({"name": "ice", "site": "west", "command": ran.note("old ice")}));
    change(&["--add", &ice]).exits(0);
    job.parts_reach([Ready; 3]);
    change(&["--add", &ice]).is_refused("two subjobs are named `ice`");
    change(&["--remove", "fire"]).is_refused("it has: air, ocean, ice");
    change(&["--remove", "air"]).exits(0);
    job.parts_reach([Ready; 2]);
    change(&["--replace", "ice", &user.write(&json!({"site": "south", "command": ran.note(WHO)}))])
        .exits(0);
    is_gathered(&job);
    ran.assert_empty();

    release(&job);
    let end = job.succeeds();
    assert_eq!((end.revision, end.subjobs[0].checked_in), (4, ocean.checked_in));
    assert_eq!(prepared.lines().len(), 2);
    assert_eq!(ran.sorted(), ["0/2 ocean north", "1/2 ice south"]);
    change(&["--remove", "ice"]).is_refused("has ended");
    grid.becomes_idle();
}

#[test]
fn a_barrier_can_be_held_by_hand_until_it_has_opened() {
    let grid = Grid::compass(1);
    let (ran, late) = (grid.trace(), grid.gate());
    let mut job = on_compass(&ran.note("$DOWNBEAT_SITE"));
    job["subjobs"][2]["setup"] = late.wait().into();
    let job = grid.user.submit(job);
    job.command(&["barrier", "hold"]).exits(0);
    late.open();
    assert_eq!(is_gathered(&job).state, JobState::Queued);
    ran.assert_empty();
    release(&job);
    job.succeeds();
    assert_eq!(ran.sorted(), ["north", "south", "west"]);
    job.command(&["barrier", "hold"]).is_refused("its barrier has opened");
}

#[test]
fn nothing_starts_before_start_after() {
    let grid = Grid::compass(1);
    let (times, start) = (grid.trace(), Moment::now() + Span::from_secs(3));
    let mut job = on_compass(&times.note("$(date +%s%6N)"));
    job["start_after"] = json!(start);
    grid.user.submit(job).succeeds();
    let is_in_time = |line: &&String| Moment::from_micros(line.parse().unwrap()) >= start;
    assert_eq!(times.lines().iter().filter(is_in_time).count(), 3);
}

#[test]
fn a_start_after_the_signatures_end_draws_a_warning_and_holds_no_cores() {
    let grid = Grid::of([Site::fork("north", 1)]);
    let submitted = grid.user.try_submit(json!({"command": "true", "start_after": "+3 days"}));
    assert_says(submitted.stderr(), "but your signature lapses at");
    let job = grid.user.job(submitted.json()["id"].as_str().unwrap());
    grid.user.downbeat(&["run", "--", "true"]).exits(0);
    assert_says(job.status().reason.unwrap(), "may not start before");
}

#[test]
fn a_job_fails_rather_than_miss_its_deadline() {
    let grid = Grid::compass(1);
    let (ran, never) = (grid.trace(), grid.gate());
    let mut job = on_compass(&ran.note("ran"));
    (job["walltime"], job["deadline"]) = ("1h".into(), "+1h3s".into());
    job["subjobs"][2]["setup"] = never.wait().into();
    grid.user.submit(job).fails(&["`deadline`"]);
    grid.becomes_idle();
    ran.assert_empty();
    grid.user.downbeat(&["run", "--walltime", "1h", "--deadline", "+2h", "--", "true"]).exits(0);
}

#[test]
fn a_job_that_has_spent_its_idle_budget_lets_go_and_still_starts() {
    let grid = Grid::of(two_sites(1));
    let (ran, late) = (grid.trace(), grid.gate());
    let mut job = with_extra("required", &ran.note("$DOWNBEAT_SITE"));
    (job["subjobs"][0]["setup"], job["idle_budget"]) = (late.wait().into(), "2s".into());
    let job = grid.user.submit(job);
    job.until(|status| says(status, "`idle_budget`"));
    grid.user.at(&grid["north"]).submit(json!({"command": ran.note("other")})).succeeds();
    late.open();
    assert_eq!(job.succeeds().attempt, 1);
    assert_eq!(ran.sorted(), ["north", "other", "south"]);
}

#[test]
fn a_split_subjob_uses_as_few_sites_as_it_can() {
    let grid = Grid::compass(2);
    let run = |count, sites| {
        grid.user.downbeat(&[
            "run",
            "-n",
            count,
            "--split",
            sites,
            "--",
            "sh",
            "-c",
            &format!("echo {WHO}"),
        ])
    };
    for (count, sites) in [("2", 1), ("4", 2), ("5", 3)] {
        let output = run(count, "3").text();
        let mut lines: Vec<_> = output.lines().filter_map(|it| it.split_once(" main ")).collect();
        lines.sort();
        let ranks = (0..count.parse().unwrap()).map(|rank: u32| format!("{rank}/{count}"));
        assert!(lines.iter().map(|(rank, _)| *rank).eq(ranks), "{output}");
        lines.dedup_by_key(|(_, site)| *site);
        assert_eq!(lines.len(), sites, "{output}");
        grid.becomes_idle();
    }
    run("5", "2").exits(1);
}

/// Two jobs each hold all of one site, and then come to need the other's too.
fn deadlock_resolves_by_age(grid: &Grid, older: &User, younger: &User) {
    let ran = grid.trace();
    let hold = |user: &User, name, site| {
        let job = user.submit(json!({
            "command": ran.note(name), "site": site, "hold_barrier": true, "idle_budget": "100h",
        }));
        is_gathered(&job);
        job
    };
    let jobs = [hold(older, "older", "north"), hold(younger, "younger", "south")];
    for (job, name, site) in [(&jobs[1], "younger", "north"), (&jobs[0], "older", "south")] {
        let file = grid.user.write(&json!({"command": ran.note(name), "site": site}));
        job.command(&["modify", "--add", &file]).exits(0);
        release(job);
    }
    jobs.iter().for_each(|job| assert_eq!(job.succeeds().attempt, 1));
    assert_eq!(ran.lines(), ["older", "older", "younger", "younger"]);
}

#[test]
fn a_deadlock_resolves_for_the_older_job() {
    let grid = Grid::of(two_sites(1));
    deadlock_resolves_by_age(&grid, &grid.user, &grid.user);
}

#[test]
fn a_deadlock_between_two_brokers_does_too() {
    let grid = Grid::with_two_brokers(two_sites(1));
    let (first, second) = (&grid.user, &grid.user.at(&grid[SECOND_BROKER]));
    deadlock_resolves_by_age(&grid, first, second);
    deadlock_resolves_by_age(&grid, second, first);
}

#[test]
fn fifty_jobs_that_each_need_most_of_two_sites_all_finish_through_two_brokers() {
    let grid = Grid::with_two_brokers(two_sites(4));
    let ran = grid.trace();
    let users = [grid.user.clone(), grid.user.at(&grid[SECOND_BROKER])];
    let submissions = users.each_ref().map(|user| {
        let file = user.write(&json!({
            "command": ran.note("$DOWNBEAT_JOB $DOWNBEAT_RANK"),
            "cores": 3,
            "subjobs": [{"site": "north"}, {"site": "south"}],
        }));
        user.start(&[&["submit"], &[file.as_str(); 25][..]].concat())
    });
    let mut jobs = vec![];
    for (user, submission) in users.iter().zip(submissions) {
        jobs.extend(submission.finish().text().lines().map(|id| user.job(id)));
    }
    (1..=50).for_each(|jobs| ran.reaches(2 * jobs));
    jobs.iter().for_each(|job| assert_eq!(job.succeeds().attempt, 1));
    jobs.sort_by(|one, other| one.id.cmp(&other.id));
    let once_each = jobs.iter().flat_map(|job| [0, 1].map(|rank| format!("{} {rank}", job.id)));
    assert_eq!(ran.sorted(), Vec::from_iter(once_each));
    grid.becomes_idle();
}

#[test]
fn the_examples_of_the_manual_run() {
    let reserving = |name| Site::new(name, "adapter = 'fork'\ncores = 8\n[reservations]");
    let grid = Grid::of(["north", "south", "west"].map(reserving));
    let (user, manual) = (&grid.user, include_str!("../../docs/coallocation.md"));
    let (jobs, scripts) = (blocks(manual, "yaml"), blocks(manual, "sh"));
    assert!(!jobs.is_empty() && !scripts.is_empty());
    let files =
        [include_str!("../../examples/optional.yaml"), include_str!("../../examples/split.yaml")];
    for job in jobs.into_iter().chain(files) {
        user.save("job.yaml", job);
        user.downbeat(&["submit", "--wait", "job.yaml"]).exits(0);
    }
    for script in scripts {
        user.sh(script).exits(0);
    }
}
