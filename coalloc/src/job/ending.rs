//! What a part's end means for its job: go on, find it another site, try again, or stop.

use downbeat_schemas::Outcome::{
    HoldLapsed, InputFailed, Lost, NodeFailure, Preempted, Refused, SignatureLapsed, SiteFailure,
};
use downbeat_schemas::{Ending, JobState, Moment, Outcome, Role, SiteName, Span};
use serde::{Deserialize, Serialize};

use super::member::Sending;
use super::{Job, Member, Phase, Step};

/// How long a job's end waits for sites to confirm that parts which never ran are gone.
const LEAVERS_PATIENCE: Span = Span::from_secs(10);
const MOST_MISHAPS: u32 = 10;
const TIME_TO_PLACE: Span = Span::from_minutes(1);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Verdict {
    pub state: JobState,
    pub reason: Option<String>,
    pub exit_code: Option<u8>,
    sequel: Sequel,
}

/// Whether a failed start is the job's last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Sequel {
    None,
    IfAttemptsRemain,
    /// As above, and for free if no process ran anywhere.
    FreeIfNothingRan,
}

impl Verdict {
    pub fn failed(reason: String) -> Self {
        Self {
            state: JobState::Failed,
            reason: Some(reason),
            exit_code: None,
            sequel: Sequel::None,
        }
    }

    pub fn too_late() -> Self {
        Self::failed("it could not start in time to end by its `deadline`".into())
    }

    pub fn cancelled() -> Self {
        Self { state: JobState::Cancelled, ..Self::failed("cancelled by its owner".into()) }
    }

    pub fn done(reason: Option<String>) -> Self {
        Self { state: JobState::Done, reason, exit_code: Some(0), sequel: Sequel::None }
    }

    pub fn last(state: JobState, reason: Option<String>, exit_code: Option<u8>) -> Self {
        Self { state, reason, exit_code, sequel: Sequel::None }
    }

    fn after_grant(outcome: &Outcome, reason: String) -> Self {
        let lost = matches!(outcome, Outcome::Lost { .. });
        Self {
            state: if lost { JobState::Lost } else { JobState::Failed },
            reason: Some(reason),
            exit_code: outcome.exit_code(),
            sequel: match outcome {
                Outcome::CancelledBySite | Outcome::Refused { .. } => Sequel::None,
                Outcome::GrantTooLate | Outcome::HoldLapsed => Sequel::FreeIfNothingRan,
                _ => Sequel::IfAttemptsRemain,
            },
        }
    }
}

impl Job {
    pub(super) fn end_part(&mut self, index: usize, at: Moment, ending: Ending, step: &mut Step) {
        let is_lone = self.members.len() == 1;
        let is_vital = self.is_vital(&self.members[index]);
        let member = &mut self.members[index];
        let Some(part) = member.part.as_mut() else { return };
        let outcome = ending.outcome.clone();
        let ran = ending.ran && part.granted.is_some();
        part.ended = Some(Box::new((at, Ending { ran, ..ending })));
        // A lease that lapses is reported only after the refusal of what was to run in it.
        let is_mishap = matches!(outcome, Preempted | NodeFailure { .. } | Lost { .. })
            || (matches!(outcome, Refused { .. }) && part.reservation.is_some());
        let is_renewed = part.sending != Sending::Sent { revision: self.terms.revision };
        part.unbook(&mut self.leaving, step);
        let mut reason = match is_lone {
            true => format!("at {}: {outcome}", part.site),
            false => format!("`{}` at {}: {outcome}", member.name, part.site),
        };

        match (&self.phase, &outcome) {
            (Phase::Granted, Outcome::Succeeded) if part.granted.is_some() => {}
            (Phase::Granted, _) if is_vital => {
                self.stop(Verdict::after_grant(&outcome, reason), step)
            }
            (Phase::Gathering, SignatureLapsed) if is_vital || is_renewed => {
                self.lapsed = !is_renewed;
                self.replace(index, None, step);
            }
            (Phase::Gathering, HoldLapsed) => self.replace(index, Some(reason), step),
            (
                Phase::Gathering,
                Refused { .. } | SiteFailure { .. } | InputFailed { producer: None, .. },
            ) if part.has_alternative => {
                member.turned_away.push((part.site.clone(), outcome.to_string()));
                self.replace(index, Some(reason), step);
            }
            (Phase::Gathering, _) if is_mishap && self.mishaps < MOST_MISHAPS => {
                self.mishaps += 1;
                self.replace(index, Some(reason), step);
            }
            (Phase::Gathering, _) if is_vital => {
                for (site, said) in &member.turned_away {
                    reason += &format!("; at {site}: {said}");
                }
                let exit_code = outcome.exit_code().filter(|code| *code != 0);
                let is_accident = matches!(outcome, SiteFailure { .. });
                let sequel = if is_accident { Sequel::IfAttemptsRemain } else { Sequel::None };
                self.stop(Verdict { exit_code, sequel, ..Verdict::failed(reason) }, step);
            }
            (Phase::Gathering, _) => {
                (self.membership, self.not_before) = (self.membership + 1, None);
                self.leave_out(index, "another of its pieces could not start", step);
            }
            _ => {}
        }
    }

