//! A conductor's shell, around the real `Job`.

use downbeat_coalloc::approach::{self, Prospect};
use downbeat_coalloc::job::{Action, Choice, Event, Heard, Job, Order};
use downbeat_schemas::link::{self, Instruction, Purpose, Report};
use downbeat_schemas::{Ending, Moment, Outcome, Span};

use crate::link::{Ends, Message};
use crate::truth::Breach;
use crate::world::{Bug, Happening, SITES, World, stored};

const SILENCE: Span = Span::from_minutes(2);
const ROUND_TRIP: Span = Span::from_millis(100);

pub struct Conductor {
    pub is_up: bool,
    pub skew: Span,
    pub peers: [Peer; SITES],
}

#[derive(Default)]
pub struct Peer {
    /// Stored with the jobs.
    pub cursor: u64,
    pub connection: Option<u64>,
    /// Set once the site has said welcome.
    backlog: Option<u64>,
    silent_since: Option<Moment>,
}

impl Conductor {
    pub fn new(skew: Span) -> Self {
        Self { is_up: true, skew, peers: Default::default() }
    }
}

impl World {
    pub fn clock_of(&self, job: usize) -> Moment {
        self.now + self.conductors[self.owners[job].conductor].skew
    }

    /// `None` if it is not submitted yet, or its conductor is down.
    pub fn job(&self, job: usize) -> Option<&Job> {
        let owner = &self.owners[job];
        owner.job.as_ref().filter(|_| self.conductors[owner.conductor].is_up)
    }

    /// A crash before the commit loses the input; one after it loses some of the actions.
    pub fn change_job(
        &mut self,
        index: usize,
        change: impl FnOnce(&mut Job, Moment) -> Vec<Action>,
    ) {
        let (conductor, now) = (self.owners[index].conductor, self.clock_of(index));
        if self.job(index).is_none() {
            return;
        }
        let job = self.owners[index].job.as_mut().unwrap();
        let (had_ended, deadline) = (job.has_ended(), job.deadline());
        let actions = change(job, now);
        if job.has_ended() && !had_ended {
            self.check_ending(index);
        }
        self.wake_job(index, deadline);
        for action in actions {
            if let Order::Other(Instruction::Start(_)) = action.order {
                self.note_grant(index);
            }
            self.conductor_crashes(conductor);
            self.send_order(conductor, action);
        }
        self.conductor_crashes(conductor);
    }

    fn step_job(&mut self, index: usize, event: Event) {
        self.change_job(index, |job, now| job.on(event, now));
    }

    pub fn wake_job(&mut self, index: usize, known_deadline: Option<Moment>) {
        let Some(job) = self.job(index) else { return };
        let (deadline, wants_placing) = (job.deadline(), job.wants_placing());
        if let Some(deadline) = deadline.filter(|_| deadline != known_deadline) {
            self.after(deadline - self.clock_of(index), Happening::JobTick(index));
        }
        if wants_placing {
            let delay = self.delay(200);
            self.after(delay, Happening::Dispatch(index));
        }
    }

    pub fn tick_job(&mut self, index: usize) {
        let now = self.clock_of(index);
        let is_due = |job: &Job| job.deadline().is_some_and(|deadline| deadline <= now);
        if self.job(index).is_some_and(is_due) {
            self.step_job(index, Event::Tick);
            if self.job(index).is_some_and(is_due) {
                self.truth.breach = Some(Breach::TickLeftItsDeadlineDue);
            }
        }
    }

    /// Gives each part a site of its own, mostly the same few, and waits that are pure invention.
    pub fn dispatch(&mut self, index: usize) {
        let Some(job) = self.job(index).filter(|job| job.wants_placing()) else { return };
        let members = job.members().to_vec();
        let is_taken = |site: &usize| {
            members
                .iter()
                .filter_map(|it| it.live_part())
                .any(|it| it.site == self.sites[*site].name)
        };
        let mut free: Vec<usize> = (0..SITES).filter(|site| !is_taken(site)).collect();
        let description = self.owners[index].mandate.description.clone();
        let mut shares = vec![];
        for member in members.iter().filter(|member| member.is_unplaced()) {
            let is_whole = members.iter().filter(|it| it.subjob == member.subjob).count() == 1;
            let may_split = description.subjobs[member.subjob].split.is_some() && is_whole;
            let counts = match may_split && member.count > 1 && self.dice.bool() {
                true => vec![1, member.count - 1],
                false => vec![member.count],
            };
            let prospect = |count| {
                let site = free.remove(self.dice.usize(..free.len().min(2)));
                Prospect {
                    choice: Choice::new(self.sites[site].name.clone(), count, self.dice.bool()),
                    wait: self.delay(200) * 1000 - Span::from_secs(5),
                    reserves: self.batches[site].reserves,
                }
            };
            shares.push(counts.into_iter().map(prospect).collect());
        }
        let plan = approach::plan(description.reserve, shares, self.clock_of(index));
        self.step_job(index, Event::Placed(plan));
    }

