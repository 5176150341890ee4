use downbeat_schemas::link::Rendezvous;
use nix::sys::signal::Signal::*;
use proptest::prelude::*;

use super::Action::{CheckIn, Kill, SignalDescendants, SignalRanks, Start};
use super::*;

const HOLD: Span = Span::from_secs(60);
const LEAD: Span = Span::from_secs(1);
const WALLTIME: Span = Span::from_secs(100);
const TERMINATE: [Action; 1] = [Action::Terminate { sparing: None }];

/// A supervisor on a virtual clock.
struct Rig(Supervisor, Moment);

impl Rig {
    fn checked_in() -> Self {
        let mut rig = Self(Supervisor::new(HOLD, WALLTIME, false), Moment::EPOCH);
        assert_eq!(rig.on(Event::Prepared), [CheckIn]);
        rig
    }

    fn running(processes: u32) -> Self {
        let mut rig = Self::checked_in();
        assert_eq!(rig.on(Event::Granted(grant(None))), [Start(grant(None))]);
        assert_eq!(rig.on(Event::Started { processes, failure: None }), []);
        rig
    }

    fn on(&mut self, event: Event) -> Vec<Action> {
        self.0.handle(event, self.1)
    }

    /// Jumps to the next deadline, and says how far off it was.
    fn wait(&mut self) -> (Span, Vec<Action>) {
        let deadline = self.0.deadline().unwrap();
        (deadline - std::mem::replace(&mut self.1, deadline), self.on(Event::Tick))
    }

    fn finish(&mut self) -> Vec<Action> {
        [self.on(Event::Silent), self.on(Event::Deserted)].concat()
    }
}

fn grant(at: Option<Moment>) -> Grant {
    let rendezvous = Rendezvous { address: "::1".into(), port: 1 };
    Grant {
        at,
        membership: 1,
        first_rank: 0,
        size: 2,
        subjob_index: 0,
        first_node: None,
        world: [].into(),
        ports: [].into(),
        rendezvous,
    }
}

fn exit(rank: u32, code: i32) -> Event {
    Event::Exited { rank, status: ExitStatus::from_raw(code << 8) }
}

fn death(rank: u32, signal: Signal) -> Event {
    Event::Exited { rank, status: ExitStatus::from_raw(signal as i32) }
}

fn end(outcome: Outcome, ran: bool, interrupted: bool) -> [Action; 1] {
    [Action::End { ending: Ending { outcome, ran }, interrupted }]
}

#[test]
fn under_mpi_a_killed_rank_waits_for_no_verdict() {
    let mut rig = Rig::running(1);
    rig.0.is_mpi = true;
    rig.on(Event::Exited { rank: 0, status: ExitStatus::from_raw(SIGKILL as i32) });
    assert!(matches!(rig.finish()[..], [Action::End { interrupted: false, .. }]));
}

#[test]
fn under_mpi_three_graces_in_a_row_take_under_a_second() {
    let crash = Event::Exited { rank: 0, status: ExitStatus::from_raw(SIGSEGV as i32) };
    for cause in [crash, Event::Stop] {
        let mut rig = Rig::running(2);
        rig.0.is_mpi = true;
        assert_eq!(rig.on(cause), TERMINATE);
        let (grace, actions) = rig.wait();
        assert!(grace * 3 < Span::from_secs(1) && actions == [Kill]);
    }
}

#[test]
fn the_hold_lapses_without_a_grant() {
    let mut rig = Rig::checked_in();
    assert_eq!(rig.wait(), (HOLD, TERMINATE.into()));
    assert_eq!(rig.on(Event::Granted(grant(None))), []);
    assert_eq!(rig.on(Event::Deserted), end(Outcome::HoldLapsed, false, false));
}

#[test]
fn only_the_first_grant_counts_and_it_outlasts_the_hold() {
    let (mut rig, first) = (Rig::checked_in(), grant(Some(Moment::EPOCH + HOLD + LEAD)));
    rig.1 = Moment::EPOCH + HOLD - LEAD;
    assert_eq!(rig.on(Event::Granted(first.clone())), []);
    assert_eq!(rig.on(Event::Granted(grant(None))), []);
    assert_eq!(rig.wait(), (LEAD * 2 - UPBEAT, vec![Start(first)]));
}

#[test]
fn an_instant_from_before_the_clock_was_set_back_is_not_waited_for() {
    let mut rig = Rig::checked_in();
    assert_eq!(rig.on(Event::Granted(grant(Some(Moment::from_secs(3600))))), TERMINATE);
    assert_eq!(rig.on(Event::Deserted), end(Outcome::GrantTooLate, false, false));
}

#[test]
fn an_agent_that_oversleeps_does_not_start() {
    let (mut rig, at) = (Rig::checked_in(), Moment::from_secs(1));
    rig.on(Event::Granted(grant(Some(at))));
    rig.1 = at + START_TOLERANCE + Span::from_micros(1);
    assert_eq!(rig.on(Event::Tick), TERMINATE);
    assert_eq!(rig.on(Event::Deserted), end(Outcome::GrantTooLate, false, false));
}

