//! The real co-allocator with its defaults, timed by the real planner's estimates. Nothing fails,
//! and messages take no time.

use std::collections::{BTreeMap, VecDeque};

use downbeat_coalloc::approach::{self, Prospect};
use downbeat_coalloc::contention::Contention;
use downbeat_coalloc::job::{self, Choice, Heard, Job, Order};
use downbeat_coalloc::part::{Action, Answer, Call, Event, Part, Rules};
use downbeat_planner::{self as planner, Adopted, Config, Planner, Verdict, View};
use downbeat_schemas::agent::{Entry, Numbered, ToAgent};
use downbeat_schemas::batch::{BatchId, BatchState};
use downbeat_schemas::link::{Instruction, Node, Purpose, Rendezvous, Report, Share};
use downbeat_schemas::{
    Command, Description, Ending, Mandate, Moment, Outcome, PlacementId, Reserve, SiteName, Span,
    Subjob,
};

use crate::cluster::Key;
use crate::replay::{Coallocator, Grid};
use crate::workload::Workload;

/// What a gatekeeper adds to a part's hold, and then to its limit.
const HOLD: Span = Span::from_secs(60);
const MARGIN: Span = Span::from_secs(30);

/// A job's index, and a placement's serial.
type Id = (usize, u32);

pub struct Downbeat<'a> {
    workload: &'a Workload,
    reserves: [bool; 4],
    names: [SiteName; 4],
    planner: Planner<Id>,
    jobs: BTreeMap<usize, Job>,
    parts: BTreeMap<Id, AtSite>,
    contention: [Contention; 4],
    mail: VecDeque<Letter>,
}

struct AtSite {
    site: usize,
    share: Share,
    part: Part,
    /// When its reservation begins.
    begins: Option<Moment>,
    /// When its agent ends by itself, and how.
    ends: Option<(Moment, Outcome)>,
}

enum Letter {
    ToJob(usize, job::Event),
    ToPart(Id, Event),
}

fn placement((job, serial): Id) -> PlacementId {
    PlacementId { ticket: format!("{job:08}").parse().unwrap(), serial }
}

fn id_of(placement: &PlacementId) -> Id {
    (placement.ticket.as_str().parse().unwrap(), placement.serial)
}

impl Coallocator for Downbeat<'_> {
    fn submit(&mut self, index: usize, grid: &mut Grid) {
        let spread = &self.workload.spread[index];
        let subjob = |&(site, count): &(usize, u32)| Subjob {
            count,
            ..Subjob::new(self.names[site].as_str().parse().unwrap(), Command::Shell("true".into()))
        };
        let mandate = Mandate {
            job: "replayed".parse().unwrap(),
            revision: 1,
            step: None,
            attestation: None,
            server: "/CN=Broker".parse().unwrap(),
            sites: BTreeMap::new(),
            signed: grid.now,
            expires: grid.now + Span::from_hours(24 * 365),
            description: Description {
                walltime: Some(Span::from_secs(spread.job.limit)),
                ..Description::new(spread.parts.iter().map(subjob).collect())
            },
        };
        let job =
            Job::new(placement((index, 0)).ticket, "/CN=User".parse().unwrap(), &mandate, grid.now);
        self.jobs.insert(index, job);
        self.wake(index, grid);
    }

    fn allocated(&mut self, job: usize, serial: u32, grid: &mut Grid) {
        self.check_in((job, serial), grid);
        self.deliver(grid);
    }

    fn wake(&mut self, job: usize, grid: &mut Grid) {
        let ids: Vec<Id> = self.parts.range((job, 0)..(job + 1, 0)).map(|(id, _)| *id).collect();
        for id in ids {
            let at_site = self.parts.get_mut(&id).unwrap();
            if at_site.begins.take_if(|time| *time <= grid.now).is_some() {
                self.check_in(id, grid);
            } else if let Some((_, outcome)) = at_site.ends.take_if(|(time, _)| *time <= grid.now) {
                self.exit(id, outcome, grid);
            }
        }
        self.mail.push_back(Letter::ToJob(job, job::Event::Tick));
        self.deliver(grid);
    }
}

impl<'a> Downbeat<'a> {
    pub fn new(workload: &'a Workload, reserves: [bool; 4]) -> Self {
        Self {
            workload,
            reserves,
            names: std::array::from_fn(|site| format!("site{site}").parse().unwrap()),
            planner: Planner::new(Config::default()).unwrap(),
            jobs: BTreeMap::new(),
            parts: BTreeMap::new(),
            contention: Default::default(),
            mail: VecDeque::new(),
        }
    }

