//! Giving parts to sites, taking them back, and saying it all again after a lost link.

use downbeat_schemas::link::{Instruction, Purpose, Share};
use downbeat_schemas::{Moment, Reserve, Role, SiteName, Span};

use super::idling::Idling;
use super::member::Sending;
use super::{Approach, Choice, Job, Member, Order, Phase, Placed, Plan, Step, Verdict};

impl Job {
    pub(super) fn place(&mut self, plan: Plan, step: &mut Step) {
        let unplaced: Vec<&Member> = self.members.iter().filter(|it| it.is_unplaced()).collect();
        let is_covered = |(member, share): (&&Member, &Vec<Choice>)| match share.len() {
            0 => member.role != Role::Required,
            _ => {
                share.iter().map(|choice| u64::from(choice.count)).sum::<u64>()
                    == u64::from(member.count)
            }
        };
        if unplaced.len() != plan.shares.len() || !unplaced.iter().zip(&plan.shares).all(is_covered)
        {
            return self
                .stop(Verdict::failed("the plan made for it does not cover it".into()), step);
        }
        let books = plan.shares.iter().flatten().any(|choice| choice.approach == Approach::Book);
        let books = books && self.phase == Phase::Waiting;
        if self.terms.reserve == Reserve::Only && !books {
            return self.stop(Verdict::failed("its sites take no reservations".into()), step);
        }
        let start = plan.start.unwrap_or(step.now).max(self.terms.start_after.unwrap_or_default());
        let mut shares = plan.shares.into_iter();
        // An empty list would grow to room for four, in each of a great many jobs of one member.
        let placed = Vec::with_capacity(self.members.len());
        for mut member in std::mem::replace(&mut self.members, placed) {
            let Some(share) = member.is_unplaced().then(|| shares.next()).flatten() else {
                self.members.push(member);
                continue;
            };
            if share.is_empty() {
                member.dropped = Some("no site can run it".into());
                self.members.push(member.clone());
            }
            for mut choice in share {
                if !books && choice.approach == Approach::Book {
                    choice.approach = Approach::Queue { wait: Span::ZERO };
                }
                let sending = if books {
                    Sending::AwaitsBooking
                } else {
                    Sending::Due(choice.approach.due(start))
                };
                self.placements += 1;
                let (count, part) =
                    (choice.count, Some(Placed::new(self.placements, choice, sending)));
                self.members.push(Member { count, part, ..member.clone() });
            }
        }
        self.membership += 1;
        self.phase = Phase::Gathering;
        if books {
            self.begin_booking(start, step);
        }
    }

    pub(super) fn bring_parts_forward(&mut self, latest: Moment) {
        for part in self.members.iter_mut().filter_map(|member| member.part.as_mut()) {
            if let Sending::Due(time) = &mut part.sending {
                *time = latest.min(*time);
            }
        }
    }

    pub(super) fn next_due(&self) -> Option<Moment> {
        let due =
            |part: &Placed| if let Sending::Due(time) = part.sending { Some(time) } else { None };
        self.live_parts().filter_map(due).min().filter(|_| !self.paused)
    }

    /// Once any part idles at the barrier, the others have no reason to wait for their time.
    pub(super) fn send_due_parts(&mut self, step: &mut Step) {
        if self.next_due().is_none() {
            return;
        }
        let has_begun = self.terms.start_after.is_none_or(|time| time <= step.now);
        let hurry = has_begun && self.live_parts().any(|part| part.checked_in.is_some());
        for index in 0..self.members.len() {
            let Some(part) = self.members[index].part.as_mut().filter(|it| it.ended.is_none())
            else {
                continue;
            };
            if matches!(part.sending, Sending::Due(time) if hurry || time <= step.now) {
                part.sending = Sending::Sent { revision: self.terms.revision };
                self.send_part(&self.members[index], step);
            }
        }
    }

    fn send_part(&self, member: &Member, step: &mut Step) {
        let Some(part) = &member.part else { return };
        let purpose = match (&part.approach, part.reservation) {
            (Approach::Within(reservation), _) => Purpose::RunWithin(reservation.clone()),
            (_, Some(reservation)) => Purpose::RunWithin(step.id(reservation.serial)),
            _ => Purpose::Run,
        };
        step.order(&part.site, part.serial, self.place_order(member, purpose));
    }

