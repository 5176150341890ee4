//! The life of one placement at a site.
//!
//! Two things run side by side. The agents tell what the processes do ([`agents`]); the batch
//! system is told to run them, and is asked about them as a safety net ([`batch`]). [`verdict`]
//! weighs both, and only evidence ends a part.
//!
//! A reservation is a part with no agents, and a [`tenure`].
//!
//! What to ask of the batch system next follows from the stored state alone, so recovery after a
//! crash is an ordinary step.

mod agents;
mod batch;
mod exchange;
mod files;
mod leases;
mod tenure;
#[cfg(test)]
mod tests;
mod verdict;

use std::collections::BTreeMap;

use agents::NodeState;
use batch::Batch;
pub use batch::{Answer, Call};
use downbeat_schemas::agent::{Numbered, ToAgent};
use downbeat_schemas::array::{Attempted, Lease, Tasks};
use downbeat_schemas::batch::{Abilities, BatchId, BatchState};
use downbeat_schemas::link::{Fence, Grant, Probe, Report};
use downbeat_schemas::{Ending, JobState, Moment, Outcome, Signal, Span};
use files::Files;
pub use files::{Chore, ChoreDone};
use serde::{Deserialize, Serialize};
use tenure::Tenure;
use verdict::Cause;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Part {
    /// The ranks that it contributes to its job.
    ranks: u32,
    batch: Batch,
    /// By index; 0 is the first node, where the batch script runs.
    nodes: BTreeMap<u32, NodeState>,
    /// How many nodes take part, once one has said.
    node_count: Option<u32>,
    /// What a queued part lacks is boxed, since a site may hold a great many.
    grant: Option<Box<Grant>>,
    started: Option<Moment>,
    paused: bool,
    printed: u64,
    /// The last fence that the whole job has passed.
    fence: Option<Box<Fence>>,
    tenure: Option<Box<Tenure>>,
    files: Option<Files>,
    /// Why it is being stopped.
    cause: Option<Box<Cause>>,
    ended: Option<Box<(Moment, Ending)>>,
    /// The conductor has been told that a grant would reach every node.
    #[serde(skip)]
    checked_in: bool,
    /// The membership whose probes are awaited.
    #[serde(skip)]
    probing: Option<u32>,
    #[serde(skip)]
    contended: bool,
}

/// How this site's batch system behaves.
#[derive(Clone, Copy, Debug)]
pub struct Rules {
    pub abilities: Abilities,
    /// How long an exit record, or a job's entry in a listing, may take to show.
    pub record_delay: Span,
}

#[derive(Clone, Debug)]
pub enum Event {
    /// It is new, or was read back from the store.
    Woken,
    /// It may go to the batch system now.
    Turn,
    Confirm,
    Commit,
    /// An older job is pressing for cores.
    Contended,
    Probe(Probe),
    Start(Grant),
    Fence(Fence),
    /// The site has found it within what was signed, and unused.
    Lease(Lease),
    Pause(bool),
    Signal(Signal),
    /// Its conductor wants that, or the site has found a reason not to start it.
    Stop(Outcome),
    Connected(u32),
    Disconnected(u32),
    Journal(u32, Numbered),
    Answered(Answer),
    Polled(BatchState),
    ChoreDone(ChoreDone),
    Tick,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Action {
    Report {
        at: Moment,
        report: Report,
    },
    Tell {
        node: u32,
        message: ToAgent,
    },
    /// At most one is outstanding. It must be answered.
    Call(Call),
    /// The next poll should not wait for the usual interval.
    PollSoon,
    /// It must be answered, unless another replaces it.
    Chore(Chore),
    /// To be kept for a conductor that forgets its tallies.
    Attempted(Attempted),
    /// These tasks were leased, and never started.
    Unused {
        attempt: u32,
        tasks: Tasks,
    },
}

/// One event's circumstances, and the actions that it has caused so far.
struct Step {
    now: Moment,
    rules: Rules,
    actions: Vec<Action>,
}

impl Step {
    fn report(&mut self, report: Report) {
        self.actions.push(Action::Report { at: self.now, report });
    }

    fn tell(&mut self, node: u32, message: ToAgent) {
        self.actions.push(Action::Tell { node, message });
    }
}

impl Part {
    pub fn new(ranks: u32) -> Self {
        Self {
            ranks,
            batch: Batch::default(),
            nodes: BTreeMap::new(),
            node_count: None,
            grant: None,
            started: None,
            paused: false,
            printed: 0,
            fence: None,
            tenure: None,
            files: None,
            probing: None,
            contended: false,
            cause: None,
            ended: None,
            checked_in: false,
        }
    }