    fn send_order(&mut self, conductor: usize, Action { site, placement, order }: Action) {
        // A roll call would make up for the bug.
        if let (Order::Other(Instruction::Probe(probe)), Some(Bug::TrustsBacklog)) =
            (&order, self.bug)
        {
            let job = self.owner_of(&placement);
            let report = Report::Probed { membership: probe.membership, failure: None };
            let (serial, at) = (placement.serial, self.clock_of(job));
            let heard = Heard { site, serial, at, report, round_trip: Some(ROUND_TRIP) };
            return self.step_job(job, Event::Reported(heard));
        }
        let site = self.sites.iter().position(|it| it.name == site).unwrap();
        let Peer { connection: Some(number), backlog: Some(_), .. } =
            self.conductors[conductor].peers[site]
        else {
            return;
        };
        let to_peer = |time| time - self.conductors[conductor].skew + self.sites[site].skew;
        let message = match order {
            Order::Place(mut share) => {
                if let Purpose::Reserve(window) = &mut share.purpose {
                    (window.start, window.end) = (to_peer(window.start), to_peer(window.end));
                }
                Message::Place(placement, share)
            }
            Order::Other(mut instruction) => {
                if let Instruction::Start(grant) = &mut instruction {
                    grant.at = grant.at.map(to_peer);
                }
                Message::Instruction(placement, instruction)
            }
        };
        self.send(Ends { conductor, site }, number, message);
    }

    pub fn conductor_hears(&mut self, ends: Ends, number: u64, message: Message) {
        self.conductor_crashes(ends.conductor);
        let (ours, theirs) = (self.conductors[ends.conductor].skew, self.sites[ends.site].skew);
        let peer = &mut self.conductors[ends.conductor].peers[ends.site];
        match message {
            _ if peer.connection != Some(number) => {}
            Message::Welcome { backlog } => {
                (peer.backlog, peer.silent_since) = (Some(backlog), None);
                if self.bug != Some(Bug::RepeatsNothing) {
                    self.tell_jobs(ends, Event::LinkUp(self.sites[ends.site].name.clone()));
                }
            }
            Message::Event(link::Event { sequence, placement, at, mut report })
                if sequence > peer.cursor =>
            {
                peer.cursor = sequence;
                let to_ours = |time| time - theirs + ours;
                if let Report::Ended(Ending { outcome: Outcome::Busy { earliest }, .. }) =
                    &mut report
                {
                    *earliest = earliest.map(to_ours);
                }
                let is_fresh =
                    Some(sequence) > peer.backlog || self.bug == Some(Bug::TrustsBacklog);
                let heard = Heard {
                    site: self.sites[ends.site].name.clone(),
                    serial: placement.serial,
                    at: to_ours(at),
                    report,
                    round_trip: is_fresh.then_some(ROUND_TRIP),
                };
                self.step_job(self.owner_of(&placement), Event::Reported(heard));
            }
            _ => {}
        }
    }

    fn tell_jobs(&mut self, ends: Ends, event: Event) {
        for index in 0..self.owners.len() {
            let is_there = |job: &Job| job.sites().any(|it| *it == self.sites[ends.site].name);
            if self.owners[index].conductor == ends.conductor
                && self.job(index).is_some_and(is_there)
            {
                self.step_job(index, event.clone());
            }
        }
    }

    pub fn notice(&mut self, ends: Ends, number: u64) {
        let peer = &mut self.conductors[ends.conductor].peers[ends.site];
        if peer.connection.take_if(|it| *it == number).is_none() {
            return;
        }
        let was_up = peer.backlog.take().is_some();
        if peer.silent_since.is_none() {
            peer.silent_since = Some(self.now);
            self.after(SILENCE, Happening::Sweep(ends));
        }
        let recovery = self.recovery();
        self.at(recovery, Happening::Dial(ends));
        if was_up {
            self.tell_jobs(ends, Event::LinkDown(self.sites[ends.site].name.clone()));
        }
    }

    pub fn sweep(&mut self, ends: Ends) {
        let since = self.conductors[ends.conductor].peers[ends.site].silent_since;
        if since.is_some_and(|since| self.now - since >= SILENCE) {
            self.after(Span::from_secs(30), Happening::Sweep(ends));
            self.tell_jobs(ends, Event::Silent(self.sites[ends.site].name.clone()));
        }
    }

    fn conductor_crashes(&mut self, conductor: usize) {
        if !(self.conductors[conductor].is_up && self.strikes(self.weather.crash)) {
            return;
        }
        self.count("conductor crashes");
        self.conductors[conductor].is_up = false;
        for ends in Ends::of_conductor(conductor) {
            let peer = &mut self.conductors[conductor].peers[ends.site];
            (peer.connection, peer.backlog) = (None, None);
            self.cut(ends);
        }
        for owner in self.owners.iter_mut().filter(|owner| owner.conductor == conductor) {
            owner.job = owner.job.as_ref().map(stored);
        }
        let recovery = self.recovery();
        self.at(recovery, Happening::ConductorBack(conductor));
    }

    pub fn restart_conductor(&mut self, conductor: usize) {
        self.conductors[conductor].is_up = true;
        Ends::of_conductor(conductor).for_each(|ends| self.dial(ends));
        (0..self.owners.len()).for_each(|index| self.wake_job(index, None));
    }
}