    /// Whether another site would still take its signature.
    pub fn can_be_placed_anew(&self, now: Moment) -> bool {
        self.terms.expires > now + TIME_TO_PLACE
    }

    /// Whether giving up on `site` would help, and could not run the job more often than its
    /// owner allows.
    pub fn can_go_on_without(&self, site: &SiteName, now: Moment) -> bool {
        let mut there = self
            .members
            .iter()
            .filter_map(|it| Some((it, it.live_part().filter(|part| part.site == *site)?)))
            .peekable();
        there.peek().is_some()
            && !self.is_in_doubt
            && match self.phase {
                Phase::Booking | Phase::Gathering => {
                    self.can_be_placed_anew(now)
                        && !self.is_reservation_made()
                        && there.all(|(_, part)| part.has_alternative)
                }
                Phase::Granted => {
                    let may_rerun = self.is_expendable || self.attempt < self.terms.attempts;
                    (may_rerun && self.can_be_placed_anew(now))
                        || there.all(|(it, _)| !self.is_vital(it))
                }
                _ => true,
            }
    }

    pub(super) fn is_vital(&self, member: &Member) -> bool {
        member.role == Role::Required || (self.terms.mpi && member.is_in_world())
    }

    pub(super) fn give_up_on(&mut self, site: &SiteName, step: &mut Step) {
        let is_there = |member: &Member| member.live_part().is_some_and(|part| part.site == *site);
        if self.is_with_sites() {
            while let Some(index) = self.members.iter().position(is_there) {
                self.replace(index, Some(format!("{site} did not answer")), step);
            }
            return;
        }
        let outcome = Outcome::Lost { detail: "the site does not answer".into() };
        if self.phase == Phase::Granted
            && self.members.iter().any(|it| is_there(it) && self.is_vital(it))
        {
            self.stop(Verdict::after_grant(&outcome, format!("at {site}: {outcome}")), step);
        }
        for part in
            self.members.iter_mut().filter(|it| is_there(it)).filter_map(|it| it.part.as_mut())
        {
            let ending = Ending { outcome: outcome.clone(), ran: part.granted.is_some() };
            part.abandon(ending, &mut self.leaving, step);
        }
    }

    pub(super) fn stop(&mut self, verdict: Verdict, step: &mut Step) {
        for part in self.members.iter_mut().filter_map(|member| member.part.as_mut()) {
            part.stop(&mut self.leaving, step);
        }
        self.booking.take_if(|_| self.phase == Phase::Booking);
        // A hold is for the next attempt too.
        self.paused &= self.is_unstarted();
        self.phase = Phase::Stopping { verdict, patience: step.now + LEAVERS_PATIENCE };
    }

    pub(super) fn may_run_again(&self, verdict: &Verdict) -> bool {
        match verdict.sequel {
            Sequel::None => false,
            Sequel::IfAttemptsRemain => self.attempt < self.terms.attempts,
            Sequel::FreeIfNothingRan => true,
        }
    }

    /// Ends the attempt, once nothing of it is left.
    pub(super) fn settle(&mut self, step: &mut Step) {
        if self.live_parts().next().is_some() {
            return;
        }
        let ran =
            self.parts().any(|part| part.ended.as_deref().is_some_and(|(_, ending)| ending.ran));
        let mut failures = Vec::from_iter(self.members.iter().filter_map(Member::failure));
        failures.dedup();
        let verdict = match &self.phase {
            Phase::Waiting | Phase::Booking | Phase::Gathering | Phase::Ended { .. } => return,
            Phase::Delegating => return,
            // A cancel that came after the last process had finished changes nothing.
            _ if ran && failures.is_empty() => Verdict::done(None),
            Phase::Granted => {
                Verdict::done(Some(format!("it went on without {}", failures.join("; "))))
            }
            Phase::Stopping { verdict, .. }
                if verdict.sequel == Sequel::FreeIfNothingRan && !ran =>
            {
                return self.wait_again(verdict.reason.clone(), step);
            }
            Phase::Stopping { verdict, .. }
                if verdict.sequel != Sequel::None && self.attempt < self.terms.attempts =>
            {
                let why = verdict.reason.as_deref().unwrap_or_default();
                let setback = format!("attempt {} failed {why}", self.attempt);
                self.attempt += 1;
                return self.wait_again(Some(setback), step);
            }
            Phase::Stopping { patience, .. }
                if !self.leaving.is_empty() && step.now < *patience =>
            {
                return;
            }
            Phase::Stopping { verdict, .. } => verdict.clone(),
        };
        self.phase = Phase::Ended { verdict, at: step.now };
    }
}

impl Member {
    fn failure(&self) -> Option<String> {
        let why =
            match self.part.as_ref().and_then(|part| Some((part, &part.ended.as_ref()?.1.outcome)))
            {
                Some((part, Outcome::Succeeded)) if part.granted.is_some() => return None,
                Some((part, outcome)) => format!("at {}: {outcome}", part.site),
                None => self.dropped.clone().unwrap_or_default(),
            };
        Some(format!("`{}` ({why})", self.name))
    }
}
