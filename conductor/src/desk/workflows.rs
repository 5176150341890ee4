//! A workflow's turn: it hears how its steps fare, and makes a child of each that may go.

use std::collections::HashSet;

use downbeat_coalloc::job::{Event, Job};
use downbeat_identity::Excerpts;
use downbeat_planner::workflow::{Course, Release, Stand};
use downbeat_schemas::workflow::{Graph, StepCounts};
use downbeat_schemas::{Description, Envelope, JobState, SiteName, Span, Ticket};

use super::family::Machine;
use super::{Desk, Entry, JobRecord};
use crate::Signed;
use crate::workflow::{Survey, flow_of, latest};

/// Nothing here is stored: it follows from the envelope and from the records of the children.
pub(super) struct Workflow {
    pub excerpts: Excerpts,
    course: Course,
    /// What the course was last planned for.
    survey: Option<Survey>,
    counts: StepCounts,
    running: HashSet<usize>,
    /// The first to fail: why, and with what exit code.
    failure: Option<(String, Option<u8>)>,
}

impl Workflow {
    pub fn new(description: &Description, envelope: &Envelope) -> Self {
        let graph = Graph::of(&description.steps).unwrap_or_default();
        Self {
            excerpts: Excerpts::of(envelope),
            course: Course::new(flow_of(&description.steps, &graph)),
            survey: None,
            counts: StepCounts { total: description.steps.len() as u32, ..StepCounts::default() },
            running: HashSet::new(),
            failure: None,
        }
    }

    pub fn renew(&mut self, envelope: &Envelope) {
        (self.excerpts, self.survey) = (Excerpts::of(envelope), None);
    }

    fn hear(&mut self, news: News, signed: &Signed) {
        let News { step, state, site, reason, exit_code } = news;
        let place = signed.sites.keys().position(|name| Some(name) == site.as_ref());
        let planned = match self.course.stand(step) {
            Some(Stand::Out(place)) => place,
            _ => None,
        };
        self.set(
            step,
            match state {
                JobState::Done => Stand::Done(place),
                state if state.is_final() => Stand::Failed,
                _ => Stand::Out(place.or(planned)),
            },
        );
        match state {
            JobState::Running | JobState::Suspended => self.running.insert(step),
            _ => self.running.remove(&step),
        };
        self.counts.running = self.running.len() as u32;
        if matches!(state, JobState::Failed | JobState::Lost) {
            self.counts.failed += 1;
            let (name, why) = (&signed.description.steps[step].name, reason.unwrap_or_default());
            self.failure.get_or_insert((format!("step `{name}` failed: {why}"), exit_code));
        }
    }

    fn set(&mut self, step: usize, stand: Stand) {
        let is_done = |stand| u32::from(matches!(stand, Some(Stand::Done(_))));
        self.counts.done =
            self.counts.done + is_done(Some(stand)) - is_done(self.course.stand(step));
        self.course.set(step, stand);
    }

    fn trouble(&self) -> Option<String> {
        let (first, _) = self.failure.as_ref()?;
        Some(match self.counts.failed {
            0 | 1 => first.clone(),
            failed => format!("{first}; {failed} steps failed in all"),
        })
    }

    fn verdict(&self) -> Event {
        if self.counts.done == self.counts.total {
            return Event::Concluded { state: JobState::Done, reason: None, exit_code: Some(0) };
        }
        let exit_code = self.failure.as_ref().and_then(|(_, code)| *code).filter(|code| *code != 0);
        Event::Concluded { state: JobState::Failed, reason: self.trouble(), exit_code }
    }
}

/// How a step stands.
struct News {
    step: usize,
    state: JobState,
    site: Option<SiteName>,
    reason: Option<String>,
    exit_code: Option<u8>,
}

impl News {
    fn of(record: &JobRecord) -> Option<Self> {
        let (step, status) = (record.kin.as_ref()?.number as usize, record.job.status());
        let site = status.subjobs.into_iter().next().and_then(|subjob| subjob.site);
        Some(Self {
            step,
            state: status.state,
            site,
            reason: status.reason,
            exit_code: status.exit_code,
        })
    }
}

