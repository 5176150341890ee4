//! A part's files. Inputs come before it takes its turn, and outputs are gathered after it has let
//! its cores go, so neither is paid for in cores. Its end is reported once they are safe.

use downbeat_schemas::files::Results;
use downbeat_schemas::link::Report;
use downbeat_schemas::{Outcome, Subjob};
use serde::{Deserialize, Serialize};

use super::{Action, Part, Step, clipped};

/// Each is safe to repeat, and replaces the one before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Chore {
    Stage,
    Gather {
        succeeded: bool,
    },
    /// Nothing ran, so its inputs can go.
    Discard,
}

#[derive(Clone, Debug)]
pub enum ChoreDone {
    Staged(Result<(), Outcome>),
    /// Also the answer to `Discard`.
    Gathered {
        results: Option<Box<Results>>,
        failure: Option<String>,
    },
}

/// There is none for a part without files, or once they are dealt with.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Files {
    has_inputs: bool,
    has_outputs: bool,
    /// Inputs are not flushed to disk, so after a restart they are brought again.
    #[serde(skip)]
    is_staged: bool,
    #[serde(skip)]
    asked: Option<Chore>,
}

impl Part {
    pub fn with_files_of(self, subjob: &Subjob) -> Self {
        let (has_inputs, has_outputs) = (!subjob.inputs.is_empty(), !subjob.outputs.is_empty());
        let files = Files { has_inputs, has_outputs, is_staged: false, asked: None };
        Self { files: (has_inputs || has_outputs).then_some(files), ..self }
    }

    pub(super) fn awaits_inputs(&self) -> bool {
        self.batch.awaits_turn()
            && self.files.as_ref().is_some_and(|it| it.has_inputs && !it.is_staged)
    }

    pub(super) fn awaits_outputs(&self) -> bool {
        self.ending().is_some_and(|it| it.ran)
            && self.files.as_ref().is_some_and(|it| it.has_outputs)
    }

    pub(super) fn move_files(&mut self, step: &mut Step) {
        let chore = match self.ending() {
            None if self.awaits_inputs() => Chore::Stage,
            None => return,
            Some(ending) if !ending.ran => Chore::Discard,
            Some(ending) => Chore::Gather { succeeded: ending.outcome == Outcome::Succeeded },
        };
        if self.files.as_mut().is_some_and(|files| files.asked.replace(chore) != Some(chore)) {
            if chore == Chore::Stage {
                step.report(queued(Some("its inputs are on their way")));
            }
            step.actions.push(Action::Chore(chore));
        }
    }

    /// With inputs alone, there is nothing left to do for a part that ran.
    pub(super) fn forget_inputs(&mut self) {
        if self.ending().is_some_and(|it| it.ran) && !self.awaits_outputs() {
            self.files = None;
        }
    }

    pub(super) fn finish_chore(&mut self, done: ChoreDone, step: &mut Step) {
        match done {
            ChoreDone::Staged(_) if self.ended.is_some() => {}
            ChoreDone::Staged(Err(outcome)) => self.stop(outcome, false, step),
            ChoreDone::Staged(Ok(())) => {
                self.files.iter_mut().for_each(|files| files.is_staged = true);
                step.report(queued(None));
            }
            ChoreDone::Gathered { results, failure } => {
                let was_withheld = self.awaits_outputs();
                // However an array's allocation ends, its conductor takes its results for whole.
                let has_tasks = self.nodes.values().any(|node| node.holding.is_some());
                let seems_whole = has_tasks && results.is_some();
                self.files = None;
                let Some((at, ending)) = self.ended.as_deref_mut().filter(|_| was_withheld) else {
                    return;
                };
                if let Some(detail) =
                    failure.filter(|_| seems_whole || ending.outcome == Outcome::Succeeded)
                {
                    ending.outcome = Outcome::OutputFailed { detail: clipped(detail) };
                }
                results.into_iter().for_each(|results| step.report(Report::Results(results)));
                step.actions
                    .push(Action::Report { at: *at, report: Report::Ended(ending.clone()) });
            }
        }
    }
}

fn queued(note: Option<&str>) -> Report {
    Report::Queued { batch_id: None, estimate: None, note: note.map(Into::into) }
}
