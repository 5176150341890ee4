mod booking;
mod exchange;
mod idling;
mod life;
mod membership;
mod roll_call;

use downbeat_schemas::link::{Grant, Instruction, Node, Rendezvous};
use downbeat_schemas::{
    Command, Control, Description, Ending, JobState, Outcome, Span, Subjob, SubjobState,
};

use super::*;

const SITES: [&str; 3] = ["north", "south", "west"];
const STOP: Order = Order::Other(Instruction::Stop);

/// A job of two processes at each of the first sites, on a virtual clock.
struct Scene {
    job: Job,
    mandate: Mandate,
    now: Moment,
}

fn site(index: usize) -> SiteName {
    SITES[index].parse().unwrap()
}

fn orders(actions: Vec<Action>) -> Vec<(String, Order)> {
    actions.into_iter().map(|action| (action.site.to_string(), action.order)).collect()
}

impl Scene {
    fn waiting(parts: usize, retries: u32) -> Self {
        let subjob = |index| Subjob {
            count: 2,
            ..Subjob::new(format!("part{index}").parse().unwrap(), Command::Shell("true".into()))
        };
        let mandate = Mandate {
            job: JobId::from_random([1; 16]),
            revision: 1,
            step: None,
            attestation: None,
            server: "/CN=Broker".parse().unwrap(),
            sites: Default::default(),
            signed: Moment::EPOCH,
            expires: Moment::EPOCH + Span::from_hours(12),
            description: Description {
                retries,
                barrier_timeout: Some(Span::from_minutes(10)),
                ..Description::new((0..parts).map(subjob).collect())
            },
        };
        let (ticket, owner) = (Ticket::from_random([2; 16]), "/CN=User".parse().unwrap());
        Self { job: Job::new(ticket, owner, &mandate, Moment::EPOCH), mandate, now: Moment::EPOCH }
    }

    /// With no barrier timeout, unless `change` sets one.
    fn described(parts: usize, change: impl FnOnce(&mut Description)) -> Self {
        let Self { job, mut mandate, now } = Self::waiting(parts, 0);
        mandate.description.barrier_timeout = None;
        change(&mut mandate.description);
        Self { job: Job::new(job.ticket, job.owner, &mandate, now), mandate, now }
    }

    fn placed(parts: usize, retries: u32) -> Self {
        let mut scene = Self::waiting(parts, retries);
        assert_eq!(scene.place(false).len(), parts);
        scene
    }

    fn running(parts: usize, retries: u32) -> Self {
        let mut scene = Self::placed(parts, retries);
        (0..parts).for_each(|part| drop(scene.check_in(part)));
        (0..parts).for_each(|part| drop(scene.report(part, Report::Started)));
        assert_eq!(scene.job.state(), JobState::Running);
        scene
    }

    fn on(&mut self, event: Event) -> Vec<(String, Order)> {
        orders(self.job.on(event, self.now))
    }

    fn control(&mut self, control: Control) -> Vec<(String, Order)> {
        orders(self.job.control(control, self.now).unwrap())
    }

    fn place(&mut self, has_alternative: bool) -> Vec<(String, Order)> {
        let choice = |index| Choice::new(site(index), 2, has_alternative);
        self.on(Event::Placed(at_once((0..self.job.members.len()).map(choice))))
    }

    fn heard(&self, part: usize, report: Report) -> Heard {
        let serial = self.job.placements - (self.job.members.len() - part - 1) as u32;
        Heard {
            site: site(part),
            serial,
            at: self.now,
            report,
            round_trip: Some(Span::from_millis(10)),
        }
    }

    fn report(&mut self, part: usize, report: Report) -> Vec<(String, Order)> {
        self.on(Event::Reported(self.heard(part, report)))
    }

    fn report_as(&mut self, at: usize, serial: u32, report: Report) -> Vec<(String, Order)> {
        let round_trip = Some(Span::ZERO);
        self.on(Event::Reported(Heard { site: site(at), serial, at: self.now, report, round_trip }))
    }

    fn check_in(&mut self, part: usize) -> Vec<(String, Order)> {
        self.report(part, checked_in(part))
    }

    fn end(&mut self, part: usize, outcome: Outcome, ran: bool) -> Vec<(String, Order)> {
        self.report(part, Report::Ended(Ending { outcome, ran }))
    }

    fn answer_roll_call(&mut self, part: usize) -> Vec<(String, Order)> {
        self.report(part, Report::Probed { membership: self.job.membership, failure: None })
    }

    fn wait(&mut self, millis: i64) {
        self.now = self.now + Span::from_millis(millis);
    }

    fn tick(&mut self) -> Vec<(String, Order)> {
        self.now = self.job.deadline().unwrap();
        self.on(Event::Tick)
    }

    fn restart(&mut self) {
        self.job = serde_json::from_str(&serde_json::to_string(&self.job).unwrap()).unwrap();
    }

    fn verdict(&self) -> (JobState, String) {
        (self.job.state(), self.job.status().reason.unwrap_or_default())
    }
}

fn checked_in(part: usize) -> Report {
    let rendezvous = Rendezvous { address: SITES[part].into(), port: 7000 };
    Report::CheckedIn {
        nodes: vec![Node { host: SITES[part].into(), processes: 2, rendezvous }],
        relay: None,
    }
}

fn grants(orders: Vec<(String, Order)>) -> Vec<Grant> {
    let grant =
        |(_, order)| if let Order::Other(Instruction::Start(it)) = order { Some(it) } else { None };
    orders.into_iter().filter_map(grant).collect()
}

fn to(index: usize, instruction: Instruction) -> (String, Order) {
    (SITES[index].into(), Order::Other(instruction))
}

fn ended(outcome: Outcome) -> Report {
    Report::Ended(Ending { outcome, ran: false })
}

/// Submits each member whole, and at once.
fn at_once(choices: impl IntoIterator<Item = Choice>) -> Plan {
    Plan { start: None, shares: choices.into_iter().map(|choice| vec![choice]).collect() }
}
