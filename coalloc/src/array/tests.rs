use std::collections::{BTreeMap, VecDeque};

use downbeat_schemas::array::Failure;
use downbeat_schemas::{JobState, Outcome, Span};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::*;

const NOW: Moment = Moment::EPOCH;
const MINUTE: Span = Span::from_minutes(1);

fn sweep(array: &str, retries: u32, has_outputs: bool) -> (Sweep, Indices) {
    let array: Array = array.parse().unwrap();
    let description = Description { retries, ..Description::default() };
    (Sweep { has_outputs, ..Sweep::new(&array, &description) }, array.range.unwrap())
}

fn offer(site: &str, free: u32) -> Offer {
    Offer { site: site.parse().unwrap(), most: 8, size: 8, free, per_node: 2, longest: None }
}

fn open_all(sweep: &mut Sweep, offers: &[Offer], now: Moment) -> Vec<(String, u32)> {
    let requests = sweep.wanted(offers, MINUTE, now);
    requests.iter().for_each(|request| _ = sweep.open(request.clone(), now));
    requests.into_iter().map(|request| (request.site.to_string(), request.slots)).collect()
}

fn hello(slots: u32) -> Tally {
    Tally { slots, room: slots, ..Tally::default() }
}

#[test]
fn a_few_tasks_spread_over_the_sites_that_have_free_cores() {
    let offers = [offer("a", 8), offer("b", 1), offer("c", 0), offer("d", 8)];
    let opened = open_all(&mut sweep("1-7", 0, false).0, &offers, NOW);
    assert_eq!(opened, [("b".into(), 1), ("a".into(), 3), ("d".into(), 3)]);
}

#[test]
fn allocations_fit_the_queue() {
    let short = Offer { longest: Some(MINUTE * 5), ..offer("a", 8) };
    let requests = sweep("1-1000000", 0, false).0.wanted(&[short, offer("b", 8)], MINUTE, NOW);
    let lengths: Vec<_> = requests.iter().map(|request| request.length).collect();
    assert_eq!(lengths, [MINUTE * 5, Array::longest_allocation(MINUTE)]);
}

#[test]
fn a_stalled_allocation_is_stood_in_for_and_then_withdrawn() {
    let (mut sweep, _) = sweep("1-2", 0, false);
    assert_eq!(open_all(&mut sweep, &[offer("a", 0)], NOW).len(), 1);
    let offers = [offer("a", 0), offer("b", 8)];
    assert_eq!(open_all(&mut sweep, &offers, NOW), []);
    assert_eq!(open_all(&mut sweep, &offers, NOW + MINUTE), [("b".into(), 2)]);
    sweep.hear(2, &hello(2));
    let actions = sweep.lend(&[]);
    let [Action::Lend { allocation: 2, lease }, Action::Withdraw { allocation: 1 }] = &actions[..]
    else {
        panic!("{actions:?}")
    };
    assert_eq!(lease.tasks, (0..2).into());
}

#[test]
fn an_allocation_that_others_came_before_is_asked_for_again_as_what_is_left() {
    let (mut sweep, _) = sweep("1-100", 0, false);
    assert_eq!(open_all(&mut sweep, &[offer("a", 4)], NOW), [("a".into(), 4)]);
    for kept in [offer("a", 0), offer("a", 4), offer("b", 2)] {
        assert_eq!(sweep.withdraw_oversized(&[1], &[kept]), []);
    }
    let offers = [offer("a", 2)];
    assert_eq!(sweep.withdraw_oversized(&[], &offers), []);
    assert_eq!(sweep.withdraw_oversized(&[1], &offers), [Action::Withdraw { allocation: 1 }]);
    assert_eq!(sweep.withdraw_oversized(&[1], &offers), []);
    assert_eq!(sweep.close(1, Some(Fault::new("cancelled")), false), []);
    assert_eq!(open_all(&mut sweep, &offers, NOW), [("a".into(), 2)]);
}

#[test]
fn one_that_stalls_in_a_queue_beside_free_cores_is_joined_by_a_smaller_one() {
    let (mut sweep, _) = sweep("1-100", 0, false);
    assert_eq!(open_all(&mut sweep, &[offer("a", 8)], NOW), [("a".into(), 8)]);
    let offers = [offer("a", 2)];
    assert_eq!(open_all(&mut sweep, &offers, NOW), []);
    assert_eq!(open_all(&mut sweep, &offers, NOW + MINUTE), [("a".into(), 2)]);
    assert_eq!(open_all(&mut sweep, &offers, NOW + MINUTE * 2), []);
}

#[test]
fn a_site_that_refuses_is_asked_for_less_and_then_left_alone() {
    let (mut sweep, _) = sweep("1-100", 0, false);
    let mut asked = vec![];
    while let [(_, slots)] = open_all(&mut sweep, &[offer("a", 8)], NOW)[..] {
        asked.push(slots);
        assert_eq!(sweep.close(sweep.opened, Some(Fault::new("refused")), false), []);
    }
    assert_eq!(asked, [8, 2, 1, 1, 1]);
    assert_eq!(sweep.barring(&"a".parse().unwrap()), Some(&Fault::new("refused")));
}

#[test]
fn a_task_whose_outputs_went_down_with_its_allocation_is_not_done() {
    let (mut sweep, indices) = sweep("5-6", 0, true);
    open_all(&mut sweep, &[offer("a", 8)], NOW);
    sweep.hear(1, &hello(2));
    sweep.lend(&[]);
    sweep.hear(1, &Tally { taken: 1, succeeded: (0..1).into(), ..hello(2) });
    sweep.close(1, Some(Fault::of(&Outcome::Lost { detail: "gone".into() })), false);
    assert_eq!((sweep.status(&indices).done, sweep.status(&indices).failed), (0, 2));
    assert_eq!(sweep.verdict(&indices).unwrap().state, JobState::Lost);
}

