use downbeat_planner::{Finish, Move, Refusal, Rejection};

use super::*;

const BOTH: &[&str] = &["a", "b"];

#[test]
fn an_idle_site_gets_a_job_at_once_whatever_it_discloses() {
    let summary = Load::Summary { cores: 64, free: 64, backlog: 0 };
    for load in [idle(64), summary, Load::Static { cores: 64 }, Load::None] {
        for policy in Policy::ALL {
            let mut planner = planner(policy, &[("a", load.clone())]);
            planner.submit(0, &job("ada", 0, &[40], &["a"])).unwrap();
            assert_eq!(placed(&mut planner, 0), ["0@a"], "{policy} {load:?}");
        }
    }
}

#[test]
fn speed_and_inputs_decide_between_idle_sites() {
    let mut planner = planner(Policy::Plan, &[("a", idle(8))]);
    planner.observe(&site("b"), View { speed: 2.0, ..View::new(at(0), idle(8)) });
    let mut far = job("ada", 0, &[1], BOTH);
    planner.submit(0, &far).unwrap();
    assert_eq!(placed(&mut planner, 0), ["0@b"]);
    std::sync::Arc::make_mut(&mut far.parts[0].candidates)[1].delay = HOUR;
    planner.submit(1, &far).unwrap();
    assert_eq!(placed(&mut planner, 0), ["1@a"]);
    let sites = planner.explain(&1, at(0)).unwrap().parts.remove(0).sites;
    assert_eq!(sites[0].0, site("a"));
    assert!(sites[1].1.to_string().contains("inputs 1h"), "{sites:?}");
}

#[test]
fn parts_spread_when_it_is_free_and_pack_when_they_must() {
    let mut planner = planner(Policy::Plan, &[("a", idle(8)), ("b", idle(8))]);
    planner.submit(0, &job("ada", 0, &[2, 2], BOTH)).unwrap();
    assert_eq!(placed(&mut planner, 0), ["0@a+b"]);
    planner.remove(&0, at(0));
    planner.submit(1, &job("ada", 0, &[4, 4, 3, 3, 2], BOTH)).unwrap();
    assert_eq!(placed(&mut planner, 0), ["1@a+a+b+b+b"]);
}

#[test]
fn jobs_that_could_block_each_other_are_not_queued_together() {
    let mut planner = planner(Policy::Plan, &[("a", busy(8)), ("b", busy(8))]);
    for key in [0, 1] {
        planner.submit(key, &job("ada", 0, &[6, 6], BOTH)).unwrap();
    }
    assert_eq!(placed(&mut planner, 0), ["0@a+b"]);
    planner.started(&0, 0, at(1));
    assert!(placed(&mut planner, 1).is_empty());
    planner.started(&0, 1, at(2));
    assert_eq!(placed(&mut planner, 2), ["1@a+b"]);
}

#[test]
fn a_job_with_a_part_at_a_busy_site_queues_there_once_its_other_site_has_room() {
    let mut planner = planner(Policy::Plan, &[("a", idle(8)), ("b", busy(8))]);
    for key in [0, 1] {
        planner.submit(key, &job("ada", 0, &[6, 6], BOTH)).unwrap();
    }
    assert_eq!(placed(&mut planner, 0), ["0@b+a"]);
    assert!(planner.waits(&0)[0] > planner.waits(&0)[1]);
}

#[test]
fn a_job_queues_at_a_busy_site_and_moves_when_another_can_start_it() {
    for policy in Policy::ALL {
        let mut planner = planner(policy, &[("a", busy(8)), ("b", busy(8))]);
        planner.submit(0, &job("ada", 0, &[4], BOTH)).unwrap();
        assert_eq!(placed(&mut planner, 0), ["0@a"]);
        planner.observe(&site("b"), View::new(at(1), idle(8)));
        let too_soon = planner.step(at(1));
        assert_eq!((too_soon.moves, too_soon.wake), (vec![], Some(at(10))));
        let moved = Move { job: 0, from: vec![site("a")], to: vec![site("b")] };
        assert_eq!(planner.step(at(10)).moves, [moved]);
    }
}

#[test]
fn a_silent_site_keeps_its_jobs_and_gets_no_more() {
    let mut planner = planner(Policy::Plan, &[("a", idle(8)), ("b", idle(8))]);
    planner.submit(0, &job("ada", 0, &[4], BOTH)).unwrap();
    assert_eq!(placed(&mut planner, 0), ["0@a"]);
    planner.unreachable(&site("a"));
    planner.submit(1, &job("ada", 0, &[4], &["a"])).unwrap();
    let step = planner.step(at(600));
    assert!(step.place.is_empty() && step.moves.is_empty());
    planner.started(&0, 0, at(601));
    planner.observe(&site("a"), View::new(at(601), idle(8)));
    assert_eq!(placed(&mut planner, 601), ["1@a"]);
}