    fn deliver(&mut self, grid: &mut Grid) {
        while let Some(letter) = self.mail.pop_front() {
            match letter {
                Letter::ToJob(job, event) => self.step_job(job, event, grid),
                Letter::ToPart(id, event) => self.step_part(id, event, grid),
            }
            if self.mail.is_empty() {
                let gets_turn = |(id, it): &(&Id, &AtSite)| {
                    it.part.wants_turn()
                        && !self.contention[it.site].bars(&placement(**id), &it.share)
                };
                let turns = self.parts.iter().find(gets_turn).map(|(id, _)| (*id, Event::Turn));
                let contended = self.contention.iter().flat_map(Contention::contended);
                let events =
                    turns.into_iter().chain(contended.map(|it| (id_of(&it), Event::Contended)));
                self.mail.extend(events.map(|(id, event)| Letter::ToPart(id, event)));
            }
        }
    }

    fn step_job(&mut self, index: usize, event: job::Event, grid: &mut Grid) {
        let Some(job) = self.jobs.get_mut(&index) else { return };
        let known = job.deadline();
        let actions = job.on(event, grid.now);
        let (deadline, wants_placing) = (job.deadline(), job.wants_placing());
        if job.is_settled() {
            self.jobs.remove(&index);
        }
        deadline.filter(|_| deadline != known).into_iter().for_each(|time| grid.alarm(time, index));
        actions.into_iter().for_each(|action| self.obey(action, grid.now));
        if wants_placing {
            let plan = self.plan(index, grid);
            self.step_job(index, job::Event::Placed(plan), grid);
        }
    }

    /// A part, as the planner may know it.
    fn as_planned(&self, index: usize, site: usize, width: u32) -> planner::Job {
        let job = self.workload.spread[index].job;
        let parts = vec![planner::Part::at(width, [self.names[site].clone()])];
        planner::Job::new(
            job.user.to_string(),
            Moment::from_secs(job.submit),
            Span::from_secs(job.limit),
            parts,
        )
    }

    fn plan(&mut self, index: usize, grid: &Grid) -> job::Plan {
        let unplaced = self.jobs[&index].members().iter().filter(|member| member.is_unplaced());
        let parts: Vec<_> =
            unplaced.map(|it| self.workload.spread[index].parts[it.subjob]).collect();
        // As at a broker, a part that joins others hurries.
        let reserve =
            if self.jobs[&index].is_with_sites() { Reserve::Never } else { Reserve::Auto };
        let prospect = |(site, width): (usize, u32)| {
            self.planner
                .observe(&self.names[site], View::new(grid.now, grid.clusters[site].summary()));
            let told =
                self.planner.dry_run(&self.as_planned(index, site, width), grid.now).unwrap();
            let Verdict::Possible { wait, .. } = told.parts[0].sites[0].1 else {
                panic!("{told:?}")
            };
            let wait = if reserve == Reserve::Never { Span::ZERO } else { wait };
            let choice = Choice::new(self.names[site].clone(), width, false);
            vec![Prospect { choice, wait, reserves: self.reserves[site] }]
        };
        approach::plan(reserve, parts.into_iter().map(prospect).collect(), grid.now)
    }

    fn obey(&mut self, job::Action { site, placement, order }: job::Action, now: Moment) {
        let (id, site) = (id_of(&placement), self.names.iter().position(|it| *it == site).unwrap());
        let event = match order {
            Order::Place(share) => {
                let part = match share.purpose {
                    Purpose::Reserve(window) => Part::reservation(window, now),
                    _ => Part::new(share.count),
                };
                self.parts.insert(id, AtSite { site, share, part, begins: None, ends: None });
                Event::Woken
            }
            Order::Other(Instruction::Press(presses)) => {
                let Some(at_site) = self.parts.get(&id) else { return };
                self.contention[site].press(&placement, &at_site.share, presses);
                Event::Tick
            }
            Order::Other(Instruction::Commit) => Event::Commit,
            Order::Other(Instruction::Probe(probe)) => {
                let report = Report::Probed { membership: probe.membership, failure: None };
                return self.report(site, id, now, report);
            }
            Order::Other(Instruction::Start(grant)) => Event::Start(grant),
            Order::Other(Instruction::Stop) => Event::Stop(Outcome::Stopped),
            Order::Other(other) => panic!("{other:?}"),
        };
        self.post(id, [event]);
    }

    fn report(&mut self, site: usize, id: Id, at: Moment, report: Report) {
        let (site, round_trip) = (self.names[site].clone(), Some(Span::ZERO));
        let heard = Heard { site, serial: id.1, at, report, round_trip };
        self.mail.push_back(Letter::ToJob(id.0, job::Event::Reported(heard)));
    }

