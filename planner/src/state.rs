//! All that the planner knows, and the changes that keep it consistent.

use std::collections::BTreeSet;

use downbeat_schemas::{Moment, Span};
use slab::Slab;

use crate::board::{Board, fits_when_empty};
use crate::choices::Library;
use crate::index::{JobIndex, SiteIndex};
use crate::learn::{Forecaster, Predictor, Shape};
use crate::queues::{self, Ledger, Shares};
use crate::record::{PartRecord, Phase, Record};
use crate::site::{Basis, Hold, Sites};
use crate::{Adopted, Config, Finish, Job, Part, Queue, Rejection, seconds};

#[derive(Debug)]
pub struct State {
    pub config: Config,
    pub jobs: Slab<Record>,
    pub sites: Sites,
    /// The sites as last surveyed, with no waiting job booked.
    pub base: Board,
    /// Jobs that are queued at sites with no part started, by when they may move.
    pub movable: BTreeSet<(Moment, JobIndex)>,
    pub ledger: Ledger,
    pub users: Shares,
    pub groups: Shares,
    pub predictor: Predictor,
    pub forecaster: Forecaster,
    /// Cores or bookings were given up since `conservative` last moved its bookings forward.
    pub loosened: bool,
    pub random: fastrand::Rng,
    serial: u64,
    library: Library,
}

impl State {
    pub fn new(mut config: Config) -> Self {
        if config.queues.is_empty() {
            config.queues.push(Queue { name: "default".into(), ..Queue::default() });
        }
        let shares = config.fair_share.clone();
        Self {
            config,
            jobs: Slab::new(),
            sites: Sites::default(),
            base: Board::default(),
            movable: BTreeSet::new(),
            ledger: Ledger::default(),
            users: Shares::new(shares.half_life, shares.users),
            groups: Shares::new(shares.half_life, shares.groups),
            predictor: Predictor::default(),
            forecaster: Forecaster::default(),
            loosened: false,
            random: fastrand::Rng::with_seed(2119),
            serial: 0,
            library: Library::default(),
        }
    }

    pub fn next_serial(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }

    pub fn survey(&mut self, basis: Basis, now: Moment) {
        (self.base.now, self.base.basis) = (now, basis);
        self.sites.survey(basis, &self.predictor, now);
    }

    /// How much of their shares the job's user and group have used, from 0 to 1.
    pub fn burden(&self, job: &Record, now: Moment) -> f64 {
        let user = self.users.burden(job.shape.user, now);
        let both = job.group.map_or(user, |group| (user + self.groups.burden(group, now)) / 2.0);
        (both / (both + 0.1)).min(1.0)
    }

    pub fn revise(&mut self, job: JobIndex, now: Moment) {
        let record = &mut self.jobs[job];
        self.predictor.revise(&mut record.estimate, &record.shape, now);
    }

    pub fn route(&self, job: &Job) -> Result<usize, Rejection> {
        let all = &self.config.queues;
        queues::route(
            all,
            &self.ledger,
            queues::named(all, job.queue.as_deref())?,
            job,
            job.cores(),
        )
    }

    /// Routes a job and makes its record. A job that was `accepted` once is not turned away because
    /// queues or sites have changed since.
    pub fn draft(&mut self, job: &Job, accepted: bool) -> Result<Record, Rejection> {
        if job.parts.is_empty() || job.parts.iter().any(|part| part.width == 0) {
            return Err(Rejection::Empty);
        }
        let (cores, all) = (job.cores(), &self.config.queues);
        let (index, queue) = match self.route(job) {
            Ok(index) => (index, &all[index]),
            Err(rejection) if !accepted => return Err(rejection),
            Err(_) => (queues::named(all, job.queue.as_deref()).unwrap_or(0), &Queue::default()),
        };
        let priority = queue.priority.saturating_add(job.priority);
        let worth = self.config.ageing * priority.unsigned_abs();
        let due = if priority < 0 { job.submitted + worth } else { job.submitted - worth };
        let (user, limit) = (self.users.index(&job.user), job.limit.max(Span::from_micros(1)));
        let mut record = Record {
            shape: Shape { user, cores, limit, submitted: job.submitted },
            group: job.groups.first().map(|group| self.groups.index(group)),
            account: self.ledger.account(index, queue, job),
            charged: cores.saturating_add(job.further_cores),
            policy: all[index].policy.unwrap_or(self.config.policy),
            priority,
            least_loaded: job.least_loaded,
            rank: (due, self.next_serial()),
            parts: job.parts.iter().map(|part| self.draft_part(part)).collect(),
            estimate: Default::default(),
            planned: None,
            booking: None,
            movable: None,
            moves: 0,
            assembling: false,
            omens: None,
            evidence: Default::default(),
        };
        self.predictor.revise(&mut record.estimate, &record.shape, job.submitted);
        if !accepted {
            self.check_fit(&record)?;
        }
        Ok(record)
    }

