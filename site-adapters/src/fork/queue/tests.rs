use downbeat_planner::{Config, Policy};
use downbeat_schemas::Size;

use super::*;

const NOW: Moment = Moment::EPOCH;

fn id(serial: u32) -> PlacementId {
    format!("forkqueue-{serial}").parse().unwrap()
}

fn minute(minutes: i64) -> Moment {
    NOW + Span::from_minutes(minutes)
}

fn window(from: i64, to: i64) -> Window {
    Window { start: minute(from), end: minute(to) }
}

/// It may run for ten minutes.
fn job(serial: u32, needs: Needs) -> ForkJob {
    let (owner, arrived) = ("/CN=owner".parse().unwrap(), NOW + Span::from_micros(serial.into()));
    ForkJob {
        id: id(serial),
        owner,
        needs,
        limit: Span::from_minutes(10),
        arrived,
        reservation: None,
    }
}

/// In order, on CPUs 2 to 5, with 8 GiB and 2 GPUs. The jobs are numbered from 0.
fn queue_of(jobs: &[Needs]) -> ForkQueue {
    queue_under(Policy::Fifo, jobs)
}

fn queue_under(policy: Policy, jobs: &[Needs]) -> ForkQueue {
    let (cpus, memory) = ((2..6).collect(), Size::from_gib(8));
    let machine = Machine { cores: 4, cpus, memory, gpus: 2, max_walltime: None };
    let planner = Planner::new(Config { policy, ..Config::default() }).unwrap();
    let mut queue = ForkQueue::new(machine, planner, "fork".parse().unwrap());
    (0..).zip(jobs).for_each(|(serial, needs)| queue.enqueue(job(serial, needs.clone())));
    queue
}

fn starts(queue: &mut ForkQueue, now: Moment) -> Vec<(u32, Vec<usize>)> {
    queue.start_due(now).into_iter().map(|(id, slots)| (id.serial, slots.cpus)).collect()
}

#[test]
fn jobs_start_on_cpus_of_their_own() {
    let mut queue = queue_of(&[3, 2, 1].map(Needs::processes));
    assert_eq!(starts(&mut queue, NOW), [(0, vec![2, 3, 4])]);
    assert_eq!(queue.capacity().free_cores, 1);
    queue.remove(&id(0), NOW);
    assert_eq!(starts(&mut queue, NOW), [(1, vec![2, 3]), (2, vec![4])]);
}

#[test]
fn memory_and_gpus_run_out_as_cores_do() {
    let memory = Needs { memory: Some(Size::from_gib(3)), ..Needs::processes(2) };
    for needs in [memory, Needs { gpus: 1, ..Needs::processes(2) }] {
        let mut queue = queue_of(&[needs.clone(), needs]);
        assert_eq!(starts(&mut queue, NOW).len(), 1);
        queue.remove(&id(0), NOW);
        assert_eq!(starts(&mut queue, NOW).len(), 1);
    }
}

#[test]
fn a_job_that_waited_for_memory_starts_though_the_planner_prefers_a_younger_one() {
    let needs =
        |count, each| Needs { memory: Some(Size::from_gib(each)), ..Needs::processes(count) };
    let mut queue = queue_under(Policy::Plan, &[needs(1, 6)]);
    assert_eq!(starts(&mut queue, NOW).len(), 1);
    queue.enqueue(ForkJob { limit: Span::from_hours(10), ..job(1, needs(3, 1)) });
    assert_eq!(starts(&mut queue, NOW), []);
    queue.enqueue(job(2, needs(2, 1)));
    queue.remove(&id(0), minute(1));
    assert_eq!(starts(&mut queue, minute(1)), [(1, vec![2, 3, 4])]);
    queue.remove(&id(1), minute(2));
    assert_eq!(starts(&mut queue, minute(2)), [(2, vec![2, 3])]);
}

#[test]
fn small_jobs_do_not_keep_a_job_from_its_gpus() {
    let gpus = |gpus| Needs { gpus, ..Needs::processes(1) };
    let mut queue = queue_of(&[gpus(1), gpus(2), gpus(1)]);
    assert_eq!(starts(&mut queue, NOW), [(0, vec![2])]);
    queue.remove(&id(0), NOW);
    assert_eq!(starts(&mut queue, NOW), [(1, vec![2])]);
}

#[test]
fn neither_a_removed_job_nor_an_impossible_one_blocks_the_queue() {
    let mut queue = queue_of(&[5, 4, 1].map(Needs::processes));
    queue.remove(&id(1), NOW);
    queue.remove(&id(9), NOW);
    assert_eq!(starts(&mut queue, NOW), [(2, vec![2])]);
}

#[test]
fn an_adopted_job_gives_back_only_what_the_machine_has() {
    let mut queue = queue_of(&[2, 2].map(Needs::processes));
    queue.adopt(job(9, Needs::processes(2)), &Slots { cpus: vec![0, 2], gpus: vec![] }, NOW);
    assert_eq!(starts(&mut queue, NOW), [(0, vec![3, 4])]);
    queue.remove(&id(9), NOW);
    assert_eq!(starts(&mut queue, NOW), [(1, vec![2, 5])]);
}

#[test]
fn a_taken_window_gets_a_counter_offer() {
    let mut queue = queue_of(&[Needs::processes(2)]);
    starts(&mut queue, NOW);
    let three = Needs::processes(3);
    assert_eq!(queue.reserve(id(8), &three, window(5, 25), NOW), Err(Some(minute(10))));
    assert_eq!(queue.reserve(id(8), &three, window(20, 40), NOW), Ok(()));
    assert_eq!(queue.reserve(id(9), &three, window(10, 30), NOW), Err(Some(minute(40))));
}

#[test]
fn reserved_cores_go_only_to_their_own_jobs_and_only_in_their_window() {
    let mut queue = queue_of(&[]);
    queue.reserve(id(9), &Needs::processes(3), window(5, 25), NOW).unwrap();
    queue.enqueue(ForkJob { reservation: Some(id(9)), ..job(0, Needs::processes(3)) });
    [1, 2].into_iter().for_each(|serial| queue.enqueue(job(serial, Needs::processes(1))));
    assert_eq!(starts(&mut queue, NOW), [(1, vec![2])]);
    assert!(queue.wake().is_some_and(|wake| wake <= minute(5)));
    assert_eq!(starts(&mut queue, minute(5)), [(0, vec![3, 4, 5])]);
    queue.remove(&id(0), minute(6));
    assert_eq!(starts(&mut queue, minute(6)), []);
    queue.remove(&id(9), minute(7));
    assert_eq!(starts(&mut queue, minute(7)), [(2, vec![3])]);
}
