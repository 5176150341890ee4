//! A job with no members, whose work is done by other jobs. Its shell tells it how they fare.

use downbeat_schemas::{Control, JobState, Moment};
use serde::{Deserialize, Serialize};

use super::{Action, Job, NotNow, Phase, Verdict};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Parent {
    /// When a child first ran.
    pub started: Option<Moment>,
    is_cancelled: bool,
    is_suspended: bool,
}

impl Job {
    /// Its children are to be stopped, and no more made.
    pub fn is_stopping(&self) -> bool {
        self.state() == JobState::Stopping
    }

    /// It is held or suspended, so no children are to be made.
    pub fn is_paused(&self) -> bool {
        self.paused
    }

    /// Takes a new signature on the same work.
    pub fn renew(&mut self, revision: u32, expires: Moment, now: Moment) -> Vec<Action> {
        self.step(now, |job, _| {
            let terms = std::sync::Arc::make_mut(&mut job.terms);
            (terms.revision, terms.expires, job.lapsed) = (revision, expires, false);
        })
    }

    /// For a new child, whose work has used up attempts before.
    pub fn begin_at(&mut self, attempt: u32) {
        self.attempt = attempt;
    }

    /// For a child that was done, and whose outputs are gone.
    pub fn forfeit(&mut self, reason: String) {
        if let Phase::Ended { verdict, .. } = &mut self.phase {
            *verdict = Verdict::last(JobState::Lost, Some(reason), None);
        }
    }

    pub(super) fn parent_state(&self) -> JobState {
        match self.parent.as_deref().cloned().unwrap_or_default() {
            Parent { is_cancelled: true, .. } => JobState::Stopping,
            Parent { is_suspended: true, .. } => JobState::Suspended,
            _ if self.paused => JobState::Held,
            Parent { started: Some(_), .. } => JobState::Running,
            _ => JobState::Waiting,
        }
    }

    pub(super) fn progress(&mut self, is_running: bool, reason: Option<String>, now: Moment) {
        if let Some(parent) = self.parent.as_mut().filter(|_| is_running) {
            parent.started.get_or_insert(now);
        }
        self.setback = reason;
    }

    pub(super) fn conclude(&mut self, verdict: Verdict, now: Moment) {
        let is_cut_short = self.is_stopping() && verdict.state != JobState::Done;
        let verdict = if is_cut_short { Verdict::cancelled() } else { verdict };
        (self.phase, self.paused) = (Phase::Ended { verdict, at: now }, false);
    }

    /// A hold keeps back the children that have not started, and lets the others finish.
    pub(super) fn control_parent(&mut self, control: Control) -> Result<(), NotNow> {
        let state = self.state();
        let refuse = |rule| Err(NotNow::State { state, rule });
        let Some(parent) = &mut self.parent else { return Ok(()) };
        let has_started = matches!(state, JobState::Running | JobState::Suspended);
        match control {
            Control::Cancel => parent.is_cancelled = true,
            Control::HoldBarrier => return refuse("it has no barrier of its own"),
            Control::ReleaseBarrier => {}
            Control::Hold | Control::Release if parent.is_suspended => {
                return refuse("`resume` lets it go on");
            }
            Control::Hold | Control::Release => self.paused = control == Control::Hold,
            Control::Suspend | Control::Resume if has_started => {
                self.paused = control == Control::Suspend;
                parent.is_suspended = self.paused;
            }
            Control::Suspend => return refuse("only a running one can be suspended"),
            Control::Resume => return refuse("only a suspended one can be resumed"),
            Control::Signal(_) if has_started || parent.started.is_some() => {}
            Control::Signal(_) => return refuse("only a running one can be signalled"),
        }
        Ok(())
    }
}
