//! How big and how busy the site is, and what each conductor is told of that.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use downbeat_schemas::batch::{BatchError, ListedJob, Tag};
use downbeat_schemas::link::Purpose;
use downbeat_schemas::{
    Capacity, Disclosure, Drain, Hardware, LocalJob, Moment, PlacementId, Queue, SiteView, Span,
    Subject, limits,
};
use downbeat_site_adapters::{Adapter, ForkQueue};
use downbeat_store::{Change, Record, Store, StoreError};
use tokio::sync::{mpsc, oneshot};

use super::{Input, PartRecord};
use crate::Config;

const CAPACITY_TOPIC: &str = "capacity";

#[derive(Default)]
pub(super) struct Load {
    /// The last one known, also from before a restart.
    capacity: Option<Capacity>,
    /// With `fork`, these are all the jobs that there are.
    own: HashMap<Subject, Share>,
    /// `None` with `fork`, which needs no measuring.
    measure: Option<Measure>,
    /// Counts changes that every conductor may see.
    changes: u64,
    drains: Vec<Drain>,
    measuring_failed: bool,
    polling_failed: bool,
}

/// One conductor's parts.
#[derive(Default)]
struct Share {
    jobs: BTreeMap<PlacementId, LocalJob>,
    sums: Sums,
    changes: u64,
}

#[derive(Clone, Copy, Default)]
struct Sums {
    held: u64,
    backlog: u64,
}

#[derive(Default)]
struct Measure {
    at: Moment,
    /// What each conductor's parts held then.
    held: HashMap<Subject, u64>,
    /// Each with its conductor, if it is one of ours. `None` if the batch system does not say.
    jobs: Option<Vec<(Option<Subject>, LocalJob)>>,
}

impl Sums {
    fn of(job: &LocalJob) -> Self {
        let cores = u64::from(job.cores);
        match job.running {
            true => Self { held: cores, backlog: 0 },
            false => Self { held: 0, backlog: cores.saturating_mul(job.limit.secs_rounded_up()) },
        }
    }

    fn combine(self, other: Self, how: fn(u64, u64) -> u64) -> Self {
        Self { held: how(self.held, other.held), backlog: how(self.backlog, other.backlog) }
    }

    fn total(all: impl Iterator<Item = Self>) -> Self {
        all.fold(Self::default(), |sum, next| sum.combine(next, u64::saturating_add))
    }
}

impl Load {
    pub async fn open(store: &Store, fork_queue: Option<&ForkQueue>) -> Result<Self, StoreError> {
        let (capacity, measure) = match fork_queue {
            Some(queue) => (Some(queue.capacity()), None),
            None => (store.notes(CAPACITY_TOPIC).await?.pop(), Some(Measure::default())),
        };
        Ok(Self { capacity, measure, ..Self::default() })
    }

    /// The error says why it is not known.
    pub fn capacity(&self) -> Result<&Capacity, String> {
        self.capacity.as_ref().ok_or_else(|| match self.measuring_failed {
            true => "its batch system does not answer; the gatekeeper's log says why".into(),
            false => "its batch system has not answered yet".into(),
        })
    }

    pub fn is_answering(&self) -> bool {
        self.capacity.is_some() && !self.measuring_failed && !self.polling_failed
    }

    pub fn note_change(&mut self) {
        self.changes += 1;
    }

    pub fn drains(&self) -> &[Drain] {
        &self.drains
    }

    pub fn set_drains(&mut self, drains: Vec<Drain>) {
        self.drains = drains;
        self.note_change();
    }

    /// What keeps a part from the batch system. One that has a reservation may use it.
    pub fn drain_of(&self, record: &PartRecord) -> Option<&Drain> {
        let drain = self.drains.iter().find(|it| it.covers(Some(&record.booking.queue)));
        drain.filter(|_| record.share.purpose == Purpose::Run)
    }

    /// Those that are drained count as closed, so that a job takes another if it can.
    pub fn queues(&self, capacity: &Capacity) -> Vec<Queue> {
        let mut queues = capacity.queues.clone();
        for queue in &mut queues {
            queue.closed |= self.drains.iter().any(|it| it.queue.as_ref() == Some(&queue.name));
        }
        queues
    }

    pub fn track(&mut self, record: &PartRecord, running: bool) {
        let share = self.own.entry(record.conductor.clone()).or_default();
        // A batch system lists the queued ones itself.
        let counts = (running || self.measure.is_none()) && record.part.window().is_none();
        let job = (counts && record.part.ending().is_none()).then(|| LocalJob {
            cores: record.needs.total_cores(),
            limit: record.booking.walltime,
            running,
            since: record.slots.as_deref().map_or(record.arrived, |(since, _)| *since),
        });
        let old = match job {
            Some(job) => share.jobs.insert(record.id.clone(), job),
            None => share.jobs.remove(&record.id),
        };
        let [added, removed] = [job, old].map(|job| job.as_ref().map(Sums::of).unwrap_or_default());
        share.sums =
            share.sums.combine(removed, u64::saturating_sub).combine(added, u64::saturating_add);
        share.changes += u64::from(old != job && self.measure.is_none());
    }

    pub fn polled(&mut self, answered: bool) {
        self.changes +=
            u64::from(std::mem::replace(&mut self.polling_failed, !answered) == answered);
    }

