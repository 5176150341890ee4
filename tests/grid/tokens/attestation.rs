//! Jobs that a server signs for its users.

use downbeat_identity::sign;
use downbeat_schemas::{Attestation, JobState, Mandate, Moment};
use serde_json::json;

use super::provider::Provider;
use super::{Calls, bearer, believing_the_broker, done, grid_with, refused};
use crate::harness::{BROKER, Grid, Site, assert_says, block_on, eventually, mandate};

#[test]
fn a_job_outlives_its_token() {
    let provider = Provider::start();
    let grid = grid_with(&provider, &believing_the_broker());
    let blocker = grid.occupy(&grid.user, "north", 2);
    let file = "command: echo kept | tee result\noutputs: [result]";
    // However slow the machine is, one of these tokens lasts until it is shown.
    let submit = |seconds: i64| {
        let token = provider.token(json!({"exp": Moment::now().secs() + seconds}));
        let (status, job) = Calls::new(&grid.user, &token).post("/v1/jobs", file);
        (status == 200).then_some((token, job))
    };
    let (token, job) = [2, 8, 32].into_iter().find_map(submit).unwrap();
    let (id, lapsed) = (job["id"].as_str().unwrap(), Calls::new(&grid.user, &token));
    eventually("the token has expired", || lapsed.get("/v1/jobs").0 == 401);
    assert_eq!(grid.user.job(id).status().started, None);
    blocker.open();

    let later = bearer(&grid.user, &provider.token(json!({"scope": "compute.read"})));
    later.downbeat(&["wait", id]).exits(0);
    assert_eq!(later.downbeat(&["logs", id]).text(), "kept\n");
    later.downbeat(&["get", id, "--to", "fetched"]).exits(0);
    assert_eq!(later.read("fetched/result"), "kept\n");
    bearer(&grid.user, &token).downbeat(&["logs", id]).is_refused("run `downbeat login`");
}

#[test]
fn the_server_renews_its_signature_while_a_job_waits() {
    let (provider, site) = (Provider::start(), believing_the_broker());
    let mut grid = Grid::of([Site::new("north", &format!("adapter = 'fork'\ncores = 1\n{site}"))]);
    let table = provider.table().replace("[tokens]", "[tokens]\nattestation_life = '4s'");
    grid.add_tables(BROKER, &table);
    let blocker = grid.occupy(&grid.user, "north", 1);
    let (calls, path) =
        (Calls::new(&grid.user, &provider.token(json!({}))), "/v1/jobs?id=patient-job");
    done(calls.post(path, "command: 'true'"));
    let job = grid.user.job("patient-job");
    let first_end = job.status().signature_expires;
    eventually("the first signature has lapsed", || Moment::now() > first_end);
    blocker.open();
    assert!(job.succeeds().revision > 1);
    assert_eq!(done(calls.post(path, "command: 'true'"))["state"], "done");
}

#[test]
fn the_server_renews_its_word_for_a_group_only_while_the_user_shows_it() {
    let provider = Provider::start();
    let mut grid = Grid::of([Site::fork("north", 1)]);
    let table = provider.table().replace("[tokens]", "[tokens]\nattestation_life = '2s'");
    grid.add_tables(BROKER, &table);
    let member = Calls::new(&grid.user, &provider.token(json!({"wlcg.groups": ["/cms/higgs"]})));
    done(member.post("/v1/jobs?id=patient-job", "{command: 'true', start_after: +1h}"));
    // Like the token's expiry, this leaves the server with no proof.
    grid.restart(BROKER);
    let job = grid.user.job("patient-job");
    eventually("a renewal is refused", || grid[BROKER].log().contains("has not shown /cms/higgs"));
    let last = job.status().revision;
    let member = Calls::new(&grid.user, &provider.token(json!({"wlcg.groups": ["/cms/higgs"]})));
    done(member.get("/v1/caller"));
    eventually("it is renewed", || job.status().revision > last);
}

