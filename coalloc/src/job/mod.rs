//! The life of a job at its conductor.
//!
//! ```text
//!            .--> Booking --.
//! Waiting ---+--------------+--> Gathering --all checked in--> Granted --all ended--> Ended
//!    ^                               |                            |                     ^
//!    '---------- withdrawn ----------+-------> Stopping <---------'                     |
//!    '---------- another attempt ------------------'------------------------------------'
//! ```
//!
//! Nothing runs before the grant. Until then a placement can be dropped without asking its site,
//! and costs no attempt. After it, only the site's report ends a part.

mod barrier;
mod booking;
mod control;
mod ending;
mod fence;
mod idling;
mod member;
mod parent;
mod placing;
mod protocol;
mod recovery;
mod roll_call;
mod status;
mod terms;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use booking::Booking;
pub use control::NotNow;
use downbeat_schemas::link::{Fence, Report};
use downbeat_schemas::workflow::StepCounts;
use downbeat_schemas::{Control, JobId, Labels, Mandate, Moment, Role, SiteName, Subject, Ticket};
use ending::Verdict;
use idling::Idling;
use member::Leaver;
pub use member::{Member, Placed};
use parent::Parent;
use protocol::Step;
pub use protocol::{Action, Approach, Choice, Event, Heard, Order, Plan};
pub use recovery::Testimony;
use serde::{Deserialize, Deserializer, Serialize};
use terms::Terms;

