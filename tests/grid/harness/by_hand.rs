//! Plays a faulty client or broker, to say what the real ones never would.

use downbeat_api::{ApiError, Link, connect_site};
use downbeat_identity::{Credential, random};
use downbeat_schemas::jobfile::{self, Clock, Profile};
use downbeat_schemas::link::{
    Epoch, FromSite, Grant, Instruction, Node, PROTOCOL, Placement, Report, ToSite,
};
use downbeat_schemas::{JobId, Mandate, Moment, Outcome, PlacementId, Span, Ticket};
use serde_json::Value;

use super::{BROKER, Grid, PATIENCE, block_on};

/// For the broker, allowing these sites.
pub fn mandate(description: Value, sites: &[&str]) -> Mandate {
    Mandate {
        job: JobId::from_random(random()),
        revision: 1,
        step: None,
        attestation: None,
        server: Grid::subject(BROKER),
        sites: sites.iter().map(|name| (name.parse().unwrap(), Grid::subject(name))).collect(),
        signed: Moment::now(),
        expires: Moment::now() + Span::from_hours(1),
        description: jobfile::read(
            &description.to_string(),
            &Profile::default(),
            &Clock::utc(Moment::now()),
        )
        .unwrap(),
    }
}

fn start(nodes: &[Node], size: u32) -> Instruction {
    Instruction::Start(Grant {
        at: None,
        membership: 1,
        first_rank: 0,
        size,
        subjob_index: 0,
        first_node: None,
        world: [].into(),
        ports: [].into(),
        rendezvous: nodes[0].rendezvous.clone(),
    })
}

/// A link to a gatekeeper, as a broker has. Kill the real broker first.
pub struct HandBroker {
    link: Link<ToSite, FromSite>,
    /// Reports up to this one were made before the link opened.
    backlog: u64,
    /// Every message so far.
    pub heard: Vec<FromSite>,
}

impl HandBroker {
    pub fn connect(grid: &Grid, site: &str) -> Self {
        Self::connect_as(grid, site, &grid[BROKER].credential(), 1).unwrap()
    }

    pub fn connect_as(
        grid: &Grid,
        site: &str,
        credential: &Credential,
        epoch: u64,
    ) -> Result<Self, ApiError> {
        let (mut link, _) = block_on(connect_site(&grid[site].url, credential, grid.user.trust()))?;
        let epoch =
            Epoch { store: "played-by-hand".parse().unwrap(), restored: None, number: epoch };
        link.send(ToSite::Hello { protocol: PROTOCOL, epoch, cursor: None });
        match block_on(link.recv()) {
            Some(it @ FromSite::Welcome { backlog, .. }) => {
                Ok(Self { link, backlog, heard: vec![it] })
            }
            Some(FromSite::Rejected { reason }) => Err(ApiError::Forbidden(reason)),
            other => panic!("the site answered {other:?}"),
        }
    }

    pub fn new_id() -> PlacementId {
        PlacementId { ticket: Ticket::from_random(random()), serial: 1 }
    }

    pub fn tell(&self, id: &PlacementId, instruction: Instruction) {
        self.link.send(ToSite::Instruction { placement: id.clone(), instruction });
    }

    pub fn acknowledge(&self, sequence: u64) {
        self.link.send(ToSite::Acknowledge { sequence });
    }

    #[track_caller]
    pub fn listen(&mut self) -> FromSite {
        let message = block_on(self.link.recv()).expect("the link is open");
        self.heard.push(message.clone());
        message
    }

    /// The next report on this placement that was made since the link opened.
    #[track_caller]
    pub fn hear(&mut self, id: &PlacementId) -> Report {
        let began = std::time::Instant::now();
        loop {
            assert!(began.elapsed() < PATIENCE, "no report came, among {:#?}", self.heard.last());
            match self.listen() {
                FromSite::Event(it) if it.placement == *id && it.sequence > self.backlog => {
                    return it.report;
                }
                _ => {}
            }
        }
    }

    /// Waits for the part to check in, and starts it as a job of `size` processes.
    pub fn grant(&mut self, id: &PlacementId, size: u32) {
        loop {
            if let Report::CheckedIn { nodes, .. } = self.hear(id) {
                return self.tell(id, start(&nodes, size));
            }
        }
    }

    /// Grants a start, as a job of `size` processes, if the part checks in.
    pub fn see_through(&mut self, id: &PlacementId, size: u32) -> Outcome {
        self.see_through_with(id, size, |_| None)
    }

    /// The same, with an `answer` to its other reports.
    pub fn see_through_with(
        &mut self,
        id: &PlacementId,
        size: u32,
        mut answer: impl FnMut(Report) -> Option<Instruction>,
    ) -> Outcome {
        loop {
            match self.hear(id) {
                Report::CheckedIn { nodes, .. } => self.tell(id, start(&nodes, size)),
                Report::Ended(ending) => return ending.outcome,
                report => answer(report).into_iter().for_each(|it| self.tell(id, it)),
            }
        }
    }

    pub fn run(&mut self, placement: Placement) -> Outcome {
        let (id, size) = (Self::new_id(), placement.share.count);
        self.tell(&id, Instruction::Place(placement));
        self.see_through(&id, size)
    }

    pub fn await_hang_up(mut self) {
        while block_on(self.link.recv()).is_some() {}
    }
}
