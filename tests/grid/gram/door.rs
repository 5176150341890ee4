//! What needs no Globus software.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use downbeat_identity::{Credential, CredentialKind, ProxyRequest};
use downbeat_schemas::JobState;
use downbeat_schemas::gram::State::{
    Active, Done, Failed, StageIn, StageOut, Suspended, Unsubmitted,
};
use openssl::x509::X509;

use super::client::{Client, number};
use super::listener::{Heard, Listener, SCRIPT};
use crate::harness::{Grid, Job, Site, User, assert_says, eventually};

const UNKNOWN: (u8, u8) = (0, 156);

fn north() -> (Grid, Client, Listener) {
    let grid = Grid::of([Site::fork("north", 4)]);
    let (client, listener) = client_of(&grid, &grid.user);
    (grid, client, listener)
}

fn client_of(grid: &Grid, user: &User) -> (Client, Listener) {
    (Client(user.at(&grid["north"])), Listener::of(&user.credential()))
}

fn shell(script: &str) -> String {
    format!("&(executable=/bin/sh)(arguments=-c \"{}\")", script.replace('"', "\"\""))
}

fn job_at(client: &Client, contact: &str) -> Job {
    client.0.job(contact.split('/').nth(4).unwrap())
}

fn put(path: &str, text: &str) -> Heard {
    Heard::Put(path.into(), text.into())
}

fn proxy_at(file: &Path) -> Credential {
    Credential::load(file, file).unwrap()
}

#[test]
fn output_arrives_while_the_job_runs_and_its_proxy_goes_with_it() {
    let (grid, client, listener) = north();
    let (gate, proxy) = (grid.gate(), grid.trace());
    let (wait, note) = (gate.wait(), proxy.note("$X509_USER_PROXY"));
    let script = format!("{note}; {wait}; echo one; {wait}; echo two >&2; exit 3");
    let streams = format!("(stdout='{0}/dev/stdout')(stderr='{0}/dev/stderr')", listener.url);
    let contact = client.start(&(shell(&script) + &streams), &listener);
    listener.hears(Active, 0);
    gate.admit(1);
    assert_eq!(listener.next(), put("/dev/stdout", "one\n"));

    let file = PathBuf::from(&proxy.lines()[0]);
    let modes = [&file, file.parent().unwrap()].map(|it| it.metadata().unwrap().mode() & 0o777);
    assert_eq!(modes, [0o600, 0o700]);
    let first = proxy_at(&file);
    assert_eq!(
        (first.kind(), first.subject()),
        (CredentialKind::LimitedProxy, &Grid::subject("User"))
    );
    assert_eq!(client.renew(&contact, 2), (Active as u8, 0));
    assert!(proxy_at(&file).chain()[0].not_after() > first.chain()[0].not_after());
    eventually("it is counted", || client.ask(&contact, "signal 8 4 0").1 == 0);
    assert_eq!(client.ask(&contact, "signal 8 5 0").1, 129);

    gate.admit(1);
    assert_eq!(listener.rest(), [put("/dev/stderr", "two\n"), Heard::State(Done as u8, 0)]);
    grid.becomes_idle();
    eventually("it is forgotten", || client.ask(&contact, "status") == UNKNOWN);
    let job = job_at(&client, &contact).reaches(JobState::Failed);
    assert_eq!((job.exit_code, job.attester), (Some(3), Some(Grid::subject("north"))));
}

#[test]
fn files_are_staged_in_and_out_of_a_scratch_directory() {
    let (grid, client, listener) = north();
    let (url, base) = (&listener.url, grid.user.home.join("scratch"));
    fs::create_dir(&base).unwrap();
    let rsl = format!(
        "&(executable='{url}/run')(arguments='a  $b')(scratch_dir={base:?})\
         (directory=$(SCRATCH_DIRECTORY))(stdout=log)(file_stage_in=('{url}/a b' in))\
         (file_stage_out=(in '{url}/back')(log '{url}/log'))"
    );
    client.start(&rsl, &listener);
    let state = |state| Heard::State(state as u8, 0);
    let (run, input) = (Heard::Get("/run".into()), Heard::Get("/a%20b".into()));
    let (back, log) = (put("/back", SCRIPT), put("/log", "staged a  $b\n"));
    assert_eq!(
        listener.rest(),
        [state(StageIn), run, input, state(Active), state(StageOut), back, log, state(Done)]
    );
    assert_eq!(fs::read_dir(base).unwrap().count(), 0);
    grid.becomes_idle();
}

#[test]
fn a_file_that_cannot_be_delivered_is_not_cleaned_up() {
    let (grid, client, listener) = north();
    let (stranger, base) = (Listener::of(&grid.certify("Stranger")), grid.user.home.join("base"));
    fs::create_dir(&base).unwrap();
    let (work, url) = (shell("echo costly > result"), &stranger.url);
    let rsl = format!(
        "{work}(scratch_dir={base:?})(directory=$(SCRATCH_DIRECTORY))(file_stage_out=(result '{url}/x'))"
    );
    client.start(&rsl, &listener);
    assert!(matches!(listener.rest().pop(), Some(Heard::State(state, _)) if state == Failed as u8));
    let scratch = fs::read_dir(base).unwrap().next().unwrap().unwrap().path();
    assert_eq!(fs::read_to_string(scratch.join("result")).unwrap(), "costly\n");
}