    pub fn on(&mut self, event: Event, now: Moment, rules: Rules) -> Vec<Action> {
        let step = &mut Step { now, rules, actions: vec![] };
        self.rewind(now);
        match event {
            Event::Woken => self.wake(step),
            Event::Turn if self.wants_turn() => self.batch.take_turn(),
            Event::Confirm => (self.checked_in, self.contended) = (false, false),
            Event::Commit => self.commit(),
            Event::Contended if self.can_be_contended() => {
                self.contended = true;
                step.report(Report::Contended);
            }
            Event::Probe(probe) => self.probe(probe, step),
            Event::Fence(fence) => self.pass_fence(fence, step),
            Event::Start(grant) => self.start(grant, step),
            Event::Lease(lease) => self.lend(lease, step),
            Event::Pause(paused) => self.pause(paused, step),
            Event::Signal(signal) => self.signal(signal, step),
            Event::Stop(outcome) => self.stop(outcome, false, step),
            Event::Connected(node) => self.connect(node, step),
            Event::Disconnected(node) => self.disconnect(node, step),
            Event::Journal(node, entry) => self.read_journal(node, entry, step),
            Event::Answered(answer) => self.take_answer(answer, step),
            Event::ChoreDone(done) => self.finish_chore(done, step),
            Event::Polled(state) => self.take_poll(state, step),
            Event::Turn | Event::Contended | Event::Tick => {}
        }
        self.keep_tenure(step);
        self.update_check_in(step);
        self.judge(step);
        self.call_next(step);
        self.move_files(step);
        std::mem::take(&mut step.actions)
    }

    /// Nothing has happened in the future. If it seems so, the clock was set back, and what is timed
    /// from then must not wait that much longer.
    fn rewind(&mut self, now: Moment) {
        self.cause.iter_mut().for_each(|cause| cause.since = cause.since.min(now));
        self.ended.iter_mut().for_each(|ended| ended.0 = now.min(ended.0));
        self.tenure.iter_mut().for_each(|tenure| tenure.rewind(now));
        self.batch.rewind(now);
    }

    /// When the part next needs a `Tick`. All else that waits is moved on by polls.
    pub fn deadline(&self, now: Moment) -> Option<Moment> {
        // Nobody steps a settled part again, so its deadline would be due for ever.
        if self.is_settled() {
            return None;
        }
        let times =
            [self.batch.retry_at(), self.cancel_at(), self.verdict_due(), self.tenure_ends()];
        times.into_iter().flatten().chain(self.last_search_at()).filter(|time| *time > now).min()
    }

    pub fn wants_turn(&self) -> bool {
        self.batch.awaits_turn() && !self.awaits_inputs() && !self.paused && self.cause.is_none()
    }

    pub fn holds_turn(&self) -> bool {
        !self.batch.awaits_turn() && self.ended.is_none()
    }

    /// It holds cores now, whether or not its processes have started.
    pub fn is_allocated(&self) -> bool {
        self.ended.is_none() && (!self.nodes.is_empty() || self.batch.is_running())
    }

    pub(crate) fn can_be_contended(&self) -> bool {
        self.waits_at_barrier() && !self.contended
    }

    /// It holds its cores, and has not been told to start.
    fn waits_at_barrier(&self) -> bool {
        self.checked_in && self.grant.is_none() && self.cause.is_none() && self.ended.is_none()
    }

    pub fn grant(&self) -> Option<&Grant> {
        self.grant.as_deref().filter(|_| self.cause.is_none() && self.ended.is_none())
    }

    pub fn is_granted(&self) -> bool {
        self.grant.is_some()
    }

    /// Its processes have started, or may have.
    pub fn is_used(&self) -> bool {
        self.ending().map_or(self.is_granted(), |ending| ending.ran)
    }

    pub fn started(&self) -> Option<Moment> {
        self.started
    }

    /// Its end, once that has been reported.
    pub fn ended(&self) -> Option<&(Moment, Ending)> {
        self.ended.as_deref().filter(|_| !self.awaits_outputs())
    }

    /// The id to poll for, while the batch system may still have the job.
    pub fn batch_id(&self) -> Option<&BatchId> {
        self.batch.id().filter(|_| self.tenure.is_none())
    }

    pub fn ending(&self) -> Option<&Ending> {
        self.ended.as_deref().map(|(_, ending)| ending)
    }

    pub fn ended_at(&self) -> Option<Moment> {
        self.ended.as_deref().map(|(at, _)| *at)
    }

    /// Its state, in the words that are used of jobs.
    pub fn state(&self) -> JobState {
        match (self.cause.is_some() || self.ended.is_some(), self.is_granted(), self.paused) {
            (true, ..) => JobState::Stopping,
            (_, true, true) => JobState::Suspended,
            (_, true, false) => JobState::Running,
            (_, false, true) => JobState::Held,
            _ if self.tenure.is_some() => JobState::Reserved,
            _ => JobState::Queued,
        }
    }

    /// It has ended, and nothing of it is left in the batch system or its job directory.
    pub fn is_settled(&self) -> bool {
        self.batch.is_cleaned() && self.files.is_none()
    }
}

/// Text from an account's processes is cut to a size that every message can carry.
fn clipped(mut text: String) -> String {
    const LONGEST: usize = 2000;
    text.truncate(text.floor_char_boundary(LONGEST));
    text
}

fn bounded(mut outcome: Outcome) -> Outcome {
    if let Outcome::NodeFailure { detail }
    | Outcome::SiteFailure { detail }
    | Outcome::CannotStart { detail, .. }
    | Outcome::InputFailed { detail, .. }
    | Outcome::OutputFailed { detail }
    | Outcome::Refused { detail }
    | Outcome::Lost { detail } = &mut outcome
    {
        *detail = clipped(std::mem::take(detail));
    }
    outcome
}
