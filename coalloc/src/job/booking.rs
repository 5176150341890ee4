//! Books one window at several sites, all or nothing.
//!
//! Sites are asked one after another, in the order of their names, so two conductors that want the
//! same sites meet at the first and cannot keep undoing each other. Each yes is only a lease until
//! all have said it. A site that is busy moves the window, to its counter-offer if it makes one.

use downbeat_schemas::link::{Instruction, Purpose, Report, Window};
use downbeat_schemas::{Moment, Outcome, PlacementId, Reserve, Span};
use serde::{Deserialize, Serialize};

use super::member::{Reservation, Sending};
use super::{Approach, Job, Member, Order, Phase, Placed, Step, Verdict};

/// Time to ask all the sites.
const NOTICE: Span = Span::from_secs(5);
/// Added to the walltime: batch systems start reserved jobs late, and other parts may be later still.
/// It is doubled for a job that has missed a start.
const SLACK: Span = Span::from_minutes(5);
/// The end of a window that is not the program's: sites keep it for late starts and for stopping.
const TAIL: Span = Span::from_secs(150);
/// Where a busy site names no better time, the window moves by this, and by half as much again each time.
const FIRST_STRIDE: Span = Span::from_minutes(1);
const MOST_ROUNDS: u32 = 32;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Booking {
    window: Window,
    rounds: u32,
    stride: Span,
}

impl Job {
    /// The window, once it is booked everywhere.
    pub fn window(&self) -> Option<Window> {
        self.booking.as_ref().filter(|_| self.phase != Phase::Booking).map(|booking| booking.window)
    }

    /// For a job with `reserve: only` that has its window: each member, and its reservation.
    pub fn reservations(&self) -> impl Iterator<Item = (&Member, PlacementId)> {
        self.members.iter().filter(|_| self.is_reservation_made()).filter_map(|member| {
            let serial = member.live_part()?.reservation?.serial;
            Some((member, PlacementId { ticket: self.ticket.clone(), serial }))
        })
    }

    /// It books a window for later jobs, and runs nothing.
    pub fn is_reservation(&self) -> bool {
        self.terms.reserve == Reserve::Only
    }

    pub(super) fn is_reservation_made(&self) -> bool {
        self.is_reservation() && self.phase == Phase::Gathering
    }

    pub(super) fn begin_booking(&mut self, start: Moment, step: &mut Step) {
        self.phase = Phase::Booking;
        self.booking = Some(Box::new(Booking {
            window: self.window_from(start, step),
            rounds: 0,
            stride: FIRST_STRIDE,
        }));
    }

    fn window_from(&self, start: Moment, step: &Step) -> Window {
        let start =
            Moment::from_secs((start.max(step.now + NOTICE) + Span::from_micros(999_999)).secs());
        let slack = match self.terms.reserve {
            Reserve::Only => Span::ZERO,
            _ => SLACK * (1 << self.overdrafts.min(1)),
        };
        Window { start, end: start + self.terms.length + slack }
    }

    /// From then on, the program would be cut short by the end of its reservations.
    pub(super) fn window_closes(&self) -> Option<Moment> {
        let window = self.window().filter(|_| self.phase == Phase::Gathering)?;
        (self.terms.reserve != Reserve::Only).then(|| window.end - self.terms.length - TAIL)
    }

    pub(super) fn miss_window(&mut self, step: &mut Step) {
        if self.drop_late_optional_parts(step) {
            self.open_barrier(step);
        }
        if self.phase != Phase::Gathering {
            return;
        }
        let setback = Some("its window passed without a start".into());
        let queues = |part: &Placed| part.reservation.is_none() && part.checked_in.is_none();
        self.overdrafts += 1;
        if self.terms.must_book() || !self.live_parts().any(queues) {
            return self.wait_again(setback, step);
        }
        // A place in a queue is worth more than another guess at when it will be served.
        for index in 0..self.members.len() {
            if self.members[index].live_part().is_some_and(|part| part.reservation.is_some()) {
                self.withdraw(index, step);
            }
        }
        (self.booking, self.setback) = (None, setback);
        self.stand_back(SLACK, step);
    }

    /// Asks the next site, or commits if all have said yes.
    pub(super) fn book(&mut self, step: &mut Step) {
        let Some(Booking { window, .. }) =
            self.booking.as_deref().cloned().filter(|_| self.phase == Phase::Booking)
        else {
            return;
        };
        if self.terms.latest_start.is_some_and(|latest| window.start > latest) {
            return self.give_up_booking(Verdict::too_late(), step);
        }
        let unheld = self.members.iter().enumerate().filter_map(|(index, member)| {
            let part = member.live_part().filter(|part| part.approach == Approach::Book)?;
            (!part.reservation.is_some_and(|it| it.is_held)).then_some((
                &part.site,
                index,
                part.reservation.is_some(),
            ))
        });
        match unheld.min() {
            Some((_, _, true)) => {}
            // What it held there before would be in the way.
            Some((site, ..)) if self.leaving.iter().any(|leaver| leaver.site == *site) => {}
            Some((_, index, false)) => {
                self.placements += 1;
                let reservation = Some(Reservation { serial: self.placements, is_held: false });
                self.members[index].part.iter_mut().for_each(|part| part.reservation = reservation);
                self.repeat_reservation(&self.members[index], step);
            }
            // The sites took so long to answer that too little of the window is left.
            None if step.now > window.start + TAIL / 2 => {
                self.move_window(Some(step.now), step);
                self.book(step);
            }
            None => {
                self.phase = Phase::Gathering;
                self.members.iter().for_each(|member| self.repeat_reservation(member, step));
                if self.terms.reserve != Reserve::Only {
                    self.schedule_parts(window.start);
                }
            }
        }
    }

