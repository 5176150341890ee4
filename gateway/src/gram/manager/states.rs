//! A job's status, in GRAM's terms.

use downbeat_schemas::gram::{Code, Failure, State};
use downbeat_schemas::{JobState, JobStatus};

/// `None` while it passes from one state to another.
pub(super) fn state_of(job: &JobStatus) -> Option<State> {
    match job.state {
        JobState::Held | JobState::Suspended => Some(State::Suspended),
        _ if job.started.is_some() => Some(State::Active),
        JobState::Waiting | JobState::Booking | JobState::Reserved | JobState::Queued => {
            Some(State::Pending)
        }
        _ => None,
    }
}

/// To GRAM, a program that ran and exited is done, whatever its status.
pub(super) fn end_of(job: &JobStatus) -> Result<(), Failure> {
    let reason = job.reason.clone().unwrap_or_default();
    match (job.state, job.started, job.exit_code) {
        (JobState::Cancelled, ..) => Err(Code::CANCELLED.into()),
        (JobState::Done, ..) | (_, Some(_), Some(_)) => Ok(()),
        (_, Some(_), None) => Err(Code::CANCELLED_BY_SYSTEM.because(reason)),
        (_, None, _) => Err(refusal(reason)),
    }
}

/// Of a job that never started. Batch systems say why only in words.
pub(in crate::gram) fn refusal(reason: String) -> Failure {
    let codes = [("no queue named", Code::BAD_QUEUE), ("project `", Code::BAD_PROJECT)];
    let known = codes.into_iter().find(|(words, _)| reason.contains(words));
    known.map_or(Code::EXECUTION_FAILED, |(_, code)| code).because(reason)
}
