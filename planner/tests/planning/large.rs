//! Grids of so many sites that a job tries only a shortlist, and lines so long that steps skip.

use std::collections::BTreeSet;
use std::sync::Arc;

use downbeat_planner::{Finish, Job, Load, Planner, Policy, View};

use crate::{HOUR, at, busy, idle, job, placed, planner, site};

const SITES: usize = 300;

/// The planner, and a job that may go to any of its sites.
fn grid(policy: Policy, load: impl Fn(usize) -> Load) -> (Planner<u32>, impl Fn(u32) -> Job) {
    let names = Vec::from_iter((0..SITES).map(|number| format!("s{number}")));
    let names = Vec::from_iter(names.iter().map(String::as_str));
    let sites = Vec::from_iter(names.iter().enumerate().map(|(index, name)| (*name, load(index))));
    let anywhere = job("ada", 0, &[1], &names);
    (planner(policy, &sites), move |width| {
        let mut job = anywhere.clone();
        job.parts[0].width = width;
        job
    })
}

fn settle(planner: &mut Planner<u32>, secs: i64) -> Vec<String> {
    let steps = std::iter::repeat_with(|| placed(planner, secs));
    steps.take_while(|placed| !placed.is_empty()).flatten().collect()
}

#[test]
fn every_site_is_filled_and_filled_again() {
    for policy in Policy::ALL {
        let (mut planner, anywhere) = grid(policy, |_| Load::Pool { cores: 6 });
        (0..SITES as u32 + 9).for_each(|key| _ = planner.submit(key, &anywhere(5)).unwrap());
        let first = settle(&mut planner, 0);
        let sites = BTreeSet::from_iter(first.iter().map(|it| it.split_once('@').unwrap().1));
        assert_eq!((first.len(), sites.len()), (SITES, SITES), "{policy}");

        let (key, freed) = first[SITES - 50].split_once('@').unwrap();
        planner.ended(&key.parse().unwrap(), 0, Finish::Ran, at(9));
        let next = settle(&mut planner, 9);
        assert!(next.len() == 1 && next[0].ends_with(&format!("@{freed}")), "{policy}: {next:?}");
    }
}

#[test]
fn the_one_site_that_is_best_is_found() {
    let only = |load: Load, others: Load| {
        move |index| if index == 250 { load.clone() } else { others.clone() }
    };
    for (load, width) in [(only(idle(8), busy(8)), 8), (only(idle(12), idle(10)), 12)] {
        let (mut planner, anywhere) = grid(Policy::Plan, load);
        planner.submit(1, &anywhere(width)).unwrap();
        assert_eq!(placed(&mut planner, 0), ["1@s250"]);
    }

    let (mut planner, anywhere) = grid(Policy::Plan, |_| idle(8));
    planner.observe(&site("s200"), View { speed: 2.0, ..View::new(at(0), idle(8)) });
    planner.submit(1, &anywhere(8)).unwrap();
    assert_eq!(placed(&mut planner, 0), ["1@s200"]);

    let mut has_inputs_at_one = anywhere(8);
    let candidates = Arc::make_mut(&mut has_inputs_at_one.parts[0].candidates);
    candidates.iter_mut().filter(|it| it.site != site("s99")).for_each(|it| it.delay = HOUR);
    planner.submit(2, &has_inputs_at_one).unwrap();
    assert_eq!(placed(&mut planner, 0), ["2@s99"]);
}

#[test]
fn a_job_whose_sites_all_rank_last_finds_them() {
    let (mut planner, _) = grid(Policy::Plan, |_| idle(8));
    let names = Vec::from_iter((260..SITES).map(|number| format!("s{number}")));
    planner.submit(1, &job("ada", 0, &[8], &Vec::from_iter(names.iter().map(|it| &**it)))).unwrap();
    assert_eq!(placed(&mut planner, 0), ["1@s260"]);
}
