//! Shells in a real pseudo-terminal, and live standard input.

use std::io::Write;
use std::path::Path;

use downbeat_api::ApiError;
use downbeat_schemas::JobState;
use nix::sys::signal::Signal;
use serde_json::json;

use crate::harness::{BROKER, Cluster, Grid, Site, Terminal, User, block_on, eventually, systems};

fn one_site() -> Grid {
    Grid::of([Site::fork("north", 4)])
}

/// Its echo differs from its result.
fn answers(terminal: &mut Terminal) {
    eventually("the terminal is raw", || terminal.is_raw());
    terminal.types("echo $((6 * 7))up\r");
    terminal.shows("42up");
}

fn holds(path: &Path, text: &str) -> bool {
    match std::fs::read_dir(path) {
        Ok(entries) => entries.flatten().any(|entry| holds(&entry.path(), text)),
        Err(_) => std::fs::read(path)
            .is_ok_and(|it| it.windows(text.len()).any(|it| it == text.as_bytes())),
    }
}

#[test]
fn a_shell_is_a_terminal_that_resizes_interrupts_and_exits() {
    let (grid, mut terminal) = (one_site(), Terminal::new(100, 30));
    let shell = terminal.start(&grid.user, &["shell", "-n", "2"]);
    answers(&mut terminal);
    terminal.types("echo $DOWNBEAT_SITE $TERM $(stty size </dev/tty)\r");
    terminal.shows("north vt100 30 100");
    terminal.types(
        "sh -c 'trap \"stty size\" WINCH; echo wait$((1+1)); while :; do sleep 0.1; done'\r",
    );
    terminal.shows("wait2");
    terminal.resize(120, 40);
    terminal.shows("40 120");
    terminal.types("\x03");
    answers(&mut terminal);
    terminal.types("exit 7\r");
    shell.finish().exits(7);
    assert!(!terminal.is_raw());
    grid.becomes_idle();
}

#[test]
fn the_whole_screen_comes_before_the_end() {
    let (grid, mut terminal) = (one_site(), Terminal::new(80, 24));
    let shell =
        terminal.start(&grid.user, &["shell", "--", "sh", "-c", "echo go; seq 300000; exit 3"]);
    shell.finish().exits(3);
    terminal.shows("go\r\n");
    let expected: String = (1..300_000).map(|number| format!("{number}\r\n")).collect();
    assert!(terminal.shows("300000\r\n") == expected);
}

#[test]
fn what_is_typed_is_not_stored_and_waits_for_no_store() {
    let (grid, mut terminal) = (one_site(), Terminal::new(80, 24));
    let shell = terminal.start(&grid.user, &["shell", "--", "sh", "-c", "echo begun; exec cat"]);
    terminal.shows("begun");
    grid.user.job("last").reaches(JobState::Running);
    let is_stored =
        |text| ["broker", "sites"].iter().any(|it| holds(&grid.directory.join(it), text));

    // While this holds both stores' write locks, neither server can commit.
    let lock = "import sqlite3, sys\nheld = [sqlite3.connect(it, timeout=60) for it in sys.argv[1:]]\n\
                [it.execute('BEGIN IMMEDIATE') for it in held]\nprint('locked', flush=True)\ninput()";
    let stores = [BROKER, "north"].map(|it| grid[it].directory.join("state/store/downbeat.db"));
    let (reader, mut unlock) = std::io::pipe().unwrap();
    let mut python = grid.user.command("python3");
    python.args(["-c", lock]).args(stores).stdin(reader);
    let mut python = grid.user.spawn(&mut python);
    python.prints("locked");
    let waiting = [&grid.user, &grid.user.at(&grid["north"])].map(|it| it.start(&["run", "true"]));
    eventually("both servers wait for their disks", || {
        [BROKER, "north"].iter().all(|it| grid[it].log().contains("cannot write to the store"))
    });
    terminal.types("swordfish1\r");
    terminal.shows("swordfish1\r\nswordfish1");
    unlock.write_all(b"\n").unwrap();
    waiting.into_iter().for_each(|run| drop(run.finish().text()));

    assert!(is_stored("echo begun") && !is_stored("swordfish1"));
    // A journal would hold it in base64, and so would say that it is output.
    assert!(!grid.job_directories().iter().any(|it| holds(it, "\"output\"")));
    terminal.types("\x04");
    shell.finish().exits(0);
    assert!(!is_stored("swordfish1"));
}

