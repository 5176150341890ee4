use downbeat_planner::{Adopted, Finish, Forecast, Reason, Rejection, Stage};

use super::*;

fn pool(policy: Policy) -> Planner<u32> {
    planner(policy, &[("p", Load::Pool { cores: 8 })])
}

#[test]
fn easy_lets_a_job_pass_only_if_it_delays_nobody() {
    for (policy, expected) in [(Policy::Fifo, &["0@p"][..]), (Policy::Easy, &["0@p", "3@p"])] {
        let mut planner = pool(policy);
        for (key, width, limit) in [(0, 6, HOUR), (1, 8, HOUR), (2, 2, HOUR * 2), (3, 2, HOUR)] {
            planner.submit(key, &Job { limit, ..job("ada", 0, &[width], &["p"]) }).unwrap();
        }
        assert_eq!(placed(&mut planner, 0), expected);
    }
}

#[test]
fn under_plan_a_newcomer_takes_turns_with_a_flood_and_does_not_stop_it() {
    let mut planner = pool(Policy::Plan);
    for key in 0..500 {
        planner.submit(key, &job("flood", key.into(), &[8], &["p"])).unwrap();
    }
    assert_eq!(planner.arrival("flood", at(600)), at(600));
    for key in 500..540 {
        let submitted = planner.arrival("ada", at(600));
        assert_eq!(submitted, at(if key < 532 { i64::from(key) - 500 } else { 600 }));
        planner.submit(key, &Job { submitted, ..job("ada", 0, &[8], &["p"]) }).unwrap();
    }
    planner.set_policy(None, Policy::Fifo).unwrap();
    assert_eq!(planner.arrival("bob", at(600)), at(600));
}

#[test]
fn a_job_past_its_limit_keeps_its_cores_until_it_ends() {
    for policy in Policy::ALL {
        let mut planner = pool(policy);
        for key in [0, 1] {
            planner.submit(key, &job("ada", 0, &[8], &["p"])).unwrap();
        }
        assert_eq!(placed(&mut planner, 0), ["0@p"]);
        assert!(placed(&mut planner, 3601).is_empty());
        planner.ended(&0, 0, Finish::Ran, at(3602));
        assert_eq!(placed(&mut planner, 3602), ["1@p"], "{policy}");
    }
}

#[test]
fn a_vetoed_job_waits_for_the_next_step() {
    for policy in Policy::ALL {
        let mut planner = pool(policy);
        planner.submit(0, &job("ada", 0, &[1], &["p"])).unwrap();
        assert!(planner.step_if(at(0), |_| false).place.is_empty());
        assert_eq!(placed(&mut planner, 1), ["0@p"], "{policy}");
    }
}

#[test]
fn what_was_learnt_survives_a_restart() {
    let mut before = pool(Policy::Plan);
    for (key, (user, secs)) in (0..).zip([("slow", 3000), ("quick", 5)].repeat(10)) {
        let now = i64::from(key) * 4000;
        before.submit(key, &job(user, now, &[8], &["p"])).unwrap();
        before.step(at(now));
        before.ended(&key, 0, Finish::Ran, at(now + secs));
    }
    let saved = serde_json::to_string(&before.history(at(80_000))).unwrap();
    let mut after = pool(Policy::Plan);
    after.restore(serde_json::from_str(&saved).unwrap());
    after.submit(0, &job("slow", 80_000, &[8], &["p"])).unwrap();
    after.submit(1, &job("quick", 80_000, &[8], &["p"])).unwrap();
    assert_eq!(placed(&mut after, 80_000), ["1@p"]);
}

#[test]
fn a_stream_of_narrow_jobs_does_not_starve_a_wide_one() {
    for policy in Policy::ALL {
        let mut planner = pool(policy);
        let mut running = std::collections::VecDeque::new();
        let started = (0..2000).find(|&second| {
            let key = second as u32;
            let (user, width) = if key == 20 { ("wide", 8) } else { ("narrow", 2) };
            while let Some((_, done)) = running.pop_front_if(|(end, _)| *end == second) {
                planner.ended(&done, 0, Finish::Ran, at(second));
            }
            let limit = if width == 8 { HOUR * 10 } else { HOUR };
            planner.submit(key, &Job { limit, ..job(user, second, &[width], &["p"]) }).unwrap();
            running.extend(planner.step(at(second)).place.iter().map(|it| (second + 4, it.job)));
            running.iter().any(|(_, key)| *key == 20)
        });
        // Its submission, a patience of 100 typical run times, and one more to drain the pool.
        let bound = 20 + 100 * 4 + 4;
        assert!(started.is_some_and(|second| second <= bound), "{policy}: {started:?}");
    }
}

#[test]
fn an_adopted_job_holds_its_cores_and_shows_in_the_schedule() {
    let mut planner = pool(Policy::Easy);
    let wide = job("ada", 0, &[8], &["p"]);
    planner.adopt(0, &wide, &[Adopted::Running { site: site("p"), since: at(0) }], at(60)).unwrap();
    planner.adopt(1, &wide, &[], at(60)).unwrap();
    assert!(placed(&mut planner, 60).is_empty());
    let schedule = planner.schedule(10, at(60));
    let rows: Vec<_> = schedule.iter().map(|it| (it.job, it.stage, it.start, it.end)).collect();
    assert_eq!(
        rows,
        [(0, Stage::Running, at(0), at(3600)), (1, Stage::Waiting, at(3600), at(7200))]
    );
    let forecast = planner.forecast(&1, at(60)).unwrap();
    assert!(forecast.earliest < at(3600) && at(3600) < forecast.latest);
    assert_eq!(planner.explain(&1, at(60)).unwrap().reason, Reason::NoFreeCores { ahead: 0 });
}

#[test]
fn a_dry_run_foretells_and_leaves_no_job() {
    let mut planner = pool(Policy::Plan);
    let told = planner.dry_run(&job("ada", 5, &[8], &["p"]), at(5)).unwrap();
    let now = Forecast { earliest: at(5), expected: at(5), latest: at(5) };
    assert_eq!((told.reason, told.forecast, planner.waiting()), (Reason::Ready, Some(now), 0));
    let mut dry_run = |widths| planner.dry_run(&job("ada", 5, widths, &["p"]), at(5));
    assert_eq!(dry_run(&[9]), Err(Rejection::NoSite { part: 0, width: 9 }));
    assert_eq!(dry_run(&[5, 5]), Err(Rejection::NotTogether));
    assert_eq!(dry_run(&[0]), Err(Rejection::Empty));
}

#[test]
fn extreme_values_do_no_harm() {
    for policy in Policy::ALL {
        let mut planner = planner(policy, &[("p", Load::Pool { cores: u32::MAX })]);
        let extremes = [(Span::ZERO, i32::MIN), (Span::from_micros(i64::MAX), i32::MAX)];
        for (key, (limit, priority)) in (0..).zip(extremes.repeat(2)) {
            let huge = Job { limit, priority, ..job("ada", 0, &[u32::MAX], &["p"]) };
            planner.submit(key, &huge).unwrap();
        }
        for second in 0..4 {
            let [started] = &planner.step(at(second)).place[..] else {
                panic!("{policy} {second}")
            };
            planner.ended(&started.job, 0, Finish::Ran, at(second + 1));
        }
    }
}
