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