#[test]
fn a_shell_outlasts_restarts_of_both_servers() {
    let (mut grid, mut terminal) = (one_site(), Terminal::new(80, 24));
    let shell = terminal.start(&grid.user, &["shell"]);
    answers(&mut terminal);
    for server in [BROKER, "north"] {
        grid.kill(server);
        terminal.types("count=$((count + 1))\r");
        grid.start(server);
    }
    terminal.types("exit $count\r");
    shell.finish().exits(2);
}

#[test]
fn every_way_out_restores_the_terminal_and_frees_the_cores() {
    let mut grid = one_site();
    for signal in [None, Some(Signal::SIGTERM), Some(Signal::SIGHUP), Some(Signal::SIGQUIT)] {
        let mut terminal = Terminal::new(80, 24);
        let shell = terminal.start(&grid.user, &["shell"]);
        answers(&mut terminal);
        signal.map_or_else(|| terminal.types("~."), |signal| shell.signal(signal));
        shell.finish().exits(1);
        assert!(!terminal.is_raw(), "{signal:?}");
        grid.user.job("last").reaches(JobState::Cancelled);
    }
    grid.becomes_idle();
    let mut terminal = Terminal::new(80, 24);
    let shell = terminal.start(&grid.user, &["shell"]);
    answers(&mut terminal);
    grid.kill(BROKER);
    terminal.types("~.");
    shell.finish().exits(1);
    assert!(!terminal.is_raw());
}

#[test]
fn a_shell_that_was_cut_off_can_be_attached_to() {
    let (grid, mut first, mut second) = (one_site(), Terminal::new(80, 24), Terminal::new(90, 50));
    let shell = first.start(&grid.user, &["shell"]);
    answers(&mut first);
    first.types("kept=5; echo set$kept\r");
    first.shows("set5");
    let attached = second.start(&grid.user, &["attach", "last"]);
    first.shows("another command has attached");
    shell.finish().exits(1);
    assert!(!first.is_raw());
    answers(&mut second);
    second.types("stty size; exit $kept\r");
    second.shows("50 90");
    attached.finish().exits(5);
}

#[test]
fn an_abandoned_shell_gives_its_cores_back() {
    let grid = Grid::of([Site::fork("north", 4).with("shells = {abandon_after = '8s'}")]);
    let mut terminal = Terminal::new(80, 24);
    let shell = terminal.start(&grid.user, &["shell", "--walltime", "10h"]);
    answers(&mut terminal);
    shell.signal(Signal::SIGKILL);
    grid.user.job("last").fails(&["abandoned"]);
    grid.becomes_idle();
}

#[test]
fn a_site_can_turn_shells_off() {
    let grid =
        Grid::of([Site::fork("north", 4).with("shells = {allow = false}"), Site::fork("south", 4)]);
    grid.user.downbeat(&["shell", "--site", "north"]).is_refused("it allows no shells");
    let printed = grid.user.sh("echo 'echo at-$DOWNBEAT_SITE' | downbeat shell").text();
    assert!(printed.contains("at-south"), "{printed}");
    assert_eq!(grid.user.sh("echo in | downbeat run --site north cat").text(), "in\n");
}

#[test]
fn run_forwards_any_bytes_to_their_end() {
    let grid = one_site();
    let sorted = grid.user.sh("seq 1000000 | tac | downbeat run -- sort -n").text();
    assert!(sorted.lines().map(|line| line.parse::<u32>().unwrap()).eq(1..=1_000_000));
    let bytes: Vec<u8> = (0..70_000u32).map(|number| (number * 7 % 256) as u8).collect();
    grid.user.save("bytes", &bytes);
    assert_eq!(grid.user.at(&grid["north"]).sh("downbeat run cat <bytes").exits(0), bytes);
    assert_eq!(grid.user.sh("true | downbeat run -- wc -c").text(), "0\n");
    let by_rank = "echo in | downbeat run -n 2 -- sh -c 'echo $DOWNBEAT_RANK$(cat)' | sort";
    assert_eq!(grid.user.sh(by_rank).text(), "0in\n1\n");
    assert_eq!(
        grid.user.sh("echo in | (downbeat run --no-input cat; echo left $(cat))").text(),
        "left in\n"
    );
    assert_eq!(grid.user.sh("yes | downbeat run -- head -1").text(), "y\n");
    grid.user.sh("downbeat run cat </").is_refused("cannot read standard input");
}

