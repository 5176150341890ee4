//! The steps in a workflow's status. They are read from the store, beside the desk.

use downbeat_api::ApiError;
use downbeat_coalloc::job::Job;
use downbeat_schemas::workflow::{Graph, Step, StepStatus};
use downbeat_schemas::{JobState, JobStatus};

use super::latest;
use crate::{Conductor, unavailable};

/// The waiting steps for which the desk is asked why.
const EXPLAINED: usize = 64;

impl Conductor {
    pub(crate) async fn steps(&self, workflow: &Job) -> Result<Vec<StepStatus>, ApiError> {
        let envelope = self.store.envelope(&workflow.ticket, workflow.revision()).await;
        let mandate = envelope.map_err(unavailable)?.and_then(|it| it.unverified_mandate().ok());
        let steps = mandate.map(|mandate| mandate.description.steps).unwrap_or_default();
        let children = self.store.children(&workflow.ticket).await.map_err(unavailable)?;
        let mut statuses: Vec<Option<JobStatus>> = vec![None; steps.len()];
        let (mut numbers, mut waiting) = (vec![], vec![]);
        for (number, record) in latest(&workflow.ticket, children) {
            statuses[number] = Some(record.job.status());
            if record.job.wants_placing() && waiting.len() < EXPLAINED {
                numbers.push(number);
                waiting.push(record);
            }
        }
        for (number, status) in numbers.into_iter().zip(self.statuses(waiting).await?) {
            statuses[number] = Some(status);
        }
        let graph = Graph::of(&steps).unwrap_or_default();
        let is_done =
            |step: usize| statuses[step].as_ref().is_some_and(|it| it.state == JobState::Done);
        let status = |((step, before), status): ((&Step, &Vec<usize>), &Option<JobStatus>)| {
            let awaited = before.iter().find(|it| !is_done(**it)).map(|it| &steps[*it].name);
            let (state, reason) = match (status, workflow.has_ended(), awaited) {
                (Some(status), ..) => (status.state, status.reason.clone()),
                (_, true, Some(name)) => {
                    (JobState::Cancelled, Some(format!("`{name}` was not done")))
                }
                (_, true, None) => (JobState::Cancelled, None),
                (_, false, Some(name)) => {
                    (JobState::Waiting, Some(format!("it comes after `{name}`")))
                }
                (_, false, None) => (JobState::Waiting, Some("it waits for its turn".into())),
            };
            StepStatus {
                name: step.name.clone(),
                after: before.iter().map(|it| steps[*it].name.clone()).collect(),
                state,
                reason,
                exit_code: status.as_ref().and_then(|it| it.exit_code),
                attempt: status.as_ref().map_or(1, |it| it.attempt),
                done_in: step.done_in.clone().filter(|_| state == JobState::Done),
                started: status.as_ref().and_then(|it| it.started),
                ended: status.as_ref().and_then(|it| it.ended),
                array: status.as_ref().and_then(|it| it.array.clone()),
                subjobs: status.as_ref().map(|it| it.subjobs.clone()).unwrap_or_default(),
            }
        };
        Ok(steps.iter().zip(&graph.before).zip(&statuses).map(status).collect())
    }
}
