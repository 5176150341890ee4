//! Which of `fork`'s jobs start next, and on what. No I/O, and no clock.
//!
//! The planner orders the jobs by their cores. This has the last word, for memory, GPUs and
//! reservations.

#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use downbeat_planner::{Adopted, Finish, Job, Part, Planner, View};
use downbeat_schemas::batch::Slots;
use downbeat_schemas::link::Window;
use downbeat_schemas::{Capacity, Moment, Needs, PlacementId, Queue, SiteName, Span, Subject};

use super::machine::{Demand, Machine};

/// A job that is past its limit is about to be killed, but has not been yet.
const LINGER: Span = Span::from_secs(10);

#[derive(Clone, Debug)]
pub struct ForkJob {
    pub id: PlacementId,
    pub owner: Subject,
    pub needs: Needs,
    /// The longest that it can hold its cores.
    pub limit: Span,
    pub arrived: Moment,
    pub reservation: Option<PlacementId>,
}

struct Running {
    demand: Demand,
    slots: Slots,
    time: Window,
    reservation: Option<PlacementId>,
}

struct Reservation {
    window: Window,
    demand: Demand,
    /// Its jobs start in this order.
    line: Vec<PlacementId>,
}

/// What is in use, and what is promised.
struct Ledger {
    machine: Machine,
    running: BTreeMap<PlacementId, Running>,
    reservations: BTreeMap<PlacementId, Reservation>,
    used: Demand,
    free_cpus: BTreeSet<usize>,
    free_gpus: BTreeSet<u32>,
}

/// The queue of a `fork` site.
pub struct ForkQueue {
    planner: Planner<PlacementId>,
    pool: SiteName,
    ledger: Ledger,
    waiting: BTreeMap<PlacementId, ForkJob>,
    /// The first job that was kept back for memory or GPUs. Younger ones that want any wait for it.
    starving: Option<(Moment, PlacementId)>,
    has_news: bool,
    wake: Option<Moment>,
}

impl ForkQueue {
    pub(super) fn new(machine: Machine, mut planner: Planner<PlacementId>, pool: SiteName) -> Self {
        planner.observe(&pool, View::pool(machine.cores));
        let ledger = Ledger {
            running: BTreeMap::new(),
            reservations: BTreeMap::new(),
            used: Demand::default(),
            free_cpus: machine.cpus.clone(),
            free_gpus: (0..machine.gpus).collect(),
            machine,
        };
        Self {
            planner,
            pool,
            ledger,
            waiting: BTreeMap::new(),
            starving: None,
            has_news: false,
            wake: None,
        }
    }

    /// A job that is larger than the machine, which [`capacity`](Self::capacity) would have shown,
    /// never starts and delays no other.
    pub fn enqueue(&mut self, job: ForkJob) {
        if !Demand::of(&job.needs).fits(self.ledger.machine.offer()) {
            return;
        }
        match job.reservation.as_ref().and_then(|id| self.ledger.reservations.get_mut(id)) {
            Some(reservation) => reservation.line.push(job.id.clone()),
            None => self.plan(&job),
        }
        self.waiting.insert(job.id.clone(), job);
        self.has_news = true;
    }

    fn plan(&mut self, job: &ForkJob) {
        let submitted = self.planner.arrival(job.owner.as_str(), job.arrived);
        let planned = Job { submitted, ..self.planned(job) };
        let _ = self.planner.submit(job.id.clone(), &planned);
    }

    fn planned(&self, job: &ForkJob) -> Job {
        let parts = vec![Part::at(job.needs.total_cores(), [self.pool.clone()])];
        Job::new(job.owner.as_str(), job.arrived, job.limit, parts)
    }

    /// Accounts for a job that runs without the planner's having chosen it, as after a restart.
    pub fn adopt(&mut self, job: ForkJob, slots: &Slots, started: Moment) {
        // The machine may have shrunk, and only what is taken here may be given back.
        let mut taken = slots.clone();
        taken.cpus.retain(|cpu| self.ledger.free_cpus.remove(cpu));
        taken.gpus.retain(|gpu| self.ledger.free_gpus.remove(gpu));
        self.ledger.run(&job, taken, started);
        self.tell_planner_of_running(&job, started);
    }

