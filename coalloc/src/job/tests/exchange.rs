use super::*;

/// Both parts have been asked to probe.
fn probing() -> Scene {
    let mut scene = Scene::described(2, |job| job.mpi = true);
    scene.place(false);
    scene.check_in(0);
    let asked = scene.check_in(1);
    assert!(
        asked.len() == 2
            && asked.iter().all(|it| matches!(it.1, Order::Other(Instruction::Probe(_))))
    );
    scene
}

fn probed(membership: u32) -> Report {
    Report::Probed { membership, failure: None }
}

fn running() -> Scene {
    let mut scene = probing();
    (0..2).for_each(|part| drop(scene.report(part, probed(1))));
    scene
}

fn fence(keys: &[&str]) -> Fence {
    Fence { round: 1, puts: keys.iter().map(|key| (key.to_string(), "v".into())).collect() }
}

#[test]
fn the_grant_waits_for_every_probe_of_this_membership() {
    let mut scene = probing();
    assert_eq!((scene.report(0, probed(1)), scene.report(1, probed(0))), (vec![], vec![]));
    assert_eq!(grants(scene.report(1, probed(1))).len(), 2);
}

#[test]
fn a_blocked_path_is_an_error() {
    let mut scene = probing();
    scene.report(0, Report::Probed { membership: 1, failure: Some("no route to south".into()) });
    scene.report(1, probed(1));
    assert!(scene.verdict().1.starts_with("at north: no route to south"));
}

#[test]
fn a_peer_that_has_died_is_not_taken_for_a_blocked_path() {
    let mut scene = probing();
    let refused = Report::Probed { membership: 1, failure: Some("connection refused".into()) };
    assert_eq!(scene.report(0, refused), []);
    assert_eq!(scene.job.state(), JobState::Queued);
    let outcome = Outcome::NodeFailure { detail: "it is down".into() };
    scene.report(1, Report::Ended(Ending { outcome, ran: false }));
    assert!(scene.job.wants_placing());
}

#[test]
fn a_fence_is_passed_by_all_and_repeated_on_a_new_link() {
    let mut scene = running();
    assert_eq!(scene.report(1, Report::Fence(fence(&["b"]))), []);
    let passed = [0, 1].map(|it| to(it, Instruction::Fence(fence(&["a", "b"]))));
    assert_eq!(scene.report(0, Report::Fence(fence(&["a"]))), passed);
    scene.restart();
    assert!(scene.on(Event::LinkUp(site(1))).contains(&passed[1]));
}

#[test]
fn a_part_that_ends_before_a_fence_stops_those_that_wait_at_it() {
    let mut scene = running();
    scene.report(0, Report::Fence(fence(&[])));
    assert_eq!(scene.end(1, Outcome::Succeeded, true), [to(0, Instruction::Stop)]);
}