    pub fn measured(
        &mut self,
        measure: Result<(Capacity, Option<Vec<ListedJob>>), BatchError>,
        conductor_of: impl Fn(&Tag) -> Option<Subject>,
    ) -> Option<Change> {
        (self.changes, self.measuring_failed) = (self.changes + 1, measure.is_err());
        let (capacity, jobs) =
            measure.inspect_err(|error| tracing::warn!(%error, "cannot measure capacity")).ok()?;
        let attribute = |it: ListedJob| (it.tag.as_ref().and_then(&conductor_of), it.job);
        self.measure = Some(Measure {
            at: Moment::now(),
            held: self
                .own
                .iter()
                .map(|(conductor, it)| (conductor.clone(), it.sums.held))
                .collect(),
            jobs: jobs.map(|jobs| jobs.into_iter().map(attribute).collect()),
        });
        let is_new = self.capacity.as_ref().is_none_or(|old| old.queues != capacity.queues);
        let record = Record::of(self.capacity.insert(capacity)).ok().filter(|_| is_new)?;
        Some(Change::Note { topic: CAPACITY_TOPIC, name: String::new(), record })
    }

    /// Changes whenever this conductor's view may have.
    pub fn version_for(&self, conductor: &Subject) -> u64 {
        self.changes + self.others(conductor).map(|share| share.changes).sum::<u64>()
    }

    fn others(&self, conductor: &Subject) -> impl Iterator<Item = &Share> {
        self.own.iter().filter(move |(other, _)| *other != conductor).map(|(_, share)| share)
    }

    pub fn view(
        &self,
        config: &Config,
        conductor: &Subject,
        groups: &[String],
    ) -> Result<SiteView, String> {
        let (capacity, disclosure) = (self.capacity()?, config.disclosure_to(conductor, groups));
        let is_stale = self.measuring_failed || self.polling_failed;
        Ok(SiteView {
            disclosure,
            cap: config.rule_for(conductor, groups).and_then(|(_, rule)| rule.cap),
            reserves: config.reservations.is_some(),
            relays: config.relay,
            refuses_shells: !config.shells.allow,
            hardware: (disclosure >= Disclosure::Static).then(|| Hardware {
                system: config.batch.name().into(),
                cores: capacity.cores,
                queues: self.queues(capacity),
                traits: config.traits(),
            }),
            load: (disclosure >= Disclosure::Summary)
                .then(|| self.load(conductor, capacity, disclosure)),
            drains: self
                .drains
                .iter()
                .filter(|it| it.queue.is_none() || disclosure >= Disclosure::Static)
                .cloned()
                .collect(),
            trouble: is_stale.then(|| "its batch system does not answer, so this is stale".into()),
        })
    }

    fn load(
        &self,
        conductor: &Subject,
        capacity: &Capacity,
        disclosure: Disclosure,
    ) -> downbeat_schemas::Load {
        let cores = u64::from(capacity.cores);
        let (free, backlog, jobs): (_, _, Option<Box<dyn Iterator<Item = &LocalJob>>>) = match &self
            .measure
        {
            None => {
                let Sums { held, backlog } =
                    Sums::total(self.others(conductor).map(|share| share.sums));
                let jobs = self.others(conductor).flat_map(|share| share.jobs.values());
                (cores.saturating_sub(held), backlog, Some(Box::new(jobs)))
            }
            Some(Measure { held, jobs, .. }) => {
                let others = jobs.iter().flatten().filter(|(by, _)| by.as_ref() != Some(conductor));
                let others = others.map(|(_, job)| job);
                let free = u64::from(capacity.free_cores) + held.get(conductor).unwrap_or(&0);
                let backlog = Sums::total(others.clone().map(Sums::of)).backlog;
                (free.min(cores), backlog, jobs.as_ref().map(|_| Box::new(others) as _))
            }
        };
        downbeat_schemas::Load {
            measured: self.measure.as_ref().map(|measure| measure.at),
            free_cores: free.try_into().unwrap_or(u32::MAX),
            backlog,
            jobs: jobs.filter(|_| disclosure == Disclosure::Full).map(oldest),
        }
    }
}

fn oldest<'a>(jobs: impl Iterator<Item = &'a LocalJob>) -> Vec<LocalJob> {
    let (mut running, mut queued): (Vec<LocalJob>, Vec<LocalJob>) =
        jobs.partition(|job| job.running);
    for jobs in [&mut running, &mut queued] {
        jobs.sort_by_key(|job| job.since);
        jobs.truncate(limits::LISTED_JOBS);
    }
    [running, queued].concat()
}

pub(super) async fn keep_measuring(
    adapter: Arc<dyn Adapter>,
    interval: Span,
    inbox: mpsc::Sender<Input>,
) {
    loop {
        let began = Moment::now();
        let measure = async { Ok((adapter.capacity().await?, adapter.workload().await.ok())) };
        let (taken, was_taken) = oneshot::channel();
        if inbox.send(Input::Measured(measure.await, taken)).await.is_err() {
            return;
        }
        // A batch system that is slow to answer is asked less often.
        tokio::time::sleep(interval.max((Moment::now() - began) * 4).duration()).await;
        let _ = was_taken.await;
    }
}