impl Entry {
    fn workflow(&mut self) -> Option<(&mut Workflow, &Signed, &mut Job)> {
        match &mut self.family.as_mut()?.machine {
            Machine::Workflow(workflow) => Some((workflow, &self.signed, &mut self.record.job)),
            Machine::Array => None,
        }
    }
}

impl Desk {
    pub(super) fn attend_workflow(&mut self, parent: &Ticket, changed: Vec<Ticket>) {
        for child in changed {
            let news = self.jobs.get(&child).and_then(|entry| News::of(&entry.record));
            if let Some((news, (workflow, signed, _))) = news.zip(self.workflow(parent)) {
                workflow.hear(news, signed);
            }
        }
        let Some((_, _, job)) = self.workflow(parent) else { return };
        if !(job.is_stopping() || job.is_paused()) {
            self.replan(parent);
            while let Some(release) = self.workflow(parent).and_then(|it| it.0.course.release()) {
                self.spawn_step(parent, release);
            }
        }
        self.sum_up(parent);
    }

    /// Tells a workflow of the steps that it has had, before a restart or in an earlier job.
    pub(super) fn recall_steps(&mut self, parent: &Ticket, children: Vec<JobRecord>) {
        let Some((workflow, signed, _)) = self.workflow(parent) else { return };
        let mut records: Vec<_> = latest(parent, children).into_values().collect();
        records.sort_by_cached_key(|record| record.job.status().ended);
        records.iter().filter_map(News::of).for_each(|news| workflow.hear(news, signed));
    }

    /// Their plans may count on a site that has come or gone.
    pub(super) fn rouse_workflows(&mut self) {
        let workflows = self.jobs.iter().filter(|(_, it)| it.signed.description.is_workflow());
        for ticket in workflows.map(|(ticket, _)| ticket.clone()).collect::<Vec<_>>() {
            self.rouse(&ticket);
        }
    }

    fn workflow(&mut self, ticket: &Ticket) -> Option<(&mut Workflow, &Signed, &mut Job)> {
        self.jobs.get_mut(ticket)?.workflow()
    }

    fn replan(&mut self, parent: &Ticket) {
        let entry = self.jobs.get_mut(parent).and_then(|entry| entry.workflow());
        let Some((workflow, signed, job)) = entry else { return };
        let survey = Survey::of(signed, &self.sites);
        if workflow.survey.as_ref() != Some(&survey) {
            if let Some(ground) = survey.ground(job, signed, &self.sites) {
                workflow.course.plan(&ground);
            }
            workflow.survey = Some(survey);
        }
    }

    fn spawn_step(&mut self, parent: &Ticket, Release { task, place, turn }: Release) {
        let Some((workflow, signed, _)) = self.workflow(parent) else { return };
        let site = place.and_then(|place| signed.sites.keys().nth(place)).cloned();
        let adjust = |record: &mut JobRecord, signed: &mut Signed| {
            // Dispatchers take older jobs first.
            record.job.submitted = record.job.submitted + Span::from_micros(turn.into());
            signed.planned_site = site;
        };
        let envelope = workflow.excerpts.step(task);
        let child = envelope.and_then(|it| self.spawn_with(parent, task as u32, it, None, adjust));
        if let (None, Some((workflow, signed, _))) = (child, self.workflow(parent)) {
            let reason = Some("its part of the signed workflow cannot be read".into());
            let state = JobState::Failed;
            workflow.hear(News { step: task, state, site: None, reason, exit_code: None }, signed);
        }
    }

    fn sum_up(&mut self, parent: &Ticket) {
        let first = self.family(parent).and_then(|family| family.children.first().cloned());
        let why_waiting =
            first.as_ref().and_then(|it| self.jobs.get(it)?.record.job.status().reason);
        let Some((workflow, _, job)) = self.workflow(parent) else { return };
        let counts = workflow.counts;
        let has_progressed = job.steps.replace(counts) != Some(counts);
        let is_finished = counts.done == counts.total || job.is_stopping() || !job.is_paused();
        let reason = workflow.trouble().or(why_waiting.filter(|_| counts.running == 0));
        if first.is_none() && is_finished {
            let verdict = workflow.verdict();
            self.step(parent, verdict);
        } else if has_progressed || reason != job.status().reason {
            let is_running = counts.running + counts.done + counts.failed > 0;
            self.step(parent, Event::Progressed { is_running, reason });
        }
    }
}
