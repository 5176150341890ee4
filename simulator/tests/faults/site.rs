//! A gatekeeper's shell, around the real `Part` and `Contention`.

use std::collections::BTreeMap;

use downbeat_coalloc::contention::Contention;
use downbeat_coalloc::part::{Action, Event, Part, Rules};
use downbeat_schemas::agent::ToAgent;
use downbeat_schemas::batch::Abilities;
use downbeat_schemas::link::{self, Instruction, Purpose, Report, Share};
use downbeat_schemas::{Ending, Moment, Outcome, PlacementId, SiteName, Span};

use crate::agent::{Address, LATENCY};
use crate::link::{Ends, Message};
use crate::world::{Bug, CONDUCTORS, Happening, World, stored};

const RULES: Rules = Rules {
    abilities: Abilities { hold: true, suspend: false, signal: false },
    record_delay: Span::from_secs(30),
};
const POLL_INTERVAL: Span = Span::from_secs(15);

pub struct Site {
    pub name: SiteName,
    pub skew: Span,
    pub is_up: bool,
    /// Counts its crashes.
    pub life: u32,
    /// The store, settled parts included.
    pub records: BTreeMap<PlacementId, Record>,
    reports: [Vec<link::Event>; CONDUCTORS],
    connections: [Option<u64>; CONDUCTORS],
    agents: BTreeMap<(PlacementId, u32), u64>,
    contention: Contention,
    next_poll: Option<Moment>,
}

#[derive(Clone)]
pub struct Record {
    pub share: Share,
    pub part: Part,
    deadline: Option<Moment>,
}

type Actions = Vec<(PlacementId, Action)>;

impl Site {
    pub fn new(index: usize, skew: Span) -> Self {
        Self {
            name: format!("site{index}").parse().unwrap(),
            skew,
            is_up: true,
            life: 0,
            records: BTreeMap::new(),
            reports: Default::default(),
            connections: Default::default(),
            agents: BTreeMap::new(),
            contention: Contention::default(),
            next_poll: None,
        }
    }

    pub fn unsettled(&self) -> impl Iterator<Item = (&PlacementId, &Record)> {
        self.records.iter().filter(|(_, record)| !record.part.is_settled())
    }

    fn live(&self, id: &PlacementId) -> Option<&Record> {
        self.records.get(id).filter(|record| !record.part.is_settled())
    }

    fn has_used(&self, id: &PlacementId, share: &Share) -> bool {
        self.records.iter().any(|(other, Record { share: its, part, .. })| {
            (&other.ticket, &its.subjob, its.attempt) == (&id.ticket, &share.subjob, share.attempt)
                && part.ending().map_or(part.is_granted(), |ending| ending.ran)
        })
    }
}

fn refused(detail: &str) -> Outcome {
    Outcome::Refused { detail: detail.into() }
}

impl World {
    pub fn site_hears(&mut self, ends: Ends, number: u64, message: Message) {
        self.site_crashes(ends.site);
        let site = &mut self.sites[ends.site];
        let connection = &mut site.connections[ends.conductor];
        match message {
            Message::Hello { cursor } if site.is_up && *connection < Some(number) => {
                *connection = Some(number);
                let reports = &site.reports[ends.conductor];
                let (backlog, missed) = (reports.len() as u64, reports[cursor as usize..].to_vec());
                self.send(ends, number, Message::Welcome { backlog });
                missed.into_iter().for_each(|event| self.send(ends, number, Message::Event(event)));
            }
            _ if *connection != Some(number) => {}
            Message::Place(id, share) if site.live(&id).is_none() => {
                self.admit(ends.site, id, share)
            }
            Message::Instruction(id, instruction) => self.obey(ends.site, id, instruction),
            _ => {}
        }
    }

    fn admit(&mut self, index: usize, id: PlacementId, share: Share) {
        let site = &mut self.sites[index];
        let stands = |id| site.live(id).is_some_and(|it| it.part.reservation_id().is_some());
        let part = match &share.purpose {
            _ if site.has_used(&id, &share) => Err("the attempt is used"),
            _ if site.records.contains_key(&id) => Err("it has been here before"),
            Purpose::RunWithin(reservation) if !stands(reservation) => {
                Err("its reservation is gone")
            }
            Purpose::Reserve(window) => Ok(Part::reservation(*window, self.now + site.skew)),
            _ => Ok(Part::new(share.count)),
        };
        match part {
            Ok(part) => {
                site.records.insert(id.clone(), Record { share, part, deadline: None });
                self.site_round(index, &id, vec![Event::Woken]);
            }
            Err(why) => {
                self.report_unknown(index, id, Ending { outcome: refused(why), ran: false })
            }
        }
    }

