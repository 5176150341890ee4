//! A site holds each step to what was signed, without seeing the others.

use downbeat_identity::{Excerpts, sign};
use downbeat_schemas::workflow::Pieces;
use downbeat_schemas::{Mandate, Outcome};
use serde_json::json;

use crate::harness::{BROKER, Grid, HandBroker, Site, assert_says, block_on, mandate};
use crate::refusals::placement;

fn chain(steps: usize, command: &str) -> Mandate {
    let step = |index: usize| {
        let after: Vec<_> = index.checked_sub(1).map(|it| format!("s{it}")).into_iter().collect();
        json!({"name": format!("s{index}"), "after": after, "command": command})
    };
    mandate(json!({"steps": (0..steps).map(step).collect::<Vec<_>>()}), &["north"])
}

#[test]
fn a_site_runs_each_signed_step_once_and_no_other() {
    let mut grid = Grid::of([Site::fork("north", 1)]);
    let (ran, credential) = (grid.trace(), grid.user.credential());
    let whole = sign(&chain(5, &ran.note("signed")), &credential).unwrap();
    let step = |index| Excerpts::of(&whole).step(index).unwrap();
    let refusal = block_on(async { grid.user.connect().await?.submit(&step(0)).await });
    assert_says(refusal.unwrap_err(), "one step of a workflow");

    grid.kill(BROKER);
    let mut broker = HandBroker::connect(&grid, "north");
    let (other, honest) = (sign(&chain(5, &ran.note("other")), &credential).unwrap(), step(0));
    let swapped = Pieces { sheets: vec![other.pieces().sheets[0]], ..honest.pieces() };
    assert_says(broker.run(placement(&swapped.envelope())), "not those that were signed");
    assert_says(broker.run(placement(&whole)), "has no subjob");
    for index in [0, 3, 4] {
        assert_eq!(broker.run(placement(&step(index))), Outcome::Succeeded);
    }
    assert_says(broker.run(placement(&step(3))), "has been started here before");
    assert_eq!(ran.lines(), ["signed"; 3]);
}

#[test]
fn a_placement_hardly_grows_with_its_workflow() {
    let credential = Grid::empty().certify("User");
    let [small, large] = [2, 5000].map(|steps| {
        let whole = sign(&chain(steps, "true"), &credential).unwrap();
        Excerpts::of(&whole).step(1).unwrap().as_str().len()
    });
    assert!(large < small + 600, "{small} and {large}");
}