    fn tell_planner_of_running(&mut self, job: &ForkJob, since: Moment) {
        let (planned, running) =
            (self.planned(job), Adopted::Running { site: self.pool.clone(), since });
        let _ = self.planner.adopt(job.id.clone(), &planned, &[running], since);
    }

    /// Sets resources aside for `window`. The error is the earliest start that would work, if any.
    pub fn reserve(
        &mut self,
        id: PlacementId,
        needs: &Needs,
        window: Window,
        now: Moment,
    ) -> Result<(), Option<Moment>> {
        let (claims, length) = (self.ledger.claims(now), window.end - window.start);
        let ends = claims.iter().map(|(claim, _)| claim.end).filter(|end| *end > window.start);
        let fits = |start: &Moment| {
            let window = Window { start: now.max(*start), end: *start + length };
            self.ledger.machine.has_room(Demand::of(needs), window, &claims)
        };
        match ends.chain([window.start]).filter(fits).min() {
            Some(start) if start == window.start => {
                self.adopt_reservation(id, needs, window);
                Ok(())
            }
            earliest => Err(earliest),
        }
    }

    pub fn adopt_reservation(&mut self, id: PlacementId, needs: &Needs, window: Window) {
        self.ledger
            .reservations
            .insert(id, Reservation { window, demand: Demand::of(needs), line: vec![] });
    }

    /// Forgets a job or a reservation, whatever its state. A reservation's jobs join the queue.
    pub fn remove(&mut self, id: &PlacementId, now: Moment) {
        self.has_news = true;
        self.starving.take_if(|(_, starving)| starving == id);
        if let Some(Running { demand, slots, .. }) = self.ledger.running.remove(id) {
            self.ledger.used = self.ledger.used.minus(demand);
            self.ledger.free_cpus.extend(slots.cpus);
            self.ledger.free_gpus.extend(slots.gpus);
            self.planner.ended(id, 0, Finish::Ran, now);
        } else if self.waiting.remove(id).is_some() {
            self.ledger.reservations.values_mut().for_each(|it| it.line.retain(|job| job != id));
            self.planner.remove(id, now);
        } else if let Some(Reservation { line, .. }) = self.ledger.reservations.remove(id) {
            let orphans: Vec<ForkJob> =
                line.iter().filter_map(|id| self.waiting.get(id).cloned()).collect();
            orphans.iter().for_each(|job| self.plan(job));
        }
    }

    /// The jobs to start now. They count as running from here on.
    pub fn start_due(&mut self, now: Moment) -> Vec<(PlacementId, Slots)> {
        if !std::mem::take(&mut self.has_news) && self.wake.is_none_or(|wake| now < wake) {
            return vec![];
        }
        let mut started = self.start_reserved(now);
        started.extend(self.start_starving(now));
        let Self { planner, ledger, waiting, starving, .. } = self;
        let step = planner.step_if(now, |id| {
            let Some(job) = waiting.get(id) else { return false };
            let (demand, age) = (Demand::of(&job.needs), (job.arrived, id.clone()));
            if demand.is_more_than_cores() && starving.as_ref().is_some_and(|older| *older < age) {
                return false;
            }
            if !ledger.is_free(demand) {
                *starving = Some(age).filter(|_| demand.is_more_than_cores()).or(starving.take());
                return false;
            }
            if !ledger.clears_reservations(job, now) {
                return false;
            }
            starving.take_if(|it| *it == age);
            started.push((id.clone(), ledger.start(job, now)));
            waiting.remove(id).is_some()
        });
        let edges =
            self.ledger.reservations.values().flat_map(|it| [it.window.start, it.window.end]);
        self.wake = edges.filter(|edge| *edge > now).chain(step.wake).min();
        started
    }

    /// When to call [`start_due`](Self::start_due) again, if nothing changes first.
    pub fn wake(&self) -> Option<Moment> {
        self.wake
    }

