//! A reservation's time at a site. It is leased at first, so that a conductor that dies while it
//! books leaves nothing behind.

use downbeat_schemas::batch::BatchId;
use downbeat_schemas::link::Window;
use downbeat_schemas::{Moment, Outcome, Span};
use serde::{Deserialize, Serialize};

use super::{Part, Step};

const LEASE: Span = Span::from_minutes(2);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Tenure {
    window: Window,
    /// `None` once it is committed.
    lease: Option<Moment>,
    /// An attempt to make it went wrong, and may take effect until then.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub doubt: Option<Moment>,
}

impl Tenure {
    pub fn rewind(&mut self, now: Moment) {
        for time in self.lease.iter_mut().chain(&mut self.doubt) {
            *time = (now + LEASE).min(*time);
        }
    }
}

impl Part {
    /// Its `Submit`, `Find` and `Cancel` calls make, find and delete the reservation.
    pub fn reservation(window: Window, now: Moment) -> Self {
        let tenure = Tenure { window, lease: Some(now + LEASE), doubt: None };
        Self { tenure: Some(tenure.into()), ..Self::new(0) }
    }

    /// Set if it is a reservation.
    pub fn window(&self) -> Option<Window> {
        self.tenure.as_ref().map(|tenure| tenure.window)
    }

    /// The batch system's name for a reservation that stands.
    pub fn reservation_id(&self) -> Option<&BatchId> {
        self.batch.id().filter(|_| self.tenure.is_some() && self.cause.is_none())
    }

    pub(super) fn commit(&mut self) {
        self.tenure.iter_mut().for_each(|tenure| tenure.lease = None);
    }

    /// A stray copy of a job finds its directory claimed or gone, and exits. A stray reservation
    /// would stand for all of its window, so one last search is made for it.
    pub(super) fn last_search_at(&self) -> Option<Moment> {
        self.tenure.as_ref()?.doubt
    }

    pub(super) fn tenure_ends(&self) -> Option<Moment> {
        let tenure = self.tenure.as_ref().filter(|_| self.cause.is_none())?;
        Some(tenure.lease.map_or(tenure.window.end, |lease| lease.min(tenure.window.end)))
    }

    pub(super) fn keep_tenure(&mut self, step: &mut Step) {
        if self.tenure_ends().is_some_and(|end| end <= step.now) {
            let is_leased = self.tenure.as_ref().is_some_and(|tenure| tenure.lease.is_some());
            self.stop(
                if is_leased { Outcome::HoldLapsed } else { Outcome::Succeeded },
                false,
                step,
            );
        }
    }
}
