//! A part's dealings with the batch system: one call at a time, each safe to repeat.

use downbeat_schemas::batch::{BatchAction, BatchError, BatchId, BatchState};
use downbeat_schemas::link::Report;
use downbeat_schemas::{JobState, Moment, Outcome, Signal, Span};
use serde::{Deserialize, Serialize};

use super::{Action, Event, Part, Step, clipped};

const FIRST_RETRY: Span = Span::from_millis(500);
const LONGEST_RETRY: Span = Span::from_secs(60);
/// How long after a sign of trouble polls stay frequent.
const CLOSE_WATCH: Span = Span::from_secs(30);
/// How long agents get to leave by themselves before their batch job is cancelled.
const EXIT_GRACE: Span = Span::from_secs(15);
const CANCEL_AGAIN: Span = Span::from_secs(60);
/// A start estimate is passed on only when it moves by more than this.
const ESTIMATE_NOISE: Span = Span::from_secs(60);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Call {
    /// Prepare the job directory, and submit.
    Submit,
    /// Look for the tag, since a submission may or may not have happened.
    Find,
    Act(BatchId, BatchAction),
    /// Read the journals from disk, and hand in what is new as `Journal` events.
    Collect,
    /// Remove the job directory.
    Clean,
}

#[derive(Clone, Debug)]
pub enum Answer {
    Submitted(Result<BatchId, BatchError>),
    /// To a reservation's `Submit`, with the counter-offer.
    Busy(Option<Moment>),
    Found(Result<Option<BatchId>, BatchError>),
    Acted(BatchAction, Result<(), BatchError>),
    /// `log` is the end of what the batch job itself printed.
    Collected {
        more: bool,
        log: String,
    },
    Cleaned,
    /// A `Collect` or a `Clean` could not be done now.
    Failed,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Stage {
    #[default]
    AwaitsTurn,
    /// Stored before the submission, so after a crash it means "perhaps submitted".
    Intended,
    Unsure,
    Taken(BatchId),
    Gone,
    Cleaned,
}

/// The batch system has said that it no longer runs the job.
#[derive(Clone, Debug)]
pub(super) struct Over {
    pub since: Moment,
    /// False while it has merely failed to list the job.
    pub finished: bool,
    pub verdict: Option<Outcome>,
    pub sightings: u32,
    /// Set once the journals have been read to their ends since the last sighting.
    pub log: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Batch {
    stage: Stage,
    /// The action that undoes a hold or a suspension. It is stored before that is asked for, since
    /// it may take effect though no answer comes.
    undo_pause: Option<BatchAction>,
    #[serde(skip)]
    memory: Memory,
}

/// What is found out again after a restart.
#[derive(Clone, Debug, Default)]
struct Memory {
    calling: bool,
    failures: u32,
    retry_at: Option<Moment>,
    running: bool,
    over: Option<Box<Over>>,
    cancelled: Option<Moment>,
    cancel_tried: bool,
    is_paused: bool,
    /// A node is out of touch, and may have ended with only its journal to say so.
    reads_journals: bool,
    signal: Option<Signal>,
    watch_until: Moment,
    polled: Moment,
    estimate: Option<Moment>,
    note: Option<String>,
}

impl Batch {
    pub fn awaits_turn(&self) -> bool {
        self.stage == Stage::AwaitsTurn
    }

    pub fn take_turn(&mut self) {
        self.stage = Stage::Intended;
    }

    pub fn id(&self) -> Option<&BatchId> {
        if let Stage::Taken(id) = &self.stage { Some(id) } else { None }
    }

    pub fn is_running(&self) -> bool {
        self.memory.running
    }

    pub fn is_cleaned(&self) -> bool {
        self.stage == Stage::Cleaned
    }

    pub fn over(&self) -> Option<&Over> {
        self.memory.over.as_deref()
    }

    /// All that can be done at once to free its resources has been done.
    pub fn has_let_go(&self) -> bool {
        match self.stage {
            Stage::Taken(_) => self.memory.cancel_tried || self.memory.over.is_some(),
            Stage::Intended | Stage::Unsure => !self.memory.calling && self.memory.failures > 0,
            Stage::AwaitsTurn | Stage::Gone | Stage::Cleaned => true,
        }
    }

