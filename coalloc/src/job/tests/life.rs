use super::*;

#[test]
fn the_last_check_in_grants_one_instant_to_all() {
    let mut scene = Scene::placed(3, 0);
    assert_eq!((scene.check_in(2), scene.check_in(0)), (vec![], vec![]));
    let grants = grants(scene.check_in(1));
    let at = Some(Moment::EPOCH + Span::from_millis(41));
    let shares: Vec<_> = grants.iter().map(|it| (it.at, it.first_rank, it.size)).collect();
    assert_eq!(shares, [(at, 0, 6), (at, 2, 6), (at, 4, 6)]);
    assert!(grants.iter().all(|grant| grant.rendezvous.address == "north"));
}

#[test]
fn a_lone_part_starts_without_a_lead() {
    assert_eq!(grants(Scene::placed(1, 0).check_in(0))[0].at, None);
}

#[test]
fn a_check_in_counts_only_while_a_grant_could_reach_the_part() {
    let mut scene = Scene::placed(2, 0);
    scene.check_in(0);
    scene.on(Event::LinkDown(site(0)));
    assert_eq!(scene.check_in(1), []);
    let from_the_backlog = Heard { round_trip: None, ..scene.heard(0, checked_in(0)) };
    assert_eq!(scene.on(Event::Reported(from_the_backlog)), []);
    scene.report(1, Report::CheckedOut);
    assert_eq!(scene.check_in(0), []);
    assert_eq!(grants(scene.check_in(1)).len(), 2);
}

#[test]
fn the_same_grant_is_sent_again_after_a_restart() {
    let mut scene = Scene::placed(2, 0);
    scene.check_in(0);
    let first = grants(scene.check_in(1));
    scene.restart();
    scene.now = scene.now + Span::from_secs(60);
    assert_eq!(grants(scene.on(Event::LinkUp(site(1)))), first[1..]);
}

#[test]
fn a_part_that_cannot_start_fails_the_job_once_the_others_are_gone() {
    let mut scene = Scene::placed(2, 3);
    scene.check_in(0);
    let missing = Outcome::CannotStart { detail: "no ./air".into(), code: 127 };
    assert_eq!(scene.end(1, missing, false), [("north".into(), STOP)]);
    assert_eq!(scene.job.state(), JobState::Stopping);
    assert_eq!(scene.end(0, Outcome::Stopped, false), []);
    assert_eq!(
        scene.verdict(),
        (JobState::Failed, "`part1` at south: cannot start: no ./air".into())
    );
    assert_eq!(scene.job.status().exit_code, Some(127));
    assert!(scene.job.is_settled());
}

#[test]
fn the_barrier_deadline_names_who_was_late() {
    let mut scene = Scene::placed(2, 0);
    assert_eq!(scene.job.deadline(), None);
    scene.check_in(0);
    assert_eq!(scene.tick(), [("south".into(), Order::Other(Instruction::Press(true)))]);
    assert_eq!(scene.tick(), [("north".into(), STOP), ("south".into(), STOP)]);
    scene.tick();
    let (state, reason) = scene.verdict();
    assert_eq!(state, JobState::Failed);
    assert!(reason.starts_with("barrier deadline: `part1` at south did not check in within 10m"));
    assert!(!scene.job.is_settled());
    assert_eq!(scene.on(Event::LinkUp(site(1))), [("south".into(), STOP)]);
}

#[test]
fn a_refusal_sends_the_job_elsewhere_if_it_can_go_elsewhere() {
    let mut scene = Scene::waiting(1, 0);
    scene.place(true);
    scene.end(0, Outcome::Refused { detail: "unmapped".into() }, false);
    assert!(scene.job.wants_placing());
    assert_eq!(scene.job.members()[0].turned_away, [(site(0), "refused: unmapped".into())]);
    assert_eq!(scene.job.attempt(), 1);
}

#[test]
fn the_first_failure_stops_the_others_and_is_the_reason() {
    let mut scene = Scene::running(2, 0);
    assert_eq!(scene.end(0, Outcome::Exited { rank: 1, code: 3 }, true), [("south".into(), STOP)]);
    assert_eq!(scene.job.deadline(), None);
    scene.end(1, Outcome::Signalled { rank: 2, signal: 13 }, true);
    assert_eq!(
        scene.verdict(),
        (JobState::Failed, "`part0` at north: rank 1 exited with code 3".into())
    );
}

#[test]
fn only_retries_allow_a_second_start() {
    for (retries, state) in [(0, JobState::Lost), (1, JobState::Waiting)] {
        let mut scene = Scene::running(1, retries);
        scene.end(0, Outcome::Lost { detail: "no record".into() }, true);
        assert_eq!((scene.job.state(), scene.job.attempt()), (state, 1 + retries));
    }
}

#[test]
fn a_grant_that_started_nothing_costs_no_attempt() {
    for (other_ran, state) in [(false, JobState::Waiting), (true, JobState::Failed)] {
        let mut scene = Scene::placed(2, 0);
        (0..2).for_each(|part| drop(scene.check_in(part)));
        scene.end(0, Outcome::GrantTooLate, false);
        scene.end(1, Outcome::Stopped, other_ran);
        assert_eq!((scene.job.state(), scene.job.attempt()), (state, 1));
    }
}

