//! Windows booked across sites, and the jobs that run in them.

use downbeat_schemas::link::Window;
use downbeat_schemas::{JobState, JobStatus, Moment, Span, SubjobState};
use nix::sys::signal::{Signal, kill};
use serde_json::{Value, json};

use crate::harness::{BROKER, Grid, Job, Site, User, assert_says, eventually};

/// A site of two cores, with these rules for reservations.
fn reserving(name: &str, rules: &str) -> Site {
    Site::new(name, &format!("adapter = 'fork'\ncores = 2\n[reservations]\n{rules}"))
}

fn grid() -> Grid {
    Grid::of([reserving("north", ""), reserving("south", "")])
}

const BOTH: &str = "--site north=2 --site south=2";

#[track_caller]
fn reserve(user: &User, options: &str) -> (Job, Window) {
    let words: Vec<_> = ["reserve", "--json"].into_iter().chain(options.split(' ')).collect();
    let status: JobStatus = serde_json::from_value(user.downbeat(&words).json()).unwrap();
    assert_eq!(status.state, JobState::Reserved);
    (user.job(status.id.as_str()), status.window.unwrap())
}

fn listed(user: &User) -> Vec<String> {
    let list = user.downbeat(&["reserve", "list", "--json"]).json();
    list.as_array().unwrap().iter().map(|it| it["id"].as_str().unwrap().into()).collect()
}

fn on_both(command: &str) -> Value {
    json!({"command": command, "walltime": "5m", "count": 2, "subjobs": [{"site": "north"}, {"site": "south"}]})
}

/// A job that fills both sites for half a day starts only if no window lies ahead.
#[track_caller]
fn nothing_is_booked(grid: &Grid) {
    assert_eq!(listed(&grid.user), [""; 0]);
    for site in ["north", "south"] {
        let job = json!({"command": "true", "count": 2, "walltime": "12h"});
        grid.user.at(&grid[site]).submit(job).succeeds();
    }
}

#[test]
fn reservations_are_booked_listed_and_deleted() {
    let grid = grid();
    let (user, earliest) = (&grid.user, Moment::now() + Span::from_hours(1));
    let (both, window) = reserve(user, &format!("{BOTH} --for 2h --start +1h --name course"));
    assert!(window.start >= earliest);
    assert_eq!(window.end - window.start, Span::from_hours(2));
    let anywhere = user
        .downbeat(&["reserve", "--cores", "3", "--split", "2", "--for", "10m", "--start", "+5h"]);
    assert_says(anywhere.stderr(), "for 10m");
    let other = user.submit(json!({"command": "true", "walltime": "1m"}));
    assert_eq!(listed(user), [anywhere.text().trim(), &both.id]);
    assert_says(user.downbeat(&["reserve", "list"]).text(), "2h north=2 south=2");

    other.command(&["reserve", "delete"]).is_refused("is not a reservation");
    user.downbeat(&["reserve", "delete", "last", &both.id[..5]]).exits(0);
    both.reaches(JobState::Cancelled);
    user.downbeat(&["reserve", "delete", "last"]).is_refused("you have no reservation");
    nothing_is_booked(&grid);
}

#[test]
fn the_owners_jobs_run_inside_the_window_while_others_are_kept_out() {
    let grid = grid();
    let (user, ran) = (&grid.user, grid.trace());
    let mut job = on_both(&ran.note("inside"));
    let (reservation, window) = reserve(user, &format!("{} --for 1h", user.write(&job)));
    let outsider = json!({"command": ran.note("outside"), "site": "north", "walltime": "5m"});
    let outsiders = [user.submit(outsider.clone()), user.at(&grid["north"]).submit(outsider)];

    for name in ["last", &reservation.id[..5]] {
        job["reservation"] = name.into();
        assert!(user.submit(job.clone()).succeeds().started.unwrap() >= window.start);
    }
    let run = |count| {
        user.downbeat(&[
            "run",
            "--reservation",
            "last",
            "--walltime",
            "5m",
            "-n",
            count,
            "--",
            "echo",
            "in",
        ])
    };
    assert_eq!(run("2").text(), "in\nin\n");
    assert_eq!(ran.lines(), ["inside"; 8]);

    reservation.command(&["reserve", "delete"]).exits(0);
    outsiders.iter().for_each(|job| drop(job.succeeds()));
}

