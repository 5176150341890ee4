//! Predicts run times from a user's recent jobs.
//!
//! Each recent job is a witness that says "as long as I took". Its weight is a product of trusts,
//! one for each of its traits: how recent it is, whether it has the same limit and width, and so
//! on. When a job ends, the traits of the witnesses that were right gain trust.

use std::collections::VecDeque;

use downbeat_schemas::{Moment, Span};
use serde::{Deserialize, Serialize};

use crate::index::UserIndex;
use crate::seconds;

/// Jobs remembered for each user.
const MEMORY: usize = 40;
/// Slowdown counts shorter jobs as this long, in seconds.
const SHORT: f32 = 10.0;
const LEARNING_RATE: f32 = 0.06;
/// How fast the credit for a near miss falls.
const SHARPNESS: i32 = 3;
/// The typical run time is a mean over about this many jobs.
const TYPICAL_OVER: u32 = 4000;

/// Witnesses that every job has, so that new users have some: fractions of the limit, and seconds.
const FRACTIONS: [f32; 6] = [0.01, 0.05, 0.15, 0.4, 0.7, 1.0];
const CRASHES: [f32; 3] = [5.0, 30.0, 120.0];

/// Where each family of traits begins in the table of trusts.
const RECENCY: u8 = 0;
const LIKENESS: u8 = 8;
const GAP: u8 = 24;
const STANDING: u8 = 32;
const LIMIT: u8 = 41;
const NEUTRAL: u8 = 49;
const TRAITS: usize = 50;

/// What is known of a job before it runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shape {
    pub user: UserIndex,
    pub cores: u32,
    pub limit: Span,
    pub submitted: Moment,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Estimate {
    /// The mean, at speed 1.
    pub run: Span,
    /// The expected slowdown for each second of waiting.
    pub urgency: f64,
    /// How much of the user's past it has seen.
    edition: u64,
}

#[derive(Clone, Copy, Debug)]
struct Witness {
    says: f32,
    traits: [u8; 3],
}

/// The witnesses that a job had when it started.
#[derive(Clone, Debug, Default)]
pub struct Evidence(Vec<Witness>);

impl Evidence {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

/// A job that has started. Times are in seconds, and instants in microseconds.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Precedent {
    cores: u32,
    limit: f32,
    submitted: i64,
    started: i64,
    run: Option<f32>,
}

#[derive(Debug, Default)]
struct Past {
    /// The latest to start comes first.
    jobs: VecDeque<Precedent>,
    edition: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Model {
    trust: Vec<f32>,
    typical_run: f64,
    seen: u32,
}

impl Default for Model {
    fn default() -> Self {
        let recency = [3.0, 1.8, 1.2, 0.8, 0.5, 0.3, 0.3, 0.3];
        let likeness = [0.2, 0.5, 1.0, 4.0].repeat(4);
        let gap = [4.0, 3.0, 2.0, 1.5, 1.0, 0.7, 0.5, 0.3];
        let trust = [&recency[..], &likeness, &gap, &[0.4; 9], &[1.0; 9]].concat();
        Self { trust, typical_run: 0.0, seen: 0 }
    }
}

#[derive(Debug, Default)]
pub struct Predictor {
    pub model: Model,
    pasts: Vec<Past>,
}

/// The number of digits in base 2 to the power `bits`, up to 7.
fn magnitude(value: u64, bits: u32) -> u8 {
    (u64::BITS - value.leading_zeros()).div_ceil(bits).min(7) as u8
}

impl Precedent {
    fn of(shape: &Shape, started: Moment) -> Self {
        let (limit, submitted) = (shape.limit.secs_f64() as f32, shape.submitted.micros());
        Self { cores: shape.cores, limit, submitted, started: started.micros(), run: None }
    }

    /// What this job says about `job`, which would start at `job.started`.
    fn testify(&self, age: usize, job: &Self) -> Witness {
        let same_limit = self.limit == job.limit;
        let (run, state) = match self.run {
            Some(run) if run < 60.0 => (run, 0),
            Some(run) if same_limit => (run, 1),
            Some(run) => (run * (job.limit / self.limit).sqrt(), 1),
            None => {
                let so_far = job.started.saturating_sub(self.started).max(0) as f32 * 1e-6;
                ((so_far * job.limit).sqrt(), if so_far < 120.0 { 2 } else { 3 })
            }
        };
        let likeness = state * 4 + u8::from(same_limit) * 2 + u8::from(self.cores == job.cores);
        let gap = magnitude(self.submitted.abs_diff(job.submitted) >> 26, 2);
        let traits = [RECENCY + magnitude(age as u64, 1), LIKENESS + likeness, GAP + gap];
        Witness { says: run.min(job.limit), traits }
    }
}

impl Predictor {
    /// The mean run time of recent jobs, which sets the scale of what is a long wait.
    pub fn typical_run(&self) -> Span {
        seconds(self.model.typical_run)
    }

    /// Brings an estimate up to date, if the user has started or ended a job since it was made.
    pub fn revise(&self, estimate: &mut Estimate, shape: &Shape, now: Moment) {
        let edition = self.pasts.get(shape.user).map_or(0, |past| past.edition) + 1;
        if estimate.edition == edition {
            return;
        }
        let (mut total, mut run, mut urgency) = (0.0, 0.0, 0.0);
        self.witnesses(shape, now).for_each(|witness| {
            let weight = self.weight(&witness);
            total += weight;
            run += weight * witness.says;
            urgency += weight / witness.says.max(SHORT);
        });
        let run = seconds((run / total).into()).min(shape.limit);
        *estimate = Estimate { run, urgency: (urgency / total).into(), edition };
    }