#[test]
fn a_site_takes_only_its_own_word_unless_it_lists_others() {
    let provider = Provider::start();
    let mut grid = grid_with(&provider, "");
    grid.add_tables("north", &provider.table());
    let [owner, other] = ["owner", "other"].map(|sub| provider.token(json!({"sub": sub})));
    let [owner, other] = [owner, other].map(|token| bearer(&grid.user, &token));
    let run = ["run", "--", "true"];
    let unheard = "its word is not taken here for that user";
    assert_says(owner.downbeat(&run).stderr(), unheard);
    let direct = owner.at(&grid["north"]).submit(json!({"command": "true"}));
    let status = grid.user.at(&grid["north"]).job(&direct.id).succeeds();
    assert_eq!(status.attester, Some(Grid::subject("north")));

    grid.add_tables("north", &believing_the_broker());
    owner.downbeat(&run).exits(0);
    assert_says(other.downbeat(&run).stderr(), unheard);
    assert_eq!(grid.user.submit(json!({"command": "true"})).succeeds().attester, None);
}

#[test]
fn a_user_cannot_attest_for_another_or_add_groups() {
    let grid = grid_with(&Provider::start(), &believing_the_broker());
    let forger = grid.user_with(&grid.certify("Forger"));
    for user in ["User", "Forger"] {
        let (user, groups) = (Grid::subject(user), vec!["/cms".into()]);
        let word = Attestation { user, groups, portal: None, request: Default::default() };
        let job = mandate(json!({"command": "true"}), &["north"]);
        let job = Mandate { attestation: Some(word.into()), ..job };
        let envelope = sign(&job, &forger.credential()).unwrap();
        let answer = block_on(async { forger.connect().await?.submit(&envelope).await });
        assert_says(answer.unwrap_err(), "its word is not taken here");
    }
}

#[test]
fn a_job_file_is_submitted_once_however_often_it_is_sent() {
    let provider = Provider::start();
    let grid = grid_with(&provider, &believing_the_broker());
    let calls = || Calls::new(&grid.user, &provider.token(json!({})));
    let file = "\u{feff}# as people write it\r\ncommand: echo hi\r\nstart_after: +1h\r\n";
    for (calls, path) in
        [(calls().with("idempotency-key", "run 7"), "/v1/jobs"), (calls(), "/v1/jobs?id=my-own-id")]
    {
        let [first, again] = [(); 2].map(|()| done(calls.post(path, file))["id"].clone());
        assert_eq!(first, again);
        refused(calls.post(path, "command: other"), 409, "another job with the id");
    }
    done(calls().post("/v1/dry-runs", file));
    assert_eq!(done(calls().get("/v1/jobs")).as_array().unwrap().len(), 2);
    refused(calls().post("/v1/jobs", "command: a\nwaltime: 1h"), 400, "line 2, column 1");
    refused(calls().post("/v1/jobs", "command: a\nsite: nowhere"), 400, "nowhere");
    refused(calls().post("/v1/jobs", "command: a\ninputs: [/etc/passwd]"), 400, "was not sent");
    let input = done(
        calls()
            .with("content-type", "application/octet-stream")
            .post("/v1/files?name=text", "json\n"),
    );
    let file = json!({"command": ["cat", "text"], "inputs": [input]});
    let job = done(calls().post("/v1/jobs", &file.to_string()));
    let job = grid.user.job(job["id"].as_str().unwrap());
    assert_eq!(job.succeeds().attester, Some(Grid::subject(BROKER)));
    assert_eq!(job.logs(), "json\n");
}

