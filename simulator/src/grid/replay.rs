//! Runs a broker and the sites together. An event visits only the sites that it concerns.

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap, HashMap, VecDeque};

use downbeat_planner::{Config, Finish, Part, Planner, Refusal};
use downbeat_schemas::{Moment, SiteName};

use super::cluster::{Cluster, Origin};
use super::{Broker, Disclosure, Grid, local_load};
use crate::metrics::Fate;
use crate::{Fault, Log, LoggedJob, Metrics, Options, next_second};

/// A view is repeated this often, in seconds, even if nothing has changed.
const HEARTBEAT: i64 = 300;

struct Run<'a> {
    grid: &'a Grid,
    jobs: Vec<LoggedJob>,
    fates: Vec<Fate>,
    /// Grid jobs that have been submitted and have not started.
    pending: usize,
    clusters: Vec<Cluster<'a>>,
    indices: HashMap<&'a SiteName, usize>,
    /// Those whose schedulers have something new to look at.
    stirred: BTreeSet<usize>,
    ends: BinaryHeap<Reverse<(i64, usize, Origin)>>,
    now: i64,
    /// With a planner: a part that may go anywhere, its views, and when it next has to step.
    planner: Option<Planner<usize>>,
    anywhere: Part,
    views: Views,
    wake: Option<i64>,
    /// Without one: the jobs that each site's cap keeps out.
    held: Vec<VecDeque<usize>>,
    random: fastrand::Rng,
}

/// When the planner last saw each site.
struct Views {
    seen: Vec<i64>,
    by_age: BTreeSet<(i64, usize)>,
    /// Those among them that have news to tell.
    with_news: BTreeSet<(i64, usize)>,
}

impl Views {
    fn new(sites: usize) -> Self {
        let by_age = (0..sites).map(|site| (-HEARTBEAT, site)).collect();
        Self { seen: vec![-HEARTBEAT; sites], by_age, with_news: BTreeSet::new() }
    }

    fn renew(&mut self, site: usize, now: i64) {
        let old = (std::mem::replace(&mut self.seen[site], now), site);
        self.with_news.remove(&old);
        self.by_age.remove(&old);
        self.by_age.insert((now, site));
    }
}

impl Grid {
    /// The metrics are those of the log's jobs, not of the sites' own.
    pub fn replay(&self, log: &Log, broker: Broker, options: &Options) -> Result<Metrics, Fault> {
        let mut run = Run::new(self, log, broker)?;
        let local = run.local_jobs(log);
        let (mut submitted, mut local) = (0, local.iter().enumerate().peekable());
        while submitted < run.jobs.len() || run.pending > 0 {
            let arrival = run.jobs.get(submitted).map(|job| job.submit);
            let local_arrival = local.peek().map(|(_, (_, job))| job.submit);
            let end = run.ends.peek().map(|Reverse((at, ..))| *at);
            let next = [arrival, local_arrival, end, run.wake, run.next_view()];
            let Some(now) = next.into_iter().flatten().min() else { break };
            run.now = now;
            run.end_jobs();
            while let Some((serial, (site, job))) = local.next_if(|(_, it)| it.1.submit == now) {
                run.stir(*site).submit(Origin::Local(serial), job, now)?;
            }
            run.start_jobs();
            run.send_views();
            if arrival == Some(now) {
                run.submit(submitted, broker)?;
            }
            run.dispatch()?;
            run.start_jobs();
            if arrival == Some(now) {
                if let Some(planner) = run.planner.as_mut().filter(|_| options.forecasts) {
                    run.fates[submitted].ask(planner, submitted, Moment::from_secs(now));
                }
                submitted += 1;
                options.report(submitted);
            }
        }
        Metrics::of(&run.jobs, &run.fates, options)
    }
}

impl<'a> Run<'a> {
    fn new(grid: &'a Grid, log: &Log, broker: Broker) -> Result<Self, Fault> {
        let planner = match broker {
            Broker::Planner(policy) => Some(Planner::new(Config { policy, ..Config::default() })?),
            Broker::Random | Broker::ShortestQueue => None,
        };
        let jobs = grid.runnable(log);
        Ok(Self {
            grid,
            fates: vec![Fate::default(); jobs.len()],
            jobs,
            pending: 0,
            clusters: grid.sites.iter().map(Cluster::new).collect::<Result<_, _>>()?,
            indices: grid.sites.iter().map(|site| &site.name).zip(0..).collect(),
            stirred: BTreeSet::new(),
            ends: BinaryHeap::new(),
            now: 0,
            planner,
            anywhere: Part::at(0, grid.sites.iter().map(|site| site.name.clone())),
            views: Views::new(grid.sites.len()),
            wake: None,
            held: vec![VecDeque::new(); grid.sites.len()],
            random: fastrand::Rng::with_seed(grid.seed),
        })
    }

    fn local_jobs(&mut self, log: &Log) -> Vec<(usize, LoggedJob)> {
        let (Some(first), Some(last)) = (self.jobs.first(), self.jobs.last()) else {
            return vec![];
        };
        let mut jobs = Vec::new();
        for (index, site) in self.grid.sites.iter().enumerate() {
            let source = &site.local_jobs.as_ref().unwrap_or(log).jobs;
            let (load, period) = ((site.cores, site.local_load), first.submit..=last.submit);
            let drawn = local_load::draw(source, load, period, &mut self.random);
            jobs.extend(drawn.into_iter().map(|job| (index, job)));
        }
        jobs.sort_by_key(|(_, job)| job.submit);
        jobs
    }