#[test]
fn input_that_is_not_read_is_held_back() {
    let (grid, (reader, mut writer)) = (one_site(), std::io::pipe().unwrap());
    let gate = grid.gate();
    let script = format!("echo begun; {}; wc -c", gate.wait());
    let mut command = grid.user.command(env!("CARGO_BIN_EXE_downbeat"));
    let mut run = grid.user.spawn(command.args(["run", "sh", "-c", &script]).stdin(reader));
    let (wrote, written) = std::sync::mpsc::channel();
    std::thread::spawn(move || {
        (0..8).try_for_each(|_| wrote.send(writer.write_all(&[0; 1 << 20])))
    });
    run.prints("begun\n");
    written.recv().unwrap().unwrap();
    grid.user.downbeat(&["run", "sleep", "2"]).text();
    assert!(written.try_iter().count() <= 1);
    gate.open();
    assert_eq!(run.finish().text(), format!("{}\n", 8 << 20));
}

#[test]
fn an_idle_pipe_or_terminal_does_not_hold_run_up() {
    let (grid, (reader, _writer)) = (one_site(), std::io::pipe().unwrap());
    let mut command = grid.user.command(env!("CARGO_BIN_EXE_downbeat"));
    let run = grid.user.spawn(command.args(["run", "echo", "hi"]).stdin(reader));
    assert_eq!(run.finish().text(), "hi\n");
    let mut terminal = Terminal::new(80, 24);
    terminal.start(&grid.user, &["run", "true"]).finish().exits(0);
    let run = terminal.start(&grid.user, &["run", "tr", "a-z", "A-Z"]);
    terminal.types("typed\r\x04");
    terminal.shows("TYPED");
    run.finish().exits(0);
}

#[test]
fn a_second_attempt_never_gets_half_of_the_input() {
    let grid = one_site();
    grid.user.set_profile("retries: 1");
    let script = format!("wc -c; ! mkdir {} 2>/dev/null", grid.user.home.join("tried").display());
    let run = grid.user.sh(&format!("seq 1000 | downbeat run -- sh -c '{script}'"));
    assert_eq!(run.exits(1), b"3893\n");
    assert!(run.stderr().contains("cannot be repeated"), "{}", run.stderr());
}

#[test]
fn only_its_owner_reaches_a_job_and_only_if_it_was_signed_for_that() {
    let (grid, stranger) = (one_site(), "Stranger");
    let gate = grid.gate();
    let plain = grid.user.submit(json!({"command": gate.wait()}));
    let open = grid.user.submit(json!({"command": "cat", "interactive": true}));
    let attach =
        |user: &User, id| block_on(async { user.connect().await?.attach(id).await.map(drop) });
    assert!(matches!(attach(&grid.user, &plain.id), Err(ApiError::Conflict(_))));
    assert!(matches!(
        attach(&grid.user_with(&grid.certify(stranger)), &open.id),
        Err(ApiError::NotFound(_))
    ));
    let both = json!({"command": "cat", "interactive": true, "stdin": "https://localhost/in"});
    grid.user.downbeat(&["check", &grid.user.write(&both)]).is_refused("leave one of the two out");
    plain.command(&["attach"]).is_refused("was not signed `interactive: true`");
    assert_eq!(grid.user.sh(&format!("echo in | downbeat attach {}", open.id)).text(), "in\n");
}

#[test]
fn run_goes_to_the_least_loaded_site() {
    let grid = Grid::compass(4);
    let site = || grid.user.downbeat(&["run", "sh", "-c", "echo $DOWNBEAT_SITE"]).text();
    let _held = [grid.occupy(&grid.user, "north", 2), grid.occupy(&grid.user, "south", 1)];
    assert_eq!(site(), "west\n");
    let _local = grid.occupy_locally("west", 3);
    grid.sites_until(|it| it.view.as_ref().unwrap().load.as_ref().unwrap().free_cores < 4);
    assert_eq!(site(), "south\n");
}

#[test]
#[ignore = "needs Slurm"]
fn real_slurm_gives_a_shell_and_takes_input() {
    let cluster = Cluster::new(systems::SLURM);
    let grid = Cluster::grid(&[&cluster], [cluster.site("north", "")]);
    let mut terminal = Terminal::new(80, 24);
    let shell = terminal.start(&grid.user, &["shell", "--walltime", "5m"]);
    answers(&mut terminal);
    terminal.types("exit $((SLURM_JOB_ID > 0 ? 7 : 8))\r");
    shell.finish().exits(7);
    assert_eq!(grid.user.sh("seq 1000 | downbeat run --walltime 1m -- wc -l").text(), "1000\n");
}