#[test]
fn the_command_line_needs_no_certificate() {
    let provider = Provider::start();
    let grid = grid_with(&provider, &believing_the_broker());
    let user = bearer(&grid.user, &provider.token(json!({})));
    assert_eq!(user.downbeat(&["whoami", "--json"]).json()["kind"], "token");
    let blocker = grid.occupy(&grid.user, "north", 2);
    let job = user.submit(json!({"command": "echo old"}));
    user.downbeat(&["modify", &job.id, &user.write(&json!({"command": "echo new"}))]).exits(0);
    assert_eq!(user.downbeat(&["renew", "--json"]).json()["revision"], 3);
    // To sign the server's copy unchecked would be to sign anything.
    grid.user.job(&job.id).command(&["renew"]).is_refused("the server signed job");
    blocker.open();
    job.command(&["wait"]).exits(0);
    assert_eq!(job.logs(), "new\n");

    // More than a connection may send before it has authenticated.
    user.save("data", vec![7; 1 << 20]);
    let job = user.submit(json!({"command": "wc -c < data", "inputs": ["data"]}));
    job.command(&["wait"]).exits(0);
    assert_eq!(job.logs(), "1048576\n");

    let step = |name, after: &[&str]| json!({"name": name, "after": after, "command": "true"});
    let workflow = user.submit(json!({"steps": [step("a", &[]), step("b", &["a"])]}));
    workflow.command(&["wait"]).exits(0);
    let tasks = ["run", "--array", "1-1", "--", "printenv", "DOWNBEAT_TASK"];
    assert_eq!(user.downbeat(&tasks).text(), "1\n");
}

#[test]
fn a_portal_acts_for_those_it_is_trusted_for_and_the_record_names_both() {
    let provider = Provider::start();
    let mut grid = grid_with(&provider, &believing_the_broker());
    let (portal, user) = (format!("/iss={}/sub=portal", provider.url), grid.user.subject());
    grid.add_tables(
        BROKER,
        &format!("[[tokens.portals]]\nsubject = '{portal}'\nusers = ['{user}']"),
    );
    let acting = |sub, user: &str| {
        Calls::new(&grid.user, &provider.token(json!({"sub": sub}))).with("downbeat-user", user)
    };
    let job = done(acting("portal", &user).post("/v1/jobs", "command: 'true'"));
    let status = grid.user.job(job["id"].as_str().unwrap()).reaches(JobState::Done);
    assert_eq!([status.owner, status.portal.unwrap()].map(|it| it.to_string()), [&*user, &*portal]);
    refused(acting("portal", "/O=Test/CN=Other").get("/v1/jobs"), 403, "may not act for");
    refused(acting("somebody", &user).get("/v1/jobs"), 403, "may not act for");

    grid["north"].ban(&portal);
    let job = done(acting("portal", &user).post("/v1/jobs", "command: 'true'"));
    grid.user.job(job["id"].as_str().unwrap()).fails(&["sub=portal is banned"]);
    grid[BROKER].ban(&portal);
    refused(acting("portal", &user).get("/v1/jobs"), 403, "is banned");
}

#[test]
fn an_admin_can_name_a_job_whose_id_starts_another() {
    let provider = Provider::start();
    let mut grid = Grid::of([Site::fork("north", 1)]);
    grid.add_tables(BROKER, &provider.table());
    let calls = Calls::new(&grid.user, &provider.token(json!({})));
    for id in ["sweep-job-1", "sweep-job-10"] {
        done(calls.post(&format!("/v1/jobs?id={id}"), "{command: 'true', start_after: +1h}"));
    }
    crate::operating::admin(&grid, BROKER, &["cancel", "sweep-job-1"]).exits(0);
    assert!(!grid.user.job("sweep-job-10").status().state.is_final());
}

#[test]
fn an_alias_may_be_spelt_as_in_a_grid_mapfile() {
    let provider = Provider::start();
    let mut grid = Grid::of([Site::fork("north", 1)]);
    let (owner, mail) = (grid.user.subject(), "one@example.org");
    grid.add_tables(BROKER, &provider.table().replace(&owner, &format!("{owner}/Email={mail}")));
    let caller = done(Calls::new(&grid.user, &provider.token(json!({}))).get("/v1/caller"));
    assert_eq!(caller["subject"], format!("{owner}/emailAddress={mail}"));
}
