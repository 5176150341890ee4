//! Runs a recorded workflow through the broker's own [`Course`], and through HEFT to compare.
//!
//! Both face the same rules. A task gets its cores once all before it have ended, fetches the files
//! that its site lacks, one after another, and then runs. A site keeps what it has fetched.

mod heft;
mod wfformat;

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap};

use downbeat_planner::workflow::{Course, Flow, Ground, Place, Stand};
use downbeat_schemas::Span;
use serde::Serialize;
pub use wfformat::{BadWorkflow, read_workflow};

/// Three unlike sites.
pub const USUAL_PLACES: [Place; 3] = [
    Place { cores: 8, speed: 1.0 },
    Place { cores: 4, speed: 2.0 },
    Place { cores: 16, speed: 0.5 },
];

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Enactment {
    pub tasks: usize,
    /// In seconds, to the millisecond, as run times are recorded.
    pub makespan: f64,
    /// Made at one site, and read at another.
    pub bytes_between_sites: u64,
    /// The workflow's own inputs, counted once for each site that reads them.
    pub input_bytes: u64,
}

#[derive(Debug, thiserror::Error)]
pub enum BadEnactment {
    #[error("a task needs {0} cores, and no site has so many")]
    TooWide(u32),
    #[error("the schedule breaks a rule: {0}")]
    Unsound(&'static str),
}

#[derive(Clone, Copy, Debug, Default)]
struct Slot {
    place: usize,
    start: Span,
    end: Span,
}

/// A workflow on a grid that it has to itself.
pub struct Arena<'a> {
    flow: &'a Flow,
    ground: Ground,
}

/// A file and a place, and when the one comes to the other.
type Arrival = ((usize, usize), Span);
type Arrivals = HashMap<(usize, usize), Span>;

impl<'a> Arena<'a> {
    /// `bandwidth` is in bytes a second.
    pub fn new(flow: &'a Flow, places: Vec<Place>, bandwidth: f64) -> Result<Self, BadEnactment> {
        let fits = |cores: u32| {
            let fits: Vec<_> = (0..places.len()).filter(|it| places[*it].cores >= cores).collect();
            Some(fits).filter(|fits| !fits.is_empty()).ok_or(BadEnactment::TooWide(cores))
        };
        let fits = flow.tasks.iter().map(|task| fits(task.cores)).collect::<Result<_, _>>()?;
        Ok(Self { flow, ground: Ground { places, fits, bandwidth } })
    }

    pub fn downbeat(&self) -> Result<Enactment, BadEnactment> {
        let mut course = Course::new(self.flow.clone());
        course.plan(&self.ground);
        let (mut slots, mut arrivals) =
            (vec![Slot::default(); self.flow.tasks.len()], Arrivals::new());
        let (mut now, mut ends) = (Span::ZERO, BinaryHeap::new());
        loop {
            while let Some(next) = course.release() {
                let place = next.place.ok_or(BadEnactment::Unsound("a task has no site"))?;
                let (end, fetched) = self.run(next.task, place, now, &slots, &arrivals);
                arrivals.extend(fetched);
                slots[next.task] = Slot { place, start: now, end };
                ends.push(Reverse((end, next.task)));
            }
            let Some(Reverse((end, task))) = ends.pop() else { break };
            now = end;
            course.set(task, Stand::Done(Some(slots[task].place)));
        }
        match (0..slots.len()).all(|task| matches!(course.stand(task), Some(Stand::Done(_)))) {
            true => self.judge(&slots),
            false => Err(BadEnactment::Unsound("a task never ran")),
        }
    }

    pub fn heft(&self) -> Result<Enactment, BadEnactment> {
        self.judge(&heft::schedule(self))
    }

    /// When a task would end, and what it would bring to its place.
    fn run(
        &self,
        task: usize,
        place: usize,
        start: Span,
        slots: &[Slot],
        arrivals: &Arrivals,
    ) -> (Span, Vec<Arrival>) {
        let (task, mut time, mut fetched) = (&self.flow.tasks[task], start, vec![]);
        for &index in &task.reads {
            let file = self.flow.files[index];
            if file.maker.is_none_or(|maker| slots[maker].place != place) {
                let by_itself = time + seconds(file.bytes as f64 / self.ground.bandwidth);
                let coming = arrivals.get(&(index, place)).filter(|it| **it <= by_itself);
                fetched.extend(coming.is_none().then_some(((index, place), by_itself)));
                time = coming.map_or(by_itself, |arrival| time.max(*arrival));
            }
        }
        (time + seconds(task.length.secs_f64() / self.ground.places[place].speed), fetched)
    }

    /// Checks a schedule, whoever made it, and measures it.
    fn judge(&self, slots: &[Slot]) -> Result<Enactment, BadEnactment> {
        let (mut changes, mut copies) = (vec![], vec![]);
        for (task, slot) in self.flow.tasks.iter().zip(slots) {
            if task.before.iter().any(|before| slots[*before].end > slot.start) {
                return Err(BadEnactment::Unsound("a task starts too early"));
            }
            let cores = i64::from(task.cores);
            changes.extend([(slot.place, slot.start, cores), (slot.place, slot.end, -cores)]);
            copies.extend(task.reads.iter().map(|file| (*file, slot.place)));
        }
        changes.sort_unstable();
        let mut used = 0;
        for (place, _, change) in changes {
            used += change;
            if used > self.ground.places[place].cores.into() {
                return Err(BadEnactment::Unsound("a site runs more than it has cores for"));
            }
        }
        copies.sort_unstable();
        copies.dedup();
        let (mut bytes_between_sites, mut input_bytes) = (0_u64, 0_u64);
        for (file, place) in copies.into_iter().map(|(file, place)| (self.flow.files[file], place))
        {
            match file.maker {
                None => input_bytes = input_bytes.saturating_add(file.bytes),
                Some(maker) if slots[maker].place == place => {}
                Some(_) => bytes_between_sites = bytes_between_sites.saturating_add(file.bytes),
            }
        }
        let end = slots.iter().map(|slot| slot.end).max().unwrap_or_default();
        let makespan = (end.secs_f64() * 1e3).round() / 1e3;
        Ok(Enactment { tasks: slots.len(), makespan, bytes_between_sites, input_bytes })
    }
}

fn seconds(secs: f64) -> Span {
    Span::from_micros((secs * 1e6) as i64)
}