#[test]
fn the_record_does_not_grow_with_the_tasks() {
    let (mut sweep, indices) = sweep("1-1000000", 0, false);
    open_all(&mut sweep, &[offer("a", 8)], NOW);
    let mut tally = Tally { room: 500, ..hello(8) };
    for _ in 0..100 {
        sweep.hear(1, &tally);
        let [Action::Lend { lease, .. }] = &sweep.lend(&[])[..] else { panic!() };
        let half = |odd| lease.tasks.runs().flatten().skip(odd).step_by(2).map(|it| it..it + 1);
        let outcome = Outcome::Exited { rank: 0, code: 1 };
        let failed = vec![Failure { tasks: half(1).collect(), outcome }];
        tally = Tally { taken: lease.serial, succeeded: half(0).collect(), failed, ..tally };
    }
    assert_eq!(sweep.status(&indices).failed, 99 * 250);
    assert!(serde_json::to_string(&sweep).unwrap().len() < 1000);
}

/// An allocation of one node, and what is on its way to it and from it.
#[derive(Default)]
struct Worker {
    slots: u32,
    width: u32,
    taken: u32,
    tasks: Tasks,
    inbox: VecDeque<Lease>,
    outbox: VecDeque<Tally>,
    is_closed: bool,
}

impl Worker {
    /// Takes its leases, and does one thing that the dice choose. Returns the task that it ran.
    fn work(&mut self, dice: u8) -> Option<(u32, bool)> {
        let mut tally = Tally { is_last: dice == 0, ..hello(self.slots) };
        while let Some(lease) = self.inbox.pop_front_if(|_| dice != 0) {
            (self.taken, self.width) = (lease.serial, lease.width);
            tally.is_last |= lease.tasks.is_empty();
            self.tasks.extend(lease.tasks.runs());
        }
        let ran = (dice > 1).then(|| self.tasks.pop_first()).flatten().map(|it| (it, dice > 3));
        match ran {
            Some((task, true)) => tally.succeeded.insert(task..task + 1),
            Some((task, false)) => tally
                .failed
                .push(Failure { tasks: (task..task + 1).into(), outcome: Outcome::Walltime }),
            None => tally.returned = std::mem::take(&mut self.tasks),
        }
        let room = (self.slots * 2).saturating_sub(self.tasks.count());
        self.is_closed = tally.is_last;
        self.outbox.push_back(Tally { taken: self.taken, room, ..tally });
        ran
    }
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(2119), failure_persistence: None, ..Config::default() })]

    #[test]
    fn every_task_ends_once_and_within_its_attempts(
        total in 1..40u32,
        limit in 1..20u32,
        retries in 0..3u32,
        script in vec((0..8usize, 0..12u8), 0..300),
    ) {
        let (mut sweep, indices) = sweep(&format!("1-{total}%{limit}"), retries, false);
        let offers = [offer("a", 8), offer("b", 0), offer("c", 3)];
        let mut workers: BTreeMap<u32, Worker> = BTreeMap::new();
        let (mut runs, mut ends) = (vec![0; total as usize], vec![0; total as usize]);
        let calm = (0..5000).map(|turn| (turn, 9));
        for (turn, (chosen, dice)) in script.into_iter().chain(calm).enumerate() {
            let (mut actions, now) = (vec![], NOW + Span::from_secs(turn as i64));
            let chosen = chosen % workers.len().max(1);
            if let Some((&number, worker)) = workers.iter_mut().nth(chosen) {
                let has_crashed = dice == 11 && turn % 4 == 0;
                if !worker.is_closed && !has_crashed && let Some((task, succeeded)) = worker.work(dice) {
                    prop_assert_eq!(ends[task as usize], 0);
                    runs[task as usize] += 1;
                    ends[task as usize] += u32::from(succeeded);
                }
                // Some tallies are slow, and cross a lease.
                if dice != 10 {
                    worker.outbox.drain(..).for_each(|it| actions.extend(sweep.hear(number, &it)));
                    if worker.is_closed || has_crashed {
                        actions.extend(sweep.close(number, has_crashed.then(|| Fault::new("crash")), true));
                        workers.remove(&number);
                    }
                }
            }
            sweep = serde_json::from_str(&serde_json::to_string(&sweep).unwrap()).unwrap();
            actions.extend(sweep.lend(&[]));
            for action in actions {
                match action {
                    Action::Lend { allocation, lease } => {
                        prop_assert!(lease.attempt <= retries + 1);
                        workers.get_mut(&allocation).unwrap().inbox.push_back(lease);
                    }
                    Action::Withdraw { allocation } => {
                        workers.remove(&allocation);
                        prop_assert_eq!(sweep.close(allocation, Some(Fault::new("stopped")), true), []);
                    }
                    Action::GiveUp { tasks, .. } => {
                        tasks.runs().flatten().for_each(|task| ends[task as usize] += 1);
                    }
                }
            }
            for request in sweep.wanted(&offers, MINUTE, now) {
                let worker = Worker { slots: request.slots, ..Worker::default() };
                workers.insert(sweep.open(request, now), worker);
            }
            let busy: u32 = workers.values().map(|it| it.width.min(it.tasks.count())).sum();
            prop_assert!(busy <= limit);
            if sweep.verdict(&indices).is_some() {
                break;
            }
        }
        let status = sweep.status(&indices);
        prop_assert!(sweep.verdict(&indices).is_some());
        prop_assert_eq!(status.done + status.failed, total);
        prop_assert!(ends.iter().all(|count| *count == 1));
        prop_assert!(runs.iter().all(|count| *count <= retries + 1));
    }
}
