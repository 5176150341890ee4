//! Two brokers on one PostgreSQL database, with a stream of jobs.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use serde_json::json;

use super::postgres::Postgres;
use super::{assert_input_survives, held_with_input, move_to, store};
use crate::harness::{BROKER, Grid, SECOND_BROKER, Site, eventually};
use crate::sites::{dial, expect};

const TAKEOVER: Duration = Duration::from_secs(5);

fn on(database: &Postgres, grid: &Grid) -> String {
    let (url, files) = (database.url(), grid.directory.join("shared"));
    format!("[store]\ndatabase = '{url}'\nfiles = {files:?}\n")
}

/// `BROKER` plans when `fault` strikes, which returns with the database reachable.
fn jobs_outlive(fault: impl FnOnce(&mut Grid, &Postgres), afterwards: impl FnOnce(&mut Grid)) {
    let database = Postgres::new();
    let mut grid = Grid::of([Site::fork("north", 2), Site::fork("south", 2)]);
    let with_input = held_with_input(&mut grid, "shared");
    let table = on(&database, &grid);
    move_to(&mut grid, &table);
    grid.twin_broker();
    grid.user.at(&grid[SECOND_BROKER]).submit(json!({"command": "true"})).succeeds();
    let both = format!("{},{}", grid[BROKER].url, grid[SECOND_BROKER].url);
    grid.user.variables.push(("DOWNBEAT_URL", both));

    let (ran, user, is_over) = (grid.trace(), grid.user.clone(), AtomicBool::new(false));
    let file = user.write(&json!({"command": ran.note("$DOWNBEAT_JOB") + "; sleep 0.3"}));
    let submit = || user.downbeat(&[&["submit"], &[&*file; 10][..]].concat()).text();
    let mut ids: String = (0..4).map(|_| submit()).collect();
    let watcher = user.start(&["wait", ids.lines().last().unwrap()]);
    let resumed_after = std::thread::scope(|scope| {
        let stream = scope.spawn(|| {
            let more = (0..4).take_while(|_| !is_over.load(Relaxed));
            more.map(|_| submit()).collect::<String>()
        });
        ran.reaches(4);
        fault(&mut grid, &database);
        // Each of the four cores may have had a grant on its way.
        let (began, before) = (Instant::now(), ran.lines().len());
        ran.reaches(before + 5);
        let resumed_after = began.elapsed();
        is_over.store(true, Relaxed);
        ids += &stream.join().unwrap();
        resumed_after
    });
    eprintln!("dispatch resumed after {resumed_after:?}");
    watcher.finish().exits(0);
    afterwards(&mut grid);

    let mut ids: Vec<&str> = ids.lines().collect();
    user.downbeat(&[&["wait"], &ids[..]].concat()).exits(0);
    ids.sort();
    assert_eq!(ran.sorted(), ids);
    assert_input_survives(&with_input, "shared");
    for broker in [BROKER, SECOND_BROKER] {
        grid.user.at(&grid[broker]).job(ids[0]).succeeds();
    }
    assert!(resumed_after < TAKEOVER, "dispatch resumed after {resumed_after:?}");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn real_postgres_brokers_outlive_a_killed_planner() {
    jobs_outlive(|grid, _| grid.kill(BROKER), |grid| grid.start(BROKER));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn real_postgres_brokers_outlive_a_stopped_planner_which_then_stands_by() {
    let signal = |grid: &Grid, signal| kill(grid[BROKER].pid.unwrap(), signal).unwrap();
    jobs_outlive(
        |grid, _| signal(grid, Signal::SIGSTOP),
        |grid| {
            signal(grid, Signal::SIGCONT);
            eventually("it stands by", || grid[BROKER].log().contains("standing by"));
        },
    );
}

#[test]
#[ignore = "needs PostgreSQL"]
fn real_postgres_brokers_outlive_a_restart_of_the_database() {
    let restart = |_: &mut Grid, database: &Postgres| {
        database.crash();
        database.start();
    };
    jobs_outlive(restart, |_| {});
}

#[test]
#[ignore = "needs PostgreSQL"]
fn real_postgres_is_backed_up_and_restored_and_takes_no_broker_with_other_files() {
    let (database, spare) = (Postgres::new(), Postgres::new());
    let mut grid = Grid::of([Site::fork("north", 1)]);
    let table = on(&database, &grid);
    move_to(&mut grid, &table);
    let job = held_with_input(&mut grid, "restored");
    grid.user.sh(&store(&grid, BROKER, "backup backup")).exits(0);

    let file = grid[BROKER].config_file();
    let config = std::fs::read_to_string(&file).unwrap().replace("/shared\"", "/other\"");
    let stranger = file.with_file_name("stranger.toml");
    std::fs::write(&stranger, config.replace(&grid[BROKER].url.authority(), "127.0.0.1:0"))
        .unwrap();
    let start = format!("downbeat broker --config {stranger:?}");
    grid.user.sh(&start).is_refused("one certificate subject and one file store");

    grid.kill(BROKER);
    std::fs::write(&file, config.replace(&database.url(), &spare.url())).unwrap();
    grid.user.sh(&store(&grid, BROKER, "restore backup")).exits(0);
    grid.start(BROKER);
    assert_input_survives(&job, "restored");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn real_postgres_a_dialling_site_leaves_a_stopped_planner() {
    let database = Postgres::new();
    let mut grid = Grid::of([]);
    let table = on(&database, &grid);
    move_to(&mut grid, &table);
    grid.twin_broker();
    grid.found_stranger(Site::fork("west", 1));
    dial(&grid, "west", &format!("{},{}", grid[BROKER].url, grid[SECOND_BROKER].url));
    expect(&grid, BROKER, "west");
    expect(&grid, SECOND_BROKER, "west");
    let (busy, ran) = (grid.occupy(&grid.user, "west", 1), grid.trace());
    let job = grid.user.at(&grid[SECOND_BROKER]).submit(json!({"command": ran.note("ran")}));

    kill(grid[BROKER].pid.unwrap(), Signal::SIGSTOP).unwrap();
    let began = Instant::now();
    busy.open();
    ran.reaches(1);
    let resumed_after = began.elapsed();
    eprintln!("dispatch resumed after {resumed_after:?}");
    job.succeeds();
    assert_eq!(ran.lines().len(), 1);
    assert!(resumed_after < TAKEOVER, "dispatch resumed after {resumed_after:?}");
}
