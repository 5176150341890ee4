use downbeat_schemas::files::{InputFile, OutputFile};
use downbeat_schemas::{Command, Subjob};

use super::*;

fn chores(actions: &[Action]) -> Vec<Chore> {
    let chore = |it: &Action| if let Action::Chore(chore) = it { Some(*chore) } else { None };
    actions.iter().filter_map(chore).collect()
}

fn with_files(mut scene: Scene) -> Scene {
    let subjob = Subjob {
        inputs: vec![InputFile::new("in".parse().unwrap())],
        outputs: vec![OutputFile::new("out".parse().unwrap())],
        ..Subjob::new("main".parse().unwrap(), Command::Shell("true".into()))
    };
    scene.part = scene.part.with_files_of(&subjob);
    scene
}

fn gathered(failure: Option<&str>) -> Event {
    Event::ChoreDone(ChoreDone::Gathered { results: None, failure: failure.map(Into::into) })
}

#[test]
fn a_part_takes_no_turn_without_its_inputs_and_leaves_none_behind() {
    let mut scene = with_files(Scene { part: Part::new(1), ..Scene::submitting(1) });
    assert_eq!(chores(&scene.on(Event::Woken)), [Chore::Stage]);
    assert_eq!(scene.on(Event::Turn), []);
    scene.on(Event::ChoreDone(ChoreDone::Staged(Ok(()))));
    assert!(scene.part.wants_turn());
    assert_eq!(chores(&scene.restart()), [Chore::Stage]);

    let stopped = scene.on(Event::Stop(Outcome::Stopped));
    assert_eq!(chores(&stopped), [Chore::Discard]);
    assert_eq!(reports(stopped), [Report::Ended(Ending { outcome: Outcome::Stopped, ran: false })]);
    assert!(!scene.part.is_settled());
    assert_eq!(scene.on(gathered(None)), []);
    assert!(scene.part.is_settled());
}

#[test]
fn the_end_is_reported_once_and_only_when_the_outputs_are_gathered() {
    let mut scene = with_files(Scene::running(1));
    let ended = scene.end(0, Outcome::Succeeded, false);
    assert_eq!(chores(&ended), [Chore::Gather { succeeded: true }]);
    assert_eq!((reports(ended), scene.part.is_allocated()), (vec![], false));
    assert_eq!(calls(scene.on(Event::Polled(BatchState::Finished(None)))), []);
    assert_eq!(chores(&scene.restart()), [Chore::Gather { succeeded: true }]);

    let done = scene.on(gathered(Some("missing")));
    let outcome = Outcome::OutputFailed { detail: "missing".into() };
    assert_eq!(reports(done.clone()), [Report::Ended(Ending { outcome, ran: true })]);
    assert_eq!(calls(done), [Call::Clean]);
    assert_eq!(reports(scene.restart()), []);
}