    /// The mean run time of a job that has already run for `so_far`.
    pub fn given(&self, shape: &Shape, so_far: Span, now: Moment) -> Span {
        let so_far = so_far.secs_f64() as f32;
        let (mut total, mut run) = (0.0, 0.0);
        self.witnesses(shape, now).filter(|witness| witness.says > so_far).for_each(|witness| {
            total += self.weight(&witness);
            run += self.weight(&witness) * witness.says;
        });
        if total > 0.0 { seconds((run / total).into()) } else { shape.limit }
    }

    pub fn started(&mut self, shape: &Shape, now: Moment) -> Evidence {
        let evidence = Evidence(self.witnesses(shape, now).collect());
        self.past(shape.user).remember(Precedent::of(shape, now));
        evidence
    }

    /// `run` is at speed 1, and `None` if the job was cut short.
    pub fn ended(&mut self, shape: &Shape, evidence: &Evidence, run: Option<Span>) {
        let job = Precedent::of(shape, shape.submitted);
        let past = self.past(shape.user);
        let is_it = |it: &Precedent| Precedent { started: job.started, ..*it } == job;
        let place = past.jobs.iter().rposition(is_it);
        let secs = run.map(|run| run.secs_f64() as f32);
        past.edition += 1;
        match (place, secs) {
            (Some(place), Some(_)) => past.jobs[place].run = secs,
            (Some(place), None) => drop(past.jobs.remove(place)),
            (None, Some(_)) => past.remember(Precedent { run: secs, ..job }),
            (None, None) => {}
        }
        if let Some(secs) = secs {
            self.train(evidence, secs);
        }
    }

    pub fn precedents(&self, user: UserIndex) -> Vec<Precedent> {
        let jobs = self.pasts.get(user).into_iter().flat_map(|past| &past.jobs);
        jobs.filter(|job| job.run.is_some()).copied().collect()
    }

    pub fn restore(&mut self, model: Model, pasts: Vec<(UserIndex, Vec<Precedent>)>) {
        if model.trust.len() == TRAITS && model.trust.iter().all(|trust| *trust > 0.0) {
            self.model = model;
        }
        for (user, jobs) in pasts {
            jobs.into_iter().rev().for_each(|job| self.past(user).remember(job));
        }
    }

    /// One step up the gradient of the outcome's log likelihood.
    fn train(&mut self, Evidence(witnesses): &Evidence, run: f32) {
        let closeness = |witness: &Witness| {
            let (said, real) = (witness.says + SHORT, run + SHORT);
            (said.min(real) / said.max(real)).powi(SHARPNESS) + 1e-6
        };
        let (mut before, mut after) = ([0.0; TRAITS], [0.0; TRAITS]);
        let (mut total_before, mut total_after) = (f32::MIN_POSITIVE, f32::MIN_POSITIVE);
        for witness in witnesses {
            let weight = self.weight(witness);
            let credit = weight * closeness(witness);
            total_before += weight;
            total_after += credit;
            for which in witness.traits.map(usize::from) {
                before[which] += weight;
                after[which] += credit;
            }
        }
        let model = &mut self.model;
        for (which, trust) in model.trust.iter_mut().enumerate().take(NEUTRAL.into()) {
            let gradient = after[which] / total_after - before[which] / total_before;
            *trust = (*trust * (1.0 + LEARNING_RATE * gradient)).clamp(1e-3, 1e3);
        }
        model.seen = model.seen.saturating_add(1).min(TYPICAL_OVER);
        model.typical_run += (f64::from(run) - model.typical_run) / f64::from(model.seen);
    }

    fn witnesses(&self, shape: &Shape, now: Moment) -> impl Iterator<Item = Witness> {
        let job = Precedent::of(shape, now);
        let limit = LIMIT + magnitude(job.limit as u64 >> 7, 2);
        let standing = FRACTIONS.map(|fraction| fraction * job.limit).into_iter().chain(CRASHES);
        let standing = standing.zip(STANDING..).map(move |(says, which)| Witness {
            says: says.min(job.limit),
            traits: [which, limit, NEUTRAL],
        });
        let past = self.pasts.get(shape.user).into_iter().flat_map(|past| &past.jobs);
        standing.chain(past.enumerate().map(move |(age, earlier)| earlier.testify(age, &job)))
    }

    fn weight(&self, witness: &Witness) -> f32 {
        witness.traits.iter().map(|&which| self.model.trust[usize::from(which)]).product()
    }

    fn past(&mut self, user: UserIndex) -> &mut Past {
        if self.pasts.len() <= user {
            self.pasts.resize_with(user + 1, Past::default);
        }
        &mut self.pasts[user]
    }
}

impl Past {
    fn remember(&mut self, job: Precedent) {
        self.jobs.truncate(MEMORY - 1);
        self.jobs.push_front(job);
        self.edition += 1;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_users_two_kinds_of_job_are_told_apart() {
        let mut predictor = Predictor::default();
        let (limit, mut now) = (Span::from_hours(10), Moment::EPOCH);
        let shape = |cores, submitted| Shape { user: 0, cores, limit, submitted };
        for (cores, secs) in [(1, 100), (16, 20_000)].repeat(300) {
            let evidence = predictor.started(&shape(cores, now), now);
            predictor.ended(&shape(cores, now), &evidence, Some(Span::from_secs(secs)));
            now = now + limit;
        }
        let [narrow, wide] = [1, 16].map(|cores| {
            let mut estimate = Estimate::default();
            predictor.revise(&mut estimate, &shape(cores, now), now);
            estimate.run.secs()
        });
        assert!(narrow < 2000 && (18_000..21_000).contains(&wide), "{narrow} {wide}");
        assert!(predictor.given(&shape(1, now), Span::from_secs(5000), now).secs() > 5000);
    }
}
