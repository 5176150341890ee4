use std::path::Path;
use std::time::Duration;

use downbeat_schemas::agent::ToAgent;
use downbeat_schemas::{Outcome, Size, Span};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::gatekeeper::{End, Site, exits_cleanly, pid, soon};

/// Prints the pid of a daemon that ignores `TERM`.
const DAEMON: &str = r#"(setsid sh -c 'trap "" TERM; echo $$; exec sleep 600' &)"#;

fn exists(pid: &str) -> bool {
    Path::new("/proc").join(pid.trim()).exists()
}

/// Holds about twice `mib`, briefly.
fn hog(mib: u32) -> String {
    format!("x=$(head -c {mib}M /dev/zero | tr '\\0' x)")
}

#[tokio::test]
async fn the_first_failure_stops_the_others() {
    let mut site = Site::shell("[ $DOWNBEAT_RANK = 1 ] && exit 7; sleep 600");
    site.orders.subjob.count = 3;
    assert_eq!(site.run().await.0, End::ran(Outcome::Exited { rank: 1, code: 7 }));
}

#[tokio::test]
async fn a_real_time_signal_is_reported() {
    let (end, _) = Site::shell("kill -40 $$").run().await;
    assert_eq!(end, End::ran(Outcome::Signalled { rank: 0, signal: 40 }));
}

#[tokio::test]
async fn a_background_writer_finishes_and_a_daemon_does_not_survive() {
    let (end, output) = Site::shell(&format!("{DAEMON}; (sleep 0.1; echo late >&2) &")).run().await;
    assert_eq!(end, End::ran(Outcome::Succeeded));
    assert!(!exists(&output), "{output}");
    for code in [0, 1] {
        let site = Site::shell(&format!("(sleep 0.1; echo late) & exit {code}"));
        assert_eq!(site.run().await.1, "late\n");
    }
}

#[tokio::test]
async fn a_process_that_keeps_forking_is_caught() {
    // Every hop holds the lock, and the chain ends by itself should the test fail.
    let site = Site::shell("exec 9>../lock; flock 9; ./hop 20000");
    site.file("hop", 0o755, "#!/bin/sh\n[ $1 = 0 ] || setsid ./hop $(($1 - 1)) &\n");
    assert_eq!(site.run().await.0, End::ran(Outcome::Succeeded));
    std::fs::File::open(site.path().join("lock")).unwrap().try_lock().unwrap();
}

#[tokio::test]
async fn walltime_is_enforced() {
    let mut site = Site::shell("sleep 600");
    site.orders.walltime = Span::from_millis(100);
    assert_eq!(site.run().await.0, End::ran(Outcome::Walltime));
}

#[tokio::test]
async fn memory_is_counted_over_all_descendants() {
    let spread = format!("for n in 1 2 3 4 5 6; do ({}; sleep 600; :) & done; wait", hog(8));
    let spike = "dd if=/dev/zero of=/dev/null bs=60M count=1".to_owned();
    let shared = format!("{}; for n in 1 2 3 4 5 6 7 8; do (sleep 1; :) & done; wait", hog(8));
    for (script, outcome) in [
        (spread, Outcome::OutOfMemory),
        (spike, Outcome::OutOfMemory),
        (shared, Outcome::Succeeded),
    ] {
        let mut site = Site::shell(&script);
        site.orders.subjob.memory = Some(Size::from_mib(40));
        assert_eq!(site.run().await.0, End::ran(outcome), "{script}");
    }
}

#[tokio::test]
async fn lines_of_several_processes_do_not_mix() {
    let mut site = Site::shell("yes rank-$DOWNBEAT_RANK-says-this | head -n 20000");
    site.orders.subjob.count = 3;
    let (_, output) = site.run().await;
    for rank in 0..3 {
        let line = format!("rank-{rank}-says-this");
        assert_eq!(output.lines().filter(|printed| *printed == line).count(), 20000);
    }
}

#[tokio::test]
async fn an_unfinished_line_is_not_held_back() {
    let mut site = Site::shell("printf prompt; sleep 600");
    site.orders.subjob.count = 2;
    let (agent, mut node) = site.start().await;
    while node.text() != "promptprompt" {
        node.next().await;
    }
    node.link.send(ToAgent::Stop);
    assert_eq!(node.ended().await, End::ran(Outcome::Stopped));
    exits_cleanly(agent).await;
}

