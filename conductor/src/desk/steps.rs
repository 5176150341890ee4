//! Admitting a workflow: each step must be able to run, or have been done by an earlier job. And
//! explaining one, by a step that stands for it.

use std::collections::hash_map::{Entry, HashMap};

use downbeat_api::ApiError;
use downbeat_coalloc::job::Job;
use downbeat_identity::random;
use downbeat_schemas::planning::Explanation;
use downbeat_schemas::workflow::{Graph, Step};
use downbeat_schemas::{Description, JobState, Mandate, StepName, Subject, Ticket};
use downbeat_store::{Change, Record};

use super::Desk;
use crate::record::{JobRecord, Kin};
use crate::unavailable;
use crate::workflow::latest;

impl Desk {
    pub(super) fn admit_steps(
        &mut self,
        ticket: &Ticket,
        owner: &Subject,
        groups: &[String],
        workflow: &Mandate,
    ) -> Result<(), ApiError> {
        let mut mandate = Mandate { description: Description::default(), ..workflow.clone() };
        for step in workflow.description.steps.iter().filter(|step| step.done_in.is_none()) {
            mandate.description = step.description.clone();
            self.admit(ticket, owner, groups, &mandate).map_err(|error| match error {
                ApiError::Invalid(why) => ApiError::Invalid(format!("step `{}`: {why}", step.name)),
                error => error,
            })?;
        }
        Ok(())
    }

    /// Copies of the records of the steps that are `done_in` earlier jobs, as children of `root`.
    pub(super) async fn inherit_steps(
        &self,
        root: &Ticket,
        owner: &Subject,
        workflow: &Description,
    ) -> Result<Vec<JobRecord>, ApiError> {
        let (mut earlier, mut copies) = (HashMap::new(), vec![]);
        for (number, step) in (0..).zip(&workflow.steps) {
            let Some(id) = &step.done_in else { continue };
            let done = match earlier.entry(id) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(place) => {
                    let job = self.store.job(owner, id).await.map_err(unavailable)?;
                    place.insert(self.done_steps(job).await?)
                }
            };
            let mut copy =
                done.remove(&step.name).filter(|it| it.job.id == *id).ok_or_else(|| {
                    ApiError::Invalid(format!("no job {id} of yours has done step `{}`", step.name))
                })?;
            copy.job.ticket = Ticket::from_random(random());
            copy.kin = copy
                .kin
                .map(|it| Kin { root: root.clone(), parent: root.clone(), number, ..*it }.into());
            copies.push(copy);
        }
        Ok(copies)
    }

    /// Stores children that the desk never had.
    pub(super) fn keep_settled(&mut self, children: &[JobRecord]) {
        for child in children {
            let Some((kin, record)) = child.kin.as_ref().zip(Record::of(child).ok()) else {
                continue;
            };
            let (ticket, root) = (child.job.ticket.clone(), kin.root.clone());
            let revision = child.job.revision();
            self.round.changes.push(Change::Child {
                ticket,
                root,
                settled: true,
                revision,
                record,
            });
        }
    }

    /// The most urgent step that is under way. One that has yet to start has more to explain.
    pub(super) fn foremost_step(
        &self,
        workflow: &Ticket,
        mandate: &Mandate,
    ) -> Option<(StepName, Job, Mandate)> {
        let entry = self.jobs.get(workflow).filter(|it| it.signed.description.is_workflow())?;
        let children = entry.family.as_ref()?.children.iter().filter_map(|it| self.jobs.get(it));
        let child =
            children.min_by_key(|it| (!it.case().awaits_start(), it.record.job.submitted))?;
        let mandate =
            Mandate { description: child.case().description().clone(), ..mandate.clone() };
        Some((child.record.kin.as_ref()?.step.clone()?, child.record.job.clone(), mandate))
    }

    async fn done_steps(
        &self,
        workflow: Option<JobRecord>,
    ) -> Result<HashMap<StepName, JobRecord>, ApiError> {
        let Some(JobRecord { job, .. }) = workflow else { return Ok(HashMap::new()) };
        let children = self.store.children(&job.ticket).await.map_err(unavailable)?;
        let steps = latest(&job.ticket, children).into_values();
        let done = steps.filter(|record| record.job.state() == JobState::Done);
        Ok(done.filter_map(|record| Some((record.kin.as_ref()?.step.clone()?, record))).collect())
    }
}

/// One that could start at once.
pub(super) fn first_step(workflow: &Description) -> Option<&Step> {
    let (steps, graph) = (&workflow.steps, Graph::of(&workflow.steps).ok()?);
    let is_ready = |(step, before): &(&Step, &Vec<usize>)| {
        step.done_in.is_none() && before.iter().all(|it| steps[*it].done_in.is_some())
    };
    steps.iter().zip(&graph.before).find(is_ready).map(|(step, _)| step)
}

pub(super) fn of_step(name: &StepName, explanation: Explanation) -> Explanation {
    Explanation { reason: format!("step `{name}`: {}", explanation.reason), ..explanation }
}
