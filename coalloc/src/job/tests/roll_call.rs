use downbeat_schemas::link::Probe;

use super::*;

fn roll_call(membership: u32) -> Vec<(String, Order)> {
    [0, 1].map(|it| to(it, Instruction::Probe(Probe { membership, targets: vec![] }))).into()
}

/// The first part checked in a second before the other.
fn called() -> Scene {
    let mut scene = Scene::placed(2, 0);
    scene.check_in(0);
    scene.wait(1000);
    assert_eq!(scene.check_in(1), roll_call(1));
    scene
}

#[test]
fn fresh_check_ins_and_a_lone_part_are_not_asked_again() {
    let mut scene = Scene::placed(2, 0);
    scene.check_in(0);
    scene.wait(100);
    assert_eq!(grants(scene.check_in(1)).len(), 2);

    let mut scene = Scene::described(1, |job| job.hold_barrier = true);
    scene.place(false);
    scene.check_in(0);
    scene.wait(1000);
    assert_eq!(grants(scene.control(Control::ReleaseBarrier)).len(), 1);
}

#[test]
fn an_old_check_in_is_confirmed_before_the_grant() {
    let mut scene = called();
    assert_eq!(scene.answer_roll_call(1), []);
    assert_eq!(grants(scene.answer_roll_call(0)).len(), 2);
}

#[test]
fn a_check_in_that_was_long_on_its_way_is_old_too() {
    let mut scene = Scene::placed(2, 0);
    let [first, second] = [0, 1].map(|part| scene.heard(part, checked_in(part)));
    scene.wait(1000);
    scene.on(Event::Reported(first));
    assert_eq!(scene.on(Event::Reported(second)), roll_call(1));
}

#[test]
fn slow_parts_are_asked_again_but_start_in_the_end() {
    let mut scene = called();
    let mut round = || {
        scene.answer_roll_call(1);
        scene.wait(1000);
        scene.answer_roll_call(0)
    };
    (0..3).for_each(|_| assert_eq!(round(), roll_call(1)));
    assert_eq!(grants(round()).len(), 2);
}

#[test]
fn a_part_that_is_gone_is_placed_again_at_no_cost() {
    let mut scene = called();
    scene.answer_roll_call(1);
    scene.wait(20_000);
    scene.report(0, Report::CheckedOut);
    let said = scene.end(0, Outcome::NodeFailure { detail: "it is down".into() }, false);
    assert_eq!((grants(said), scene.job.wants_placing(), scene.job.attempt()), (vec![], true, 1));
}

#[test]
fn a_roll_call_that_was_lost_with_its_link_is_not_waited_for() {
    let mut scene = called();
    scene.answer_roll_call(1);
    scene.on(Event::LinkDown(site(0)));
    scene.on(Event::LinkUp(site(0)));
    assert_eq!(grants(scene.check_in(0)).len(), 2);
}