    fn obey(&mut self, index: usize, id: PlacementId, instruction: Instruction) {
        let site = &mut self.sites[index];
        let Some(Record { share, part, .. }) = site.live(&id) else {
            let outcome = match instruction {
                Instruction::Stop => Outcome::Stopped,
                _ => Outcome::Lost { detail: "the site has no record of it".into() },
            };
            return self.report_unknown(index, id, Ending { outcome, ran: true });
        };
        let event = match instruction {
            Instruction::Start(_) if !part.is_granted() && site.has_used(&id, share) => {
                Event::Stop(refused("the attempt is used"))
            }
            Instruction::Start(grant) => Event::Start(grant),
            Instruction::Confirm => Event::Confirm,
            Instruction::Commit => Event::Commit,
            Instruction::Press(presses) => {
                let share = share.clone();
                site.contention.press(&id, &share, presses && self.bug != Some(Bug::IgnoresAge));
                Event::Tick
            }
            Instruction::Probe(probe) => Event::Probe(probe),
            Instruction::Fence(fence) => Event::Fence(fence),
            Instruction::Lease(lease) => Event::Lease(lease),
            Instruction::Pause(paused) => Event::Pause(paused),
            Instruction::Signal(signal) => Event::Signal(signal),
            Instruction::Stop => Event::Stop(Outcome::Stopped),
            Instruction::Place(_) => unreachable!("it travels without its envelope"),
        };
        self.site_round(index, &id, vec![event]);
    }

    fn report_unknown(&mut self, index: usize, id: PlacementId, ending: Ending) {
        let (at, report) = (self.now + self.sites[index].skew, Report::Ended(ending));
        self.commit(index, vec![(id, Action::Report { at, report })]);
    }

    pub fn hear_agent(&mut self, agent: &Address, number: u64, event: Event) {
        self.site_crashes(agent.site);
        let (site, key) = (&mut self.sites[agent.site], (agent.id.clone(), agent.node));
        match event {
            _ if !site.is_up => return,
            Event::Connected(_) if site.live(&agent.id).is_none() => {
                return self
                    .after(LATENCY, Happening::ToAgent(agent.clone(), number, ToAgent::Dismissed));
            }
            Event::Connected(_) => drop(site.agents.insert(key, number)),
            _ if site.agents.get(&key) != Some(&number) => return,
            Event::Disconnected(_) => drop(site.agents.remove(&key)),
            _ => {}
        }
        self.site_round(agent.site, &agent.id, vec![event]);
    }

    pub fn site_round(&mut self, index: usize, id: &PlacementId, events: Vec<Event>) {
        if !self.sites[index].is_up {
            return;
        }
        let forgets = self.bug == Some(Bug::ActsBeforeCommit) && self.strikes(self.weather.crash);
        let before = forgets.then(|| self.sites[index].records.clone());
        let mut actions = vec![];
        events.into_iter().for_each(|event| self.step_part(index, id, event, &mut actions));
        while let Some(id) = self.next_turn(index) {
            self.step_part(index, &id, Event::Turn, &mut actions);
        }
        for id in self.sites[index].contention.contended() {
            self.count("parts contended");
            self.step_part(index, &id, Event::Contended, &mut actions);
        }
        self.commit(index, actions);
        if let Some(records) = before {
            self.sites[index].records = records;
            self.crash_site(index);
        }
    }

    fn next_turn(&self, index: usize) -> Option<PlacementId> {
        let site = &self.sites[index];
        let mut waiting = site.unsettled().filter(|(_, record)| record.part.wants_turn());
        waiting.find(|(id, it)| !site.contention.bars(id, &it.share)).map(|(id, _)| id.clone())
    }