    pub fn last_polled(&self) -> Moment {
        self.memory.polled
    }

    pub fn retry_at(&self) -> Option<Moment> {
        self.memory.retry_at
    }

    pub fn rewind(&mut self, now: Moment) {
        let Memory { retry_at, over, cancelled, watch_until, polled, .. } = &mut self.memory;
        retry_at.take_if(|time| *time > now + LONGEST_RETRY);
        let past = over.iter_mut().map(|over| &mut over.since).chain(cancelled).chain([polled]);
        past.for_each(|time| *time = now.min(*time));
        *watch_until = (now + CLOSE_WATCH).min(*watch_until);
    }

    /// An agent was there until now, whatever the listings have said, so its record gets the full time.
    pub fn await_record(&mut self, now: Moment) {
        self.memory.over.iter_mut().for_each(|over| over.since = now);
    }

    pub fn send_signal(&mut self, signal: Signal) {
        self.memory.signal = Some(signal);
    }

    pub fn watch_closely(&mut self, step: &mut Step) {
        self.memory.watch_until = step.now + CLOSE_WATCH;
        step.actions.push(Action::PollSoon);
    }

    fn back_off(&mut self, now: Moment) {
        let pause = FIRST_RETRY * (1 << self.memory.failures.min(16));
        self.memory.retry_at = Some(now + pause.min(LONGEST_RETRY));
        self.memory.failures += 1;
    }

    fn report(&self, step: &mut Step) {
        let Memory { estimate, note, .. } = &self.memory;
        let batch_id = self.id().map(|id| clipped(id.to_string()));
        step.report(Report::Queued { batch_id, estimate: *estimate, note: note.clone() });
    }

    fn is_news(&self, estimate: Option<Moment>, note: Option<&str>) -> bool {
        let moved = match (self.memory.estimate, estimate) {
            (Some(old), Some(new)) => (old - new).max(new - old) > ESTIMATE_NOISE,
            (old, new) => old != new,
        };
        moved || note != self.memory.note.as_deref()
    }

    fn learn(&mut self, estimate: Option<Moment>, note: Option<String>, step: &mut Step) {
        let note = note.map(clipped);
        if self.is_news(estimate, note.as_deref()) {
            (self.memory.estimate, self.memory.note) = (estimate, note);
            self.report(step);
        }
    }

    fn see_over(&mut self, finished: bool, verdict: Option<Outcome>, now: Moment) {
        let (since, seen) = self.over().map_or((now, 0), |over| (over.since, over.sightings));
        let sightings = seen.saturating_add(1);
        self.memory.over = Some(Over { since, finished, verdict, sightings, log: None }.into());
        self.memory.running = false;
    }
}

impl Part {
    pub(super) fn wake(&mut self, step: &mut Step) {
        match self.batch.stage {
            Stage::AwaitsTurn if self.tenure.is_none() => self.batch.report(step),
            Stage::Intended => self.doubt_submission(step),
            _ => {}
        }
        if !self.nodes.is_empty() && self.ended.is_none() {
            self.batch.watch_closely(step);
        }
    }

    fn doubt_submission(&mut self, step: &Step) {
        self.batch.stage = Stage::Unsure;
        let shows_by = step.now + step.rules.record_delay;
        self.tenure.iter_mut().for_each(|tenure| tenure.doubt = Some(shows_by));
    }

