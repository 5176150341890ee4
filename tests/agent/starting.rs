use downbeat_schemas::agent::ToAgent;
use downbeat_schemas::batch::Slots;
use downbeat_schemas::{Blob, Command, Moment, OsText, Outcome, Span};
use nix::sched::{CpuSet, sched_getaffinity};
use nix::unistd::Pid;

use crate::gatekeeper::{End, Site, exits_cleanly, grant};

#[tokio::test]
async fn arguments_and_variables_arrive_byte_for_byte() {
    let raw = OsText::Raw { base64: Blob(b"\xff\xfe".into()) };
    let words = ["sh", "-c", r#"printf '[%s]' "$A" "$@""#, "sh", "it's", "$HOME", ""];
    let mut site =
        Site::new(Command::Program(words.map(Into::into).into_iter().chain([raw]).collect()));
    site.orders.subjob.env.insert("A".into(), "x, y\n".into());
    let (agent, mut node) = site.start().await;
    assert_eq!(node.ended().await, End::ran(Outcome::Succeeded));
    assert_eq!(node.stdout, b"[x, y\n][it's][$HOME][][\xff\xfe]");
    exits_cleanly(agent).await;
}

#[tokio::test]
async fn each_process_learns_its_place_and_none_starts_early() {
    let mut site = Site::shell(
        "echo $DOWNBEAT_RANK/$DOWNBEAT_SIZE $DOWNBEAT_LOCAL_RANK $DOWNBEAT_JOB $DOWNBEAT_SITE \
         $DOWNBEAT_SUBJOB $DOWNBEAT_CORES $MASTER_ADDR:$MASTER_PORT; date +%s%6N >&2",
    );
    site.orders.subjob.count = 2;
    site.orders.subjob.env.insert("MASTER_PORT".into(), "99".into());
    let agent = site.agent_after("export MASTER_ADDR=stale DOWNBEAT_RANK=stale");
    let mut node = site.accept(0).await;
    node.checked_in().await;
    let at = Moment::now() + Span::from_millis(300);
    node.link.send(grant(Some(at), 4, 6));
    assert_eq!(node.ended().await, End::ran(Outcome::Succeeded));
    let mut lines = node.lines(2).await;
    lines.sort();
    let rest = "job-00001 north main 1 127.0.0.9:99";
    assert_eq!(lines, [format!("4/6 0 {rest}"), format!("5/6 1 {rest}")]);
    let starts = String::from_utf8(node.stderr).unwrap();
    assert_eq!(starts.lines().filter(|it| it.parse::<i64>().unwrap() >= at.micros()).count(), 2);
    exits_cleanly(agent).await;
}

#[tokio::test]
async fn nothing_leaks_from_the_batch_script() {
    let site =
        Site::shell("ls /proc/$$/fd; readlink /proc/$$/fd/0; exec grep ^Sig[BI] /proc/self/status");
    let agent = site.agent_after("exec 7</dev/null; trap '' HUP PIPE CHLD");
    let mut node = site.accept(0).await;
    node.start(0, 1).await;
    assert_eq!(node.ended().await, End::ran(Outcome::Succeeded));
    let lines = node.lines(6).await;
    assert_eq!(lines[..4], ["0", "1", "2", "/dev/null"]);
    for mask in &lines[4..] {
        // The C library keeps two real-time signals for itself.
        let mask = u64::from_str_radix(mask.split_once('\t').unwrap().1, 16).unwrap();
        assert_eq!(mask & !(0b11 << 31), 0);
    }
    exits_cleanly(agent).await;
}

#[tokio::test]
async fn slots_are_divided_among_the_processes() {
    let allowed = sched_getaffinity(Pid::from_raw(0)).unwrap();
    let allowed: Vec<usize> =
        (0..CpuSet::count()).filter(|cpu| allowed.is_set(*cpu).unwrap()).collect();
    let cpus = vec![allowed[allowed.len() - 1], allowed[0]];
    let mut site = Site::shell(
        "echo $DOWNBEAT_RANK $CUDA_VISIBLE_DEVICES $(grep Cpus_allowed_list /proc/$$/status | cut -f2)",
    );
    (site.orders.subjob.count, site.orders.subjob.gpus) = (2, 2);
    site.orders.slots = Some(Slots { cpus: cpus.clone(), gpus: vec![4, 5, 6, 7] });
    let (_, output) = site.run().await;
    assert!(output.contains(&format!("0 4,5 {}\n", cpus[0])), "{output}");
    assert!(output.contains(&format!("1 6,7 {}\n", cpus[1])), "{output}");
}

#[tokio::test]
async fn many_processes_start_under_a_low_descriptor_limit() {
    let mut site = Site::program(&["echo", "here"]);
    site.orders.subjob.count = 200;
    let agent = site.agent_after("ulimit -Sn 64");
    let mut node = site.accept(0).await;
    node.start(0, 200).await;
    assert_eq!(node.ended().await, End::ran(Outcome::Succeeded));
    assert_eq!(node.text(), "here\n".repeat(200));
    exits_cleanly(agent).await;
}

#[tokio::test]
async fn a_program_that_cannot_start_never_checks_in() {
    let cases = [
        (Site::program(&["no-such-program"]), 127, "command not found"),
        (Site::program(&["plain"]), 127, "write ./plain"),
        (Site::program(&["ls | wc"]), 127, "put `sh -c` before a line"),
        (Site::program(&["./plain"]), 126, "chmod +x"),
        (Site::program(&["/"]), 126, "not a regular file"),
        (Site::program(&["./bare"]), 126, "no `#!` line"),
        (Site::program(&["./dos"]), 127, "CRLF"),
        (Site::program(&["./orphan"]), 127, "interpreter no-such-python"),
        (Site::shell("./absent > log 2>&1"), 127, "no such file"),
    ];
    for (site, expected, words) in cases {
        site.file("plain", 0o644, "#!/bin/sh\n");
        site.file("bare", 0o755, "echo\n");
        site.file("dos", 0o755, "#!/bin/sh\r\necho\r\n");
        site.file("orphan", 0o755, "#!/usr/bin/env no-such-python\n");
        let Outcome::CannotStart { detail, code } = site.refusal().await else { panic!("{words}") };
        assert!(code == expected && detail.contains(words), "{code}: {detail}");
    }
}

#[tokio::test]
async fn a_shell_may_do_without_its_first_command() {
    let (end, output) = Site::shell("no-such-program || echo instead").run().await;
    assert_eq!((end, output.as_str()), (End::ran(Outcome::Succeeded), "instead\n"));
}

#[tokio::test]
async fn a_named_directory_lies_in_the_home() {
    for name in ["work/my runs", "~/work/my runs"] {
        let mut site = Site::program(&["cat", "data"]);
        site.file("my runs/data", 0o644, "found");
        site.orders.subjob.directory = Some(name.into());
        assert_eq!(site.run().await.1, "found");
    }
    let mut site = Site::program(&["true"]);
    site.orders.subjob.directory = Some("absent".into());
    assert!(site.refusal().await.to_string().contains("absent: No such file"));
}

#[tokio::test]
async fn what_the_setup_leaves_reaches_the_program() {
    let mut site = Site::program(&["tool"]);
    site.file("bin/tool", 0o755, "#!/bin/sh\necho \"$A\" $B $(ls) $(umask) $(ulimit -s)\n");
    let setup = "echo noise; export A='1\n2' B=setup PATH=\"$PWD/bin:$PATH\"\n\
                 cd bin; umask 027; ulimit -Ss 4000; sleep 60 &";
    site.orders.subjob.setup = Some(setup.into());
    site.orders.subjob.env.insert("B".into(), "env".into());
    assert_eq!(
        site.run().await,
        (End::ran(Outcome::Succeeded), "1\n2 env tool 0027 4000\n".into())
    );
}

#[tokio::test]
async fn a_module_is_found_as_at_a_login_and_adds_to_the_jobs_own_list() {
    let mut site = Site::program(&["printenv", "LIBRARIES"]);
    let profile = site.file("home/.profile", 0o644, "module() { LIBRARIES=/opt/$2:$LIBRARIES; }\n");
    let home = profile.parent().unwrap();
    let env = &mut site.orders.subjob.env;
    env.extend([("HOME".into(), home.as_os_str().into()), ("LIBRARIES".into(), "/mine".into())]);
    site.orders.subjob.setup = Some("! grep -q private /proc/$$/cmdline && module load fft".into());
    assert_eq!(site.run().await, (End::ran(Outcome::Succeeded), "/opt/fft:/mine\n".into()));
}

#[tokio::test]
async fn a_setup_that_fails_says_why() {
    for (setup, words) in
        [("echo no such module; (exit 3)", "code 3: no such module"), ("exit", "`exit`")]
    {
        let mut site = Site::program(&["true"]);
        site.orders.subjob.setup = Some(setup.into());
        let refusal = site.refusal().await.to_string();
        assert!(refusal.contains(words), "{refusal}");
    }
}

#[tokio::test]
async fn the_hold_covers_the_setup() {
    let mut site = Site::program(&["true"]);
    site.orders.subjob.setup = Some("sleep 600".into());
    site.orders.hold = Span::from_millis(100);
    assert_eq!(site.refusal().await, Outcome::HoldLapsed);
}

#[tokio::test]
async fn a_stale_grant_or_a_stop_starts_nothing() {
    let (past, future) = (Moment::now() - Span::from_secs(3), Moment::now() + Span::from_secs(19));
    for (at, outcome) in [(past, Outcome::GrantTooLate), (future, Outcome::Stopped)] {
        let site = Site::program(&["touch", "../ran"]);
        let agent = site.agent();
        let mut node = site.accept(0).await;
        node.checked_in().await;
        node.link.send(grant(Some(at), 0, 1));
        node.link.send(ToAgent::Stop);
        assert_eq!(node.ended().await, End::unstarted(outcome));
        exits_cleanly(agent).await;
        assert!(!site.path().join("ran").exists());
    }
}