    fn step_part(&mut self, index: usize, id: &PlacementId, event: Event, actions: &mut Actions) {
        let site = &mut self.sites[index];
        let now = self.now + site.skew;
        let Some(Record { share, part, deadline }) =
            site.records.get_mut(id).filter(|it| !it.part.is_settled())
        else {
            return;
        };
        actions.extend(part.on(event, now, RULES).into_iter().map(|action| (id.clone(), action)));
        site.contention.track(id, share, part, part.is_allocated());
        let known = std::mem::replace(deadline, part.deadline(now));
        let (deadline, is_polled) = (*deadline, part.batch_id().is_some());
        if let Some(deadline) = deadline.filter(|_| deadline != known) {
            self.after(deadline - now, Happening::PartTick(index, id.clone()));
        }
        if is_polled {
            self.poll_within(index, POLL_INTERVAL);
        }
    }

    pub fn tick_part(&mut self, index: usize, id: &PlacementId) {
        let site = &self.sites[index];
        let now = self.now + site.skew;
        let is_due = |it: &Record| it.deadline.is_some_and(|deadline| deadline <= now);
        if site.live(id).is_some_and(is_due) {
            self.site_round(index, id, vec![Event::Tick]);
        }
    }

    /// Reports are stored with the parts. A crash may come before any of the actions.
    fn commit(&mut self, site: usize, actions: Actions) {
        let (life, mut events, mut others) = (self.sites[site].life, vec![], vec![]);
        for (placement, action) in actions {
            let Action::Report { at, report } = action else {
                others.push((placement, action));
                continue;
            };
            let conductor = self.owners[self.owner_of(&placement)].conductor;
            let reports = &mut self.sites[site].reports[conductor];
            let event = link::Event { sequence: reports.len() as u64 + 1, placement, at, report };
            reports.push(event.clone());
            events.push((conductor, event));
        }
        for (id, action) in others {
            self.site_crashes(site);
            match action {
                _ if !self.sites[site].is_up => return,
                Action::Call(call) => {
                    let delay = self.delay(500);
                    self.after(delay, Happening::Call(site, life, id, call));
                }
                Action::Tell { node, message } => {
                    if let Some(&number) = self.sites[site].agents.get(&(id.clone(), node)) {
                        self.after(
                            LATENCY,
                            Happening::ToAgent(Address { site, id, node }, number, message),
                        );
                    }
                }
                _ => self.poll_within(site, Span::from_secs(2)),
            }
        }
        for (conductor, event) in events {
            self.site_crashes(site);
            if let Some(number) = self.sites[site].connections[conductor] {
                self.send(Ends { conductor, site }, number, Message::Event(event));
            }
        }
    }

    fn poll_within(&mut self, site: usize, gap: Span) {
        let time = self.now + gap;
        if self.sites[site].next_poll.is_none_or(|next| time < next) {
            self.sites[site].next_poll = Some(time);
            self.at(time, Happening::Poll(site));
        }
    }

    pub fn poll(&mut self, site: usize) {
        if self.sites[site].next_poll.take_if(|time| *time == self.now).is_none() {
            return;
        }
        let polled = self.sites[site].unsettled().filter(|(_, it)| it.part.batch_id().is_some());
        for id in polled.map(|(id, _)| id.clone()).collect::<Vec<_>>() {
            let state = self.batch_state(site, &id);
            self.site_round(site, &id, vec![Event::Polled(state)]);
        }
    }

    fn site_crashes(&mut self, index: usize) {
        if self.sites[index].is_up && self.strikes(self.weather.crash / 2.0) {
            self.crash_site(index);
        }
    }

    fn crash_site(&mut self, index: usize) {
        self.count("gatekeeper crashes");
        let old = std::mem::replace(&mut self.sites[index], Site::new(index, Span::ZERO));
        let Site { skew, life, mut records, reports, .. } = old;
        records
            .values_mut()
            .for_each(|record| (record.part, record.deadline) = (stored(&record.part), None));
        self.sites[index] =
            Site { is_up: false, life: life + 1, records, reports, ..Site::new(index, skew) };
        (0..CONDUCTORS).for_each(|conductor| self.cut(Ends { conductor, site: index }));
        let recovery = self.recovery();
        self.at(recovery, Happening::SiteBack(index));
    }

    pub fn restart_site(&mut self, index: usize) {
        if std::mem::replace(&mut self.sites[index].is_up, true) {
            return;
        }
        self.reconnect_agents(index);
        let ids: Vec<_> = self.sites[index].unsettled().map(|(id, _)| id.clone()).collect();
        let mut actions = vec![];
        ids.iter().for_each(|id| self.step_part(index, id, Event::Woken, &mut actions));
        self.commit(index, actions);
        ids.first().into_iter().for_each(|id| self.site_round(index, id, vec![]));
    }
}