    fn draft_part(&mut self, part: &Part) -> PartRecord {
        let choices = self.library.read(&part.candidates, &mut self.sites);
        PartRecord { width: part.width, choices, phase: Phase::Waiting, verdicts: Vec::new() }
    }

    /// Whether the job could run if all its sites were empty.
    pub fn check_fit(&self, job: &Record) -> Result<(), Rejection> {
        let holds = |site: SiteIndex, cores| self.sites[site].could_hold(cores);
        for (part, PartRecord { width, choices, .. }) in job.parts.iter().enumerate() {
            if !choices.iter().any(|choice| holds(choice.site, (*width).into())) {
                return Err(Rejection::NoSite { part, width: *width });
            }
        }
        let fits =
            job.parts.len() == 1 || fits_when_empty(job, |site, cores, _| holds(site, cores));
        if fits { Ok(()) } else { Err(Rejection::NotTogether) }
    }

    /// Puts a waiting job's parts at their sites. A part without a site is over.
    pub fn place(&mut self, job: JobIndex, at: &[Option<(SiteIndex, Moment)>], expected: Moment) {
        let record = &mut self.jobs[job];
        (record.booking, record.planned) = (None, None);
        self.ledger.count_running(record.account, record.charged, 1);
        let (shape, mut latest) = (record.shape, Moment::from_micros(i64::MIN));
        for (part, (it, at)) in record.parts.iter_mut().zip(at).enumerate() {
            it.phase = at.map_or(Phase::Over, |(site, _)| Phase::Queued(site));
            let Some((index, placed)) = *at else { continue };
            let (site, expected) = (&mut self.sites[index], expected - placed);
            let free = (expected > Span::ZERO)
                .then(|| site.profile.earliest(self.base.now, it.width, shape.limit));
            let implied = site.implied_wait(free.flatten().unwrap_or(placed) - placed);
            let (width, delay) = (it.width, it.choice(index).delay);
            let (until, review, started) = (placed, placed, None);
            let hold = Hold {
                job,
                part,
                shape,
                width,
                delay,
                placed,
                implied,
                expected,
                started,
                until,
                review,
            };
            site.add(hold, placed);
            latest = latest.max(placed);
        }
        let movable = latest + self.config.move_after * (1 << record.moves.min(20));
        self.set_movable(job, Some(movable));
        self.set_assembling(job, at.len() > 1);
    }

    /// Places a job as it was found. Its parts' waits are unknown, so nothing is learnt of them.
    pub fn adopt(&mut self, job: JobIndex, parts: &[Adopted]) {
        let place = |part: &Adopted| match part {
            Adopted::Queued { site, since } | Adopted::Running { site, since } => {
                Some((self.sites.find_or_add(site), *since))
            }
            Adopted::Over => None,
        };
        let at: Vec<_> = parts.iter().map(place).collect();
        self.place(job, &at, Moment::from_micros(i64::MIN));
        for (part, found) in parts.iter().enumerate() {
            if let (Adopted::Running { .. }, Some((site, since))) = (found, at[part]) {
                let known = self.sites[site].experience.clone();
                self.start(job, part, since);
                self.sites[site].experience = known;
            }
        }
    }

