use downbeat_schemas::link::{Purpose, Share};
use downbeat_schemas::{PlacementId, Ticket};

use super::*;
use crate::contention::Contention;

fn ready(nodes: u32) -> Scene {
    let mut scene = Scene::queued(nodes);
    (0..nodes).for_each(|node| drop(scene.check_in(node)));
    scene
}

fn aged(age: u8) -> (PlacementId, Share) {
    let share = Share {
        passed: vec![],
        allocation: None,
        subjob: "main".parse().unwrap(),
        attempt: 1,
        count: 2,
        age: Moment::from_secs(age.into()),
        hold: Span::from_hours(1),
        purpose: Purpose::Run,
    };
    (PlacementId { ticket: Ticket::from_random([age; 16]), serial: 1 }, share)
}

#[test]
fn only_jobs_younger_than_the_one_that_presses_are_contended_or_barred() {
    let (mut site, [old, pressing, young]) = (Contention::default(), [1, 2, 3].map(aged));
    [&old, &young].iter().for_each(|(id, share)| site.track(id, share, &ready(1).part, true));
    assert_eq!(site.contended(), []);
    site.press(&pressing.0, &pressing.1, true);
    assert_eq!((site.bars(&old.0, &old.1), site.bars(&young.0, &young.1)), (false, true));
    assert_eq!(site.contended(), [young.0]);
    site.track(&pressing.0, &pressing.1, &ready(1).part, true);
    assert_eq!(site.contended(), []);
}

#[test]
fn a_part_is_contended_once_for_each_check_in() {
    let mut scene = ready(1);
    assert_eq!(reports(scene.on(Event::Contended)), [Report::Contended]);
    assert_eq!(scene.on(Event::Contended), []);
    scene.on(Event::Disconnected(0));
    scene.on(Event::Connected(0));
    assert_eq!(reports(scene.on(Event::Contended)), [Report::Contended]);
}

#[test]
fn a_replaced_connection_checks_in_anew() {
    let said = reports(ready(1).on(Event::Connected(0)));
    assert!(matches!(said[..], [Report::CheckedOut, Report::CheckedIn { .. }]));
}

#[test]
fn probes_and_fences_wait_for_every_node() {
    let mut scene = ready(2);
    assert_eq!(told(scene.on(Event::Probe(Probe { membership: 3, targets: vec![] }))).len(), 2);
    let probed = Entry::Probed { membership: 3, failure: None };
    assert_eq!(reports(scene.write(0, probed.clone())), []);
    assert_eq!(reports(scene.write(1, probed)), [Report::Probed { membership: 3, failure: None }]);
    scene.on(Event::Start(grant()));
    let fence = Fence { round: 1, puts: vec![] };
    assert_eq!(reports(scene.write(1, Entry::Fence(fence.clone()))), []);
    assert_eq!(reports(scene.write(0, Entry::Fence(fence.clone()))), [Report::Fence(fence)]);
}

#[test]
fn a_node_that_left_while_its_gatekeeper_was_down_is_found_out() {
    let mut scene = Scene::running(2);
    assert_eq!(calls(scene.on(Event::Polled(BatchState::Running))), []);
    scene.restart();
    scene.on(Event::Connected(0));
    assert_eq!(calls(scene.on(Event::Polled(BatchState::Running))), [Call::Collect]);
    assert!(told(scene.end(1, Outcome::HoldLapsed, false)).contains(&(0, ToAgent::Stop)));
    assert_eq!(calls(scene.answer(Answer::Collected { more: false, log: String::new() })), []);
}
