//! Whose files are whose.

use downbeat_api::ApiError;
use downbeat_identity::{Excerpts, sign, sign_receipt};
use downbeat_schemas::files::{Passed, Receipt, Tree};
use serde_json::json;

use super::one_site;
use crate::harness::{BROKER, Grid, HandBroker, Site, assert_says, block_on, mandate};
use crate::refusals::placement;

#[test]
fn knowing_a_digest_opens_no_other_users_file() {
    let grid = one_site();
    grid.user.sh("echo secret > data").exits(0);
    let job =
        grid.user.submit(json!({"command": "cp data out", "inputs": "data", "outputs": "out"}));
    job.succeeds();
    let owner = block_on(grid.user.connect()).unwrap();
    let signed = block_on(owner.envelope(&job.id)).unwrap().unverified_mandate().unwrap();
    let (input, part) =
        (&signed.description.subjobs[0].inputs[0], &block_on(owner.results(&job.id)).unwrap()[0]);

    let other = grid.user_with(&grid.certify("Other"));
    other.try_submit(json!({"command": "cat data", "inputs": [input]})).is_refused("never sent");
    let (other, pieces) =
        (block_on(other.connect()).unwrap(), &input.tree.as_ref().unwrap().manifest);
    assert_eq!(&block_on(other.lacking(pieces)).unwrap(), pieces);
    assert!(block_on(owner.piece(&part.origin, part.tree.manifest[0])).is_ok());
    assert!(matches!(
        block_on(other.piece(&part.origin, part.tree.manifest[0])),
        Err(ApiError::NotFound(_))
    ));
}

#[test]
fn a_broker_cannot_swap_an_input() {
    let grid = one_site();
    let ran = grid.trace();
    grid.user.sh("echo honest > data").exits(0);
    let job = json!({"command": ran.note("ran"), "inputs": "data", "start_after": "+1h"});
    let job = grid.user.submit(job);
    let state = grid[BROKER].directory.join("state/files");
    grid.user.sh(&format!("echo forged > $(grep -rl honest {})", state.display())).exits(0);
    let now = grid.user.write(&json!({"command": ran.note("ran"), "inputs": "data"}));
    grid.user.downbeat(&["modify", &job.id, &now]).exits(0);
    job.fails(&["input `data`", "have been changed"]);
    ran.assert_empty();
}

#[test]
fn wait_writes_only_the_outputs_that_it_signed() {
    let grid = one_site();
    let signed = grid.user.write(&json!({"command": "true", "outputs": "*", "start_after": "+1h"}));
    let other = grid.user.write(&json!({"command": "echo > .planted", "outputs": ".planted"}));
    let script = format!(
        "downbeat submit --wait {signed} | {{ read id; downbeat modify $id {other}; cat; }}; \
         test ! -e .planted"
    );
    let finished = grid.user.sh(&script);
    finished.exits(0);
    assert_says(finished.stderr(), "`.planted`, which the job did not ask for");
}

#[test]
fn get_takes_only_outputs_that_a_trusted_site_has_signed_for() {
    let mut grid = one_site();
    let job = grid.user.submit(json!({"command": "echo made > out", "outputs": "out"}));
    job.succeeds();
    grid.revoke(&grid["north"].credential());
    job.command(&["get"]).is_refused("their site's signature cannot be checked");
    assert!(!grid.user.home.join("out").exists());
    job.command(&["get", "--unverified"]).exits(0);
    assert_eq!(grid.user.read("out"), "made\n");
}

#[test]
fn only_an_allowed_site_says_what_an_earlier_step_made() {
    let mut grid = one_site();
    grid.kill(BROKER);
    let steps = json!({"steps": [
        {"name": "make", "command": "true", "outputs": "data"},
        {"name": "use", "command": "true", "inputs": "data"},
    ]});
    let (job, mut broker) = (mandate(steps, &["north"]), HandBroker::connect(&grid, "north"));
    let consumer = Excerpts::of(&sign(&job, &grid.user.credential()).unwrap()).step(1).unwrap();
    let mut hand = |signer: &str, owner: &str, step: &str| {
        let receipt = Receipt {
            owner: owner.parse().unwrap(),
            job: job.job.clone(),
            step: Some(step.into()),
            site: "north".parse().unwrap(),
            placement: HandBroker::new_id(),
            tree: Tree { manifest: vec![], files: 0, bytes: 0 },
        };
        let signed = sign_receipt(&receipt, &grid[signer].credential()).unwrap();
        let (mut placement, url) = (placement(&consumer), grid["north"].url.to_string());
        placement.share.passed =
            vec![Passed { inputs: vec!["data".parse().unwrap()], signed, url }];
        broker.run(placement)
    };
    let owner = grid.user.subject();
    assert_says(hand(BROKER, &owner, "make"), "is no site of this job");
    assert_says(hand("north", &owner, "use"), "does not come from the step that was signed");
    assert_says(hand("north", "/CN=Other", "make"), "does not come from the step that was signed");
    assert_says(hand("north", &owner, "make"), "a manifest cannot be read");
    assert_says(broker.run(placement(&consumer)), "no earlier step made it");
}

#[test]
fn no_path_or_link_leads_outside() {
    let grid = one_site();
    let user = &grid.user;
    user.sh("mkdir private got project project/data; echo secret > private/key; ln -s ../../private project/data/out").exits(0);
    for field in [
        json!({"outputs": "../x"}),
        json!({"outputs": "/x"}),
        json!({"inputs": {"from": "private", "to": "../x"}}),
    ] {
        let job = json!({"command": "true", "subjobs": [field]});
        user.try_submit(job).is_refused("leads outside the job's directory");
    }
    user.save("project/job.yaml", "command: 'true'\ninputs: data");
    user.downbeat(&["submit", "project/job.yaml"]).is_refused("`out` is a link that leads outside");

    let command =
        format!("ln -s {}/private link; mkdir sub; echo new > sub/key", user.home.display());
    let job = user.submit(json!({"command": command, "outputs": ["link/key", "sub"]}));
    job.fails(&["output `link/key` is a link that leads outside"]);
    user.downbeat(&["cat", &job.id, "link/key"]).is_refused("no file");
    user.sh("ln -s ../private got/sub").exits(0);
    job.command(&["get", "--to", "got"]).is_refused("got/sub is a link");
    assert_eq!(user.read("private/key"), "secret\n");
}

#[test]
#[ignore = "needs root"]
fn as_root_an_accounts_own_worker_moves_its_files() {
    let mut grid = Grid::multi_user([Site::fork("north", 2)]);
    let (account, user) = (grid.account(&[]), grid.user_with(&grid.certify("One")));
    grid.map(&[(&user, &account)]);
    user.sh("head -c 20M /dev/urandom > data").exits(0);
    let command = "stat -c %U data; find ~/.downbeat ! -user $USER; mv data out";
    for server in [BROKER, "north"] {
        let job = user
            .at(&grid[server])
            .submit(json!({"command": command, "inputs": "data", "outputs": "out"}));
        job.succeeds();
        assert_eq!(job.logs(), format!("{account}\n"));
        job.command(&["get", "--to", server]).exits(0);
        user.sh(&format!("cmp data {server}/out")).exits(0);
    }
}
