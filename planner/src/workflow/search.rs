//! Improves the best of several first plans by small random changes. It is seeded, so the same
//! workflow on the same ground gets the same plan.

use fastrand::Rng;

use super::rehearsal::rehearse;
use super::seed::greedy;
use super::{Course, Ground, Plan, Stand};

/// The tasks, edges and reads that all the rehearsals of one search may visit.
const EFFORT: usize = 2_000_000;
/// When a site comes or goes, all workflows that are under way are planned again at once.
const LATER_EFFORT: usize = 50_000;
/// The changes that are worth trying for each task.
const CHANGES: usize = 200;
/// Costs are shares of the plain list schedule's length. This is that of all the bytes it moves.
const BYTES_COST: f64 = 0.03;
/// Time beyond that schedule's end counts so many times more.
const LATENESS_COST: f64 = 10.0;
/// By how much a worse plan is still taken at first, to get out of a rut.
const TOLERANCE: f64 = 0.003;

pub(super) fn best_plan(course: &Course, ground: &Ground) -> Plan {
    let (flow, order) = (&course.flow, course.flow.by_critical_path(ground.bandwidth));
    let plain = greedy(course, ground, &order, 0);
    let base = rehearse(course, &plain, ground);
    let price = |plan: Plan| {
        let outlook = rehearse(course, &plan, ground);
        let end = outlook.end.micros() as f64 / base.end.micros().max(1) as f64;
        let bytes = outlook.crossing as f64 / base.crossing.max(1) as f64;
        let cost = end + (end - 1.0).max(0.0) * LATENESS_COST + bytes * BYTES_COST;
        Priced { is_late: outlook.end > base.end, cost, plan }
    };
    let seeds = [2, 16, 128].map(|thrift| price(greedy(course, ground, &order, thrift)));
    let better = |best: Priced, other: Priced| if other.beats(&best) { other } else { best };
    let mut best = seeds.into_iter().fold(price(plain), better);

    let is_free =
        |task: &usize| course.stands[*task] == Stand::Waiting && !ground.fits[*task].is_empty();
    let free: Vec<usize> = order.iter().copied().filter(is_free).collect();
    let size: usize = flow.tasks.iter().map(|it| 1 + it.before.len() + it.reads.len()).sum();
    let is_new = course.stands.iter().all(|stand| *stand == Stand::Waiting);
    let effort = if is_new { EFFORT } else { LATER_EFFORT };
    let rounds = (effort / size.max(1)).min(CHANGES * free.len());
    let mut changes = Changes { course, ground, free, rng: Rng::with_seed(0) };
    let mut current = best.clone();
    for round in 0..rounds {
        let candidate = price(changes.make(current.plan.clone()));
        let tolerance = TOLERANCE * (1.0 - round as f64 / rounds as f64) * changes.rng.f64();
        if candidate.beats(&best) {
            best = candidate.clone();
        }
        if candidate.cost <= current.cost + tolerance {
            current = candidate;
        }
    }
    best.plan
}

#[derive(Clone)]
struct Priced {
    plan: Plan,
    /// It ends after the plain list schedule. The search may pass through it, but not end there.
    is_late: bool,
    cost: f64,
}

impl Priced {
    fn beats(&self, other: &Self) -> bool {
        !self.is_late && self.cost < other.cost
    }
}

struct Changes<'a> {
    course: &'a Course,
    ground: &'a Ground,
    /// The tasks that can be moved, in their first order. There are some.
    free: Vec<usize>,
    rng: Rng,
}

impl Changes<'_> {
    fn make(&mut self, mut plan: Plan) -> Plan {
        let first = self.rng.usize(..self.free.len());
        let near = first.saturating_sub(12)..self.free.len().min(first + 12);
        let (one, other) = (self.free[first], self.free[self.rng.usize(near)]);
        let (here, there) = (plan.places[one], plan.places[other]);
        let anywhere = self.rng.choice(&self.ground.fits[one]).copied();
        match self.rng.u8(..8) {
            0 => plan.turns.swap(one, other),
            1 | 2 => self.shift(&mut plan, one, anywhere),
            3 => self.shift_chain(&mut plan, one, anywhere),
            4 | 5 => {
                self.shift(&mut plan, one, there);
                self.shift(&mut plan, other, here);
            }
            _ => {
                self.shift_chain(&mut plan, one, there);
                self.shift_chain(&mut plan, other, here);
            }
        }
        plan
    }

    fn shift(&self, plan: &mut Plan, task: usize, to: Option<usize>) {
        let fits = to.is_some_and(|place| self.ground.fits[task].contains(&place));
        if fits && self.course.stands[task] == Stand::Waiting {
            plan.places[task] = to;
        }
    }

    /// With the tasks that work only for it, and those that it alone leads to.
    fn shift_chain(&self, plan: &mut Plan, mut task: usize, to: Option<usize>) {
        let flow = &self.course.flow;
        while let [next] = flow.after[task][..]
            && flow.tasks[next].before.len() == 1
        {
            task = next;
        }
        let mut chain = vec![task];
        while let Some(task) = chain.pop() {
            self.shift(plan, task, to);
            chain.extend(flow.tasks[task].before.iter().filter(|it| flow.after[**it].len() == 1));
        }
    }
}
