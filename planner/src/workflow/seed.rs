//! A first plan: each task in turn goes where it would end soonest.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use downbeat_schemas::Span;

use super::rehearsal::Stores;
use super::{Course, Ground, Plan, Stand};
use crate::seconds;

/// The cores of one place, each with the time from which it is free.
struct Cores(BinaryHeap<Reverse<(Span, u32)>>);

impl Cores {
    fn first_free(&self) -> Span {
        self.0.peek().map_or(Span::ZERO, |Reverse((time, _))| *time)
    }

    /// When the last of them is free.
    fn take(&mut self, mut cores: u32) -> Span {
        let mut last = Span::ZERO;
        while cores > 0
            && let Some(Reverse((time, count))) = self.0.pop()
        {
            self.0.extend((count > cores).then(|| Reverse((time, count - cores))));
            (cores, last) = (cores.saturating_sub(count), time);
        }
        last
    }
}

/// Each second of transfer between places counts `thrift` times more.
pub(super) fn greedy(course: &Course, ground: &Ground, order: &[usize], thrift: u32) -> Plan {
    let (mut plan, mut stores) = (Plan::in_order(order), Stores::new(&course.flow, ground));
    let all_free = |cores| Cores([Reverse((Span::ZERO, cores))].into());
    let mut cores: Vec<Cores> = ground.places.iter().map(|place| all_free(place.cores)).collect();
    let mut ends = vec![Span::ZERO; order.len()];
    for &index in order {
        let task = &course.flow.tasks[index];
        let mut start = task.before.iter().map(|it| ends[*it]).max().unwrap_or_default();
        let cost = |place: &usize| {
            stores.crossing = 0;
            let start = start.max(cores[*place].first_free());
            let end = stores.run((index, Some(*place)), start, &plan.places, false);
            end + seconds(stores.crossing as f64 / ground.bandwidth) * thrift
        };
        let place = match course.stands[index] {
            Stand::Done(place) => {
                plan.places[index] = place;
                continue;
            }
            Stand::Out(place) => place,
            Stand::Waiting | Stand::Failed => ground.fits[index].iter().copied().min_by_key(cost),
        };
        plan.places[index] = place;
        start = start.max(place.map_or(start, |place| cores[place].take(task.cores)));
        ends[index] = stores.run((index, place), start, &plan.places, true);
        place.into_iter().for_each(|place| cores[place].0.push(Reverse((ends[index], task.cores))));
    }
    plan
}