    pub fn start(&mut self, job: JobIndex, part: usize, now: Moment) {
        let record = &mut self.jobs[job];
        let Some(Phase::Queued(site)) = record.parts.get(part).map(|it| it.phase) else { return };
        record.parts[part].phase = Phase::Running(site);
        self.sites[site].start(job, part, now);
        if record.has_started() {
            record.evidence = self.predictor.started(&record.shape, now);
            if let Some(omens) = record.omens.take() {
                self.forecaster.learn(&omens, now);
            }
            self.set_assembling(job, false);
        }
        self.set_movable(job, None);
        self.charge(job, part, 1.0, now);
    }

    /// Returns whether that was the job's last part.
    pub fn end(&mut self, job: JobIndex, part: usize, finish: Finish, now: Moment) -> bool {
        let record = &self.jobs[job];
        let Some(site) = record.parts.get(part).and_then(|it| it.phase.site()) else {
            return false;
        };
        let user = record.shape.user;
        self.set_assembling(job, false);
        self.set_movable(job, None);
        let Some(hold) = self.vacate(job, part, Phase::Over, now) else { return false };
        match finish {
            Finish::Ran => self.sites[site].health.succeeded(),
            Finish::FailedFast => {
                let others = || self.sites.iter().enumerate().filter(|(other, _)| *other != site);
                let fails_elsewhere =
                    |user: &_| others().any(|(_, it)| it.health.has_failed(*user));
                let failing = self.sites[site].health.failing_users().chain([user]);
                let suspects: Vec<_> = failing.filter(fails_elsewhere).collect();
                self.sites[site].health.failed(user, &suspects, now);
            }
        }
        let record = &self.jobs[job];
        let is_over = record.parts.iter().all(|part| part.phase == Phase::Over);
        if is_over {
            let started = hold.started.filter(|_| finish == Finish::Ran);
            let took = started.map(|started| (now - (started + hold.delay)).secs_f64());
            let run = took.map(|secs| seconds(secs * self.sites[site].speed()));
            self.predictor.ended(&record.shape, &record.evidence, run);
            self.ledger.count_running(record.account, record.charged, -1);
        }
        is_over
    }

    /// Takes a placed job's parts off their sites, so that it is waiting again.
    pub fn unplace(&mut self, job: JobIndex, now: Moment) {
        self.set_assembling(job, false);
        self.set_movable(job, None);
        let record = &mut self.jobs[job];
        self.ledger.count_running(record.account, record.charged, -1);
        let evidence = std::mem::take(&mut record.evidence);
        if !evidence.is_empty() {
            self.predictor.ended(&record.shape, &evidence, None);
        }
        for part in 0..record.parts.len() {
            self.vacate(job, part, Phase::Waiting, now);
        }
    }

    fn vacate(&mut self, job: JobIndex, part: usize, next: Phase, now: Moment) -> Option<Hold> {
        let phase = std::mem::replace(&mut self.jobs[job].parts[part].phase, next);
        if let Phase::Running(_) = phase {
            self.charge(job, part, -1.0, now);
        }
        self.loosened = true;
        self.sites[phase.site()?].remove(job, part, now)
    }

    fn charge(&mut self, job: JobIndex, part: usize, sign: f64, now: Moment) {
        let record = &self.jobs[job];
        let cores = sign * f64::from(record.parts[part].width);
        self.users.charge(record.shape.user, now, cores, 0.0);
        if let Some(group) = record.group {
            self.groups.charge(group, now, cores, 0.0);
        }
    }

    fn set_movable(&mut self, job: JobIndex, from: Option<Moment>) {
        if let Some(old) = std::mem::replace(&mut self.jobs[job].movable, from) {
            self.movable.remove(&(old, job));
        }
        self.movable.extend(from.map(|from| (from, job)));
    }

    fn set_assembling(&mut self, job: JobIndex, assembling: bool) {
        let record = &mut self.jobs[job];
        if std::mem::replace(&mut record.assembling, assembling) == assembling {
            return;
        }
        for part in &record.parts {
            let Some(site) = part.phase.site() else { continue };
            let (cores, width) = (&mut self.sites[site].assembling, u64::from(part.width));
            *cores = if assembling { *cores + width } else { *cores - width };
        }
    }
}
