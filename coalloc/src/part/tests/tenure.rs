use downbeat_schemas::link::Window;

use super::*;

const WINDOW: Window = Window { start: Moment::from_secs(600), end: Moment::from_secs(900) };

fn asking() -> Scene {
    let (now, part) = (Moment::EPOCH, Part::reservation(WINDOW, Moment::EPOCH));
    let mut scene = Scene { part, nodes: 0, now, written: 0 };
    assert_eq!(calls(scene.on(Event::Turn)), [Call::Submit]);
    scene
}

#[test]
fn a_reservation_is_deleted_when_its_lease_or_its_window_ends() {
    for (commits, end, outcome) in
        [(false, 120, Outcome::HoldLapsed), (true, 900, Outcome::Succeeded)]
    {
        let mut scene = asking();
        let said = reports(scene.answer(Answer::Submitted(Ok(id()))));
        assert_eq!(said, [Report::Reserved { batch_id: Some("812".into()) }]);
        scene.on(if commits { Event::Commit } else { Event::Tick });
        scene.restart();
        assert_eq!(calls(scene.tick()), [Call::Act(id(), BatchAction::Cancel)]);
        scene.answer(Answer::Acted(BatchAction::Cancel, Ok(())));
        assert_eq!((scene.now.secs(), scene.outcome()), (end, Some(outcome)));
    }
}

#[test]
fn a_busy_site_passes_on_its_counter_offer() {
    let mut scene = asking();
    scene.answer(Answer::Busy(Some(WINDOW.end)));
    assert_eq!(scene.outcome(), Some(Outcome::Busy { earliest: Some(WINDOW.end) }));
}

#[test]
fn a_reservation_that_was_made_though_denied_is_not_made_twice() {
    let mut scene = asking();
    scene.answer(Answer::Submitted(Err(BatchError::Retry("cannot connect to server".into()))));
    assert_eq!(calls(scene.tick()), [Call::Find]);
    let said = reports(scene.answer(Answer::Found(Ok(Some(id())))));
    assert_eq!(said, [Report::Reserved { batch_id: Some("812".into()) }]);
}

#[test]
fn a_reservation_that_turns_up_after_the_search_for_it_is_deleted() {
    let mut scene = asking();
    assert_eq!(calls(scene.restart()), [Call::Find]);
    scene.on(Event::Stop(Outcome::Stopped));
    assert_eq!(calls(scene.answer(Answer::Found(Ok(None)))), []);
    assert_eq!(scene.outcome(), Some(Outcome::Stopped));
    scene.restart();
    assert_eq!((calls(scene.tick()), scene.now.secs()), (vec![Call::Find], 60));
    let found = scene.answer(Answer::Found(Ok(Some(id()))));
    assert_eq!(calls(found), [Call::Act(id(), BatchAction::Cancel)]);
    assert_eq!(calls(scene.answer(Answer::Acted(BatchAction::Cancel, Ok(())))), [Call::Clean]);
}
