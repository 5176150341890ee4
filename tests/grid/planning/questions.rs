//! Forecasts, dry runs, explanations and the schedule.

use downbeat_api::Follow;
use downbeat_schemas::{JobState, Moment, SubjobState, Update};
use serde_json::json;

use super::verdict;
use crate::harness::{Grid, Site, assert_says, block_on};

#[test]
fn a_dry_run_tells_the_site_or_the_refusal_and_stores_nothing() {
    let grid = Grid::of([Site::fork("north", 1), Site::fork("south", 2)]);
    let file = |count: u32| grid.user.write(&json!({"command": "true", "count": count}));
    for user in [grid.user.clone(), grid.user.at(&grid["south"])] {
        let told = user.downbeat(&["submit", "--dry-run", "--json", &file(2)]).json();
        assert_eq!(told["subjobs"][0]["site"], "south");
        let start: Moment = told["forecast"]["latest"].as_str().unwrap().parse().unwrap();
        assert!(start <= Moment::now(), "{told}");
        user.downbeat(&["submit", "--dry-run", &file(3)]).is_refused("at south: the job needs 3");
        assert_eq!(user.downbeat(&["status", "--json"]).json(), json!([]));
    }
    let text = grid.user.downbeat(&["submit", "--dry-run", &file(2)]).text();
    assert_says(text, "north ruled out the job needs 2 cores");
}

#[test]
fn a_waiting_job_has_a_forecast_an_explanation_and_a_place_in_the_plan() {
    let grid = Grid::of([Site::fork("north", 2), Site::fork("south", 1), Site::fork("west", 2)]);
    let blocker = grid.occupy(&grid.user, "north", 2);
    let job = grid.user.submit(json!({"command": "true", "count": 2, "sites": ["north", "south"]}));
    let forecast = job.status().forecast.unwrap();
    assert!(forecast.earliest < forecast.expected && forecast.expected < forecast.latest);
    assert!(forecast.expected > Moment::now());
    assert_says(job.command(&["status"]).text(), "90%");

    let told = job.command(&["explain", "--json"]).json();
    assert_says(&told["reason"], "waiting for free cores");
    assert_eq!((&told["subjobs"][0]["site"], &told["policy"]), (&json!("north"), &json!("plan")));
    assert_says(verdict(&told, "north"), "done in");
    assert_says(verdict(&told, "south"), "needs 2 cores");
    assert_says(verdict(&told, "west"), "the job does not allow it");

    let plan = grid.user.downbeat(&["plan", "--json"]).json();
    let slots = &plan["sites"][0]["slots"];
    assert_eq!([&slots[0]["stage"], &slots[1]["stage"]], ["running", "planned"]);
    assert_eq!((&slots[1]["job"], &plan["waiting"]), (&json!(job.id), &json!(1)));
    assert_says(grid.user.downbeat(&["plan"]).text(), &job.id);

    let other = grid.user_with(&grid.certify("Other"));
    for seen in [other.downbeat(&["plan"]).text(), other.downbeat(&["plan", "--json"]).text()] {
        assert!(
            seen.contains("north") && !seen.contains(&job.id) && !seen.contains("User"),
            "{seen}"
        );
    }
    assert_says(other.downbeat(&["plan"]).text(), "(another user)");
    other.downbeat(&["explain", &job.id]).is_refused("you have no job");
    blocker.open();
    assert_eq!(job.succeeds().forecast, None);
}

#[test]
fn a_new_follower_and_its_forecast_are_no_news_to_another() {
    let grid = Grid::of([Site::fork("north", 1)]);
    let _blocker = grid.occupy(&grid.user, "north", 1);
    let job = grid.user.submit(json!({"command": "true"}));
    let client = block_on(grid.user.connect()).unwrap();
    let state = |update| match update {
        Ok(Some(Update::Status(status))) => status.state,
        _ => panic!("there is no status"),
    };
    let how = Follow { wait: true, ..Follow::default() };
    let followers = [(); 2].map(|()| {
        let mut updates = block_on(client.follow(&job.id, &how)).unwrap();
        assert_eq!(state(block_on(updates.next())), JobState::Waiting);
        updates
    });
    job.command(&["cancel"]).text();
    for mut updates in followers {
        assert_eq!(state(block_on(updates.next())), JobState::Cancelled);
    }
}

#[test]
fn a_gatekeeper_answers_from_what_it_knows() {
    let grid = Grid::of([Site::fork("north", 1)]);
    let (user, _blocker) = (grid.user.at(&grid["north"]), grid.occupy_locally("north", 1));
    let job = user.submit(json!({"command": "true"}));
    assert_eq!(job.parts_reach([SubjobState::Queued]).state, JobState::Queued);
    assert_says(job.command(&["explain"]).text(), "was placed at north");
    let slots = &user.downbeat(&["plan", "--json"]).json()["sites"][0]["slots"];
    assert_eq!([&slots[0]["stage"], &slots[1]["stage"]], ["running", "queued"]);
    assert_says(user.downbeat(&["policy"]).text(), "its batch system decides");
    user.downbeat(&["policy", "fifo"]).is_refused("a gatekeeper has no policy");
}