    fn post(&mut self, id: Id, events: impl IntoIterator<Item = Event>) {
        self.mail.extend(events.into_iter().map(|event| Letter::ToPart(id, event)));
    }

    fn step_part(&mut self, id: Id, event: Event, grid: &mut Grid) {
        let Some(AtSite { site, share, part, .. }) = self.parts.get_mut(&id) else { return };
        let rules = Rules { abilities: Default::default(), record_delay: Span::ZERO };
        let (site, actions) = (*site, part.on(event, grid.now, rules));
        self.contention[site].track(&placement(id), share, part, part.is_allocated());
        if part.is_settled() {
            self.parts.remove(&id);
        }
        for action in actions {
            match action {
                Action::Report { at, report } => self.report(site, id, at, report),
                Action::Tell { message: ToAgent::Start(_), .. } => {
                    let end =
                        grid.start(id.0) + Span::from_secs(self.workload.spread[id.0].job.run);
                    self.parts.get_mut(&id).unwrap().ends = Some((end, Outcome::Succeeded));
                    grid.alarm(end, id.0);
                }
                Action::Tell { message: ToAgent::Stop, .. } => {
                    self.exit(id, Outcome::Stopped, grid)
                }
                Action::Tell { .. }
                | Action::PollSoon
                | Action::Chore(_)
                | Action::Attempted(_)
                | Action::Unused { .. } => {}
                Action::Call(call) => self.call(id, call, grid),
            }
        }
    }

    fn call(&mut self, id: Id, call: Call, grid: &mut Grid) {
        let answer = match call {
            Call::Submit => self.enqueue(id, grid),
            Call::Act(_, action) => {
                self.release(id, grid);
                Answer::Acted(action, Ok(()))
            }
            Call::Collect => Answer::Collected { more: false, log: String::new() },
            Call::Find | Call::Clean => Answer::Cleaned,
        };
        self.post(id, [Event::Answered(answer)]);
    }

    fn enqueue(&mut self, id: Id, grid: &mut Grid) -> Answer {
        let AtSite { site, share, .. } = &self.parts[&id];
        let (cluster, key) = (&mut grid.clusters[*site], Key::Part(id.0, id.1));
        match &share.purpose {
            Purpose::Reserve(window) => {
                if let Err(earliest) = cluster.reserve(key, share.count, *window) {
                    return Answer::Busy(Some(earliest));
                }
            }
            Purpose::RunWithin(reservation) => {
                let begins = self.parts[&id_of(reservation)].part.window().unwrap().start;
                self.parts.get_mut(&id).unwrap().begins = Some(begins);
                grid.alarm(begins, id.0);
            }
            Purpose::Run => {
                let job = self.as_planned(id.0, *site, share.count);
                cluster.submit(key, share.count, job.limit + share.hold + HOLD + MARGIN, grid.now);
                let queued = Adopted::Queued { site: self.names[*site].clone(), since: grid.now };
                self.planner.adopt(id, &job, &[queued], grid.now).unwrap();
            }
        }
        Answer::Submitted(Ok(BatchId(String::new())))
    }

    fn check_in(&mut self, id: Id, grid: &mut Grid) {
        let Some(at_site) = self.parts.get_mut(&id) else { return };
        let lapses = grid.now + at_site.share.hold + HOLD;
        at_site.ends = Some((lapses, Outcome::HoldLapsed));
        grid.alarm(lapses, id.0);
        self.planner.started(&id, 0, grid.now);
        let rendezvous = Rendezvous { address: "node".into(), port: 7000 };
        let node = Node { host: "node".into(), processes: at_site.share.count, rendezvous };
        let entry = Entry::CheckedIn { node, of: 1 };
        self.post(id, [Event::Connected(0), Event::Journal(0, Numbered { end: 1, entry })]);
    }

    fn exit(&mut self, id: Id, outcome: Outcome, grid: &mut Grid) {
        let ran = outcome == Outcome::Succeeded;
        if ran {
            self.planner.ended(&id, 0, planner::Finish::Ran, grid.now);
        }
        let entry = Entry::Ended { ending: Ending { outcome, ran }, interrupted: false };
        self.post(id, [Event::Journal(0, Numbered { end: 2, entry }), Event::Disconnected(0)]);
        self.release(id, grid);
    }

    fn release(&mut self, id: Id, grid: &mut Grid) {
        let at_site = self.parts.get_mut(&id).unwrap();
        (at_site.begins, at_site.ends) = (None, None);
        grid.clusters[at_site.site].release(Key::Part(id.0, id.1), grid.now);
        self.planner.remove(&id, grid.now);
        self.post(id, [Event::Polled(BatchState::Finished(None))]);
    }
}
