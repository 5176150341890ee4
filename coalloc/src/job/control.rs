//! What an owner can do to a job.

use downbeat_schemas::link::Instruction;
use downbeat_schemas::{Control, Description, JobState, Mandate, Moment};

use super::{Action, Job, Member, Phase, Step, Terms, Verdict};

const CUT_OFF: &str = "it printed more than the server has room for in its owner's quota; write \
                       large results to a file, and make room with `downbeat logs --discard ID`";

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum NotNow {
    #[error("the job is {state}, and {rule}")]
    State { state: JobState, rule: &'static str },
    #[error("the job is at revision {current}, so the next one is not {offered}; try again")]
    Revision { current: u32, offered: u32 },
    #[error("the job is on attempt {0}, which the new `retries` would not allow")]
    TooFewRetries(u32),
}

impl Job {
    /// An admin's control. The owner cannot undo such a hold.
    pub fn overrule(&mut self, control: Control, now: Moment) -> Result<Vec<Action>, NotNow> {
        let (before, is_ending) = (self.overruled.take(), self.is_stopping() || self.has_ended());
        let done = self.control(control, now);
        let is_new = done.is_ok() && !is_ending;
        self.overruled =
            if is_new { Some(control).filter(|it| *it != Control::Release) } else { before };
        done
    }

    /// Stops a job whose output cannot be kept. It fails, even if its processes have succeeded.
    pub fn cut_off(&mut self, now: Moment) -> Vec<Action> {
        self.is_cut_off = true;
        self.control(Control::Cancel, now).unwrap_or_default()
    }

    pub fn is_cut_off(&self) -> bool {
        self.is_cut_off
    }

    pub(super) fn fail_if_cut_off(&mut self) {
        if let (true, Phase::Ended { verdict, .. }) = (self.is_cut_off, &mut self.phase) {
            *verdict = Verdict::failed(CUT_OFF.into());
        }
    }

    /// What to say instead of the usual reason.
    pub(super) fn admins_reason(&self) -> Option<&'static str> {
        if self.is_cut_off {
            return Some(CUT_OFF);
        }
        match (self.overruled?, self.state()) {
            (Control::Hold, JobState::Held) => Some("held by an admin"),
            (Control::Cancel, JobState::Stopping | JobState::Cancelled) => {
                Some("cancelled by an admin")
            }
            _ => None,
        }
    }

    /// Asking for what is already so succeeds, and does nothing.
    pub fn control(&mut self, control: Control, now: Moment) -> Result<Vec<Action>, NotNow> {
        if self.overruled == Some(Control::Hold) && control == Control::Release {
            return Err(NotNow::State {
                state: self.state(),
                rule: "only an admin can release it",
            });
        }
        if self.phase == Phase::Delegating {
            return self.control_parent(control).map(|()| vec![]);
        }
        let running = self.phase == Phase::Granted;
        let (allowed, rule) = match control {
            Control::Cancel => (true, ""),
            Control::Hold => (self.is_unstarted(), "only one that has not started can be held"),
            Control::HoldBarrier => (self.is_unstarted(), "its barrier has opened"),
            Control::ReleaseBarrier => (true, ""),
            Control::Release => (!(running && self.paused), "`resume` lets it go on"),
            Control::Suspend => (running, "only a running one can be suspended"),
            Control::Resume => (running, "only a suspended one can be resumed"),
            Control::Signal(_) => (running, "only a running one can be signalled"),
        };
        if !allowed {
            return Err(NotNow::State { state: self.state(), rule });
        }
        Ok(self.step(now, |job, step| match control {
            Control::Cancel => job.cancel(step),
            // Held in their queues, some parts would keep the others idle at the barrier.
            Control::Hold if job.is_with_sites() && !job.can_be_held_in_queue() => {
                job.paused = true;
                job.wait_again(None, step);
            }
            Control::HoldBarrier => job.barrier_is_held = true,
            Control::ReleaseBarrier => job.barrier_is_held = false,
            Control::Hold | Control::Suspend => job.pause(true, step),
            Control::Release | Control::Resume => job.pause(false, step),
            Control::Signal(signal) => {
                job.live_parts().for_each(|part| step.tell(part, Instruction::Signal(signal)));
            }
        }))
    }

    /// Takes the next revision. Each subjob that it leaves as it was keeps its place at its site, so a
    /// new signature alone disturbs nothing.
    pub fn revise(
        &mut self,
        old: &Mandate,
        mandate: &Mandate,
        now: Moment,
    ) -> Result<Vec<Action>, NotNow> {
        let same_work = old.description == mandate.description;
        let (current, offered) = (self.terms.revision, mandate.revision);
        if !same_work && (old.description.delegates() || mandate.description.delegates()) {
            let rule = "a workflow or an array cannot be changed; cancel it, and submit another";
            return Err(NotNow::State { state: self.state(), rule });
        }
        if self.has_ended() || !(same_work || self.is_unstarted()) {
            let rule = "only one that has not started can be changed";
            return Err(NotNow::State { state: self.state(), rule });
        }
        if current.checked_add(1) != Some(offered) {
            return Err(NotNow::Revision { current, offered });
        }
        if mandate.attempts() < self.attempt {
            return Err(NotNow::TooFewRetries(self.attempt));
        }
        Ok(self.step(now, |job, step| {
            (job.terms, job.lapsed) = (Terms::of(mandate).into(), false);
            if !same_work {
                job.change_members(old, mandate, step);
            }
        }))
    }

    fn change_members(&mut self, old: &Mandate, new: &Mandate, step: &mut Step) {
        let (before, after) = (&old.description, &new.description);
        // What sites were told when they took the parts that are to stay.
        let setting = |it: &Description| {
            let live = (it.interactive, it.terminal);
            (it.walltime, it.mpi, it.connected, it.needs_relays(), it.reservation.clone(), live)
        };
        if setting(before) != setting(after)
            || before.start_after != after.start_after
            || self.booking.is_some()
            || self.terms.must_book()
        {
            self.wait_again(None, step);
        }
        let stays = |member: &Member| {
            let subjob = before.subjobs.get(member.subjob).filter(|it| after.subjobs.contains(it));
            let is_allowed = |site| {
                subjob.is_some_and(|it| new.sites.contains_key(site) && after.allows(it, site))
            };
            member.live_part().is_some_and(|part| is_allowed(&part.site))
        };
        let changed: Vec<usize> =
            self.members.iter().filter(|it| !stays(it)).map(|it| it.subjob).collect();
        for index in 0..self.members.len() {
            if changed.contains(&self.members[index].subjob) {
                self.withdraw(index, step);
            }
        }
        let kept = std::mem::take(&mut self.members);
        for fresh in Member::all_of(after) {
            let pieces = kept.iter().filter(|it| it.name == fresh.name && it.part.is_some());
            let pieces: Vec<Member> =
                pieces.map(|it| Member { subjob: fresh.subjob, ..it.clone() }).collect();
            self.members.extend(if pieces.is_empty() { vec![fresh] } else { pieces });
        }
        self.idling.forget_deadline();
        if before.hold_barrier != after.hold_barrier {
            self.barrier_is_held = after.hold_barrier;
        }
        if self.live_parts().next().is_none() {
            self.wait_again(None, step);
        }
        self.not_before = self.terms.placeable_from(step.now);
    }

    fn can_be_held_in_queue(&self) -> bool {
        self.members.len() == 1
            && self.booking.is_none()
            && self.parts().all(|part| part.checked_in.is_none())
    }

    fn cancel(&mut self, step: &mut Step) {
        match &self.phase {
            Phase::Ended { .. } => {}
            Phase::Stopping { verdict, .. } if !self.may_run_again(verdict) => {}
            _ => self.stop(Verdict::cancelled(), step),
        }
    }

    fn pause(&mut self, paused: bool, step: &mut Step) {
        if self.paused != paused {
            self.paused = paused;
            self.live_parts().for_each(|part| step.tell(part, Instruction::Pause(paused)));
        }
    }
}
