//! The planner's face: events in, placements out.

mod floods;
mod jobs;
mod questions;
mod step;

use std::collections::{BTreeMap, VecDeque};

use downbeat_schemas::{Moment, SiteName};
pub use step::{Move, Placement, Step};

use crate::index::JobIndex;
use crate::line::Lines;
use crate::state::State;
use crate::{BadConfig, Config, History, Policy, Rejection, Reserved, View};

/// Decides where and when jobs run. `K` is the caller's key for a job.
///
/// Tell it each event, then call [`step`](Self::step) and carry out what that returns; one step may
/// follow many events. Events about unknown jobs or parts, and repeated ones, are ignored. The same
/// calls always give the same answers.
///
/// A part holds its cores until it is reported ended. The one exception is the very microsecond at
/// which it reaches its limit, when it counts as gone.
#[derive(Debug)]
pub struct Planner<K> {
    indices: BTreeMap<K, JobIndex>,
    keys: Vec<K>,
    state: State,
    lines: Lines,
    fresh: VecDeque<JobIndex>,
}

/// Set-up, and news of sites.
impl<K: Ord + Clone> Planner<K> {
    pub fn new(config: Config) -> Result<Self, BadConfig> {
        config.check()?;
        let (state, lines) = (State::new(config), Lines::default());
        Ok(Self {
            indices: BTreeMap::new(),
            keys: Vec::new(),
            state,
            lines,
            fresh: VecDeque::new(),
        })
    }

    pub fn config(&self) -> &Config {
        &self.state.config
    }

    /// Switches one queue's policy or, with `None`, that of all queues without their own. Every job
    /// keeps its age and its place.
    pub fn set_policy(&mut self, queue: Option<&str>, policy: Policy) -> Result<(), Rejection> {
        let config = &mut self.state.config;
        let index = crate::queues::named(&config.queues, queue)?;
        match queue.map(|_| config.queues[index].clone()) {
            None => config.policy = policy,
            Some(named) => {
                let is_meant = |name: &String| *name == named.name || named.route.contains(name);
                let meant = config.queues.iter_mut().filter(|it| it.route.is_empty());
                meant.filter(|it| is_meant(&it.name)).for_each(|it| it.policy = Some(policy));
            }
        }
        for (job, record) in &mut self.state.jobs {
            let policy =
                config.queues[record.account.queue as usize].policy.unwrap_or(config.policy);
            if policy != record.policy {
                self.lines.leave(record);
                (record.policy, record.booking, record.planned) = (policy, None, None);
                if record.is_waiting() {
                    self.lines.join(job, record);
                }
            }
        }
        Ok(())
    }

    /// A site gets work from its first view on. A view also brings a silent site back.
    pub fn observe(&mut self, site: &SiteName, view: View) {
        let site = self.state.sites.find_or_add(site);
        self.state.sites[site].observe(view);
        self.state.loosened = true;
    }

    /// Replaces the site's reservations.
    pub fn set_reserved(&mut self, site: &SiteName, reserved: Vec<Reserved>) {
        let site = self.state.sites.find_or_add(site);
        self.state.sites[site].set_reserved(reserved);
        self.state.loosened = true;
    }

    /// The site gets nothing new until its next view, and keeps the jobs that it has.
    pub fn unreachable(&mut self, site: &SiteName) {
        let site = self.state.sites.find_or_add(site);
        self.state.sites[site].reachable = false;
    }

    pub fn history(&self, now: Moment) -> History {
        History::of(&self.state, now)
    }

    /// Call it once, before any job is submitted or adopted.
    pub fn restore(&mut self, history: History) {
        history.restore(&mut self.state);
    }
}