use crate::share;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Job {
    pub ticket: Ticket,
    pub id: JobId,
    pub owner: Subject,
    /// Those of the owner's that were verified when the job was admitted.
    pub groups: Box<[String]>,
    pub submitted: Moment,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub steps: Option<StepCounts>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub array: Option<Box<crate::array::View>>,
    /// Its parent may run its work again, so a silent site need not be waited for.
    pub is_expendable: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    parent: Option<Box<Parent>>,
    terms: Arc<Terms>,
    phase: Phase,
    attempt: u32,
    #[serde(deserialize_with = "without_spare_room")]
    members: Vec<Member>,
    /// Counts the placements made, and so names them.
    placements: u32,
    /// Counts the sets of parts that have stood behind the barrier.
    membership: u32,
    /// Dropped placements whose sites have not yet confirmed that they are gone.
    leaving: Vec<Leaver>,
    booking: Option<Box<Booking>>,
    /// Held before the grant; suspended after it.
    paused: bool,
    /// The hold or the cancellation that was an admin's, and not the owner's.
    #[serde(skip_serializing_if = "Option::is_none")]
    overruled: Option<Control>,
    /// Some of its output could not be kept.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    is_cut_off: bool,
    barrier_is_held: bool,
    /// It was read from a backup, and its sites have yet to say what became of it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    is_in_doubt: bool,
    /// The signature is too old for a site to admit the job.
    lapsed: bool,
    /// Nothing more of it is placed until then.
    not_before: Option<Moment>,
    /// How often a site lost a part before the start, through no fault of the job.
    mishaps: u32,
    /// How often it spent its idle budget.
    overdrafts: u32,
    /// Why the job, or a part of it, is waiting again.
    setback: Option<String>,
    /// The last fence that all ranks have passed.
    fence: Option<Box<Fence>>,
    /// Not stored: time that a conductor spends dead is not held against the job.
    #[serde(skip)]
    idling: Idling,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Phase {
    Waiting,
    Booking,
    Gathering,
    Granted,
    /// The whole life of a parent.
    Delegating,
    /// Waits for granted parts to end, and until `patience` for leavers too.
    Stopping {
        verdict: Verdict,
        patience: Moment,
    },
    Ended {
        verdict: Verdict,
        at: Moment,
    },
}

/// A list is read with room for four, and a broker may hold a great many jobs of one member.
fn without_spare_room<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<Member>, D::Error> {
    Box::<[Member]>::deserialize(from).map(Vec::from)
}

impl Job {
    pub fn new(ticket: Ticket, owner: Subject, mandate: &Mandate, now: Moment) -> Self {
        let (terms, delegates) = (Terms::of(mandate), mandate.description.delegates());
        Self {
            ticket,
            id: mandate.job.clone(),
            owner,
            groups: Box::default(),
            submitted: now,
            steps: None,
            array: None,
            is_expendable: false,
            parent: delegates.then(Box::default),
            phase: if delegates { Phase::Delegating } else { Phase::Waiting },
            attempt: 1,
            members: if delegates { vec![] } else { Member::all_of(&mandate.description) },
            placements: 0,
            membership: 0,
            leaving: vec![],
            booking: None,
            paused: false,
            overruled: None,
            is_cut_off: false,
            barrier_is_held: mandate.description.hold_barrier,
            is_in_doubt: false,
            lapsed: false,
            not_before: terms.placeable_from(now),
            mishaps: 0,
            overdrafts: 0,
            setback: None,
            fence: None,
            idling: Idling::default(),
            terms: terms.into(),
        }
    }

    /// News of a link changes nothing that is stored, though it may move the deadline.
    pub fn on(&mut self, event: Event, now: Moment) -> Vec<Action> {
        if self.is_in_doubt {
            return vec![];
        }
        let is_of_a_link = matches!(event, Event::LinkUp(_) | Event::LinkDown(_));
        let change = |job: &mut Self, step: &mut Step| match event {
            Event::Placed(plan) if job.wants_placing() => job.place(plan, step),
            Event::Unplaceable(reason) if job.wants_placing() => {
                job.stop(Verdict::failed(reason), step)
            }
            Event::Recalled(reason) if job.is_with_sites() => job.wait_again(Some(reason), step),
            Event::Reported(heard) => job.hear(heard, step),
            Event::LinkUp(site) => job.repeat_orders(&site, step),
            Event::LinkDown(site) => job.parts_at(&site).for_each(Placed::lose_touch),
            Event::Silent(site) if job.can_go_on_without(&site, step.now) => {
                job.give_up_on(&site, step)
            }
            Event::Tick => job.tick(step),
            Event::ClockSetBack => job.rewind(now),
            Event::Progressed { is_running, reason } if job.phase == Phase::Delegating => {
                job.progress(is_running, reason, now)
            }
            Event::Concluded { state, reason, exit_code } if job.phase == Phase::Delegating => {
                job.conclude(Verdict::last(state, reason, exit_code), now)
            }
            Event::Placed(_) | Event::Unplaceable(_) | Event::Recalled(_) | Event::Silent(_) => {}
            Event::Progressed { .. } | Event::Concluded { .. } => {}
        };
        if !is_of_a_link {
            return self.step(now, change);
        }
        let mut step = Step::new(now, self.ticket.clone());
        change(self, &mut step);
        self.count_idling(&mut step);
        step.actions
    }

    /// When the job next needs a `Tick`.
    pub fn deadline(&self) -> Option<Moment> {
        match &self.phase {
            _ if self.is_in_doubt => None,
            Phase::Waiting | Phase::Booking | Phase::Gathering => {
                let lapse =
                    (self.has_unplaced_members() && !self.lapsed).then_some(self.terms.expires);
                let times = [
                    lapse,
                    self.not_before,
                    self.latest_start(),
                    self.next_due(),
                    self.window_closes(),
                    self.idling_deadline(),
                ];
                times.into_iter().flatten().min()
            }
            Phase::Granted => self.next_due(),
            Phase::Stopping { patience, .. } if self.live_parts().next().is_none() => {
                Some(*patience)
            }
            _ => None,
        }
    }

    /// Some member has no part, and may be given one now.
    pub fn wants_placing(&self) -> bool {
        matches!(self.phase, Phase::Waiting | Phase::Gathering)
            && self.has_unplaced_members()
            && !(self.paused || self.is_in_doubt || self.lapsed || self.not_before.is_some())
    }

    /// It has been placed and has not started, so it can be recalled.
    pub fn is_with_sites(&self) -> bool {
        matches!(self.phase, Phase::Booking | Phase::Gathering) && !self.is_in_doubt
    }

    pub fn has_ended(&self) -> bool {
        matches!(self.phase, Phase::Ended { .. })
    }

    /// It has ended, and no site still holds anything for it.
    pub fn is_settled(&self) -> bool {
        self.has_ended() && self.leaving.is_empty()
    }

    /// Jobs come in floods that are much alike, and a server may hold a great many.
    pub fn share_memory_with(&mut self, other: &Self) {
        share(&mut self.owner, &other.owner);
        share(&mut self.terms, &other.terms);
        for (own, theirs) in self.members.iter_mut().zip(&other.members) {
            share(&mut own.name, &theirs.name);
            if let Some((own, theirs)) = own.part.as_mut().zip(theirs.part.as_ref()) {
                share(&mut own.site, &theirs.site);
            }
        }
    }

    pub fn name(&self) -> Option<&str> {
        self.terms.name.as_deref()
    }

    pub fn labels(&self) -> &Labels {
        &self.terms.labels
    }

    pub fn attempt(&self) -> u32 {
        self.attempt
    }

    pub fn revision(&self) -> u32 {
        self.terms.revision
    }

    pub fn members(&self) -> &[Member] {
        &self.members
    }

    /// Whether a site's word on this placement, or this reservation, counts.
    pub fn listens_to(&self, site: &SiteName, serial: u32) -> bool {
        self.live_parts()
            .any(|part| part.site == *site && (part.serial == serial || part.is_booked_as(serial)))
    }

    /// Every site that holds something for it, or soon will.
    pub fn sites(&self) -> impl Iterator<Item = &SiteName> {
        let leavers = self.leaving.iter().map(|leaver| &leaver.site);
        self.live_parts().map(|part| &part.site).chain(leavers)
    }

    /// Makes a change, and then does whatever has become possible.
    fn step(&mut self, now: Moment, change: impl FnOnce(&mut Self, &mut Step)) -> Vec<Action> {
        let step = &mut Step::new(now, self.ticket.clone());
        change(self, step);
        self.book(step);
        self.send_due_parts(step);
        self.open_barrier(step);
        self.pass_fence(step);
        self.settle(step);
        self.fail_if_cut_off();
        self.count_idling(step);
        std::mem::take(&mut step.actions)
    }

    fn tick(&mut self, step: &mut Step) {
        if !self.is_unstarted() {
            return;
        }
        self.not_before.take_if(|time| *time <= step.now);
        match self.latest_start() {
            Some(latest) if latest <= step.now => self.stop(Verdict::too_late(), step),
            _ if self.window_closes().is_some_and(|time| time <= step.now) => {
                self.miss_window(step)
            }
            _ => self.limit_idling(step),
        }
        self.lapsed |= self.has_unplaced_members() && self.terms.expires <= step.now;
    }

    /// Only the owner's times and a booked window stand. The others were merely pauses.
    fn rewind(&mut self, now: Moment) {
        let start = self.terms.placeable_from(now);
        self.not_before = self.not_before.and(self.terms.start_after.filter(|it| *it > now));
        self.idling = Idling::anew(&self.idling);
        match &mut self.phase {
            Phase::Stopping { patience, .. } => *patience = now.min(*patience),
            Phase::Gathering if self.booking.is_none() => {
                self.bring_parts_forward(start.unwrap_or(now))
            }
            _ => {}
        }
    }

    fn hear(&mut self, heard: Heard, step: &mut Step) {
        let is_at = |member: &Member, test: &dyn Fn(&Placed) -> bool| {
            member.part.as_ref().is_some_and(|part| part.site == heard.site && test(part))
        };
        if let Some(index) =
            self.members.iter().position(|it| is_at(it, &|part| part.is_booked_as(heard.serial)))
        {
            return self.hear_of_reservation(index, heard.report, step);
        }
        let is_meant =
            |part: &Placed| part.serial == heard.serial && part.is_sent() && part.ended.is_none();
        if let Some(index) = self.members.iter().position(|it| is_at(it, &is_meant)) {
            return self.hear_of_part(index, heard, step);
        }
        if let Report::Ended(_) = heard.report {
            self.leaving.retain(|it| it.serial != heard.serial || it.site != heard.site);
        }
        step.actions.extend(heard.unwanted(self.ticket.clone()));
    }

    fn latest_start(&self) -> Option<Moment> {
        self.terms.latest_start.filter(|_| !self.is_reservation_made())
    }

    fn is_unstarted(&self) -> bool {
        matches!(self.phase, Phase::Waiting | Phase::Booking | Phase::Gathering)
    }

    fn has_unplaced_members(&self) -> bool {
        self.members.iter().any(Member::is_unplaced)
    }

    fn parts(&self) -> impl Iterator<Item = &Placed> {
        self.members.iter().filter_map(|member| member.part.as_ref())
    }

    fn live_parts(&self) -> impl Iterator<Item = &Placed> {
        self.parts().filter(|part| part.ended.is_none())
    }

    /// The live parts that the barrier waits for.
    fn awaited(&self) -> impl Iterator<Item = (&Member, &Placed)> {
        let behind_barrier = self.members.iter().filter(|member| member.role != Role::Outside);
        behind_barrier.filter_map(|member| Some((member, member.live_part()?)))
    }

    fn parts_at(&mut self, site: &SiteName) -> impl Iterator<Item = &mut Placed> {
        let parts = self.members.iter_mut().filter_map(|member| member.part.as_mut());
        parts.filter(move |part| part.site == *site && part.ended.is_none())
    }
}