#[test]
fn a_quiet_site_is_judged_by_how_our_jobs_fared() {
    let mut planner = planner(Policy::Plan, &[("a", Load::None), ("b", Load::None)]);
    planner.submit(0, &job("ada", 0, &[4], BOTH)).unwrap();
    assert_eq!(placed(&mut planner, 0), ["0@a"]);
    planner.started(&0, 0, at(5000));
    planner.ended(&0, 0, Finish::Ran, at(5100));
    planner.submit(1, &job("ada", 5100, &[4], BOTH)).unwrap();
    assert_eq!(placed(&mut planner, 5100), ["1@b"]);
}

/// Submits a job, which ends at once, and returns where it went.
fn try_one(planner: &mut Planner<u32>, user: &str, secs: i64, fails: &[&str]) -> String {
    planner.submit(0, &job(user, secs, &[1], BOTH)).unwrap();
    let site = planner.step(at(secs)).place.remove(0).sites.remove(0).to_string();
    planner.started(&0, 0, at(secs));
    let finish = if fails.contains(&site.as_str()) { Finish::FailedFast } else { Finish::Ran };
    planner.ended(&0, 0, finish, at(secs));
    site
}

#[test]
fn a_black_hole_is_paused_probed_and_restored() {
    let mut planner = planner(Policy::Plan, &[("a", idle(8)), ("b", idle(8))]);
    let sites = ["ada", "bob", "ada", "cyd"].map(|user| try_one(&mut planner, user, 0, &["a"]));
    assert_eq!(sites, ["a", "a", "a", "b"]);
    assert_eq!(try_one(&mut planner, "cyd", 30, &["a"]), "a");
    assert_eq!(try_one(&mut planner, "cyd", 89, &["a"]), "b", "the second pause is longer");

    for key in [1, 2] {
        planner.submit(key, &job("cyd", 89, &[1], &["a"])).unwrap();
    }
    assert_eq!(planner.step(at(89)).wake, Some(at(90)));
    assert_eq!(placed(&mut planner, 90), ["1@a"], "one job probes");
    planner.started(&1, 0, at(90));
    planner.ended(&1, 0, Finish::Ran, at(91));
    assert_eq!(placed(&mut planner, 91), ["2@a"]);
}

#[test]
fn one_users_bad_script_bans_no_site() {
    let mut planner = planner(Policy::Plan, &[("a", idle(8)), ("b", idle(8))]);
    let sites = [(); 20].map(|()| try_one(&mut planner, "bad", 0, BOTH));
    assert_eq!(sites[2..4], ["a", "b"], "the user's own jobs do try elsewhere");
    assert_eq!(try_one(&mut planner, "ada", 0, &[]), "a");
}

#[test]
fn a_refused_job_goes_elsewhere_until_no_site_is_left() {
    let mut planner = planner(Policy::Plan, &[("a", idle(8)), ("b", idle(8))]);
    planner.submit(0, &job("ada", 0, &[4], BOTH)).unwrap();
    assert_eq!(placed(&mut planner, 0), ["0@a"]);
    planner.refused(&0, 0, Refusal::ForGood, at(0)).unwrap();
    assert_eq!(placed(&mut planner, 0), ["0@b"]);
    planner.refused(&0, 0, Refusal::ForNow, at(0)).unwrap();
    assert_eq!(planner.step(at(0)).wake, Some(at(5)));
    assert_eq!(placed(&mut planner, 5), ["0@b"]);
    let last = planner.refused(&0, 0, Refusal::ForGood, at(5));
    assert_eq!((last, planner.waiting()), (Err(Rejection::NoSite { part: 0, width: 4 }), 0));
}

#[test]
fn a_flood_for_one_site_hides_no_job_for_another() {
    for policy in Policy::ALL {
        let mut planner = planner(policy, &[("a", Load::Pool { cores: 8 }), ("b", idle(8))]);
        for key in 0..3000 {
            planner.submit(key, &job(&format!("user{key}"), 0, &[5], &["a"])).unwrap();
        }
        planner.step(at(0));
        planner.submit(3000, &job("ada", 1, &[1], &["b"])).unwrap();
        assert_eq!(placed(&mut planner, 1), ["3000@b"], "{policy}");
    }
}

#[test]
fn a_wide_part_leaves_room_for_those_that_have_fewer_sites() {
    let mut planner = planner(Policy::Plan, &["a", "b", "c"].map(|name| (name, idle(64))));
    let mut coupled = job("ada", 0, &[8; 14], BOTH);
    coupled.parts.extend(job("ada", 0, &[32], &["a", "b", "c"]).parts);
    planner.submit(0, &coupled).unwrap();
    assert!(placed(&mut planner, 0)[0].ends_with("+c"));
}

#[test]
fn jobs_that_queue_beside_idle_cores_keep_no_other_user_out() {
    let mut planner = planner(Policy::Plan, &[("a", idle(8))]);
    for key in 0..200 {
        planner.submit(key, &job("ada", 0, &[1], &["a"])).unwrap();
    }
    assert_eq!(placed(&mut planner, 0).len(), 8);
    assert_eq!(placed(&mut planner, 10), [""; 0]);
    planner.submit(200, &job("bob", 20, &[1], &["a"])).unwrap();
    assert_eq!(placed(&mut planner, 20), ["200@a"]);
}