    fn start_reserved(&mut self, now: Moment) -> Vec<(PlacementId, Slots)> {
        let mut started = vec![];
        while let Some(job) = self.next_reserved(now).and_then(|id| self.waiting.remove(&id)) {
            self.ledger.reservations.values_mut().for_each(|it| it.line.retain(|id| *id != job.id));
            started.push((job.id.clone(), self.ledger.start(&job, now)));
            self.tell_planner_of_running(&job, now);
        }
        started
    }

    /// The planner has chosen it once, and may now prefer one of those that wait for it.
    fn start_starving(&mut self, now: Moment) -> Option<(PlacementId, Slots)> {
        let job = self.waiting.get(&self.starving.as_ref()?.1)?;
        let fits = self.ledger.is_free(Demand::of(&job.needs))
            && self.ledger.clears_reservations(job, now);
        let job = self.waiting.remove(&self.starving.take_if(|_| fits)?.1)?;
        self.planner.remove(&job.id, now);
        self.tell_planner_of_running(&job, now);
        Some((job.id.clone(), self.ledger.start(&job, now)))
    }

    fn next_reserved(&self, now: Moment) -> Option<PlacementId> {
        let mut open = self.ledger.reservations.iter().filter(|(_, it)| it.window.start <= now);
        open.find_map(|(id, reservation)| {
            let job = self.waiting.get(reservation.line.first()?)?;
            let inside =
                self.ledger.running.values().filter(|it| it.reservation.as_ref() == Some(id));
            let demand = Demand::of(&job.needs);
            let cores = inside.fold(demand, |sum, other| sum.plus(other.demand)).cores();
            (cores <= reservation.demand.cores() && self.ledger.is_free(demand))
                .then(|| job.id.clone())
        })
    }

    pub fn capacity(&self) -> Capacity {
        let Machine { cores, memory, gpus, max_walltime, .. } = self.ledger.machine;
        let queue = Queue {
            name: "default".into(),
            closed: false,
            max_walltime,
            cores: Some(cores),
            nodes: Some(1),
            cores_per_node: Some(cores),
            memory_per_node: Some(memory),
            gpus_per_node: Some(gpus),
        };
        let used = self.ledger.used.cores().try_into().unwrap_or(u32::MAX);
        Capacity { cores, free_cores: cores.saturating_sub(used), queues: vec![queue] }
    }
}

impl Ledger {
    fn is_free(&self, demand: Demand) -> bool {
        self.used.plus(demand).fits(self.machine.offer())
    }

    fn clears_reservations(&self, job: &ForkJob, now: Moment) -> bool {
        let time = Window { start: now, end: now + job.limit };
        self.reservations.is_empty()
            || self.machine.has_room(Demand::of(&job.needs), time, &self.claims(now))
    }

    /// A job inside a reservation is counted with it, for as long as that lasts.
    fn claims(&self, now: Moment) -> Vec<(Window, Demand)> {
        let running = self.running.values().map(|job| {
            let around = job.reservation.as_ref().and_then(|id| self.reservations.get(id));
            let start = around.map_or(job.time.start, |reservation| reservation.window.end);
            (Window { start, end: job.time.end.max(now + LINGER) }, job.demand)
        });
        running.chain(self.reservations.values().map(|it| (it.window, it.demand))).collect()
    }

    fn start(&mut self, job: &ForkJob, now: Moment) -> Slots {
        let demand = Demand::of(&job.needs);
        let slots = Slots {
            cpus: take(&mut self.free_cpus, demand.cores()),
            gpus: take(&mut self.free_gpus, demand.gpus()),
        };
        self.run(job, slots.clone(), now);
        slots
    }

    fn run(&mut self, job: &ForkJob, slots: Slots, start: Moment) {
        let (demand, time) = (Demand::of(&job.needs), Window { start, end: start + job.limit });
        self.used = self.used.plus(demand);
        self.running.insert(
            job.id.clone(),
            Running { demand, slots, time, reservation: job.reservation.clone() },
        );
    }
}

fn take<T: Ord>(free: &mut BTreeSet<T>, count: usize) -> Vec<T> {
    std::iter::from_fn(|| free.pop_first()).take(count).collect()
}