#[test]
fn cancel_works_in_every_state() {
    for mut scene in [Scene::waiting(2, 1), Scene::placed(2, 1), Scene::running(2, 1)] {
        let stops = scene.control(Control::Cancel);
        assert!(stops.iter().all(|(_, order)| *order == STOP));
        (0..stops.len()).for_each(|part| drop(scene.end(part, Outcome::Stopped, true)));
        assert_eq!(scene.job.state(), JobState::Cancelled);
        assert!(scene.job.status().subjobs.iter().all(|it| it.state == SubjobState::Cancelled));
        assert_eq!(scene.control(Control::Cancel), []);
    }
}

#[test]
fn a_cancel_that_comes_too_late_leaves_the_job_done() {
    let mut scene = Scene::running(1, 0);
    scene.control(Control::Cancel);
    scene.end(0, Outcome::Succeeded, true);
    assert_eq!(scene.job.state(), JobState::Done);
}

#[test]
fn kind_21_a_silent_site_keeps_its_job_unless_a_rerun_is_allowed() {
    let mut once = Scene::running(1, 0);
    assert_eq!(once.on(Event::Silent(site(0))), []);
    assert_eq!(once.job.state(), JobState::Running);

    let mut twice = Scene::running(1, 1);
    let late_news =
        twice.heard(0, Report::Ended(Ending { outcome: Outcome::Succeeded, ran: true }));
    twice.on(Event::Silent(site(0)));
    assert_eq!((twice.job.wants_placing(), twice.job.attempt()), (true, 2));
    assert_eq!(twice.on(Event::LinkUp(site(0))), [("north".into(), STOP)]);
    twice.on(Event::Reported(late_news));
    assert!(twice.job.wants_placing());
}

#[test]
fn a_silent_site_keeps_a_job_that_no_other_would_admit_any_more() {
    let mut scene = Scene::running(1, 1);
    scene.now = scene.mandate.expires;
    assert_eq!(scene.on(Event::Silent(site(0))), []);
    assert_eq!(scene.job.state(), JobState::Running);
}

#[test]
fn a_held_job_never_starts() {
    let mut scene = Scene::placed(1, 0);
    assert_eq!(
        scene.control(Control::Hold),
        [("north".into(), Order::Other(Instruction::Pause(true)))]
    );
    assert_eq!(scene.check_in(0), [("north".into(), STOP)]);
    assert_eq!((scene.job.state(), scene.job.wants_placing()), (JobState::Held, false));
    scene.control(Control::Release);
    assert!(scene.job.wants_placing());
}

#[test]
fn a_hold_outlasts_a_failed_attempt() {
    let mut scene = Scene::placed(1, 1);
    scene.control(Control::Hold);
    scene.end(0, Outcome::SiteFailure { detail: "it vanished from the queue".into() }, false);
    assert_eq!((scene.job.state(), scene.job.wants_placing()), (JobState::Held, false));
}

#[test]
fn a_lapsed_signature_waits_for_renewal() {
    let mut scene = Scene::waiting(1, 0);
    scene.tick();
    assert!(!scene.job.wants_placing());
    assert!(scene.verdict().1.contains("downbeat renew"));
    let renewed =
        Mandate { revision: 2, expires: scene.now + Span::from_hours(1), ..scene.mandate.clone() };
    assert_eq!(scene.job.revise(&scene.mandate, &renewed, scene.now), Ok(vec![]));
    assert!(scene.job.wants_placing());
    assert_eq!(
        scene.job.revise(&scene.mandate, &renewed, scene.now),
        Err(NotNow::Revision { current: 2, offered: 2 })
    );
}

#[test]
fn a_new_description_recalls_a_queued_job_but_not_a_running_one() {
    let (mut queued, mut running) = (Scene::placed(1, 0), Scene::running(1, 0));
    let mut next = Mandate { revision: 2, ..queued.mandate.clone() };
    next.description.subjobs[0].count = 3;
    assert_eq!(
        queued.job.revise(&queued.mandate, &next, queued.now).map(orders),
        Ok(vec![("north".into(), STOP)])
    );
    assert!(matches!(
        running.job.revise(&running.mandate, &next, running.now),
        Err(NotNow::State { .. })
    ));
}

#[test]
fn one_site_cannot_speak_for_another() {
    let mut scene = Scene::placed(1, 0);
    let forged = Heard { site: site(1), ..scene.heard(0, checked_in(0)) };
    assert_eq!(scene.on(Event::Reported(forged)), [("south".into(), STOP)]);
    assert_eq!(scene.job.state(), JobState::Queued);
}

#[test]
fn a_sites_failure_before_the_start_is_met_with_a_retry() {
    for (retries, state) in [(0, JobState::Failed), (1, JobState::Waiting)] {
        let mut scene = Scene::placed(1, retries);
        scene.end(0, Outcome::SiteFailure { detail: "the agent was killed".into() }, false);
        assert_eq!(scene.job.state(), state);
    }
}

#[test]
fn a_clock_that_is_set_back_ends_a_pause() {
    let mut scene = Scene::waiting(1, 0);
    scene.job.not_before = Some(scene.now + Span::from_hours(2));
    assert!(!scene.job.wants_placing());
    scene.on(Event::ClockSetBack);
    assert!(scene.job.wants_placing());
}
