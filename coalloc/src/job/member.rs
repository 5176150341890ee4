//! A job's subjobs, and where each is placed.

use downbeat_schemas::files::Results;
use downbeat_schemas::link::{Fence, Instruction, Node};
use downbeat_schemas::{
    Description, Ending, Launch, Moment, Outcome, PortName, Role, SiteName, Span, Subjob,
    SubjobName,
};
use serde::{Deserialize, Serialize};

use super::{Approach, Choice, Order, Step};

/// A subjob, or one piece of a split one. Pieces stand next to each other.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Member {
    pub name: SubjobName,
    /// Its index among the description's subjobs.
    pub subjob: usize,
    pub role: Role,
    pub count: u32,
    pub(super) cores_each: u32,
    pub(super) runs_once: bool,
    pub(super) ports: Vec<PortName>,
    /// Sites that would not or could not take it, and what each said.
    pub turned_away: Vec<(SiteName, String)>,
    /// The job goes on without it, for this reason.
    pub(super) dropped: Option<String>,
    pub part: Option<Placed>,
}

/// A member's present placement, as far as its site has reported.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Placed {
    pub serial: u32,
    pub site: SiteName,
    pub has_alternative: bool,
    pub approach: Approach,
    pub(super) reservation: Option<Reservation>,
    pub(super) sending: Sending,
    pub batch_id: Option<String>,
    pub estimate: Option<Moment>,
    pub(super) note: Option<String>,
    pub(super) nodes: Vec<Node>,
    pub(super) relay: Option<String>,
    pub(super) queued: Option<Moment>,
    pub checked_in: Option<Moment>,
    pub(super) granted: Option<Granted>,
    pub started: Option<Moment>,
    /// The fence at which its ranks wait for the other parts'.
    pub(super) fence: Option<Box<Fence>>,
    pub results: Option<Box<Results>>,
    pub ended: Option<Box<(Moment, Ending)>>,
    #[serde(skip)]
    pub(super) touch: Touch,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Sending {
    AwaitsBooking,
    Due(Moment),
    Sent { revision: u32 },
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct Reservation {
    pub serial: u32,
    pub is_held: bool,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct Granted {
    pub at: Option<Moment>,
}

/// What holds only for as long as the connection to its site does.
#[derive(Clone, Debug, Default)]
pub(super) struct Touch {
    /// It has checked in over this connection, which is this quick.
    pub present: Option<Span>,
    /// When its agents last gave a sign of life.
    pub seen: Moment,
    /// The membership whose roll call it has yet to answer, and how many there have been.
    pub called: Option<u32>,
    pub calls: u8,
    /// The memberships that it was asked to probe, and has probed.
    pub probing: Option<u32>,
    pub probed: Option<u32>,
    /// What that probe could not reach.
    pub blocked: Option<String>,
    pub pressing: bool,
    pub contended: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Leaver {
    pub serial: u32,
    pub site: SiteName,
}

impl Member {
    pub fn all_of(description: &Description) -> Vec<Self> {
        let member = |(index, subjob): (usize, &Subjob)| Self {
            name: subjob.name.clone(),
            subjob: index,
            role: subjob.barrier,
            count: subjob.count,
            cores_each: subjob.cores,
            runs_once: subjob.launch == Launch::Once,
            ports: subjob.ports.clone(),
            turned_away: vec![],
            dropped: None,
            part: None,
        };
        description.subjobs.iter().enumerate().map(member).collect()
    }

    pub fn cores(&self) -> u32 {
        self.count.saturating_mul(self.cores_each)
    }

    pub fn is_unplaced(&self) -> bool {
        self.part.is_none() && self.dropped.is_none()
    }

    pub fn live_part(&self) -> Option<&Placed> {
        self.part.as_ref().filter(|part| part.ended.is_none())
    }

    pub(super) fn ranks(&self) -> u32 {
        if self.runs_once { 1 } else { self.count }
    }

    /// It was granted its start from behind the barrier.
    pub(super) fn is_in_world(&self) -> bool {
        self.role != Role::Outside && self.part.as_ref().is_some_and(|part| part.granted.is_some())
    }
}

impl Placed {
    pub(super) fn new(serial: u32, choice: Choice, sending: Sending) -> Self {
        Self {
            serial,
            site: choice.site,
            has_alternative: choice.has_alternative,
            approach: choice.approach,
            reservation: None,
            sending,
            batch_id: None,
            estimate: None,
            note: None,
            nodes: vec![],
            relay: None,
            queued: None,
            checked_in: None,
            granted: None,
            started: None,
            fence: None,
            results: None,
            ended: None,
            touch: Touch::default(),
        }
    }

    pub fn is_sent(&self) -> bool {
        matches!(self.sending, Sending::Sent { .. })
    }

    pub(super) fn is_booked_as(&self, serial: u32) -> bool {
        self.reservation.is_some_and(|reservation| reservation.serial == serial)
    }

    pub(super) fn lose_touch(&mut self) {
        self.touch = Touch::default();
    }

    /// Tells its site to stop it. A part that was never granted has ended with that.
    pub(super) fn stop(&mut self, leaving: &mut Vec<Leaver>, step: &mut Step) {
        if self.ended.is_none() {
            step.tell(self, Instruction::Stop);
            if self.granted.is_none() {
                self.abandon(Ending { outcome: Outcome::Stopped, ran: false }, leaving, step);
            }
        }
    }

    /// Ends it here, without waiting for its site's word.
    pub(super) fn abandon(&mut self, ending: Ending, leaving: &mut Vec<Leaver>, step: &mut Step) {
        self.ended = Some(Box::new((step.now, ending)));
        leaving.extend(
            self.is_sent().then(|| Leaver { serial: self.serial, site: self.site.clone() }),
        );
        self.unbook(leaving, step);
    }

    pub(super) fn unbook(&mut self, leaving: &mut Vec<Leaver>, step: &mut Step) {
        if let Some(Reservation { serial, .. }) = self.reservation.take() {
            step.order(&self.site, serial, Order::Other(Instruction::Stop));
            leaving.push(Leaver { serial, site: self.site.clone() });
        }
    }
}

impl Step {
    /// Does nothing for a part that its site has not been given yet.
    pub fn tell(&mut self, part: &Placed, instruction: Instruction) {
        if part.is_sent() {
            self.order(&part.site, part.serial, Order::Other(instruction));
        }
    }
}
