//! What every policy works with during one step.

use std::collections::BTreeSet;

use downbeat_schemas::Moment;
use smallvec::SmallVec;

use crate::board::{Board, When};
use crate::choices::Choice;
use crate::index::{JobIndex, SiteIndex};
use crate::line::{Class, Entry, Line, Skim};
use crate::record::Slot;
use crate::site::{Openings, SiteSet};
use crate::state::State;

/// How many times one step may try a part at a site. It bounds the time that a step takes.
const EFFORT: usize = 20_000;
/// What one placement costs, in those tries.
const PLACING: usize = 40;
/// How many jobs a policy weighs against each other.
const CONTENDERS: usize = 512;

/// The caller's last word on a placement: false forbids it.
pub type Veto<'a> = &'a mut dyn FnMut(JobIndex) -> bool;

#[derive(Debug)]
pub struct Decision {
    pub job: JobIndex,
    /// Where its parts were queued, if this is a move.
    pub from: Option<Vec<SiteIndex>>,
}

pub struct Pass<'a> {
    pub state: &'a mut State,
    pub now: Moment,
    /// With this step's placements and bookings.
    pub board: Board,
    /// The same by limits, with firm bookings, while there are overdue jobs.
    pub firm: Option<Board>,
    /// Sites that are kept for a job ahead in line.
    pub closed: BTreeSet<SiteIndex>,
    veto: Veto<'a>,
    effort: usize,
    decisions: Vec<Decision>,
    wake: Option<Moment>,
}

impl<'a> Pass<'a> {
    pub fn new(state: &'a mut State, veto: Veto<'a>) -> Self {
        let (board, closed) = (state.base.clone(), BTreeSet::new());
        let (now, decisions) = (board.now, Vec::new());
        Self { state, now, board, firm: None, closed, veto, effort: 0, decisions, wake: None }
    }

    pub fn finish(mut self) -> (Vec<Decision>, Option<Moment>) {
        if self.is_spent() && !self.decisions.is_empty() {
            self.wake_at(self.now);
        }
        (self.decisions, self.wake)
    }

    pub fn wake_at(&mut self, moment: Moment) {
        self.wake = Some(self.wake.map_or(moment, |wake| wake.min(moment)));
    }

    pub fn is_spent(&self) -> bool {
        self.effort >= EFFORT
    }

    pub fn spend(&mut self, effort: usize) {
        self.effort += effort;
    }

    /// Gives the next stage of the step at least a quarter of the effort.
    pub fn rest(&mut self) {
        if self.is_spent() && !self.decisions.is_empty() {
            self.wake_at(self.now);
        }
        self.effort = self.effort.min(EFFORT - EFFORT / 4);
    }

    /// The room at each site at which this step has changed something.
    fn news(&self) -> SmallVec<[(SiteIndex, Option<i64>); 8]> {
        let sites = &self.state.sites;
        let changed = self.board.booked_sites().iter().chain(sites.touched()).chain(&self.closed);
        let room = |&site: &SiteIndex| {
            let room = sites[site].room(&self.board.profile(sites, site), self.now);
            (site, room.filter(|_| !self.closed.contains(&site)))
        };
        let mut news: SmallVec<_> = changed.map(room).collect();
        news.sort();
        news.dedup();
        news
    }

    pub fn open_sites(&self) -> SiteSet {
        self.state.sites.census.open(&self.news())
    }

    pub fn openings(&self) -> Openings {
        self.state.sites.census.openings(&self.news())
    }

    /// Whether limits let such a job by in this round, and one of the `open` sites is its own.
    pub fn is_eligible(&mut self, class: &Class, open: SiteSet) -> bool {
        class.sites.meets(open) && self.state.ledger.lets_by(class.account, class.cores)
    }

    /// The next job that is eligible, and still waits.
    pub fn next_eligible(&mut self, entries: &mut impl Skim, open: SiteSet) -> Option<JobIndex> {
        loop {
            let Entry { job, .. } = entries.next_wanted(|class| self.is_eligible(class, open))?;
            if self.is_waiting(job) {
                return Some(job);
            }
        }
    }

    /// The first eligible jobs in line that want any of the `sites`, but only `quota` of each group,
    /// so that a flood of like jobs hides nobody.
    pub fn contenders(
        &mut self,
        line: &Line,
        sites: SiteSet,
        quota: u8,
        group: impl Fn(&Class) -> usize,
    ) -> Vec<Entry> {
        let (open, mut taken, mut chosen) = (self.open_sites(), [0u8; 2048], Vec::new());
        let (mut walk, group) = (line.walk(), |class: &Class| group(class) % 2048);
        self.state.ledger.next_round();
        while chosen.len() < CONTENDERS
            && let Some(entry) = walk.next_wanted(|class| {
                self.is_eligible(class, open)
                    && class.reach.meets(sites)
                    && taken[group(class)] < quota
            })
        {
            if self.is_waiting(entry.job) {
                taken[group(&entry.class)] += 1;
                chosen.push(entry);
            }
        }
        chosen
    }