#[test]
fn the_first_failure_decides_and_the_rest_are_killed() {
    let mut rig = Rig::running(3);
    assert_eq!(rig.on(exit(0, 0)), []);
    assert_eq!(rig.on(exit(2, 7)), [Action::Terminate { sparing: Some(2) }]);
    assert_eq!(rig.on(death(1, SIGTERM)), []);
    assert_eq!(rig.on(Event::Stop), []);
    assert_eq!(rig.wait(), (GRACE_AFTER_FAILURE, vec![Kill]));
    assert_eq!(rig.wait(), (KILL_INTERVAL, vec![Kill]));
    assert_eq!(rig.finish(), end(Outcome::Exited { rank: 2, code: 7 }, true, false));
}

#[test]
fn walltime_runs_on_while_paused() {
    let mut rig = Rig::running(1);
    assert_eq!(rig.on(Event::Pause(true)), [SignalDescendants(SIGSTOP)]);
    assert_eq!(rig.on(Event::Pause(true)), []);
    assert_eq!(rig.wait(), (WALLTIME, TERMINATE.into()));
    assert_eq!(rig.wait(), (GRACE_WHEN_TOLD, vec![Kill]));
    assert_eq!(rig.finish(), end(Outcome::Walltime, true, false));
}

#[test]
fn a_stray_gets_a_moment_and_spoils_nothing() {
    let mut rig = Rig::running(1);
    rig.on(exit(0, 0));
    assert_eq!(rig.on(Event::Stop), []);
    assert_eq!(rig.wait(), (DRAIN, vec![Kill]));
    assert_eq!(rig.finish(), end(Outcome::Succeeded, true, false));
}

#[test]
fn output_lost_after_the_last_exit_is_a_failure() {
    let mut rig = Rig::running(1);
    rig.on(exit(0, 0));
    rig.on(Event::Failed(Outcome::TooMuchOutput));
    assert_eq!(rig.finish(), end(Outcome::TooMuchOutput, true, false));
}

#[test]
fn only_a_death_that_nobody_here_asked_for_is_an_interruption() {
    for asked in [false, true] {
        let mut rig = Rig::running(1);
        if asked {
            assert_eq!(rig.on(Event::Signal(SIGTERM)), [SignalRanks(SIGTERM)]);
        }
        rig.on(death(0, SIGTERM));
        assert_eq!(rig.finish(), end(Outcome::Signalled { rank: 0, signal: 15 }, true, !asked));
    }
}

#[test]
fn a_process_may_hear_the_batch_system_before_the_agent_does() {
    let mut rig = Rig::running(2);
    rig.on(exit(0, 143));
    rig.on(Event::Interrupted("TERM".into()));
    assert_eq!(rig.finish(), end(Outcome::Exited { rank: 0, code: 143 }, true, true));
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn whatever_happens_it_starts_at_most_once_and_ends_once(
        events in prop::collection::vec(prop::sample::select(vec![
            Event::Prepared, Event::Granted(grant(None)), Event::Granted(grant(Some(Moment::from_secs(3)))),
            exit(0, 0), exit(1, 1), death(0, SIGKILL), Event::Deserted, Event::Printed, Event::Silent,
            Event::Failed(Outcome::OutOfMemory), Event::Stop, Event::Pause(true), Event::Tick,
            Event::Interrupted("HUP".into()),
        ]), 0..16),
    ) {
        let mut rig = Rig(Supervisor::new(HOLD, WALLTIME, false), Moment::EPOCH);
        let (mut events, mut actions) = (events.into_iter(), vec![]);
        loop {
            if matches!(actions.last(), Some(Start(_))) {
                actions.extend(rig.on(Event::Started { processes: 2, failure: None }));
            }
            match events.next() {
                Some(event) => actions.extend(rig.on(event)),
                None if rig.0.deadline().is_some() => actions.extend(rig.wait().1),
                None => break,
            }
        }
        let starts = actions.iter().filter(|action| matches!(action, Start(_))).count();
        let Some(Action::End { ending, .. }) = actions.pop() else { panic!("no end: {actions:?}") };
        prop_assert_eq!(starts, usize::from(ending.ran));
        prop_assert!(ending.ran || ending.outcome != Outcome::Succeeded);
        let ended_before = actions.iter().any(|action| matches!(action, Action::End { .. }));
        prop_assert!(!ended_before);
    }
}

#[test]
fn a_setup_that_takes_too_long_fails_and_is_no_lapse_of_the_hold() {
    let mut rig = Rig(Supervisor::new(HOLD + limits::SETUP, WALLTIME, false), Moment::EPOCH);
    rig.on(Event::SettingUp);
    rig.1 = rig.0.deadline().unwrap();
    assert_eq!((rig.1, rig.on(Event::Tick)), (Moment::EPOCH + limits::SETUP, TERMINATE.into()));
    assert!(matches!(rig.0.failure, Some(Outcome::CannotStart { .. })));
}