    pub(super) fn place_order(&self, member: &Member, purpose: Purpose) -> Order {
        let (subjob, hold) = (member.name.clone(), self.hold_for(member));
        Order::Place(Share {
            subjob,
            attempt: self.attempt,
            count: member.count,
            age: self.submitted,
            hold,
            purpose,
            passed: vec![],
            allocation: None,
        })
    }

    /// Takes back one member's part, which must not be granted. The others keep their places.
    pub(super) fn withdraw(&mut self, index: usize, step: &mut Step) {
        if let Some(mut part) = self.members[index].part.take() {
            part.stop(&mut self.leaving, step);
            part.unbook(&mut self.leaving, step);
            self.membership += 1;
        }
    }

    /// Goes on without a member. The pieces of an optional subjob start together, or not at all.
    pub(super) fn leave_out(&mut self, index: usize, why: &str, step: &mut Step) {
        let Member { subjob, role, .. } = self.members[index];
        for piece in 0..self.members.len() {
            let member = &self.members[piece];
            let is_meant = piece == index || (member.subjob == subjob && role == Role::Optional);
            if is_meant && (member.is_unplaced() || member.live_part().is_some()) {
                self.withdraw(piece, step);
                self.members[piece].dropped = Some(why.into());
            }
        }
    }

    /// Has a member placed anew. A booked window is for all or none, so then the whole job is.
    pub(super) fn replace(&mut self, index: usize, setback: Option<String>, step: &mut Step) {
        self.withdraw(index, step);
        (self.setback, self.not_before) = (setback, None);
        if self.booking.is_some() || self.live_parts().next().is_none() {
            let setback = self.setback.take();
            self.wait_again(setback, step);
        }
    }

    /// Only for a job with no granted part left.
    pub(super) fn wait_again(&mut self, setback: Option<String>, step: &mut Step) {
        (0..self.members.len()).for_each(|index| self.withdraw(index, step));
        self.members.iter_mut().for_each(|member| member.dropped = None);
        self.members.dedup_by(|piece, first| {
            let is_same = piece.subjob == first.subjob;
            if is_same {
                first.count += piece.count;
                piece.turned_away.retain(|refusal| !first.turned_away.contains(refusal));
                first.turned_away.append(&mut piece.turned_away);
            }
            is_same
        });
        (self.phase, self.setback) = (Phase::Waiting, setback);
        (self.booking, self.fence, self.not_before) = (None, None, None);
        self.idling = Idling::anew(&self.idling);
    }

    /// Says again whatever `site` may have missed while the link was down.
    pub(super) fn repeat_orders(&self, site: &SiteName, step: &mut Step) {
        for leaver in self.leaving.iter().filter(|leaver| leaver.site == *site) {
            step.order(site, leaver.serial, Order::Other(Instruction::Stop));
        }
        for (index, member) in self.members.iter().enumerate() {
            let Some(part) = member.live_part().filter(|part| part.site == *site) else { continue };
            if matches!(self.phase, Phase::Stopping { .. }) {
                step.tell(part, Instruction::Stop);
                continue;
            }
            self.repeat_reservation(member, step);
            if part.is_sent() && part.queued.is_none() {
                self.send_part(member, step);
            }
            match self.grant_for(index, step) {
                Some(grant) => step.tell(part, Instruction::Start(grant)),
                None => [Instruction::Confirm, Instruction::Press(part.touch.pressing)]
                    .into_iter()
                    .for_each(|it| step.tell(part, it)),
            }
            step.tell(part, Instruction::Pause(self.paused));
            if let Some(fence) = self.fence.as_deref().filter(|_| member.is_in_world()) {
                step.tell(part, Instruction::Fence(fence.clone()));
            }
        }
    }
}

impl Approach {
    /// When to submit a part that should have its cores at `start`.
    pub(super) fn due(&self, start: Moment) -> Moment {
        match self {
            Self::Queue { wait } => start - *wait,
            Self::Book | Self::Within(_) => Moment::EPOCH,
        }
    }
}