#[test]
fn a_job_that_cannot_fit_its_reservation_does_not_run() {
    let grid = grid();
    let (reservation, _) = reserve(&grid.user, "--site north=1 --for 1h");
    let run = |options: &[&str]| {
        let inside = ["run", "--reservation", &reservation.id];
        grid.user.downbeat(&[&inside, options, &["--", "echo", "ran"]].concat())
    };
    run(&["--walltime", "5m", "-n", "2"]).is_refused("reservation");
    run(&["--walltime", "5m", "--site", "south"]).is_refused("reservation");
    run(&["--walltime", "2h"]).is_refused("reservation");
    reservation.command(&["reserve", "delete"]).exits(0);
    run(&["--walltime", "5m"]).is_refused("reservation");
}

#[test]
fn a_counter_offer_moves_the_window_at_every_site() {
    let grid = grid();
    // The broker cannot know of this one.
    let (_, taken) = reserve(&grid.user.at(&grid["south"]), "--site south=1 --for 100m");
    let too_soon =
        ["reserve", "--site", "north=2", "--site", "south=2", "--for", "1h", "--deadline", "+2h"];
    grid.user.downbeat(&too_soon).is_refused("`deadline`");
    let (_, window) = reserve(&grid.user, &format!("{BOTH} --for 1h"));
    // A site rounds its offer, to tell less about other users.
    assert!((taken.end..=taken.end + Span::from_minutes(6)).contains(&window.start), "{window:?}");
    // North had said yes to the first window, and has it free again.
    let (_, before) = reserve(&grid.user, "--site north=2 --for 1h");
    assert!(before.end <= window.start);
}

#[test]
fn one_sites_refusal_leaves_nothing_booked() {
    let grid = Grid::of([reserving("north", ""), reserving("south", "max_length = '1h'")]);
    let both = ["reserve", "--site", "north=2", "--site", "south=2", "--for", "2h"];
    grid.user.downbeat(&both).is_refused("at south: refused: reservations here last at most 1h");
    nothing_is_booked(&grid);
}

#[test]
fn ctrl_c_cancels_a_booking() {
    let mut grid = grid();
    let user = grid.user.clone();
    kill(grid["south"].pid.unwrap(), Signal::SIGSTOP).unwrap();
    let booking = user.start(&["reserve", "--site", "north=2", "--site", "south=2", "--for", "1h"]);
    eventually("it is being booked", || !listed(&user).is_empty());
    booking.signal(Signal::SIGINT);
    user.job("last").until(|status| status.state != JobState::Booking);
    grid.restart("south");
    booking.finish().is_refused("nothing is booked");
    nothing_is_booked(&grid);
}

#[test]
fn a_reservation_outlasts_restarts_of_the_broker_and_a_gatekeeper() {
    let mut grid = grid();
    let (reservation, window) = reserve(&grid.user, &format!("{BOTH} --for 1h"));
    [BROKER, "north"].into_iter().for_each(|server| grid.restart(server));
    let ran = grid.trace();
    let outsider = json!({"command": ran.note("outside"), "walltime": "5m"});
    let outsider = grid.user.at(&grid["north"]).submit(outsider);
    let mut job = on_both(&ran.note("inside"));
    job["reservation"] = reservation.id.clone().into();
    grid.user.submit(job).succeeds();
    assert_eq!(
        (ran.lines(), reservation.status().window),
        (vec!["inside".into(); 4], Some(window))
    );
    reservation.command(&["reserve", "delete"]).exits(0);
    outsider.succeeds();
}

