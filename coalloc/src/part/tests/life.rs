use super::*;

#[test]
fn a_part_checks_in_when_all_its_nodes_have() {
    let mut scene = Scene::queued(2);
    assert_eq!(reports(scene.check_in(1)), []);
    assert!(
        matches!(&reports(scene.check_in(0))[..], [Report::CheckedIn { nodes, .. }] if nodes.len() == 2)
    );
    assert_eq!(reports(scene.on(Event::Disconnected(1))), [Report::CheckedOut]);
    assert_eq!(reports(scene.on(Event::Connected(1))).len(), 1);
    let at = Some(Moment::EPOCH + Span::from_micros(25_200));
    let start = |first_rank| ToAgent::Start(Grant { at, first_rank, ..grant() });
    assert_eq!(told(scene.on(Event::Start(grant()))), [(0, start(10)), (1, start(12))]);
    assert_eq!(scene.on(Event::Start(grant())), []);
}

#[test]
fn an_ended_part_is_cleaned_once_its_batch_job_is_gone() {
    let mut scene = Scene::running(1);
    let succeeded = Report::Ended(Ending { outcome: Outcome::Succeeded, ran: true });
    assert_eq!(reports(scene.end(0, Outcome::Succeeded, false)), [succeeded]);
    assert_eq!(calls(scene.on(Event::Polled(BatchState::Running))), []);
    assert_eq!(calls(scene.on(Event::Polled(BatchState::Finished(None)))), [Call::Clean]);
    scene.answer(Answer::Cleaned);
    assert!(scene.part.is_settled());
}

#[test]
fn a_failing_node_stops_the_others_and_gives_the_reason() {
    let mut scene = Scene::running(2);
    let crash = Outcome::Exited { rank: 12, code: 1 };
    assert!(told(scene.end(1, crash.clone(), false)).contains(&(0, ToAgent::Stop)));
    assert_eq!(scene.outcome(), None);
    scene.end(0, Outcome::Stopped, false);
    assert_eq!(scene.outcome(), Some(crash));
}

#[test]
fn kind_01_an_unanswered_submission_is_looked_for_before_it_is_repeated() {
    let mut timed_out = Scene::submitting(1);
    assert_eq!(
        calls(timed_out.answer(Answer::Submitted(Err(BatchError::Unknown("timeout".into()))))),
        []
    );
    assert_eq!(calls(timed_out.tick()), [Call::Find]);
    assert_eq!(calls(timed_out.answer(Answer::Found(Ok(Some(id()))))), []);

    let mut crashed = Scene::submitting(1);
    assert_eq!(calls(crashed.restart()), [Call::Find]);
    assert_eq!(calls(crashed.answer(Answer::Found(Ok(None)))), [Call::Submit]);
}

#[test]
fn kind_01_the_end_of_a_duplicate_does_not_end_the_part() {
    let mut scene = Scene::running(1);
    for _ in 0..3 {
        scene.poll(BatchState::Finished(None));
        scene.wait(60);
    }
    assert_eq!(scene.outcome(), None);
}

#[test]
fn kind_03_one_empty_listing_ends_nothing() {
    let mut scene = Scene::queued(1);
    for _ in 0..3 {
        scene.poll(BatchState::Absent);
        scene.wait(3600);
        scene.poll(BatchState::Queued { estimate: None });
    }
    assert_eq!(scene.outcome(), None);
}

#[test]
fn kind_04_a_forgotten_job_is_lost_after_the_grace_period() {
    let mut scene = Scene::running(1);
    scene.on(Event::Disconnected(0));
    scene.poll(BatchState::Absent);
    scene.wait(59);
    scene.poll(BatchState::Absent);
    assert_eq!(scene.outcome(), None);
    scene.wait(1);
    scene.poll(BatchState::Absent);
    assert!(matches!(scene.outcome(), Some(Outcome::Lost { .. })));
}