#[test]
fn output_that_cannot_be_delivered_stays_at_the_site() {
    let (grid, client, listener) = north();
    let stranger = Listener::of(&grid.certify("Stranger"));
    let rsl = format!(
        "{}(stdout=$(GLOBUS_CACHED_STDOUT))(file_stage_out=($(GLOBUS_CACHED_STDOUT) '{}/x'))",
        shell("echo costly"),
        stranger.url
    );
    client.start(&rsl, &listener);
    assert!(matches!(listener.rest().pop(), Some(Heard::State(state, _)) if state == Failed as u8));
    let locker = format!("cd {}; find . -path '*.gram/*'", grid["north"].directory.display());
    eventually("its proxy is gone", || !grid.user.sh(&locker).text().contains("proxy"));
    assert_eq!(grid.user.sh(&format!("{locker} | xargs -r cat")).text(), "costly\n");
}

#[test]
fn contacts_callbacks_commits_and_proxies_survive_restarts() {
    let (mut grid, client, listener) = north();
    let (gate, ran) = (grid.gate(), grid.trace());
    let script =
        format!("{}; {}; test -s $X509_USER_PROXY && echo kept", ran.note("ran"), gate.wait());
    let rsl = format!("{}(two_phase=600)(stdout='{}/dev/stdout')", shell(&script), listener.url);
    let receipt = client.submit(&rsl, &listener);
    let contact = receipt.get("job-manager-url").unwrap();
    assert_eq!(number(&receipt, "status"), 110);

    grid.restart("north");
    assert_eq!(client.ask(contact, "signal 10 commit"), (Unsubmitted as u8, 133));
    ran.assert_empty();
    assert_eq!(client.ask(contact, "signal 5 commit").1, 0);
    listener.hears(Active, 0);
    let second = Listener::of(&grid.user.credential());
    assert_eq!(client.ask(contact, &format!("register 8 {}", second.url)), (Active as u8, 0));

    grid.kill("north");
    gate.open();
    grid.start("north");
    assert!(
        listener.rest().ends_with(&[put("/dev/stdout", "kept\n"), Heard::State(Done as u8, 0)])
    );
    second.hears(Done, 0);

    grid.restart("north");
    assert_eq!(client.ask(contact, "signal 10 commit"), (Done as u8, 0));
    eventually("it is forgotten", || client.ask(contact, "status") == UNKNOWN);
    assert_eq!(ran.lines(), ["ran"]);
    grid.becomes_idle();
}

#[test]
fn a_job_that_is_not_committed_in_time_does_nothing() {
    let (grid, client, listener) = north();
    let (ran, file) = (grid.trace(), &grid.user.proxy_file);
    let rsl = format!("{}(two_phase=1)(file_clean_up={file:?})", shell(&ran.note("ran")));
    client.start(&rsl, &listener);
    listener.hears(Failed, 111);
    grid.becomes_idle();
    ran.assert_empty();
    assert!(file.exists());
}

#[test]
fn signals_suspend_resume_and_cancel() {
    let (grid, client, listener) = north();
    let gate = grid.gate();
    let contact = client.start(&shell(&gate.wait()), &listener);
    listener.hears(Active, 0);
    for (signal, state) in [("signal 2", Suspended), ("signal 3", Active)] {
        assert_eq!(client.ask(&contact, signal).1, 0);
        listener.hears(state, 0);
    }
    for (line, code) in [("signal 4 1", 108), ("unregister https://127.0.0.1:1", 78), ("jump", 92)]
    {
        assert_eq!(client.ask(&contact, line), (Active as u8, code), "{line}");
    }
    assert_eq!(client.ask(&contact, "signal 9"), (Active as u8, 0));
    listener.hears(Failed, 130);
    client.ask(&contact, &format!("register 255 {}", listener.url));
    assert_eq!(client.ask(&contact, "cancel"), (Failed as u8, 0));
    listener.hears(Failed, 8);
    job_at(&client, &contact).reaches(JobState::Cancelled);
}

#[test]
fn nothing_is_sent_to_or_taken_from_a_server_that_is_not_the_owners() {
    let (grid, client, listener) = north();
    let (stranger, gate) = (Listener::of(&grid.certify("Stranger")), grid.gate());
    let printing = format!("{}(stdout='{}/dev/stdout')", shell("echo secret"), stranger.url);
    let fetching = format!("&(executable='{}/run')", stranger.url);
    for (rsl, code) in [(&printing, 73), (&fetching, 43)] {
        client.start(rsl, &listener);
        assert_eq!(listener.rest().pop(), Some(Heard::State(Failed as u8, code)));
    }
    client.start(&shell("true"), &stranger);
    // Two tries at the output, one at the program, and two callbacks.
    assert_eq!([(); 5].map(|()| stranger.next()), [const { Heard::Nothing }; 5]);

    let rsl = format!(
        "{}(stdout='{}/dev/stdout')",
        shell(&format!("{}; echo hi", gate.wait())),
        stranger.url
    );
    let contact = client.start(&rsl, &listener);
    let update = format!("signal 7 &(stdout='{}/dev/stdout')", listener.url);
    assert_eq!(client.ask(&contact, &update).1, 0);
    gate.open();
    assert!(listener.rest().contains(&put("/dev/stdout", "hi\n")));
}