    fn stir(&mut self, site: usize) -> &mut Cluster<'a> {
        self.stirred.insert(site);
        &mut self.clusters[site]
    }

    fn end_jobs(&mut self) {
        while let Some(&Reverse((at, site, origin))) =
            self.ends.peek().filter(|it| it.0.0 == self.now)
        {
            self.ends.pop();
            self.stir(site).release(origin, at);
            if let (Origin::Grid(job), Some(planner)) = (origin, &mut self.planner) {
                planner.ended(&job, 0, Finish::Ran, Moment::from_secs(at));
                self.wake = Some(at);
            }
        }
    }

    fn start_jobs(&mut self) {
        while let Some(site) = self.stirred.pop_first() {
            let cluster = &mut self.clusters[site];
            for (origin, run) in cluster.pass(self.now) {
                self.ends.push(Reverse((self.now + run, site, origin)));
                let Origin::Grid(job) = origin else { continue };
                self.fates[job].start(self.now, run);
                self.pending -= 1;
                if let Some(planner) = &mut self.planner {
                    planner.started(&job, 0, Moment::from_secs(self.now));
                    self.wake = Some(self.now);
                }
            }
            let tells = matches!(cluster.site.disclosure, Disclosure::Full | Disclosure::Summary);
            if tells && cluster.has_news && self.planner.is_some() {
                self.views.with_news.insert((self.views.seen[site], site));
            }
        }
    }

    fn next_view(&self) -> Option<i64> {
        let (seen, _) = self.views.with_news.first().filter(|_| self.pending > 0)?;
        Some(self.now.max(seen + self.grid.refresh.secs()))
    }

    fn send_views(&mut self) {
        let Some(planner) = &mut self.planner else { return };
        let older = |sites: &BTreeSet<(i64, usize)>, age: i64| {
            BTreeSet::from_iter(sites.range(..=(self.now - age, usize::MAX)).map(|(_, it)| *it))
        };
        let news = older(&self.views.with_news, self.grid.refresh.secs());
        for &site in news.union(&older(&self.views.by_age, HEARTBEAT)) {
            planner.observe(&self.grid.sites[site].name, self.clusters[site].view(self.now));
            self.views.renew(site, self.now);
        }
        if !news.is_empty() {
            self.wake = Some(self.now);
        }
    }

    fn submit(&mut self, job: usize, broker: Broker) -> Result<(), Fault> {
        let (logged, sites) = (self.jobs[job], &self.grid.sites);
        self.pending += 1;
        if let Some(planner) = &mut self.planner {
            let part = Part { width: logged.width, ..self.anywhere.clone() };
            planner.submit(job, &logged.as_submitted(part))?;
            self.wake = Some(self.now);
            return Ok(());
        }
        let fitting = (0..sites.len()).filter(|&site| logged.width <= sites[site].ceiling());
        let crowding = |&site: &usize| {
            let (queued, busy) = self.clusters[site].crowding();
            (queued + self.held[site].len(), busy)
        };
        let site = match broker {
            Broker::Random => self.random.choice(fitting.collect::<Vec<_>>()),
            _ => fitting.min_by_key(crowding),
        };
        self.held[site.ok_or(Fault::Starved(job))?].push_back(job);
        Ok(())
    }

    fn send_held(&mut self) -> Result<(), Fault> {
        for (site, (cluster, held)) in self.clusters.iter_mut().zip(&mut self.held).enumerate() {
            let cap = cluster.site.cap.map_or(u64::MAX, u64::from);
            let jobs = &self.jobs;
            while let Some(job) =
                held.pop_front_if(|job| cluster.grid_cores + u64::from(jobs[*job].width) <= cap)
            {
                cluster.submit(Origin::Grid(job), &jobs[job], self.now)?;
                self.stirred.insert(site);
            }
        }
        Ok(())
    }

    fn dispatch(&mut self) -> Result<(), Fault> {
        let Some(planner) = &mut self.planner else { return self.send_held() };
        if self.wake != Some(self.now) {
            return Ok(());
        }
        let step = planner.step(Moment::from_secs(self.now));
        self.wake = step.wake.map(next_second);
        for moved in &step.moves {
            let site = self.indices[&moved.from[0]];
            let now = self.now;
            self.stir(site).release(Origin::Grid(moved.job), now);
        }
        let moves = step.moves.iter().map(|moved| (moved.job, &moved.to));
        let mut sent = step.place.iter().map(|placed| (placed.job, &placed.sites)).chain(moves);
        sent.try_for_each(|(job, sites)| self.send(job, self.indices[&sites[0]]))
    }

    fn send(&mut self, job: usize, site: usize) -> Result<(), Fault> {
        self.stirred.insert(site);
        let (cluster, logged) = (&mut self.clusters[site], &self.jobs[job]);
        match &mut self.planner {
            // A site that hides its size is found out this way.
            Some(planner) if logged.width > cluster.site.cores => {
                self.wake = Some(self.now);
                Ok(planner.refused(&job, 0, Refusal::ForGood, Moment::from_secs(self.now))?)
            }
            _ => cluster.submit(Origin::Grid(job), logged, self.now),
        }
    }
}
