//! The user's commands: what they print, and how they exit.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;

use downbeat_schemas::JobState;
use nix::sys::signal::Signal;
use openssl::ssl::{SslConnector, SslFiletype, SslMethod};
use serde_json::{Value, json};

use crate::harness::{BROKER, Grid, Site, User, assert_says, eventually};

#[test]
fn a_job_of_three_parts_gets_its_variables_and_reports_its_sites() {
    let grid = Grid::compass(2);
    let job = grid.user.submit(json!({
        "command": "echo $DOWNBEAT_RANK/$DOWNBEAT_SIZE $DOWNBEAT_SUBJOB $DOWNBEAT_SITE $DOWNBEAT_JOB$MODE",
        "subjobs": [
            {"name": "ocean", "count": 2, "site": "north", "env": {"MODE": "!"}},
            {"name": "air", "site": "west"},
            {"name": "ice", "count": 2},
        ],
    }));
    job.command(&["wait"]).exits(0);
    let (logs, id) = (job.logs(), &job.id);
    let mut lines: Vec<_> = logs.lines().collect();
    lines.sort();
    let expected = format!(
        "0/5 ocean north {id}!\n1/5 ocean north {id}!\n2/5 air west {id}\n\
         3/5 ice south {id}\n4/5 ice south {id}"
    );
    assert_eq!(lines.join("\n"), expected);

    let status = job.command(&["status", "--json"]).json();
    assert_eq!((&status["id"], &status["state"]), (&json!(id), &json!("done")));
    assert_eq!(status.get("reason"), Some(&Value::Null));
    let part = |it: &Value| json!([it["name"], it["site"], it["state"]]);
    let parts: Value = status["subjobs"].as_array().unwrap().iter().map(part).collect();
    let expected = [["ocean", "north", "done"], ["air", "west", "done"], ["ice", "south", "done"]];
    assert_eq!(parts, json!(expected));
    grid.becomes_idle();
}

#[test]
fn run_passes_on_the_output_and_the_status() {
    let grid = Grid::of([Site::fork("north", 2), Site::fork("south", 2)]);
    let run = |words: &[&str]| grid.user.downbeat(&[&["run"], words].concat());
    let failed = run(&["--", "sh", "-c", r"printf 'a\377'; echo oops >&2; exit 7"]);
    assert_eq!(failed.exits(7), b"a\xff");
    assert!(failed.stderr().starts_with("oops\n"), "{}", failed.stderr());
    let pair = run(&["-n", "2", "--site", "south", "--", "printenv", "DOWNBEAT_SITE"]);
    assert_eq!((pair.text(), pair.stderr()), ("south\nsouth\n".into(), String::new()));
    run(&["--", "sh", "-c", "kill -TERM $$"]).exits(143);
    run(&["--", "no-such-program"]).exits(127);
    run(&["--no-such-option"]).exits(2);
    let expected: String = (1..=300_000).map(|number| format!("{number}\n")).collect();
    assert!(run(&["--", "seq", "300000"]).text() == expected);
}

#[test]
fn submit_and_wait_succeed_only_if_every_job_does() {
    let grid = Grid::of([Site::fork("north", 2)]);
    let user = &grid.user;
    let [good, bad] = ["true", "false"].map(|command| user.write(&json!({"command": command})));
    user.downbeat(&["submit", "--wait", &good, &good]).exits(0);
    let both = user.downbeat(&["submit", "--wait", "--json", &good, &bad]);
    let id = |line| serde_json::from_str::<Value>(line).unwrap()["id"].as_str().unwrap().to_owned();
    let ids: Vec<String> = str::from_utf8(both.exits(1)).unwrap().lines().map(id).collect();
    user.downbeat(&["wait", &ids[0]]).exits(0);
    user.downbeat(&["wait", &ids[1], &ids[0]]).exits(1);

    let invalid = user.write(&json!({"comand": "true"}));
    user.downbeat(&["submit", &good, &invalid]).is_refused("did you mean `command`");
    assert_eq!(user.downbeat(&["status", "--json"]).json().as_array().unwrap().len(), 4);
}

#[test]
fn a_prefix_or_last_names_a_job() {
    let grid = Grid::of([Site::fork("north", 2)]);
    let user = &grid.user;
    user.downbeat(&["status", "last"]).is_refused("no jobs");
    let jobs = ["echo one", "echo two"].map(|command| user.submit(json!({"command": command})));
    assert_eq!(user.downbeat(&["logs", "-f", &jobs[0].id[..8]]).text(), "one\n");
    assert_eq!(user.downbeat(&["logs", "-f", "last"]).text(), "two\n");
    user.downbeat(&["cancel", "uuuu"]).is_refused("you have no job \"uuuu\"");
    let table = user.downbeat(&["status"]).text();
    jobs.iter().for_each(|job| assert_says(&table, &job.id[..8]));
}

