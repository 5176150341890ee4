use super::*;

/// North holds its two cores, and south has been told to press.
fn idling(budget: Span) -> Scene {
    let mut scene = Scene::described(2, |job| job.idle_budget = Some(budget));
    scene.place(false);
    scene.check_in(0);
    assert_eq!(scene.tick()[..], [to(1, Instruction::Press(true))]);
    scene
}

#[test]
fn a_spent_budget_frees_the_cores_and_doubles() {
    let mut scene = idling(Span::from_secs(60));
    assert_eq!(scene.tick(), [to(0, Instruction::Stop), to(1, Instruction::Press(false))]);
    assert_eq!((scene.now, scene.job.wants_placing()), (Moment::from_secs(30), false));
    scene.check_in(1);
    let again = scene.on(Event::Placed(at_once([Choice::new(site(0), 2, false)])));
    assert!(matches!(&again[..], [(_, Order::Place(share))] if share.hold >= Span::from_secs(60)));
    scene.tick();
    assert_eq!(scene.job.deadline(), Some(Moment::from_secs(90)));
}

#[test]
fn a_contended_job_gives_way() {
    let mut scene = idling(Span::from_hours(1));
    scene.report(0, Report::Contended);
    assert_eq!(scene.tick()[0], to(0, Instruction::Stop));
    assert_eq!(scene.verdict().1, "it gave way to an older job");
}

#[test]
fn a_press_outlives_its_link() {
    let mut scene = idling(Span::from_hours(1));
    scene.on(Event::LinkDown(site(1)));
    assert!(scene.on(Event::LinkUp(site(1))).contains(&to(1, Instruction::Press(true))));
}

#[test]
fn even_a_budget_of_nothing_leaves_no_deadline_due() {
    let mut scene = Scene::described(2, |job| job.idle_budget = Some(Span::ZERO));
    scene.place(false);
    scene.check_in(0);
    assert_eq!(scene.tick(), [to(0, Instruction::Stop)]);
    assert!(scene.now > Moment::EPOCH && scene.job.deadline() > Some(scene.now));
}

#[test]
fn news_of_a_link_changes_nothing_that_is_stored() {
    let mut scene = Scene::described(1, |_| {});
    let start = Some(Moment::from_secs(60));
    scene.on(Event::Placed(Plan { start, ..at_once([Choice::new(site(0), 2, false)]) }));
    scene.now = Moment::from_secs(61);
    assert_eq!(scene.on(Event::LinkUp(site(0))), []);
    assert!(matches!(scene.tick()[..], [(_, Order::Place(_))]));
}

#[test]
fn a_job_that_is_held_at_its_barrier_lets_go() {
    let mut scene = Scene::described(1, |job| job.hold_barrier = true);
    scene.place(false);
    scene.check_in(0);
    assert_eq!(scene.control(Control::Hold), [to(0, Instruction::Stop)]);
    assert_eq!(scene.control(Control::ReleaseBarrier), []);
}