#[tokio::test]
async fn a_node_may_print_only_its_share() {
    let mut site = Site::program(&["yes"]);
    site.orders.peer_command.extend(["--node=1", "--of=256", "--share=n1=1"].map(Into::into));
    let (end, output) = site.run().await;
    assert_eq!((end, output.len()), (End::ran(Outcome::TooMuchOutput), 1 << 20));
}

#[tokio::test]
async fn pause_and_signals_reach_the_processes() {
    let site = Site::shell("trap 'echo warned' USR1; echo $$; while :; do sleep 0.01; done");
    let (agent, mut node) = site.start().await;
    let stat = format!("/proc/{}/stat", node.lines(1).await[0]);
    node.link.send(ToAgent::Pause(true));
    soon(async {
        // A shell whose child was stopped just after `vfork` waits for it in state `D`.
        while !std::fs::read_to_string(&stat).unwrap().contains(['T', 'D']) {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
    })
    .await;
    node.link.send(ToAgent::Pause(false));
    kill(pid(&agent), Signal::SIGUSR1).unwrap();
    assert_eq!(node.lines(2).await[1], "warned");
    node.link.send(ToAgent::Signal("TERM".parse().unwrap()));
    assert_eq!(node.ended().await, End::ran(Outcome::Signalled { rank: 0, signal: 15 }));
}

#[tokio::test]
async fn an_agent_that_is_ended_takes_its_processes_along() {
    for (signal, words) in [(Signal::SIGTERM, "SIGTERM"), (Signal::SIGKILL, "was killed")] {
        let site = Site::shell(&format!("{DAEMON}; sleep 600"));
        let (agent, mut node) = site.start().await;
        let daemon = node.lines(1).await.remove(0);
        kill(pid(&agent), signal).unwrap();
        let end = node.ended().await;
        assert!(end.interrupted && end.outcome.to_string().contains(words), "{end:?}");
        assert!(!exists(&daemon));
        assert_eq!(soon(node.link.recv()).await, None);
    }
}

#[tokio::test]
async fn the_keeper_clears_up_after_an_agent_that_is_killed() {
    let site = Site::shell(&format!("echo $PPID; {DAEMON}; sleep 600"));
    let (keeper, mut node) = site.start().await;
    let pids = node.lines(2).await;
    kill(Pid::from_raw(pids[0].parse().unwrap()), Signal::SIGKILL).unwrap();
    exits_cleanly(keeper).await;
    assert!(!exists(&pids[1]));
}

#[tokio::test]
async fn a_journal_that_cannot_grow_stops_the_job() {
    let site = Site::shell("head -c 60000 /dev/zero; sleep 600");
    let agent = site.agent_after("ulimit -f 4; exec 2>\"$HOME/log\"");
    let mut node = site.accept(0).await;
    node.start(0, 1).await;
    assert!(node.ended().await.outcome.to_string().contains("cannot write the job's journal"));
    exits_cleanly(agent).await;
    assert!(std::fs::read_to_string(site.path().join("log")).unwrap().contains("File too large"));
}

#[tokio::test]
async fn a_stopped_agent_outlives_the_process_that_started_it() {
    let keepers_pid = "cut -d ' ' -f 4 /proc/$PPID/stat";
    let site =
        Site::shell(&format!("trap 'exit 0' USR1; {keepers_pid}; while :; do sleep 0.1; done"));
    // As `fork` starts it: in a group of its own, and in its starter's session.
    let mut starter =
        site.agent_after(r#"exec setsid bash -c 'set -m; "$@" & exec sleep 600' starter "$@""#);
    let mut node = site.accept(0).await;
    node.start(0, 1).await;
    let keeper = Pid::from_raw(node.lines(1).await[0].parse().unwrap());
    kill(keeper, Signal::SIGSTOP).unwrap();
    while !std::fs::read_to_string(format!("/proc/{keeper}/stat")).unwrap().contains(") T ") {
        tokio::task::yield_now().await;
    }
    starter.kill().await.unwrap();
    kill(keeper, Signal::SIGUSR1).unwrap();
    assert_eq!(node.ended().await, End::ran(Outcome::Succeeded));
}