    pub fn book(&mut self, slot: &Slot) {
        self.board.book(&self.state.sites, slot);
    }

    pub fn lift(&mut self, slot: &Slot) {
        self.board.lift(&self.state.sites, slot);
    }

    pub fn is_waiting(&self, job: JobIndex) -> bool {
        self.state.jobs[job].is_waiting()
    }

    pub fn seek(&mut self, job: JobIndex, when: When) -> Option<Slot> {
        let record = &self.state.jobs[job];
        self.effort += record.effort();
        self.board.seek_among(&self.state.sites, record, when, |site| !self.closed.contains(&site))
    }

    pub fn try_start(&mut self, job: JobIndex) -> bool {
        self.is_waiting(job) && self.seek(job, When::Now).is_some_and(|it| self.start(job, &it))
    }

    /// Places a job for an immediate start, if no firm booking suffers, and books its cores.
    pub fn start(&mut self, job: JobIndex, slot: &Slot) -> bool {
        let Some(firm) = &mut self.firm else { return self.place(job, slot) };
        let (record, mut worst) = (&self.state.jobs[job], slot.clone());
        for (seat, part) in worst.seats.iter_mut().zip(&record.parts) {
            seat.length = part.choice(seat.site).delay + record.shape.limit;
        }
        if !firm.has_room(&self.state.sites, &worst) {
            return false;
        }
        // Before the job is at its sites, or their worst cases would have it twice.
        firm.book(&self.state.sites, &worst);
        let is_placed = self.place(job, slot);
        if let Some(firm) = self.firm.as_mut().filter(|_| !is_placed) {
            firm.lift(&self.state.sites, &worst);
        }
        is_placed
    }

    /// Sends a job to the slot's sites, if every rule allows it, and books its cores. A job that is
    /// queued elsewhere is moved.
    pub fn place(&mut self, job: JobIndex, slot: &Slot) -> bool {
        if !self.is_allowed(job, slot) || !(self.veto)(job) {
            return false;
        }
        let (state, now) = (&mut *self.state, self.now);
        let record = &state.jobs[job];
        self.effort += PLACING + record.effort();
        let from = record.parts.iter().map(|part| part.phase.site()).collect::<Option<Vec<_>>>();
        for (index, seat) in slot.seats.iter().enumerate() {
            let record = &state.jobs[job];
            let part = &record.parts[index];
            if record.effort() > 1 {
                let tried = self.board.tried(&state.sites, record, part, &|_| true);
                let mut tried = Vec::from_iter(tried.copied());
                if tried.iter().all(|it| it.site != seat.site) {
                    tried.push(part.choice(seat.site));
                }
                let judge =
                    |it: &Choice| (it.site, self.board.verdict(&state.sites, record, part, it));
                state.jobs[job].parts[index].verdicts = tried.iter().map(judge).collect();
            }
        }
        if from.is_some() {
            state.unplace(job, now);
            state.jobs[job].moves += 1;
        }
        let at: Vec<_> = slot.seats.iter().map(|seat| Some((seat.site, now))).collect();
        state.place(job, &at, slot.expected);
        for (part, seat) in slot.seats.iter().enumerate() {
            if state.sites[seat.site].is_pool() {
                state.start(job, part, now);
            }
        }
        self.book(slot);
        self.decisions.push(Decision { job, from });
        true
    }

    fn is_allowed(&self, job: JobIndex, slot: &Slot) -> bool {
        let record = &self.state.jobs[job];
        let seated = || slot.seats.iter().zip(&record.parts);
        let site_allows = |index: SiteIndex| {
            let here = seated().filter(|(seat, _)| seat.site == index);
            let cores = here.map(|(_, part)| u64::from(part.width)).sum();
            let site = &self.state.sites[index];
            site.is_open(self.now)
                && site.could_hold(cores)
                && site.is_under_cap(cores)
                && (record.parts.len() == 1 || site.can_assemble(cores))
        };
        let is_limited = record.is_waiting()
            && self.state.ledger.obstacle(record.account, record.charged).is_some();
        !is_limited && slot.seats.iter().all(|seat| site_allows(seat.site))
    }
}
