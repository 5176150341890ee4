//! What a plan would come to, if every task took its length.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use downbeat_schemas::Span;

use super::{Course, Flow, Ground, Plan, Stand};
use crate::seconds;

/// Times count from the present.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Outlook {
    pub end: Span,
    /// The bytes that are made at one place and brought to another.
    pub crossing: u64,
}

/// When each file is at each place. A file goes to a place once.
pub(super) struct Stores<'a> {
    flow: &'a Flow,
    ground: &'a Ground,
    arrivals: Vec<Option<Span>>,
    pub crossing: u64,
}

impl<'a> Stores<'a> {
    pub fn new(flow: &'a Flow, ground: &'a Ground) -> Self {
        let arrivals = vec![None; flow.files.len() * ground.places.len()];
        Self { flow, ground, arrivals, crossing: 0 }
    }

    /// When a task that gets its cores at `start` ends: it fetches what it lacks, and then runs.
    /// Without `keep`, this only adds to `crossing`.
    pub fn run(
        &mut self,
        (task, place): (usize, Option<usize>),
        start: Span,
        places: &[Option<usize>],
        keep: bool,
    ) -> Span {
        let task = &self.flow.tasks[task];
        let Some(place) = place else { return start + task.length };
        let mut time = start;
        for &index in &task.reads {
            let file = self.flow.files[index];
            if file.maker.is_some_and(|maker| places[maker] == Some(place)) {
                continue;
            }
            let arrival = &mut self.arrivals[index * self.ground.places.len() + place];
            if let Some(arrival) = *arrival {
                time = time.max(arrival);
                continue;
            }
            let transfer = seconds(file.bytes as f64 / self.ground.bandwidth);
            time = time + transfer;
            *arrival = keep.then_some(time);
            if file.maker.is_some() {
                self.crossing = self.crossing.saturating_add(file.bytes);
            }
        }
        time + seconds(task.length.secs_f64() / self.ground.places[place].speed)
    }
}

pub(super) fn rehearse(present: &Course, plan: &Plan, ground: &Ground) -> Outlook {
    let (mut course, mut stores) = (present.clone(), Stores::new(&present.flow, ground));
    course.follow(plan.clone(), ground);
    let mut ends = BinaryHeap::new();
    for (task, stand) in present.stands.iter().enumerate() {
        if let Stand::Out(place) = *stand {
            ends.push(Reverse((stores.run((task, place), Span::ZERO, &plan.places, true), task)));
        }
    }
    let mut now = Span::ZERO;
    loop {
        while let Some(next) = course.release() {
            let end = stores.run((next.task, next.place), now, &plan.places, true);
            ends.push(Reverse((end, next.task)));
        }
        let Some(Reverse((end, task))) = ends.pop() else { break };
        now = end;
        course.set(task, Stand::Done(plan.places[task]));
    }
    Outlook { end: now, crossing: stores.crossing }
}