    pub(super) fn take_answer(&mut self, answer: Answer, step: &mut Step) {
        let batch = &mut self.batch;
        batch.memory.calling = false;
        match answer {
            Answer::Submitted(Ok(id)) | Answer::Found(Ok(Some(id))) => {
                (batch.stage, batch.memory.failures, batch.memory.note) =
                    (Stage::Taken(id), 0, None);
                match (&self.ended, &self.tenure) {
                    (None, None) => batch.report(step),
                    (None, Some(_)) => step.report(Report::Reserved {
                        batch_id: batch.id().map(|id| clipped(id.to_string())),
                    }),
                    (Some(_), _) => {}
                }
            }
            Answer::Busy(earliest) => {
                batch.stage = Stage::Gone;
                self.stop(Outcome::Busy { earliest }, false, step);
            }
            Answer::Submitted(Err(BatchError::Refused(detail))) => {
                batch.stage = Stage::Gone;
                self.stop(Outcome::Refused { detail }, false, step);
            }
            Answer::Submitted(Err(error)) | Answer::Found(Err(error)) => {
                // "Cannot connect" may be said of a request that arrived. For a job that is harmless.
                let may_have_arrived = batch.stage == Stage::Intended
                    && (matches!(error, BatchError::Unknown(_)) || self.tenure.is_some());
                batch.back_off(step.now);
                if self.ended.is_none() {
                    batch.learn(
                        None,
                        Some(format!("the batch system is in trouble: {error}")),
                        step,
                    );
                }
                if may_have_arrived {
                    self.doubt_submission(step);
                }
            }
            // Should the first submission turn up after all, one of the two finds the job claimed.
            Answer::Found(Ok(None)) if self.nodes.is_empty() => batch.stage = Stage::Intended,
            Answer::Found(Ok(None)) => {
                batch.see_over(false, None, step.now);
                if self.ended.is_none() {
                    batch.back_off(step.now);
                }
            }
            Answer::Acted(action, result) => self.take_acted(action, result, step),
            Answer::Collected { more: true, .. } => {}
            Answer::Collected { more: false, log } => {
                batch.memory.reads_journals = false;
                batch.memory.over.iter_mut().for_each(|over| over.log = Some(clipped(log.clone())));
            }
            Answer::Cleaned => batch.stage = Stage::Cleaned,
            Answer::Failed => batch.back_off(step.now),
        }
    }

    fn take_acted(&mut self, action: BatchAction, result: Result<(), BatchError>, step: &mut Step) {
        let batch = &mut self.batch;
        batch.memory.cancel_tried |= action == BatchAction::Cancel;
        // A refusal is left at that: the conductor and the agents bring about a pause without it.
        if matches!(result, Err(BatchError::Retry(_) | BatchError::Unknown(_))) {
            return batch.back_off(step.now);
        }
        batch.memory.failures = 0;
        match action {
            BatchAction::Cancel if self.tenure.is_some() => batch.stage = Stage::Gone,
            BatchAction::Cancel => {
                batch.memory.cancelled = Some(step.now);
                batch.watch_closely(step);
            }
            BatchAction::Hold | BatchAction::Suspend => batch.memory.is_paused = true,
            BatchAction::Release | BatchAction::Resume => batch.undo_pause = None,
            BatchAction::Signal(_) => {}
        }
    }

    /// Whether the event is a poll that finds it queued as before, while nothing else is afoot. Such
    /// a one need not be handed in, and most are such.
    pub fn is_unmoved_by(&self, event: &Event, now: Moment) -> bool {
        let Event::Polled(BatchState::Queued { estimate }) = event else { return false };
        let Memory { running, over, watch_until, .. } = &self.batch.memory;
        self.state() == JobState::Queued
            && self.nodes.is_empty()
            && !running
            && over.is_none()
            && self.batch.undo_pause.is_none()
            && *watch_until <= now
            && !self.batch.is_news(*estimate, None)
    }

    pub(super) fn take_poll(&mut self, state: BatchState, step: &mut Step) {
        let batch = &mut self.batch;
        if batch.id().is_none() {
            return;
        }
        batch.memory.reads_journals = self.grant.is_some()
            && self.nodes.values().any(|node| !node.connected && node.ended.is_none());
        batch.memory.polled = step.now;
        let (estimate, note) = match state {
            BatchState::Finished(verdict) => {
                batch.see_over(true, verdict.clone(), step.now);
                if let Some(outcome) = verdict.filter(|_| self.lead_is_connected()) {
                    self.stop(outcome, false, step);
                }
                (None, None)
            }
            BatchState::Absent => {
                batch.see_over(false, None, step.now);
                (None, None)
            }
            BatchState::Stuck(reason) if self.grant.is_some() => {
                let detail = format!("the batch system has put it aside: {reason}");
                return self.stop_for_certain(Outcome::SiteFailure { detail }, step);
            }
            BatchState::Stuck(reason) => {
                let detail = format!("the batch system would never start it: {reason}");
                return self.stop(Outcome::Refused { detail }, false, step);
            }
            BatchState::Unrecognised(word) => {
                (batch.memory.estimate, Some(format!("the batch system says {word:?}")))
            }
            alive => {
                batch.memory.over = None;
                batch.memory.running = matches!(alive, BatchState::Running | BatchState::Suspended);
                match alive {
                    BatchState::Queued { estimate } => (estimate, None),
                    BatchState::Held => (None, Some("held in the batch system".into())),
                    BatchState::Suspended => (None, Some("suspended by the batch system".into())),
                    _ => (None, None),
                }
            }
        };
        if self.ended.is_none() {
            self.batch.learn(estimate, note, step);
            if step.now < self.batch.memory.watch_until {
                step.actions.push(Action::PollSoon);
            }
        }
    }

