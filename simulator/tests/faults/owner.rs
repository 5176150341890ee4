//! Jobs of every shape, and owners who change their minds.

use downbeat_coalloc::job::Job;
use downbeat_schemas::{
    Command, Control, Description, JobId, Mandate, PlacementId, Reserve, Role, Span, Split, Subjob,
    Ticket,
};

use crate::world::{BEGIN, CONDUCTORS, Happening, World};

pub struct Owner {
    pub conductor: usize,
    pub ticket: Ticket,
    pub mandate: Mandate,
    pub job: Option<Job>,
    /// Its processes may exit with an error.
    pub is_flaky: bool,
    /// What the conductor has agreed to.
    pub has_cancelled: bool,
    pub holds: bool,
    pub holds_barrier: bool,
}

#[derive(Debug)]
pub enum Wish {
    Submit,
    Control(Control),
    Revise,
}

impl World {
    pub fn owner_of(&self, placement: &PlacementId) -> usize {
        self.owners.iter().position(|owner| owner.ticket == placement.ticket).unwrap()
    }

    pub fn invent_owners(&mut self) {
        for index in 0..self.dice.usize(1..=4) {
            let description = self.invent_description();
            let owner = Owner {
                conductor: self.dice.usize(..CONDUCTORS),
                ticket: Ticket::from_random([index as u8; 16]),
                job: None,
                is_flaky: !self.is_calm && self.dice.u8(..6) == 0,
                has_cancelled: false,
                holds: false,
                holds_barrier: description.hold_barrier,
                mandate: Mandate {
                    job: JobId::from_random([index as u8; 16]),
                    revision: 1,
                    step: None,
                    attestation: None,
                    server: "/CN=Broker".parse().unwrap(),
                    sites: self
                        .sites
                        .iter()
                        .map(|it| (it.name.clone(), "/CN=Site".parse().unwrap()))
                        .collect(),
                    signed: BEGIN,
                    expires: BEGIN + Span::from_hours(12),
                    description,
                },
            };
            self.owners.push(owner);
            self.invent_wishes(index);
        }
    }

    fn invent_wishes(&mut self, index: usize) {
        let mut time = BEGIN + self.delay(30_000);
        self.at(time, Happening::Wish(index, Wish::Submit));
        for _ in 0..self.dice.usize(..5).saturating_sub(1) {
            time = (time + self.delay(100) * 500).min(self.heals);
            let wish = match self.dice.u8(..10) {
                0 => Wish::Control(Control::Cancel),
                1 | 2 => Wish::Control(Control::Hold),
                3 => Wish::Control(Control::Release),
                4 => Wish::Control(Control::HoldBarrier),
                5 | 6 => Wish::Control(Control::ReleaseBarrier),
                _ => Wish::Revise,
            };
            self.at(time, Happening::Wish(index, wish));
        }
        for control in [Control::Release, Control::ReleaseBarrier] {
            self.at(
                self.heals + Span::from_secs(5),
                Happening::Wish(index, Wish::Control(control)),
            );
        }
    }

    fn invent_description(&mut self) -> Description {
        let subjobs = (0..self.dice.usize(1..=3)).map(|index| self.invent_subjob(index)).collect();
        let is_rough = !self.is_calm;
        let mut rarely =
            |span: i64| (self.dice.u8(..8) == 0).then(|| Span::from_secs(self.dice.i64(1..span)));
        let (timeout, start_after, deadline) = (rarely(200), rarely(200), rarely(900));
        let budgets = [None, Some(Span::from_secs(20)), Some(Span::from_hours(1000))];
        Description {
            walltime: Some(Span::from_minutes(1)),
            barrier_timeout: timeout.filter(|_| is_rough),
            idle_budget: budgets[self.dice.usize(..3)],
            hold_barrier: self.dice.u8(..10) == 0,
            start_after: start_after.map(|span| BEGIN + span),
            deadline: deadline.filter(|_| is_rough).map(|span| BEGIN + span),
            reserve: [Reserve::Auto, Reserve::Never, Reserve::Always][self.dice.usize(..3)],
            mpi: self.dice.u8(..4) == 0,
            retries: self.dice.u32(..3),
            ..Description::new(subjobs)
        }
    }

    fn invent_subjob(&mut self, index: usize) -> Subjob {
        let barrier = match self.dice.u8(..8) {
            0 if index > 0 => Role::Optional,
            1 if index > 0 => Role::Outside,
            _ => Role::Required,
        };
        Subjob {
            count: self.dice.u32(1..=4),
            barrier,
            split: (index == 0 && self.dice.u8(..4) == 0).then_some(Split { max_sites: 2 }),
            ..Subjob::new(format!("part{index}").parse().unwrap(), Command::Shell("true".into()))
        }
    }

    pub fn wish(&mut self, index: usize, wish: Wish) {
        let (owner, now) = (&self.owners[index], self.clock_of(index));
        let is_early = owner.job.is_none() && !matches!(wish, Wish::Submit);
        if is_early || !self.conductors[owner.conductor].is_up {
            if matches!(wish, Wish::Submit) || self.now > self.heals {
                self.after(Span::from_secs(1), Happening::Wish(index, wish));
            }
            return;
        }
        match wish {
            Wish::Submit => {
                let job = Job::new(
                    owner.ticket.clone(),
                    "/CN=User".parse().unwrap(),
                    &owner.mandate,
                    now,
                );
                self.owners[index].job = Some(job);
                self.wake_job(index, None);
            }
            Wish::Control(control) => self.control(index, control),
            Wish::Revise => self.revise(index),
        }
    }

    fn control(&mut self, index: usize, control: Control) {
        let now = self.clock_of(index);
        let owner = &mut self.owners[index];
        let mut next = owner.job.clone().unwrap();
        let Ok(actions) = next.control(control, now) else { return };
        match control {
            Control::Cancel => owner.has_cancelled = true,
            Control::Hold | Control::Release => owner.holds = control == Control::Hold,
            _ => owner.holds_barrier = control == Control::HoldBarrier,
        }
        self.change_job(index, |job, _| {
            *job = next;
            actions
        });
    }

    /// Adds, removes or replaces a subjob.
    fn revise(&mut self, index: usize) {
        let old = self.owners[index].mandate.clone();
        let mut new = Mandate { revision: old.revision + 1, ..old.clone() };
        let subjobs = &mut new.description.subjobs;
        match self.dice.usize(..3) {
            place if place >= subjobs.len() => subjobs.push(self.invent_subjob(subjobs.len())),
            place @ 1.. if self.dice.bool() => subjobs.truncate(place),
            place => subjobs[place] = self.invent_subjob(place),
        }
        let mut next = self.owners[index].job.clone().unwrap();
        let Ok(actions) = next.revise(&old, &new, self.clock_of(index)) else { return };
        self.count("revisions");
        self.owners[index].mandate = new;
        self.change_job(index, |job, _| {
            *job = next;
            actions
        });
    }
}