#[test]
fn a_reservation_is_done_when_its_window_has_passed() {
    let grid = grid();
    let file = grid.user.write(&json!({"reserve": "only", "walltime": "2s", "site": "north"}));
    grid.user.downbeat(&["submit", "--wait", &file]).exits(0);
    let end = grid.user.job("last").status();
    assert!(end.ended.unwrap() >= end.window.unwrap().end, "{end:#?}");
}

#[test]
fn renew_covers_a_job_that_waits_for_its_window() {
    let grid = grid();
    let mut job = on_both("true");
    (job["reserve"], job["start_after"]) = ("always".into(), "+1h".into());
    let job = grid.user.submit(job);
    let window = job.reaches(JobState::Reserved).window;
    assert_eq!(listed(&grid.user), [""; 0]);
    let renewed = grid.user.downbeat(&["renew", "--json"]).json();
    assert_eq!((&renewed["revision"], &renewed["window"]), (&json!(2), &json!(window)));
}

#[test]
fn a_job_books_where_it_can_meets_the_other_site_and_gives_the_rest_back() {
    let grid = Grid::of([reserving("north", ""), Site::fork("south", 2)]);
    let mut job = on_both("true");
    job["reserve"] = "always".into();
    let end = grid.user.submit(job).succeeds();
    assert!(end.started.unwrap() >= end.window.unwrap().start, "{end:#?}");
    nothing_is_booked(&grid);
    let unwilling = ["reserve", "--site", "south=1", "--for", "1h"];
    grid.user.downbeat(&unwilling).is_refused("reservations");
}

#[test]
fn the_broker_goes_around_the_windows_that_it_has_booked() {
    let grid = grid();
    for (site, other) in [("north", "south\n"), ("south", "north\n")] {
        let (booked, window) =
            reserve(&grid.user, &format!("--site {site}=2 --for 1h --start +10m"));
        let run = ["run", "--cores", "2", "--walltime", "1h", "--", "printenv", "DOWNBEAT_SITE"];
        assert_eq!(grid.user.downbeat(&run).text(), other);
        let (beside, next) = reserve(&grid.user, "--cores 2 --for 1h --start +10m");
        assert!(next.start < window.end);
        grid.user.downbeat(&["reserve", "delete", &booked.id, &beside.id]).exits(0);
    }
}

#[test]
fn a_job_that_waits_in_a_deleted_reservation_fails() {
    let grid = grid();
    let (reservation, _) = reserve(&grid.user, &format!("{BOTH} --for 1h --start +1h"));
    let mut job = on_both("true");
    job["reservation"] = "last".into();
    let job = grid.user.submit(job);
    job.parts_reach([SubjobState::Queued; 2]);
    reservation.command(&["reserve", "delete"]).exits(0);
    assert_eq!(job.fails(&["reservation"]).started, None);
}

#[test]
fn a_site_that_refuses_a_window_is_passed_over() {
    let strict = |name| reserving(name, "max_length = '1h'");
    let grid = Grid::of([strict("north"), reserving("south", ""), strict("west")]);
    let (reservation, _) = reserve(&grid.user, "--cores 2 --for 2h");
    assert_eq!(reservation.status().subjobs[0].site, "south".parse().ok());
}

#[test]
fn the_list_has_a_reservation_that_is_not_booked_yet() {
    let mut grid = Grid::of([Site::new("north", "adapter = 'fork'\ncores = 2\n[reservations]")]);
    grid.kill("north");
    grid.sites_until(|site| site.unreachable.is_some());
    let wish = grid.user.submit(json!({"reserve": "only", "walltime": "10m", "site": "north"}));
    wish.command(&["hold"]).exits(0);
    grid.user.submit(json!({"command": "true"}));
    let first = grid.user.ask("GET /v1/jobs?reservations=true&limit=1", &[]).json();
    assert_eq!(first[0]["id"], wish.id);
    let listed = grid.user.downbeat(&["reserve", "list", "--json"]).json();
    assert_eq!([&listed[0]["id"], &listed[0]["state"]], [wish.id.as_str(), "held"]);
}
