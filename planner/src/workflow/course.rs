//! A workflow under way.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::Arc;

use super::{Flow, Ground, Plan, USUAL_BANDWIDTH, search};

/// Each holds the place of the task, if it has one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stand {
    Waiting,
    /// It has been handed out, and has not ended.
    Out(Option<usize>),
    Done(Option<usize>),
    Failed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Release {
    pub task: usize,
    /// Where the plan wants it.
    pub place: Option<usize>,
    /// Of two tasks that want the same cores, the one with the lower turn goes first.
    pub turn: u32,
}

#[derive(Clone, Debug)]
pub struct Course {
    pub(super) flow: Arc<Flow>,
    pub(super) stands: Vec<Stand>,
    /// For each task, how many of those before it are not done.
    missing: Vec<usize>,
    plan: Plan,
    /// The ready tasks with no place, then those of each place. Some may be ready no longer.
    lines: Vec<BinaryHeap<Reverse<(u32, usize)>>>,
    /// The cores of each place, less those of the tasks that are out there.
    room: Vec<i64>,
}

impl Course {
    pub fn new(flow: Flow) -> Self {
        let plan = Plan::in_order(&flow.by_critical_path(USUAL_BANDWIDTH));
        let mut course = Self {
            stands: vec![Stand::Waiting; flow.tasks.len()],
            missing: flow.tasks.iter().map(|task| task.before.len()).collect(),
            flow: Arc::new(flow),
            plan,
            lines: vec![],
            room: vec![],
        };
        course.line_up();
        course
    }

    /// Gives the tasks that still wait their places and turns. The work that this takes is bounded.
    pub fn plan(&mut self, ground: &Ground) {
        self.follow(search::best_plan(self, ground), ground);
    }

    pub fn stand(&self, task: usize) -> Option<Stand> {
        self.stands.get(task).copied()
    }

    /// Takes news in any order. A task that was done may wait again, if its files are lost.
    pub fn set(&mut self, task: usize, new: Stand) {
        let Some(old) = self.stands.get_mut(task).map(|it| std::mem::replace(it, new)) else {
            return;
        };
        if new == Stand::Waiting {
            // The plan has only where it was, and that site may be gone.
            self.plan.places[task] = None;
        }
        self.count_cores(task, old, 1);
        self.count_cores(task, new, -1);
        let [was_done, is_done] = [old, new].map(|it| matches!(it, Stand::Done(_)));
        if was_done != is_done {
            for index in 0..self.flow.after[task].len() {
                let next = self.flow.after[task][index];
                self.missing[next] =
                    self.missing[next] + usize::from(was_done) - usize::from(is_done);
                self.join_line(next);
            }
        }
        self.join_line(task);
    }

    /// A task that may go now. It counts as out from here on.
    pub fn release(&mut self) -> Option<Release> {
        for line in 0..self.lines.len() {
            let place = line.checked_sub(1);
            while let Some(&Reverse((turn, task))) = self.lines[line].peek() {
                let is_ready = self.is_ready(task);
                let cores = i64::from(self.flow.tasks[task].cores);
                if is_ready && place.is_some_and(|place| self.room[place] < cores) {
                    break;
                }
                self.lines[line].pop();
                if is_ready {
                    self.set(task, Stand::Out(place));
                    return Some(Release { task, place, turn });
                }
            }
        }
        None
    }

    pub(super) fn follow(&mut self, plan: Plan, ground: &Ground) {
        self.plan = plan;
        self.room = ground.places.iter().map(|place| place.cores.into()).collect();
        self.line_up();
    }

    fn line_up(&mut self) {
        self.lines = vec![BinaryHeap::new(); self.room.len() + 1];
        for task in 0..self.stands.len() {
            self.count_cores(task, self.stands[task], -1);
            self.join_line(task);
        }
    }

    fn is_ready(&self, task: usize) -> bool {
        self.missing[task] == 0 && matches!(self.stands[task], Stand::Waiting)
    }

    fn join_line(&mut self, task: usize) {
        if self.is_ready(task) {
            let line = self.plan.places[task].map_or(0, |place| place + 1);
            self.lines[line].push(Reverse((self.plan.turns[task], task)));
        }
    }

    fn count_cores(&mut self, task: usize, stand: Stand, sign: i64) {
        if let Stand::Out(Some(place)) = stand
            && let Some(room) = self.room.get_mut(place)
        {
            *room += sign * i64::from(self.flow.tasks[task].cores);
        }
    }
}