#[test]
fn only_a_known_user_with_a_full_proxy_gets_in_and_only_where_gram_is_on() {
    let grid = Grid::of([Site::fork("north", 1), Site::fork("south", 1).with("gram = false")]);
    let (client, listener) = client_of(&grid, &grid.user);
    for (service, status) in [
        ("jobmanager", "200"),
        ("jobmanager-fork", "200"),
        ("jobmanager-pbs", "404"),
        ("jobmanager@nobody", "403"),
    ] {
        assert_eq!(client.ping(service).unwrap(), status, "{service}");
    }
    assert_eq!(Client(grid.user.at(&grid["south"])).ping("jobmanager"), None);

    let (request, der) = ProxyRequest::new().unwrap();
    let limited = X509::from_der(&client.certify(&der, 1)).unwrap();
    let limited = request.complete([&[limited], grid.user.credential().chain()].concat()).unwrap();
    for (credential, words) in [
        (limited, "limited proxy"),
        (grid.certify("Stranger"), "not its owner"),
        (Grid::empty().certify("User"), "Authority"),
    ] {
        let (client, _) = client_of(&grid, &grid.user_with(&credential));
        assert_eq!(client.ping("jobmanager").unwrap(), "403");
        let receipt = client.submit("&(executable=/bin/true)", &listener);
        assert_eq!(number(&receipt, "status"), 7);
        assert_says(receipt, words);
    }
}

#[test]
fn each_fault_has_its_code_and_leaves_nothing_behind() {
    let (grid, client, listener) = north();
    for (rsl, code) in [
        ("&(executable=/bin/true", 48),
        ("&(+(&(executable=/bin/true))(&(executable=/bin/true)))", 48),
        ("&(count=1)", 81),
        ("&(executable=$(SCRATCH_DIRECTORY))", 39),
        ("&(executable=/bin/true)(count=x)", 14),
        ("&(executable=/bin/true)(gass_cache=/tmp)", 1),
        ("&(executable=/bin/true)(stdin=gsiftp://127.0.0.1/in)", 1),
        ("&(executable=/bin/true)(stderr=/nonesuch/log)", 74),
        ("&(executable=/bin/true)(dry_run=yes)", 41),
        ("&(executable=/bin/true)(dry_run=yes)(queue=nonesuch)", 37),
    ] {
        assert_eq!(number(&client.submit(rsl, &listener), "status"), code, "{rsl}");
    }
    for (rsl, code) in [
        ("&(executable=/nonesuch)", 5),
        ("&(executable=/etc/passwd)", 72),
        ("&(executable=/bin/true)(directory=/nonesuch)", 4),
        ("&(executable=/bin/true)(stdin=/nonesuch)", 11),
        ("&(executable=/bin/true)(queue=nonesuch)", 37),
        ("&(executable=/bin/true)(count=5)", 17),
    ] {
        client.start(rsl, &listener);
        assert_eq!(listener.next(), Heard::State(Failed as u8, code), "{rsl}");
    }
    grid.becomes_idle();
}

#[test]
#[ignore = "needs root"]
fn as_root_a_gram_job_and_its_proxy_are_their_accounts_alone() {
    let mut grid = Grid::multi_user([Site::fork("north", 2).with("gram = true")]);
    let accounts = [grid.account(&[]), grid.account(&[])];
    let users = ["One", "Two"].map(|name| grid.user_with(&grid.certify(name)));
    grid.map(&[(&users[0], &accounts[0]), (&users[1], &accounts[1])]);
    let [(one, listener), (two, others)] = users.each_ref().map(|user| client_of(&grid, user));
    let (gate, seen) = (grid.gate(), grid.trace());
    let note = seen.note("$(id -un) $(stat -c '%U %a %n' $X509_USER_PROXY)");
    let contact = one.start(&shell(&format!("{note}; {}", gate.wait())), &listener);
    seen.reaches(1);
    let line = seen.lines().remove(0);
    let file = line.strip_prefix(&format!("{0} {0} 600 ", accounts[0])).unwrap();

    assert_eq!(two.ask(&contact, "cancel"), UNKNOWN);
    two.start(&format!("&(executable=/bin/cat)(stdin='{file}')"), &others);
    others.hears(Failed, 11);
    gate.open();
    assert_eq!(listener.rest().pop(), Some(Heard::State(Done as u8, 0)));
    eventually("the proxy is gone", || !Path::new(file).exists());
}
