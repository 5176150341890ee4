//! A job as its owner sees it.

use downbeat_schemas::files::Results;
use downbeat_schemas::{JobState, JobStatus, Outcome, Subject, SubjobState, SubjobStatus};

use super::{Job, Member, Phase, Placed};

impl Job {
    pub fn state(&self) -> JobState {
        match &self.phase {
            _ if self.is_in_doubt => JobState::Held,
            Phase::Waiting | Phase::Booking | Phase::Gathering if self.paused => JobState::Held,
            Phase::Waiting => JobState::Waiting,
            Phase::Booking => JobState::Booking,
            Phase::Gathering
                if self.booking.is_some() && self.parts().all(|it| it.checked_in.is_none()) =>
            {
                JobState::Reserved
            }
            Phase::Gathering => JobState::Queued,
            Phase::Granted if self.paused => JobState::Suspended,
            Phase::Granted if self.awaited().all(|(_, it)| it.started.is_some()) => {
                JobState::Running
            }
            Phase::Granted => JobState::Starting,
            Phase::Delegating => self.parent_state(),
            Phase::Stopping { .. } => JobState::Stopping,
            Phase::Ended { verdict, .. } => verdict.state,
        }
    }

    pub fn is_attested(&self) -> bool {
        self.terms.attester.is_some()
    }

    pub fn portal(&self) -> Option<&Subject> {
        self.terms.portal.as_ref()
    }

    pub fn status(&self) -> JobStatus {
        let (reason, exit_code, ended) = match &self.phase {
            Phase::Ended { verdict, at } => (verdict.reason.clone(), verdict.exit_code, Some(*at)),
            Phase::Stopping { verdict, .. } => (verdict.reason.clone(), None, None),
            Phase::Delegating => (self.setback.clone(), None, None),
            _ => (self.why_unstarted(), None, None),
        };
        let first_child = self.parent.as_ref().and_then(|parent| parent.started);
        JobStatus {
            id: self.id.clone(),
            name: self.terms.name.clone(),
            labels: self.terms.labels.clone(),
            owner: self.owner.clone(),
            attester: self.terms.attester.clone(),
            portal: self.terms.portal.clone(),
            groups: self.groups.to_vec(),
            state: self.state(),
            reason: self.admins_reason().map(Into::into).or(reason),
            warnings: vec![],
            exit_code,
            attempt: self.attempt,
            revision: self.terms.revision,
            signature_expires: self.terms.expires,
            submitted: self.submitted,
            forecast: None,
            window: self.window(),
            started: self.parts().filter_map(|part| part.started).min().or(first_child),
            ended,
            results_until: self.results().map(|(_, results)| results.kept_until).min(),
            array: self.array.as_ref().map(|view| view.status.clone()),
            subjobs: match &self.array {
                Some(view) => view.allocations.values().cloned().collect(),
                None => self.members.iter().map(|member| member.status(self.has_ended())).collect(),
            },
            progress: self.steps,
            steps: vec![],
        }
    }

    /// The outputs of its present attempt, as far as they have been gathered.
    pub fn results(&self) -> impl Iterator<Item = (&Member, &Results)> {
        self.members.iter().filter_map(|it| Some((it, it.part.as_ref()?.results.as_deref()?)))
    }

    fn why_unstarted(&self) -> Option<String> {
        match self.terms.start_after {
            _ if !self.is_unstarted() => None,
            _ if self.lapsed && self.has_unplaced_members() => {
                Some(Outcome::SignatureLapsed.to_string())
            }
            _ if self.barrier_is_held && self.is_gathered() => {
                Some("all parts are ready; `downbeat barrier release` starts them".into())
            }
            Some(time) if self.not_before == Some(time) => {
                Some(format!("it may not start before {time}"))
            }
            _ => self.setback.clone(),
        }
    }
}

impl Member {
    fn status(&self, job_has_ended: bool) -> SubjobStatus {
        let part = self.part.as_ref();
        let unplaced = if job_has_ended || self.dropped.is_some() {
            SubjobState::Cancelled
        } else {
            SubjobState::Waiting
        };
        SubjobStatus {
            name: self.name.clone(),
            site: part.map(|part| part.site.clone()),
            state: part.map_or(unplaced, Placed::state),
            reason: part.map_or_else(|| self.dropped.clone(), Placed::reason),
            count: self.count,
            batch_id: part.and_then(|part| part.batch_id.clone()),
            estimated_start: part
                .and_then(|it| it.estimate.filter(|_| it.state() == SubjobState::Queued)),
            nodes: part.iter().flat_map(|part| &part.nodes).map(|node| node.host.clone()).collect(),
            queued: part.and_then(|part| part.queued),
            checked_in: part.and_then(|part| part.checked_in),
            started: part.and_then(|part| part.started),
            ended: part.and_then(|part| Some(part.ended.as_ref()?.0)),
        }
    }
}

impl Placed {
    fn outcome(&self) -> Option<&Outcome> {
        self.ended.as_deref().map(|(_, ending)| &ending.outcome)
    }

    fn state(&self) -> SubjobState {
        match self.outcome() {
            Some(Outcome::Succeeded) => SubjobState::Done,
            Some(Outcome::Stopped) => SubjobState::Cancelled,
            Some(Outcome::Lost { .. }) => SubjobState::Lost,
            Some(_) => SubjobState::Failed,
            None if self.started.is_some() => SubjobState::Running,
            None if self.checked_in.is_some() => SubjobState::Ready,
            None if self.is_sent() => SubjobState::Queued,
            None => SubjobState::Waiting,
        }
    }

    fn reason(&self) -> Option<String> {
        match self.outcome() {
            Some(Outcome::Succeeded | Outcome::Stopped) => None,
            Some(outcome) => Some(outcome.to_string()),
            None => self.note.clone(),
        }
    }
}
