//! A workflow's turn: it hears how its steps fare, and makes a child of each that may go.

use downbeat_coalloc::job::{Event, Job};
use downbeat_identity::random;
use downbeat_schemas::files::Passed;
use downbeat_schemas::{Control, Moment, SiteName, Size, Ticket};

use super::family::Machine;
use super::{Desk, Entry};
use crate::Signed;
use crate::record::JobRecord;
use crate::workflow::{Birth, Workflow};

/// The receipts that go with one placement, which must fit in a message.
const RECEIPTS: Size = Size::from_mib(3);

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
        changed.iter().for_each(|child| self.hear_of_step(parent, child));
        let entry = self.jobs.get_mut(parent).and_then(|entry| entry.workflow());
        let Some((workflow, signed, job)) = entry else { return };
        if !(job.is_stopping() || job.is_paused()) {
            workflow.survey(job, signed, &self.sites);
            while let Some(birth) =
                self.workflow(parent).and_then(|(it, signed, _)| it.release(signed))
            {
                self.spawn_step(parent, birth);
            }
        } else if job.is_paused() {
            // One that has failed meanwhile is about to try again.
            for child in &changed {
                if self.jobs.get(child).is_some_and(|it| it.case().awaits_start()) {
                    self.control(child, Control::Hold);
                }
            }
        }
        // Otherwise it has another turn coming. After a restore, a new step may have ended already.
        if !self.roused.contains_key(parent) {
            self.sum_up(parent);
        }
    }

    pub(super) fn recall_steps(&mut self, parent: &Ticket, children: Vec<JobRecord>) {
        if let Some((workflow, signed, _)) = self.workflow(parent) {
            workflow.recall(parent, children, signed);
        }
    }

    /// Their plans may count on a site that has come or gone.
    pub(super) fn rouse_workflows(&mut self) {
        let workflows = self.parents().filter(|(_, it)| it.signed.description.is_workflow());
        for ticket in workflows.map(|(ticket, _)| ticket.clone()).collect::<Vec<_>>() {
            self.rouse(&ticket);
        }
    }

    /// The workflow and the number of a step, or of the step that an allocation serves.
    pub(crate) fn step_of(&self, ticket: &Ticket) -> Option<(&Workflow, usize)> {
        let kin = self.jobs.get(ticket)?.record.kin.as_ref()?;
        match &self.jobs.get(&kin.parent)?.family.as_ref()?.machine {
            Machine::Workflow(workflow) => Some((workflow, kin.number as usize)),
            Machine::Array => self.step_of(&kin.parent),
        }
    }

    pub(super) fn workflow(
        &mut self,
        ticket: &Ticket,
    ) -> Option<(&mut Workflow, &Signed, &mut Job)> {
        self.jobs.get_mut(ticket)?.workflow()
    }

    fn hear_of_step(&mut self, parent: &Ticket, child: &Ticket) {
        let [Some(parent), Some(child)] = self.jobs.get_disjoint_mut([parent, child]) else {
            return;
        };
        let Some((workflow, signed, job)) = parent.workflow() else { return };
        let is_expected = |site: &SiteName| {
            let since = self.sites.get(site).and_then(|site| site.known.silent_since);
            since.is_some_and(|since| Moment::now() - since < self.silence)
        };
        let new_ticket = || Ticket::from_random(random());
        let lost = (!job.is_stopping())
            .then(|| workflow.recover(&mut child.record, signed, is_expected, new_ticket));
        workflow.hear(&child.record, signed);
        self.keep_settled(lost.flatten().as_slice());
    }

    fn spawn_step(&mut self, parent: &Ticket, birth: Birth) {
        let Some((workflow, signed, _)) = self.workflow(parent) else { return };
        let Birth { step, take, attempt, lag, leanings } = birth;
        let size = |it: &Passed| {
            it.signed.len() + it.inputs.iter().map(|it| it.as_str().len()).sum::<usize>()
        };
        if workflow.passed(step).iter().map(size).sum::<usize>() as u64 > RECEIPTS.bytes() {
            let why = "it reads the files of too many steps; gather some of them in a step between";
            return workflow.fail(step, why, None, signed);
        }
        let adjust = |record: &mut JobRecord, signed: &mut Signed| {
            record.job.submitted = record.job.submitted + lag;
            record.job.begin_at(attempt);
            record.kin.iter_mut().for_each(|kin| kin.take = take);
            signed.leanings = Some(leanings.into());
        };
        let envelope = workflow.excerpts.step(step);
        let child = envelope.and_then(|it| self.spawn_with(parent, step as u32, it, None, adjust));
        if let (None, Some((workflow, signed, _))) = (child, self.workflow(parent)) {
            workflow.fail(step, "its part of the signed workflow cannot be read", None, signed);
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