#[test]
fn ctrl_c_on_run_cancels_the_job() {
    let grid = Grid::of([Site::fork("north", 2)]);
    let (gate, pids) = (grid.gate(), grid.trace());
    let script = format!("{}; {}", pids.note("$$"), gate.wait());
    let run = grid.user.start(&["run", "-n", "2", "--", "sh", "-c", &script]);
    pids.reaches(2);
    run.signal(Signal::SIGINT);
    run.finish().is_refused("cancelled");
    assert_eq!(pids.living(), []);
    assert_eq!(grid.user.job("last").status().state, JobState::Cancelled);
}

#[test]
fn a_second_ctrl_c_does_not_wait_for_outputs() {
    let mut grid = Grid::of([Site::fork("north", 1)]);
    let gate = grid.gate();
    let script = format!("echo begun; {}", gate.wait());
    let mut run = grid.user.start(&["run", "--output", "result", "--", "sh", "-c", &script]);
    run.prints("begun");
    grid.kill(BROKER);
    eventually("it leaves", || {
        run.signal(Signal::SIGINT);
        run.has_exited()
    });
    run.finish().exits(130);
}

#[test]
fn submit_given_a_command_points_to_run() {
    let grid = Grid::of([Site::fork("north", 1)]);
    grid.user.downbeat(&["submit", "--", "echo", "hello"]).is_refused("use `downbeat run`");
}

#[test]
fn an_option_that_spoils_one_file_keeps_all_back() {
    let grid = Grid::of([Site::fork("north", 4)]);
    let [wide, narrow] = [4, 1].map(|it| grid.user.write(&json!({"command": "true", "count": it})));
    grid.user.downbeat(&["submit", "--nodes", "2", &wide, &narrow]).is_refused("nodes");
    assert_eq!(grid.user.downbeat(&["status", "--json"]).json(), json!([]));
}

#[test]
fn a_gatekeeper_runs_a_parallel_job_without_a_broker() {
    let mut grid = Grid::of([Site::fork("north", 3)]);
    grid.kill(BROKER);
    let ranks = grid.trace();
    let command = ranks.note("$DOWNBEAT_RANK/$DOWNBEAT_SIZE");
    let user = grid.user.at(&grid["north"]);
    user.submit(json!({"command": command, "subjobs": [{"count": 2}, {}]})).succeeds();
    assert_eq!(ranks.sorted(), ["0/3", "1/3", "2/3"]);
}

#[test]
fn per_site_and_the_profile_shape_what_runs() {
    let grid = Grid::of([Site::fork("north", 1), Site::fork("south", 1)]);
    grid.user
        .set_profile("env: {A: profile, B: profile}\nper_site: {north: {setup: export C=set}}");
    let said = grid.trace();
    let job = grid.user.submit(json!({
        "command": said.note("$DOWNBEAT_SITE $A $B $C"),
        "env": {"B": "job"},
        "per_site": {"south": {"command": said.note("$DOWNBEAT_SITE has its own$C")}},
        "subjobs": [{}, {}],
    }));
    job.succeeds();
    assert_eq!(said.sorted(), ["north profile job set", "south has its own"]);
}

#[test]
fn proxy_makes_a_credential_that_whoami_shows_and_servers_take() {
    let grid = Grid::of([Site::fork("north", 1)]);
    let (user, certificate) = (&grid.user, grid.user.proxy_file.to_str().unwrap());
    let delegate = grid.user_with(&grid.certify("To be replaced"));
    delegate.downbeat(&["proxy", "--cert", certificate, "--lifetime", "2h"]).exits(0);
    let shown = delegate.downbeat(&["whoami", "--json"]).json();
    assert_eq!((&shown["subject"], &shown["kind"]), (&json!(user.subject()), &json!("proxy")));
    assert!((3600..=7200).contains(&shown["seconds_left"].as_i64().unwrap()));
    user.job(&delegate.submit(json!({"command": "true"})).id).succeeds();
}

#[test]
fn both_servers_answer_a_plain_https_client() {
    let grid = Grid::of([Site::fork("north", 1)]);
    for server in [BROKER, "north"] {
        let user = grid.user.at(&grid[server]);
        let job = user.submit(json!({"command": "true"}));
        let (status, jobs) = get(&user, "/v1/jobs", true);
        assert_eq!((status, jobs.as_array().unwrap().len()), (200, 1));
        assert_eq!(jobs[0]["id"], job.id);
        let (status, api) = get(&user, "/v1/openapi.json", true);
        assert!(status == 200 && api["paths"]["/v1/jobs"]["get"].is_object());
        let (status, problem) = get(&user, "/v1/jobs", false);
        assert_eq!(status, 401);
        assert_says(&problem["detail"], "present a certificate");
    }
}

