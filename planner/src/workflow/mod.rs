//! In which order a workflow's steps go, and to which sites.
//!
//! A [`Course`] hands out the steps that are ready, by the longest path that lies behind each.
//! Where their lengths are known, [`Course::plan`] gives each a site as well, and the course then
//! hands a site no more than it can run at once.

mod course;
mod rehearsal;
mod search;
mod seed;

use downbeat_schemas::Span;

pub use course::{Course, Release, Stand};

/// Bytes a second that a broker expects between two sites: 1 Gbit/s.
pub const USUAL_BANDWIDTH: f64 = 125e6;

/// Tasks, files and sites are known by their places in lists.
#[derive(Clone, Debug, Default)]
pub struct Task {
    pub before: Vec<usize>,
    /// At a site of speed 1.
    pub length: Span,
    pub cores: u32,
    pub reads: Vec<usize>,
}

#[derive(Clone, Copy, Debug)]
pub struct File {
    /// `None` for one that the user brings.
    pub maker: Option<usize>,
    pub bytes: u64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Place {
    pub cores: u32,
    pub speed: f64,
}

/// Where a workflow may run.
#[derive(Clone, Debug)]
pub struct Ground {
    pub places: Vec<Place>,
    /// For each task, the places that can run it. With none, it is left to the planner's line.
    pub fits: Vec<Vec<usize>>,
    /// Bytes a second.
    pub bandwidth: f64,
}

/// Tasks that make no cycle, and the files that they read.
#[derive(Clone, Debug)]
pub struct Flow {
    pub tasks: Vec<Task>,
    pub files: Vec<File>,
    /// For each task, those that wait for it.
    after: Vec<Vec<usize>>,
}

impl Flow {
    pub fn new(tasks: Vec<Task>, files: Vec<File>) -> Self {
        let mut after = vec![vec![]; tasks.len()];
        for (index, task) in tasks.iter().enumerate() {
            task.before.iter().for_each(|before| after[*before].push(index));
        }
        Self { tasks, files, after }
    }

    /// By the longest path of work and transfers that starts at each, the longest first. So each
    /// comes after those that it waits for.
    fn by_critical_path(&self, bandwidth: f64) -> Vec<usize> {
        let mut waits: Vec<usize> = self.after.iter().map(Vec::len).collect();
        let mut order: Vec<usize> = (0..waits.len()).filter(|task| waits[*task] == 0).collect();
        let (mut paths, mut next) = (vec![0.0_f64; waits.len()], 0);
        while let Some(&index) = order.get(next) {
            let task = &self.tasks[index];
            let passed =
                task.reads.iter().map(|file| self.files[*file]).filter(|it| it.maker.is_some());
            let staging = passed.map(|file| file.bytes as f64).sum::<f64>() / bandwidth;
            paths[index] += task.length.secs_f64();
            for &before in &task.before {
                paths[before] = paths[before].max(paths[index] + staging);
                waits[before] -= 1;
                order.extend((waits[before] == 0).then_some(before));
            }
            next += 1;
        }
        order.reverse();
        order.sort_by(|a, b| paths[*b].total_cmp(&paths[*a]));
        order
    }
}

/// A site and a turn for each task.
#[derive(Clone, Debug)]
struct Plan {
    places: Vec<Option<usize>>,
    turns: Vec<u32>,
}

impl Plan {
    fn in_order(order: &[usize]) -> Self {
        let mut turns = vec![0; order.len()];
        (0..).zip(order).for_each(|(turn, task)| turns[*task] = turn);
        Self { places: vec![None; order.len()], turns }
    }
}
