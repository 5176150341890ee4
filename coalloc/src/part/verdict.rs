//! When a part has ended, and how.

use downbeat_schemas::agent::ToAgent;
use downbeat_schemas::link::Report;
use downbeat_schemas::{Ending, Moment, Outcome, Span};
use serde::{Deserialize, Serialize};

use super::batch::Over;
use super::{Part, Step, bounded};

/// How long the batch system gets to say why it interrupted a job.
const VERDICT_PATIENCE: Span = Span::from_secs(45);
/// The same, for one that is too slow to answer polls.
const LONGEST_PATIENCE: Span = Span::from_minutes(15);

/// The first thing that went wrong. What follows from it does not count.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Cause {
    outcome: Outcome,
    /// The agents saw only the effect, so the batch system's word replaces this.
    tentative: bool,
    pub since: Moment,
}

impl Part {
    pub(super) fn stop(&mut self, outcome: Outcome, tentative: bool, step: &mut Step) {
        let outcome = bounded(outcome);
        match &mut self.cause {
            _ if self.ended.is_some() => {}
            // It had failed by itself, before the order to stop reached it.
            Some(cause)
                if cause.outcome == Outcome::Stopped && !tentative && self.grant.is_some() =>
            {
                cause.outcome = outcome;
            }
            Some(_) => {}
            None => {
                self.cause = Some(Cause { outcome, tentative, since: step.now }.into());
                self.paused = false;
                self.broadcast(&ToAgent::Stop, step);
                if tentative {
                    self.batch.watch_closely(step);
                }
            }
        }
    }

    /// It replaces a cause that the agents could only guess at.
    pub(super) fn stop_for_certain(&mut self, outcome: Outcome, step: &mut Step) {
        self.cause.take_if(|cause| cause.tentative && self.ended.is_none());
        self.stop(outcome, false, step);
    }

    pub(super) fn verdict_due(&self) -> Option<Moment> {
        let cause = self.cause.as_ref().filter(|cause| cause.tentative && self.ended.is_none())?;
        let due = cause.since + VERDICT_PATIENCE;
        Some(if self.batch.last_polled() >= due { due } else { cause.since + LONGEST_PATIENCE })
    }

    pub(super) fn judge(&mut self, step: &mut Step) {
        if self.ended.is_some() {
            return;
        }
        let Some(outcome) = self.outcome(step) else { return };
        let never_started = |mut nodes| {
            Iterator::all(&mut nodes, |node: &super::NodeState| {
                node.ended.as_ref().is_some_and(|it| !it.ran)
            })
        };
        let ran = self.grant.is_some()
            && (self.started.is_some() || !self.all_nodes().is_some_and(never_started));
        let ending = Ending { outcome: bounded(outcome), ran };
        self.ended = Some((step.now, ending.clone()).into());
        self.forget_inputs();
        if !self.awaits_outputs() {
            step.report(Report::Ended(ending));
        }
        for (index, _) in self.nodes.iter().filter(|(_, it)| it.connected && it.ended.is_none()) {
            step.tell(*index, ToAgent::Dismissed);
        }
    }

    fn outcome(&self, step: &Step) -> Option<Outcome> {
        let all_ended = |test: fn(&Ending) -> bool| {
            self.all_nodes()
                .is_some_and(|mut nodes| nodes.all(|it| it.ended.as_ref().is_some_and(test)))
        };
        if self.grant.is_some() && all_ended(|ending| ending.outcome == Outcome::Succeeded) {
            return Some(Outcome::Succeeded);
        }
        // An agent that is still there outweighs a listing, which may be of a duplicate.
        let over = self.batch.over().filter(|over| over.log.is_some() && !self.lead_is_connected());
        let verdict = over.and_then(|over| over.verdict.clone());
        let is_overdue =
            |over: &Over| over.sightings > 1 && step.now - over.since >= step.rules.record_delay;
        let Some(cause) = &self.cause else {
            return verdict.or_else(|| self.without_record(over?, over.is_some_and(is_overdue)));
        };
        let nothing_runs = match self.grant {
            Some(_) => all_ended(|_| true),
            None => {
                self.nodes.get(&0).is_some_and(|it| it.ended.is_some()) || self.batch.has_let_go()
            }
        };
        let is_gone = over.is_some_and(|over| over.finished || nothing_runs || is_overdue(over));
        if !cause.tentative {
            return (nothing_runs || is_gone).then(|| cause.outcome.clone());
        }
        let waited_enough = nothing_runs && self.verdict_due().is_some_and(|due| due <= step.now);
        verdict.or_else(|| (is_gone || waited_enough).then(|| cause.outcome.clone()))
    }

    /// The batch job is over, for no stated reason, and the journals do not say how it ended.
    fn without_record(&self, over: &Over, is_overdue: bool) -> Option<Outcome> {
        let last_words = match over.log.as_deref().map(str::trim) {
            None | Some("") => String::new(),
            Some(log) => format!("; it printed: {log}"),
        };
        let no_agent_came = over.finished && self.nodes.is_empty();
        if self.grant.is_some() {
            let detail = format!("its batch job is gone, and left no exit record{last_words}");
            return is_overdue.then_some(Outcome::Lost { detail });
        }
        let detail = match over.finished {
            true => format!("its batch job ended before the start{last_words}"),
            false => format!("its batch job vanished from the queue{last_words}"),
        };
        (no_agent_came || is_overdue).then_some(Outcome::SiteFailure { detail })
    }
}
