//! What goes into a job, and what comes out.

use downbeat_schemas::link::{Instruction, Report, Share};
use downbeat_schemas::{JobState, Moment, PlacementId, SiteName, Span, Ticket};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug)]
pub enum Event {
    Placed(Plan),
    /// No site can ever run it, for this reason.
    Unplaceable(String),
    /// Take it back from its sites' queues, for this reason, and wait to be placed again.
    Recalled(String),
    Reported(Heard),
    LinkUp(SiteName),
    LinkDown(SiteName),
    /// The site has been out of reach for too long to wait for.
    Silent(SiteName),
    Tick,
    /// What waits for a time must not wait that much longer.
    ClockSetBack,
    /// For a parent: whether any child runs, and why the others wait.
    Progressed {
        is_running: bool,
        reason: Option<String>,
    },
    /// For a parent, once all its children have ended.
    Concluded {
        state: JobState,
        reason: Option<String>,
        exit_code: Option<u8>,
    },
}

/// Where the members that have no part should go.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Plan {
    /// When the parts should meet, or the first time to try booking. `None` is now.
    pub start: Option<Moment>,
    /// For each unplaced member in order: one choice, or several if it is split. None drops a member
    /// that is not required.
    pub shares: Vec<Vec<Choice>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Choice {
    pub site: SiteName,
    /// Processes.
    pub count: u32,
    /// Another site could run it, should this one refuse.
    pub has_alternative: bool,
    pub approach: Approach,
}

/// How a part gets its cores by the plan's start.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Approach {
    /// It is submitted this long beforehand, or as soon as another part has checked in.
    Queue { wait: Span },
    /// A reservation is made for it. Only a plan for the whole job can ask for that.
    Book,
    /// It runs in the reservation that this placement of another job made.
    Within(PlacementId),
}

impl Choice {
    pub fn new(site: SiteName, count: u32, has_alternative: bool) -> Self {
        Self { site, count, has_alternative, approach: Approach::Queue { wait: Span::ZERO } }
    }
}

#[derive(Clone, Debug)]
pub struct Heard {
    pub site: SiteName,
    pub serial: u32,
    pub at: Moment,
    pub report: Report,
    /// The link's round trip; `None` for a report that waited for the link to come back.
    pub round_trip: Option<Span>,
}

impl Heard {
    /// A site that is busy with a placement that nobody wants is told to stop it.
    pub fn unwanted(self, ticket: Ticket) -> Option<Action> {
        use Report::{CheckedIn, Queued, Reserved, Started};
        let placement = PlacementId { ticket, serial: self.serial };
        let is_alive =
            matches!(self.report, Queued { .. } | Reserved { .. } | CheckedIn { .. } | Started);
        is_alive.then_some(Action {
            site: self.site,
            placement,
            order: Order::Other(Instruction::Stop),
        })
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Action {
    pub site: SiteName,
    pub placement: PlacementId,
    pub order: Order,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Order {
    /// The shell adds the owner's envelope.
    Place(Share),
    Other(Instruction),
}

/// One event's time, and the actions that it has caused so far.
pub(super) struct Step {
    pub now: Moment,
    ticket: Ticket,
    pub actions: Vec<Action>,
}

impl Step {
    pub fn new(now: Moment, ticket: Ticket) -> Self {
        Self { now, ticket, actions: vec![] }
    }

    pub fn id(&self, serial: u32) -> PlacementId {
        PlacementId { ticket: self.ticket.clone(), serial }
    }

    pub fn order(&mut self, site: &SiteName, serial: u32, order: Order) {
        self.actions.push(Action { site: site.clone(), placement: self.id(serial), order });
    }
}
