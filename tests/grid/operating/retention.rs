//! Old records go, but none that guards against a second run.

use downbeat_schemas::{JobId, Moment, Span};
use serde_json::json;

use super::reload_with;
use crate::harness::{BROKER, Grid, Site, assert_says, block_on, eventually};

#[test]
fn a_record_goes_only_once_it_is_old_and_its_signature_has_expired() {
    let short =
        "retention = '1s'\nfiles = { cache.keep = '1s', results.keep = '1s', scratch.keep = '1s' }";
    let mut grid = Grid::of([Site::fork("north", 1).with(short)]);
    reload_with(&grid, BROKER, "retention = '1s'");
    grid.restart(BROKER);
    let lasting = grid.user.submit(json!({"command": "echo kept"}));
    lasting.succeeds();

    let client = block_on(grid.user.connect()).unwrap();
    let signed =
        block_on(async { grid.user.connect().await?.envelope(&lasting.id).await }).unwrap();
    let mut mandate = signed.unverified_mandate().unwrap();
    mandate.job = JobId::from_random(downbeat_identity::random());
    mandate.description.name = Some("brief".into());
    mandate.expires = Moment::now() + Span::from_secs(20);
    let envelope = downbeat_identity::sign(&mandate, &grid.user.credential()).unwrap();
    block_on(client.submit(&envelope)).unwrap();

    eventually("the site forgets it", || grid["north"].log().contains("forgot old parts"));
    assert!(Moment::now() > mandate.expires);
    eventually("the broker forgets it", || grid[BROKER].log().contains("forgot old jobs"));
    grid.user.downbeat(&["status", mandate.job.as_str()]).is_refused("you have no job");
    assert!(block_on(client.submit(&envelope)).unwrap_err().is_refusal());
    assert_eq!(lasting.logs(), "kept\n");
    assert_eq!(grid["north"].log().matches("forgot old parts parts=1").count(), 1);
    assert_says(grid.user.downbeat(&["usage", "--json"]).text().replace(' ', ""), "\"attempts\":2");
}

#[test]
fn a_record_stays_for_as_long_as_its_outputs() {
    let mut grid = Grid::of([Site::fork("north", 2)]);
    grid.reconfigure(BROKER, |old| format!("retention = '1s'\n{old}"));
    let client = block_on(grid.user.connect()).unwrap();
    let jobs = [json!({"command": "echo > out", "outputs": "out"}), json!({"command": "true"})];
    let expires = Moment::now() + Span::from_secs(20);
    let [with_outputs, without] = jobs.map(|job| {
        let mandate =
            downbeat_schemas::Mandate { expires, ..crate::harness::mandate(job, &["north"]) };
        block_on(
            client.submit(&downbeat_identity::sign(&mandate, &grid.user.credential()).unwrap()),
        )
        .unwrap();
        grid.user.job(mandate.job.as_str())
    });
    eventually("one is forgotten", || grid[BROKER].log().contains("forgot old jobs"));
    without.command(&["status"]).is_refused("you have no job");
    assert_says(with_outputs.command(&["get"]).text(), "fetched out");
}