#[test]
fn kind_07_an_unknown_word_is_passed_on_and_changes_nothing() {
    let mut scene = Scene::running(1);
    let said = reports(scene.on(Event::Polled(BatchState::Unrecognised("NAPPING".into()))));
    assert!(
        matches!(&said[..], [Report::Queued { note: Some(note), .. }] if note.contains("NAPPING"))
    );
    assert_eq!(scene.outcome(), None);
}

#[test]
fn kind_08_a_job_that_would_wait_for_ever_is_removed() {
    let mut scene = Scene::queued(1);
    let cancel = Call::Act(id(), BatchAction::Cancel);
    assert_eq!(calls(scene.on(Event::Polled(BatchState::Stuck("Eqw".into())))), [cancel]);
    scene.answer(Answer::Acted(BatchAction::Cancel, Ok(())));
    assert!(matches!(
        scene.part.ending(),
        Some(Ending { outcome: Outcome::Refused { .. }, ran: false })
    ));
}

#[test]
fn kind_15_a_late_exit_record_is_waited_for() {
    let mut scene = Scene::running(1);
    scene.restart();
    scene.poll(BatchState::Finished(None));
    scene.wait(40);
    assert_eq!(calls(scene.on(Event::Polled(BatchState::Finished(None)))), [Call::Collect]);
    scene.end(0, Outcome::Succeeded, false);
    assert_eq!(scene.outcome(), Some(Outcome::Succeeded));
}

#[test]
fn the_batch_system_says_why_it_interrupted_a_job() {
    let killed = Outcome::Signalled { rank: 10, signal: 15 };
    for verdict in [Some(Outcome::CancelledBySite), Some(Outcome::OutOfMemory), None] {
        let mut scene = Scene::running(1);
        assert!(scene.end(0, killed.clone(), true).contains(&Action::PollSoon));
        scene.on(Event::Disconnected(0));
        assert_eq!(scene.outcome(), None);
        scene.poll(BatchState::Finished(verdict.clone()));
        assert_eq!(scene.outcome(), verdict.or(Some(killed.clone())));
    }
}

#[test]
fn a_running_job_that_the_batch_system_puts_aside_is_removed_with_its_reason() {
    let mut scene = Scene::running(1);
    scene.end(0, Outcome::Signalled { rank: 10, signal: 15 }, true);
    scene.on(Event::Polled(BatchState::Stuck("disk quota".into())));
    let detail = "the batch system has put it aside: disk quota".into();
    assert_eq!(scene.outcome(), Some(Outcome::SiteFailure { detail }));
    assert_eq!(calls(scene.tick()), [Call::Act(id(), BatchAction::Cancel)]);
}

#[test]
fn an_agent_that_never_came_is_explained_by_the_batch_log() {
    let mut scene = Scene::queued(1);
    scene.poll(BatchState::Finished(None));
    let detail = "its batch job ended before the start; it printed: sh: downbeat: not found".into();
    assert_eq!(
        scene.part.ending(),
        Some(&Ending { outcome: Outcome::SiteFailure { detail }, ran: false })
    );
}

#[test]
fn a_stop_during_the_submission_cancels_what_was_submitted() {
    let mut scene = Scene::submitting(1);
    assert_eq!(scene.on(Event::Stop(Outcome::Stopped)), []);
    assert_eq!(
        calls(scene.answer(Answer::Submitted(Ok(id())))),
        [Call::Act(id(), BatchAction::Cancel)]
    );
    scene.answer(Answer::Acted(BatchAction::Cancel, Err(BatchError::Retry("down".into()))));
    assert_eq!(scene.outcome(), Some(Outcome::Stopped));
    assert_eq!(calls(scene.tick()), [Call::Act(id(), BatchAction::Cancel)]);
    assert_eq!(told(scene.on(Event::Connected(0))), [(0, ToAgent::Dismissed)]);
}

