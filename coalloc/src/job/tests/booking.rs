use downbeat_schemas::Reserve;
use downbeat_schemas::link::{Purpose, Window};

use super::*;

const RESERVED: Report = Report::Reserved { batch_id: None };
const QUEUE: Approach = Approach::Queue { wait: Span::ZERO };

/// The parts are placements 1 and 2, so the reservations count from 3.
fn booking(reserve: Reserve, south: Approach) -> (Scene, Vec<(String, Order)>) {
    let mut scene = Scene::described(2, |job| {
        (job.reserve, job.walltime) = (reserve, Some(Span::from_minutes(10)))
    });
    let choice = |(index, approach)| Choice { approach, ..Choice::new(site(index), 2, false) };
    let asked = scene.on(Event::Placed(at_once([(0, Approach::Book), (1, south)].map(choice))));
    (scene, asked)
}

fn booked(reserve: Reserve) -> Scene {
    let (mut scene, _) = booking(reserve, Approach::Book);
    scene.report_as(0, 3, RESERVED);
    scene.report_as(1, 4, RESERVED);
    scene
}

fn purposes(orders: Vec<(String, Order)>) -> Vec<(String, Purpose)> {
    let purpose = |(site, order)| match order {
        Order::Place(share) => Some((site, share.purpose)),
        Order::Other(_) => None,
    };
    orders.into_iter().filter_map(purpose).collect()
}

fn window(index: usize, start: i64) -> (String, Purpose) {
    let (start, end) = (Moment::from_secs(start), Moment::from_secs(start + 900));
    (SITES[index].into(), Purpose::Reserve(Window { start, end }))
}

#[test]
fn sites_are_asked_in_turn_and_committed_together() {
    let (mut scene, asked) = booking(Reserve::Always, Approach::Book);
    assert_eq!(purposes(asked), [window(0, 5)]);
    assert_eq!(purposes(scene.report_as(0, 3, RESERVED)), [window(1, 5)]);
    let orders = scene.report_as(1, 4, RESERVED);
    assert_eq!(orders[..2], [to(0, Instruction::Commit), to(1, Instruction::Commit)]);
    assert!(matches!(
        purposes(orders)[..],
        [(_, Purpose::RunWithin(_)), (_, Purpose::RunWithin(_))]
    ));
    assert_eq!(scene.job.state(), JobState::Reserved);
}

#[test]
fn a_counter_offer_moves_the_window_once_the_old_lease_is_gone() {
    let (mut scene, _) = booking(Reserve::Always, Approach::Book);
    scene.report_as(0, 3, RESERVED);
    let busy = Outcome::Busy { earliest: Some(Moment::from_secs(700)) };
    assert_eq!(scene.report_as(1, 4, ended(busy)), [to(0, Instruction::Stop)]);
    assert_eq!(purposes(scene.report_as(0, 3, ended(Outcome::Stopped))), [window(0, 700)]);
}

#[test]
fn a_refusal_unbooks_all_and_fails_only_a_job_that_must_book() {
    for (reserve, state) in
        [(Reserve::Always, JobState::Stopping), (Reserve::Auto, JobState::Queued)]
    {
        let (mut scene, _) = booking(reserve, Approach::Book);
        scene.report_as(0, 3, RESERVED);
        let orders = scene.report_as(1, 4, ended(Outcome::Refused { detail: "policy".into() }));
        assert_eq!((&orders[0], scene.job.state()), (&to(0, Instruction::Stop), state));
    }
}

#[test]
fn a_window_that_went_stale_while_it_was_booked_is_not_committed() {
    let (mut scene, _) = booking(Reserve::Always, Approach::Book);
    scene.report_as(0, 3, RESERVED);
    scene.now = Moment::from_secs(100);
    assert_eq!(scene.report_as(1, 4, RESERVED), [0, 1].map(|it| to(it, Instruction::Stop)));
}

#[test]
fn nothing_starts_too_late_to_finish_in_its_window() {
    let (mut ticked, mut overtaken) = (booked(Reserve::Always), booked(Reserve::Always));
    ticked.tick();
    assert_eq!((ticked.now, ticked.job.wants_placing()), (Moment::from_secs(155), true));
    overtaken.now = Moment::from_secs(400);
    overtaken.report_as(0, 1, checked_in(0));
    assert_eq!(grants(overtaken.report_as(1, 2, checked_in(1))), []);
}

#[test]
fn a_missed_window_costs_no_part_its_place_in_a_queue() {
    let (mut scene, _) = booking(Reserve::Auto, QUEUE);
    scene.report_as(0, 3, RESERVED);
    assert_eq!(purposes(scene.tick()), [("south".into(), Purpose::Run)]);
    assert_eq!(scene.tick(), vec![to(0, Instruction::Stop); 2]);
    assert!(!scene.job.wants_placing());
    scene.report_as(1, 2, checked_in(1));
    assert!(scene.job.wants_placing());
}

#[test]
fn a_part_whose_lease_has_lapsed_is_booked_again() {
    let mut scene = booked(Reserve::Always);
    scene.report_as(0, 1, ended(Outcome::Refused { detail: "its reservation is gone".into() }));
    assert!(scene.job.wants_placing());
}

#[test]
fn a_job_that_only_reserves_never_runs() {
    assert_eq!(booked(Reserve::Only).job.reservations().count(), 2);
    let mut scene = Scene::described(1, |job| job.reserve = Reserve::Only);
    assert_eq!((scene.place(false), scene.job.state()), (vec![], JobState::Failed));
}

#[test]
fn a_reservation_is_done_only_if_it_has_lasted() {
    for (minutes, state) in [(1, JobState::Failed), (15, JobState::Done)] {
        let mut scene = booked(Reserve::Only);
        scene.wait(minutes * 60_000);
        scene.report_as(0, 3, ended(Outcome::Succeeded));
        scene.report_as(1, 4, ended(Outcome::Stopped));
        assert_eq!(scene.job.state(), state);
    }
}

#[test]
fn a_site_that_refuses_a_window_is_passed_over_if_there_is_another() {
    let mut scene = Scene::described(1, |job| job.reserve = Reserve::Only);
    let choice = Choice { approach: Approach::Book, ..Choice::new(site(0), 2, true) };
    scene.on(Event::Placed(at_once([choice])));
    scene.report_as(0, 2, ended(Outcome::Refused { detail: "too long".into() }));
    assert!(scene.job.wants_placing());
    assert_eq!(scene.job.members()[0].turned_away, [(site(0), "refused: too long".into())]);
}
