//! What the planner decides.

use downbeat_schemas::{Moment, SiteName};

use super::Planner;
use crate::index::JobIndex;
use crate::policy::{self, Decision};
use crate::site::Basis;
use crate::{Policy, report};

/// What to do now. The planner takes it as done; if that fails, say so with
/// [`refused`](Planner::refused) or [`requeue`](Planner::requeue).
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Step<K> {
    pub place: Vec<Placement<K>>,
    pub moves: Vec<Move<K>>,
    /// When to step again if nothing happens first. It is `now` when there was too much to do.
    pub wake: Option<Moment>,
}

/// Send each part of a job to its site.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Placement<K> {
    pub job: K,
    /// By part.
    pub sites: Vec<SiteName>,
}

/// Withdraw a job, none of whose parts has started, and send it elsewhere. Report nothing more of
/// the old placement; if it cannot be withdrawn, [`adopt`](Planner::adopt) it where it is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Move<K> {
    pub job: K,
    pub from: Vec<SiteName>,
    pub to: Vec<SiteName>,
}

/// Decisions.
impl<K: Ord + Clone> Planner<K> {
    pub fn step(&mut self, now: Moment) -> Step<K> {
        self.step_if(now, |_| true)
    }

    /// A step in which the caller has the last word, for resources that the planner does not count.
    /// `allow` is asked just before each placement or move, and every job that it allows is in the
    /// result, so it can take those resources as it goes.
    pub fn step_if(&mut self, now: Moment, mut allow: impl FnMut(&K) -> bool) -> Step<K> {
        let mut step = Step { place: Vec::new(), moves: Vec::new(), wake: None };
        if self.lines.len() == 0 && self.state.movable.is_empty() {
            return step;
        }
        self.survey(now);
        let (fresh, keys) = (self.fresh.make_contiguous(), &self.keys);
        let (decisions, wake) =
            policy::decide(&mut self.state, &self.lines, fresh, &mut |job| allow(&keys[job]));
        for Decision { job, from } in decisions {
            let (record, key) = (&self.state.jobs[job], self.keys[job].clone());
            let name = |site: usize| self.state.sites[site].name.clone();
            let sites = record.parts.iter().filter_map(|it| it.phase.site()).map(name).collect();
            self.lines.leave(record);
            match from.map(|from| from.into_iter().map(name).collect()) {
                Some(from) => step.moves.push(Move { job: key, from, to: sites }),
                None => step.place.push(Placement { job: key, sites }),
            }
        }
        self.note_omens(now);
        let movable = self.state.movable.range((now, JobIndex::MAX)..).next().map(|(at, _)| *at);
        let recovery = self.state.sites.next_recovery(now);
        step.wake = recovery.into_iter().chain(movable).chain(wake).min();
        step
    }

    /// Notes what the new jobs that did not start are up against, to learn from their waits.
    fn note_omens(&mut self, now: Moment) {
        while let Some(job) = self.fresh.pop_front() {
            if self.state.jobs[job].has_started() {
                continue;
            }
            self.survey(now);
            let omens = report::omens(&self.state, &self.lines, &self.state.jobs[job], Some(job));
            self.state.jobs[job].omens = omens.map(Box::new);
        }
    }

    pub(super) fn survey(&mut self, now: Moment) {
        let config = &self.state.config;
        let mut policies =
            config.queues.iter().filter(|it| it.route.is_empty()).map(|it| it.policy);
        let predicts = policies.any(|it| it.unwrap_or(config.policy) == Policy::Plan);
        self.state.survey(if predicts { Basis::Predictions } else { Basis::Limits }, now);
    }
}