#[test]
fn an_agent_that_ignores_a_stop_has_its_batch_job_cancelled() {
    let mut scene = Scene::running(1);
    assert_eq!(
        scene.on(Event::Stop(Outcome::Stopped)),
        [Action::Tell { node: 0, message: ToAgent::Stop }]
    );
    assert_eq!(calls(scene.tick()), [Call::Act(id(), BatchAction::Cancel)]);
}

#[test]
fn a_hold_goes_to_the_batch_system_and_a_suspension_to_the_agents() {
    let mut queued = Scene::queued(1);
    assert_eq!(calls(queued.on(Event::Pause(true))), [Call::Act(id(), BatchAction::Hold)]);
    assert_eq!(calls(queued.answer(Answer::Acted(BatchAction::Hold, Ok(())))), []);
    assert_eq!(calls(queued.on(Event::Pause(false))), [Call::Act(id(), BatchAction::Release)]);
    let pause = Action::Tell { node: 0, message: ToAgent::Pause(true) };
    assert_eq!(Scene::running(1).on(Event::Pause(true)), [pause]);
}

#[test]
fn an_agent_cannot_put_just_anything_into_a_report() {
    let mut scene = Scene::queued(1);
    scene.on(Event::Connected(0));
    let node = Node { host: "n".repeat(100_000), processes: 2, rendezvous: rendezvous() };
    assert_eq!(told(scene.write(0, Entry::CheckedIn { node, of: 1 })), [(0, ToAgent::Stop)]);
    assert_eq!(told(scene.on(Event::Connected(7))), [(7, ToAgent::Dismissed)]);
}

#[test]
fn a_slow_batch_system_is_waited_for_before_the_agents_word_is_taken() {
    let mut scene = Scene::running(1);
    let killed = Outcome::Signalled { rank: 10, signal: 15 };
    scene.end(0, killed.clone(), true);
    scene.on(Event::Disconnected(0));
    scene.wait(120);
    scene.on(Event::Tick);
    assert_eq!(scene.outcome(), None);
    scene.poll(BatchState::Running);
    assert_eq!(scene.outcome(), Some(killed));
}

#[test]
fn a_hold_that_got_no_answer_is_released_all_the_same() {
    let mut scene = Scene::queued(1);
    scene.on(Event::Pause(true));
    scene.on(Event::Pause(false));
    let release = || Call::Act(id(), BatchAction::Release);
    scene.answer(Answer::Acted(BatchAction::Hold, Err(BatchError::Unknown("timeout".into()))));
    assert_eq!(calls(scene.tick()), [release()]);
    assert_eq!(calls(scene.restart()), [release()]);
}

#[test]
fn a_settled_part_has_no_deadline() {
    let mut scene = Scene::running(1);
    scene.end(0, Outcome::Succeeded, false);
    assert_eq!(calls(scene.on(Event::Polled(BatchState::Finished(None)))), [Call::Clean]);
    assert!(scene.part.deadline(scene.now).is_some());
    scene.answer(Answer::Cleaned);
    assert!(scene.part.is_settled());
    assert_eq!(scene.part.deadline(scene.now), None);
}

#[test]
fn a_clock_that_is_set_back_does_not_lengthen_a_pause() {
    let mut scene = Scene::submitting(1);
    scene.wait(7200);
    scene.answer(Answer::Submitted(Err(BatchError::Retry("down".into()))));
    scene.now = Moment::EPOCH;
    assert_eq!(calls(scene.on(Event::Tick)), [Call::Submit]);
}

#[test]
fn a_job_that_has_long_been_unlisted_is_not_lost_the_moment_its_link_breaks() {
    let mut scene = Scene::running(1);
    let poll_until_overdue = |scene: &mut Scene| {
        scene.poll(BatchState::Absent);
        scene.now = scene.now + RULES.record_delay;
        scene.poll(BatchState::Absent);
    };
    poll_until_overdue(&mut scene);
    scene.on(Event::Disconnected(0));
    assert_eq!(scene.outcome(), None);
    poll_until_overdue(&mut scene);
    assert!(matches!(scene.outcome(), Some(Outcome::Lost { .. })));
}