    /// When the batch job should be cancelled, if it is still there.
    pub(super) fn cancel_at(&self) -> Option<Moment> {
        if let Some(cancelled) = self.batch.memory.cancelled {
            return Some(cancelled + CANCEL_AGAIN);
        }
        let since = self.cause.as_ref().map(|cause| cause.since);
        let since = since.or(self.ended.as_deref().map(|(at, _)| *at))?;
        let lead_is_leaving =
            self.nodes.get(&0).is_some_and(|it| it.connected || it.ended.is_some());
        // Cancelling now would replace the batch system's own reason by ours.
        let awaits_verdict = self.verdict_due();
        Some(awaits_verdict.unwrap_or(if lead_is_leaving { since + EXIT_GRACE } else { since }))
    }

    pub(super) fn call_next(&mut self, step: &mut Step) {
        let memory = &self.batch.memory;
        if memory.calling || memory.retry_at.is_some_and(|time| step.now < time) {
            return;
        }
        if let Some(call) = self.next_call(step) {
            self.batch.memory.calling = true;
            step.actions.push(Action::Call(call));
        }
    }

    fn next_call(&mut self, step: &mut Step) -> Option<Call> {
        let cancel_is_due = self.cancel_at().is_some_and(|time| time <= step.now);
        let batch = &mut self.batch;
        match (&batch.stage, batch.over(), self.ended.is_some()) {
            (Stage::AwaitsTurn, _, true) => batch.stage = Stage::Cleaned,
            (Stage::Intended, _, true) | (Stage::Unsure | Stage::Taken(_), Some(_), true) => {
                batch.stage = Stage::Gone;
            }
            (Stage::Intended, ..) if self.cause.is_some() => {
                batch.stage = Stage::Gone;
                self.judge(step);
            }
            (_, Some(Over { log: None, .. }), false) => return Some(Call::Collect),
            (_, None, false) if batch.memory.reads_journals && !cancel_is_due => {
                return Some(Call::Collect);
            }
            _ => {}
        }
        let abilities = step.rules.abilities;
        let (id, memory) = match &self.batch.stage {
            Stage::Intended => return Some(Call::Submit),
            Stage::Unsure => return Some(Call::Find),
            Stage::Gone if self.last_search_at().is_some() => {
                self.tenure.as_mut()?.doubt.take_if(|time| *time <= step.now)?;
                self.batch.stage = Stage::Unsure;
                return Some(Call::Find);
            }
            Stage::Gone if self.ended.is_some() && self.files.is_none() => {
                return Some(Call::Clean);
            }
            Stage::Taken(id) => (id.clone(), &mut self.batch.memory),
            Stage::AwaitsTurn | Stage::Gone | Stage::Cleaned => return None,
        };
        let action = match (self.paused, self.batch.undo_pause, self.grant.is_some()) {
            _ if cancel_is_due => BatchAction::Cancel,
            (true, _, false) if abilities.hold && !memory.is_paused => {
                self.batch.undo_pause = Some(BatchAction::Release);
                BatchAction::Hold
            }
            (true, _, true) if abilities.suspend && !memory.is_paused => {
                self.batch.undo_pause = Some(BatchAction::Resume);
                BatchAction::Suspend
            }
            (false, Some(undo), _) => {
                memory.is_paused = false;
                undo
            }
            _ => BatchAction::Signal(memory.signal.take()?),
        };
        Some(Call::Act(id, action))
    }
}