    fn schedule_parts(&mut self, start: Moment) {
        for part in self.members.iter_mut().filter_map(|member| member.part.as_mut()) {
            part.sending = Sending::Due(part.approach.due(start));
        }
    }

    /// Tells a member's site where its reservation should stand.
    pub(super) fn repeat_reservation(&self, member: &Member, step: &mut Step) {
        let (Some(part), Some(booking)) = (member.live_part(), &self.booking) else { return };
        let order = match part.reservation {
            None => return,
            Some(Reservation { is_held: false, .. }) => {
                self.place_order(member, Purpose::Reserve(booking.window))
            }
            Some(_) if self.phase == Phase::Booking => Order::Other(Instruction::Confirm),
            Some(_) => Order::Other(Instruction::Commit),
        };
        part.reservation.iter().for_each(|it| step.order(&part.site, it.serial, order.clone()));
    }

    pub(super) fn hear_of_reservation(&mut self, index: usize, report: Report, step: &mut Step) {
        let Some(part) = self.members[index].part.as_mut() else { return };
        let outcome = match report {
            Report::Reserved { batch_id } => {
                part.reservation.iter_mut().for_each(|reservation| reservation.is_held = true);
                part.batch_id = part.batch_id.take().or(batch_id);
                return;
            }
            Report::Queued { note, .. } => return part.note = note,
            Report::Ended(ending) => ending.outcome,
            _ => return,
        };
        part.reservation = None;
        let reason = format!("its reservation at {}: {outcome}", part.site);
        let (site, has_alternative) = (part.site.clone(), part.has_alternative);
        match (&self.phase, outcome) {
            (Phase::Booking, Outcome::Busy { earliest }) => self.move_window(earliest, step),
            (Phase::Booking, Outcome::HoldLapsed | Outcome::Succeeded) => {
                self.move_window(Some(step.now), step)
            }
            (Phase::Booking, Outcome::SignatureLapsed) => {
                self.lapsed = true;
                self.wait_again(None, step);
            }
            // A job that need not book can still queue there.
            (Phase::Booking, outcome) if has_alternative && self.terms.must_book() => {
                self.members[index].turned_away.push((site, outcome.to_string()));
                self.wait_again(Some(reason), step);
            }
            (Phase::Booking, _) => self.give_up_booking(Verdict::failed(reason), step),
            (Phase::Gathering, Outcome::Succeeded) if self.is_reservation_made() => {
                let is_early =
                    self.booking.as_ref().is_some_and(|it| step.now + TAIL < it.window.end);
                let early =
                    format!("its reservation at {site} ended early: that site's clock is ahead");
                self.stop(if is_early { Verdict::failed(early) } else { Verdict::done(None) }, step)
            }
            (Phase::Gathering, Outcome::HoldLapsed) => self.wait_again(Some(reason), step),
            (Phase::Gathering, _) if self.is_reservation_made() => {
                self.stop(Verdict::failed(reason), step)
            }
            (Phase::Gathering, _) => {
                self.wait_again(Some("its window passed without a start".into()), step)
            }
            _ => {}
        }
    }

    fn move_window(&mut self, offer: Option<Moment>, step: &mut Step) {
        let Some(Booking { window, rounds, mut stride }) = self.booking.as_deref().cloned() else {
            return;
        };
        if rounds >= MOST_ROUNDS {
            let reason = format!("its sites have no common window up to {}", window.start);
            return self.give_up_booking(Verdict::failed(reason), step);
        }
        let is_usable = |offer: &Moment| *offer > window.start || *offer == step.now;
        let start = offer.filter(is_usable).map_or_else(
            || {
                let blind = window.start + stride;
                stride = stride + stride / 2;
                blind
            },
            |offer| offer.max(window.start),
        );
        self.unbook_all(step);
        let window = self.window_from(start, step);
        self.booking = Some(Box::new(Booking { window, rounds: rounds + 1, stride }));
    }

    /// A job that need not book goes on with the barrier alone.
    fn give_up_booking(&mut self, verdict: Verdict, step: &mut Step) {
        if self.terms.must_book() {
            return self.stop(verdict, step);
        }
        self.unbook_all(step);
        for part in self.members.iter_mut().filter_map(|member| member.part.as_mut()) {
            part.approach = Approach::Queue { wait: Span::ZERO };
        }
        (self.phase, self.booking) = (Phase::Gathering, None);
        self.schedule_parts(step.now);
    }

    pub(super) fn unbook_all(&mut self, step: &mut Step) {
        for part in self.members.iter_mut().filter_map(|member| member.part.as_mut()) {
            part.batch_id.take_if(|_| part.queued.is_none());
            part.unbook(&mut self.leaving, step);
        }
    }
}
