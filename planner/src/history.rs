//! What is worth keeping over a restart.

use std::collections::BTreeMap;

use downbeat_schemas::{Moment, SiteName};
use serde::{Deserialize, Serialize};

use crate::learn::{Forecaster, Model, Precedent};
use crate::site::Experience;
use crate::state::State;

/// Only the heaviest users are kept.
const USERS: usize = 1000;

/// All that a planner has learnt, and no job. As JSON it takes up to 4 kB for each user.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct History {
    saved: Moment,
    run_times: Model,
    waits: Forecaster,
    users: BTreeMap<String, (f64, Vec<Precedent>)>,
    groups: BTreeMap<String, f64>,
    sites: BTreeMap<SiteName, Experience>,
}

impl History {
    pub(crate) fn of(state: &State, now: Moment) -> Self {
        let mut users: Vec<_> = state.users.all(now).collect();
        users.sort_by(|a, b| b.2.total_cmp(&a.2));
        let users = users.into_iter().take(USERS);
        Self {
            saved: now,
            run_times: state.predictor.model.clone(),
            waits: state.forecaster.clone(),
            users: users
                .map(|(name, user, used)| (name.clone(), (used, state.predictor.precedents(user))))
                .collect(),
            groups: state.groups.all(now).map(|(name, _, used)| (name.clone(), used)).collect(),
            sites: state.sites.iter().map(|it| (it.name.clone(), it.experience.clone())).collect(),
        }
    }

    pub(crate) fn restore(self, state: &mut State) {
        let mut pasts = Vec::new();
        for (name, (used, jobs)) in self.users {
            let user = state.users.index(&name);
            state.users.charge(user, self.saved, 0.0, used);
            pasts.push((user, jobs));
        }
        for (name, used) in self.groups {
            let group = state.groups.index(&name);
            state.groups.charge(group, self.saved, 0.0, used);
        }
        for (name, experience) in self.sites {
            let site = state.sites.find_or_add(&name);
            state.sites[site].experience = experience;
        }
        state.predictor.restore(self.run_times, pasts);
        state.forecaster = self.waits;
    }
}
