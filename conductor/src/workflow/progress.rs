//! How far a workflow has come. None of it is stored: it follows from the envelope, and from the
//! records of the children.

use std::collections::{HashMap, HashSet};

use downbeat_coalloc::job::{Event, Job};
use downbeat_identity::Excerpts;
use downbeat_planner::workflow::{Course, Stand};
use downbeat_schemas::workflow::{Graph, StepCounts};
use downbeat_schemas::{Description, Envelope, JobState, Span, Ticket};

use super::ground::{Survey, flow_of};
use super::takes;
use crate::record::{JobRecord, Take};
use crate::signed::Leanings;
use crate::{Signed, Sites};

pub(crate) struct Workflow {
    pub excerpts: Excerpts,
    pub counts: StepCounts,
    pub(super) graph: Graph,
    pub(super) course: Course,
    /// What the course was last planned for.
    survey: Option<Survey>,
    running: HashSet<usize>,
    /// The last take to be done, of each step that has outputs.
    pub(super) made: HashMap<usize, JobRecord>,
    /// For a step that is to be made a child again: the take, and its first attempt.
    pub(super) again: HashMap<usize, (u32, u32)>,
    /// The first step to fail: why, and with what exit code.
    failure: Option<(String, Option<u8>)>,
}

/// A step that is to be made a child.
pub(crate) struct Birth {
    pub step: usize,
    pub take: Take,
    pub attempt: u32,
    /// Added to the workflow's age, since dispatchers take older jobs first.
    pub lag: Span,
    pub leanings: Leanings,
}

impl Workflow {
    pub fn new(description: &Description, envelope: &Envelope) -> Self {
        let graph = Graph::of(&description.steps).unwrap_or_default();
        Self {
            excerpts: Excerpts::of(envelope),
            counts: StepCounts { total: description.steps.len() as u32, ..StepCounts::default() },
            course: Course::new(flow_of(&description.steps, &graph)),
            graph,
            survey: None,
            running: HashSet::new(),
            made: HashMap::new(),
            again: HashMap::new(),
            failure: None,
        }
    }

    pub fn renew(&mut self, envelope: &Envelope) {
        (self.excerpts, self.survey) = (Excerpts::of(envelope), None);
    }

    /// Takes in the steps that it has had, before a restart or in an earlier job.
    pub fn recall(&mut self, ticket: &Ticket, children: Vec<JobRecord>, signed: &Signed) {
        takes(ticket, children).iter().for_each(|(.., record)| self.hear(record, signed));
    }

    pub fn hear(&mut self, child: &JobRecord, signed: &Signed) {
        let Some(kin) = &child.kin else { return };
        let (step, status) = (kin.number as usize, child.job.status());
        let site = status.subjobs.first().and_then(|subjob| subjob.site.as_ref());
        let place = signed.sites.keys().position(|name| Some(name) == site);
        match status.state {
            JobState::Running | JobState::Suspended => self.running.insert(step),
            _ => self.running.remove(&step),
        };
        self.counts.running = self.running.len() as u32;
        match (status.state, self.course.stand(step)) {
            _ if kin.take.is_void => {
                self.again.insert(step, (kin.take.number + 1, status.attempt));
                self.set(step, Stand::Waiting);
            }
            (JobState::Done, _) => {
                self.made.extend(child.results().next().map(|_| (step, child.clone())));
                self.set(step, Stand::Done(place));
            }
            (JobState::Cancelled, _) => self.set(step, Stand::Failed),
            (JobState::Failed | JobState::Lost, _) => {
                self.fail(step, &status.reason.unwrap_or_default(), status.exit_code, signed)
            }
            (_, Some(Stand::Out(planned))) => self.set(step, Stand::Out(place.or(planned))),
            _ => self.set(step, Stand::Out(place)),
        }
    }

    pub fn fail(&mut self, step: usize, why: &str, exit_code: Option<u8>, signed: &Signed) {
        self.set(step, Stand::Failed);
        self.counts.failed += 1;
        let name = &signed.description.steps[step].name;
        self.failure.get_or_insert((format!("step `{name}` failed: {why}"), exit_code));
    }

    /// Plans again if its sites have changed.
    pub fn survey(&mut self, job: &Job, signed: &Signed, sites: &Sites) {
        let survey = Survey::of(signed, sites);
        if self.survey.as_ref() != Some(&survey) {
            if let Some(ground) = survey.ground(job, signed, sites) {
                self.course.plan(&ground);
            }
            self.survey = Some(survey);
        }
    }

    pub fn release(&mut self, signed: &Signed) -> Option<Birth> {
        let release = self.course.release()?;
        let (number, attempt) = self.again.remove(&release.task).unwrap_or((0, 1));
        Some(Birth {
            step: release.task,
            take: Take { number, is_void: false },
            attempt,
            lag: Span::from_micros(release.turn.into()),
            leanings: Leanings {
                planned: release.place.and_then(|place| signed.sites.keys().nth(place)).cloned(),
                passed: self.whereabouts(release.task),
            },
        })
    }

    pub fn has_done(&self, step: usize) -> bool {
        matches!(self.course.stand(step), Some(Stand::Done(_)))
    }

    pub fn trouble(&self) -> Option<String> {
        let (first, _) = self.failure.as_ref()?;
        Some(match self.counts.failed {
            0 | 1 => first.clone(),
            failed => format!("{first}; {failed} steps failed in all"),
        })
    }

    /// For when no step is under way, and none can go.
    pub fn verdict(&self) -> Event {
        if self.counts.done == self.counts.total {
            return Event::Concluded { state: JobState::Done, reason: None, exit_code: Some(0) };
        }
        let exit_code = self.failure.as_ref().and_then(|(_, code)| *code).filter(|code| *code != 0);
        Event::Concluded { state: JobState::Failed, reason: self.trouble(), exit_code }
    }

    pub(super) fn set(&mut self, step: usize, stand: Stand) {
        let is_done = |stand| u32::from(matches!(stand, Some(Stand::Done(_))));
        self.counts.done =
            self.counts.done + is_done(Some(stand)) - is_done(self.course.stand(step));
        self.course.set(step, stand);
    }
}
