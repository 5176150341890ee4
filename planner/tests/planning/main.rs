//! The planner as its callers see it, on a virtual clock.

#![allow(clippy::unwrap_used)]

mod grid;
mod large;
mod pool;
mod properties;
mod queues;
mod workflows;

use downbeat_planner::{Config, Job, Load, LocalJob, Part, Planner, Policy, View};
use downbeat_schemas::{Moment, SiteName, Span};

const HOUR: Span = Span::from_hours(1);

fn at(secs: i64) -> Moment {
    Moment::from_secs(secs)
}

fn site(name: &str) -> SiteName {
    name.parse().unwrap()
}

fn job(user: &str, submitted: i64, widths: &[u32], sites: &[&str]) -> Job {
    let part = |&width| Part::at(width, sites.iter().map(|name| site(name)));
    Job::new(user, at(submitted), HOUR, widths.iter().map(part).collect())
}

fn idle(cores: u32) -> Load {
    Load::Full { cores, running: Vec::new(), queued: Vec::new() }
}

/// Filled by a local user's job for the first ten hours.
fn busy(cores: u32) -> Load {
    let running = vec![LocalJob { width: cores, limit: HOUR * 10, since: at(0) }];
    Load::Full { cores, running, queued: Vec::new() }
}

fn planner(policy: Policy, sites: &[(&str, Load)]) -> Planner<u32> {
    let mut planner = Planner::new(Config { policy, ..Config::default() }).unwrap();
    for (name, load) in sites {
        planner.observe(&site(name), View::new(at(0), load.clone()));
    }
    planner
}

/// Steps, and gives each placement as `key@site+site`.
fn placed(planner: &mut Planner<u32>, secs: i64) -> Vec<String> {
    let place = planner.step(at(secs)).place;
    let sites =
        |sites: &[SiteName]| sites.iter().map(SiteName::as_str).collect::<Vec<_>>().join("+");
    place.iter().map(|it| format!("{}@{}", it.job, sites(&it.sites))).collect()
}