fn get(user: &User, path: &str, with_certificate: bool) -> (u16, Value) {
    let mut tls = SslConnector::builder(SslMethod::tls_client()).unwrap();
    tls.load_verify_locations(None, Some(&user.trust_directory)).unwrap();
    if with_certificate {
        tls.set_certificate_chain_file(&user.proxy_file).unwrap();
        tls.set_private_key_file(&user.proxy_file, SslFiletype::PEM).unwrap();
    }
    let tcp = TcpStream::connect((user.url.host.as_str(), user.url.port)).unwrap();
    let mut stream = tls.build().connect(&user.url.host, tcp).unwrap();
    write!(stream, "GET {path} HTTP/1.0\r\n\r\n").unwrap();
    let mut answer = String::new();
    stream.read_to_string(&mut answer).unwrap();
    let (head, body) = answer.split_once("\r\n\r\n").unwrap();
    (head.split(' ').nth(1).unwrap().parse().unwrap(), serde_json::from_str(body).unwrap())
}

#[test]
fn every_visible_command_is_in_the_manual() {
    let (grid, manual) = (Grid::empty(), include_str!("../../docs/commands.md"));
    let mut commands = vec![vec![]];
    while let Some(command) = commands.pop() {
        let help =
            grid.user.start(&[command.clone(), vec!["-h".to_owned()]].concat()).finish().text();
        let listed = help.split_once("Commands:\n").map_or("", |(_, rest)| rest);
        let entries = listed.lines().map_while(|line| line.strip_prefix("  "));
        let names = entries.filter_map(|entry| entry.split(' ').next());
        let names: Vec<_> = names.filter(|name| !matches!(*name, "" | "help")).collect();
        assert!(!(command.is_empty() && names.is_empty()), "{help}");
        for name in names {
            let below = [command.clone(), vec![name.into()]].concat();
            let spelt = below.join(" ");
            let is_shown = |end| manual.contains(&format!("`{spelt}{end}"));
            assert!(is_shown(' ') || is_shown('`'), "docs/commands.md lacks `{spelt}`");
            commands.push(below);
        }
    }
}

#[test]
fn software_selects_a_site_and_runs_its_recipe() {
    let offering = Site::fork("south", 1).with("software = {gromacs = 'export GMX=2025'}");
    let grid = Grid::of([Site::fork("north", 4), offering]);
    let run = |name| grid.user.downbeat(&["run", "--software", name, "--", "printenv", "GMX"]);
    assert_eq!(run("GROMACS").text(), "2025\n");
    run("gromacs,namd").is_refused("at south: it does not offer the software `namd`");
}

#[test]
fn a_container_is_run_by_the_sites_own_command() {
    let printing = Site::fork("south", 1).with("apptainer = ['printf', '<%s>', 'exec']");
    let grid = Grid::of([Site::fork("north", 4), printing]);
    let list = grid.user.downbeat(&["run", "--container", "/my images/a.sif", "--", "fit", "$x y"]);
    assert_eq!(list.text(), "<exec></my images/a.sif><fit><$x y>");
    let line = grid.user.submit(json!({"command": "fit > log", "container": "/a.sif"}));
    line.succeeds();
    assert_eq!(line.logs(), "<exec></a.sif></bin/sh><-c><fit > log>");
}

/// A shell, its libraries and a mark. It stays a directory, since a packed image needs FUSE.
const BUILD_IMAGE: &str = r#"
    for file in /bin/sh $(ldd /bin/sh | grep -o '/[^ ]*'); do install -D "$file" "image$file"; done
    echo inside > image/marker
    chmod -R a+rX image"#;

#[test]
#[ignore = "needs root, and Apptainer on the PATH"]
fn real_apptainer_runs_each_rank_inside_the_image() {
    let path = format!("PATH={}", std::env::var("PATH").unwrap());
    let apptainer = format!("apptainer = ['env', {path:?}, 'apptainer', 'exec']");
    let mut grid = Grid::multi_user([Site::fork("north", 2).with(&apptainer)]);
    let account = grid.account(&[]);
    grid.map(&[(&grid.user, &account)]);
    let build = Command::new("sh").args(["-ec", BUILD_IMAGE]).current_dir(&grid.directory).output();
    assert!(build.as_ref().unwrap().status.success(), "{build:?}");

    let (image, script) =
        (grid.directory.join("image"), "read -r it < /marker; echo $it $DOWNBEAT_RANK");
    let run = ["run", "-n", "2", "--container", image.to_str().unwrap(), "--", "sh", "-c", script];
    let output = grid.user.downbeat(&run).text();
    assert!(matches!(&*output, "inside 0\ninside 1\n" | "inside 1\ninside 0\n"), "{output}");
}
