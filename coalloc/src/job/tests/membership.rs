use super::*;

fn with_south(role: Role, change: fn(&mut Description)) -> Scene {
    let mut scene = Scene::described(2, |job| {
        job.subjobs[1].barrier = role;
        change(job);
    });
    scene.place(false);
    scene
}

fn ranks(orders: Vec<(String, Order)>) -> Vec<(u32, u32, Option<u32>)> {
    grants(orders).iter().map(|it| (it.first_rank, it.size, it.first_node)).collect()
}

#[test]
fn an_optional_part_is_waited_for_until_the_budget_is_spent() {
    let mut scene = with_south(Role::Optional, |_| {});
    assert_eq!(scene.check_in(0), []);
    scene.tick();
    assert_eq!(ranks(scene.tick()), [(0, 2, Some(0))]);
    scene.end(0, Outcome::Succeeded, true);
    assert!(matches!(scene.verdict(), (JobState::Done, why) if why.contains("without `part1`")));
}

#[test]
fn dropping_an_optional_part_leaves_time_for_what_remains() {
    let mut scene = with_south(Role::Optional, |job| job.hold_barrier = true);
    scene.check_in(0);
    scene.tick();
    assert_eq!(scene.tick(), [to(1, Instruction::Stop)]);
    assert!(scene.job.deadline() > Some(scene.now));
}

#[test]
fn a_part_outside_the_barrier_starts_later_and_may_fail() {
    let mut scene = with_south(Role::Outside, |_| {});
    assert_eq!(ranks(scene.check_in(0)), [(0, 4, Some(0))]);
    assert_eq!(ranks(scene.check_in(1)), [(2, 4, None)]);
    assert_eq!(scene.end(1, Outcome::Exited { rank: 2, code: 1 }, true), []);
    scene.end(0, Outcome::Succeeded, true);
    assert_eq!(scene.job.state(), JobState::Done);
}

#[test]
fn the_pieces_of_a_split_subjob_share_its_ranks_and_are_joined_again() {
    let mut scene = Scene::described(1, |job| job.subjobs[0].count = 5);
    let pieces = vec![Choice::new(site(0), 3, true), Choice::new(site(1), 2, true)];
    scene.on(Event::Placed(Plan { start: None, shares: vec![pieces] }));
    scene.check_in(0);
    assert_eq!(ranks(scene.check_in(1)), [(0, 5, Some(0)), (3, 5, Some(1))]);
    scene.end(0, Outcome::GrantTooLate, false);
    scene.end(1, Outcome::Stopped, false);
    assert!(matches!(scene.job.members(), [Member { count: 5, .. }]));
}

#[test]
fn a_failed_part_is_placed_elsewhere_while_the_other_keeps_its_place() {
    let mut scene = Scene::described(2, |_| {});
    scene.place(true);
    scene.check_in(0);
    assert_eq!(scene.end(1, Outcome::Preempted, false), []);
    scene.on(Event::Placed(at_once([Choice::new(site(2), 2, true)])));
    assert_eq!(grants(scene.report_as(2, 3, checked_in(2))).len(), 2);
}

#[test]
fn a_part_that_misses_the_signatures_end_costs_the_others_nothing() {
    let mut scene = with_south(Role::Optional, |_| {});
    scene.check_in(0);
    assert_eq!(ranks(scene.end(1, Outcome::SignatureLapsed, false)), [(0, 2, Some(0))]);

    let mut scene = with_south(Role::Required, |_| {});
    assert_eq!(scene.end(1, Outcome::SignatureLapsed, false), []);
    assert!(scene.job.members()[0].live_part().is_some() && !scene.job.wants_placing());
}

#[test]
fn the_pieces_of_an_optional_subjob_are_left_out_together() {
    for fails in [true, false] {
        let mut scene = Scene::described(2, |job| job.subjobs[1].barrier = Role::Optional);
        let piece = |at, count| Choice::new(site(at), count, false);
        let shares = vec![vec![piece(0, 2)], vec![piece(1, 1), piece(2, 1)]];
        scene.on(Event::Placed(Plan { start: None, shares }));
        (0..2).for_each(|part| drop(scene.check_in(part)));
        let orders = match fails {
            true => scene.end(2, Outcome::CancelledBySite, false),
            false => [scene.tick(), scene.tick()].concat(),
        };
        assert!(orders.contains(&to(1, Instruction::Stop)), "{orders:?}");
        assert!(scene.job.members()[1..].iter().all(|it| it.live_part().is_none()));
    }
}

#[test]
fn an_outside_part_with_no_site_takes_no_ranks() {
    let mut scene = Scene::described(2, |job| job.subjobs[1].barrier = Role::Outside);
    let shares = vec![vec![Choice::new(site(0), 2, false)], vec![]];
    scene.on(Event::Placed(Plan { start: None, shares }));
    assert_eq!(ranks(scene.report_as(0, 1, checked_in(0))), [(0, 2, Some(0))]);
}

#[test]
fn a_part_that_was_let_go_does_not_stay_away_for_an_optional_one() {
    let mut scene = with_south(Role::Optional, |_| {});
    scene.check_in(0);
    scene.on(Event::LinkDown(site(0)));
    (0..2).for_each(|_| drop(scene.tick()));
    let let_go = scene.now;
    assert!(scene.job.has_unplaced_members() && !scene.job.wants_placing());
    scene.tick();
    assert!(scene.job.wants_placing() && scene.now - let_go < Span::from_hours(1));
}

#[test]
fn a_change_starts_the_barriers_timeout_anew() {
    let mut scene =
        with_south(Role::Required, |job| job.barrier_timeout = Some(Span::from_secs(9)));
    scene.check_in(0);
    let mut longer = Mandate { revision: 2, ..scene.mandate.clone() };
    longer.description.barrier_timeout = Some(Span::from_hours(2));
    longer.sites = [0, 1].map(|it| (site(it), "/CN=Site".parse().unwrap())).into();
    scene.job.revise(&scene.mandate, &longer, scene.now).unwrap();
    scene.wait(10_000);
    scene.on(Event::Tick);
    assert_eq!(scene.job.live_parts().count(), 2, "{:?}", scene.verdict());
}
