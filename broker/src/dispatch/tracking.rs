//! Keeps the planner's picture of each job in line with the job itself.

use downbeat_coalloc::job::{Approach, Member, Placed};
use downbeat_conductor::matching::Want;
use downbeat_conductor::{Case, Scene};
use downbeat_planner::{Adopted, Finish, Part};
use downbeat_schemas::{Ending, Moment, Outcome, SiteName, Span};

use super::Planned;

/// A site that fails a part within this time of its start has failed it at once.
const AT_ONCE: Span = Span::from_minutes(1);

pub(super) struct Tracked {
    revision: u32,
    /// The execution queue that took it.
    pub queue: Option<String>,
    pub standing: Standing,
    /// The planner's parts, in order.
    pub seats: Vec<Seat>,
    /// Sites that have failed it.
    pub let_down_by: Vec<SiteName>,
    pub is_restless: bool,
}

/// What the planner takes the job for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Standing {
    Unknown,
    /// It only counts toward its queue's limit of jobs.
    Aside,
    /// `layout` is a digest of its parts.
    InLine {
        layout: u64,
    },
    /// The planner has placed it, and the job has yet to hear.
    Chosen,
    AtSites,
}

/// A subjob, or a piece of one.
#[derive(Clone, Debug)]
pub(super) struct Seat {
    pub subjob: usize,
    pub count: u32,
    pub site: Option<SiteName>,
    serial: Option<u32>,
    has_cores: bool,
    is_over: bool,
}

impl Seat {
    pub fn new(subjob: usize, count: u32) -> Self {
        Self { subjob, count, site: None, serial: None, has_cores: false, is_over: false }
    }

    pub fn move_to(&mut self, site: SiteName) {
        (self.site, self.serial) = (Some(site), None);
    }

    fn is_of(&self, (member, part): (&Member, &Placed)) -> bool {
        (self.subjob, self.count) == (member.subjob, member.count)
            && self.site.as_ref() == Some(&part.site)
            && self.serial.is_none_or(|serial| serial == part.serial)
    }
}

/// The parts that hold cores or queue for them. One that waits for its time does neither, and the
/// cores of one in another job's window are counted with that window.
fn competing<'a>(case: Case<'a>) -> Vec<(&'a Member, &'a Placed)> {
    let live = case.job.members().iter().filter_map(|member| Some((member, member.live_part()?)));
    let competes = |part: &Placed| match part.approach {
        Approach::Queue { .. } => part.is_sent(),
        Approach::Book => part.checked_in.is_some(),
        Approach::Within(_) => false,
    };
    live.filter(|(_, part)| competes(part)).collect()
}

impl Planned {
    pub(super) fn track(&mut self, case: Case, scene: Scene) {
        let (job, ticket) = (case.job, &case.job.ticket);
        self.track_windows(case);
        if job.has_ended() {
            self.planner.remove(ticket, scene.now);
            self.jobs.remove(ticket);
            return self.step_soon();
        }
        if self.jobs.get(ticket).is_none_or(|tracked| tracked.revision != job.revision()) {
            self.enrol(case);
        }
        let (parts, standing) = (competing(case), self.standing(case));
        let is_in_line = matches!(standing, Standing::InLine { .. });
        let is_planned = is_in_line || standing == Standing::Chosen;
        if !parts.is_empty() {
            self.follow_parts(case, &parts, scene);
        } else if !(is_planned && case.wants_sites()) {
            self.set_aside(case, scene.now);
        }
        if case.wants_sites() && !is_in_line {
            self.due.insert((job.submitted, ticket.clone()));
        }
    }

    pub(super) fn standing(&self, case: Case) -> Standing {
        self.jobs.get(&case.job.ticket).map_or(Standing::Unknown, |tracked| tracked.standing)
    }

    /// The queue is settled here, on the whole job, since later the planner may see only some of it.
    fn enrol(&mut self, case: Case) {
        let ticket = &case.job.ticket;
        let old = self.jobs.remove(ticket);
        let has_routes = self.planner.config().queues.iter().any(|it| !it.route.is_empty());
        let asked = has_routes.then(|| self.outline(case));
        let queue = asked.and_then(|job| self.planner.route(ticket, &job).ok().map(Into::into));
        let tracked = Tracked {
            revision: case.job.revision(),
            queue,
            standing: Standing::Unknown,
            seats: vec![],
            let_down_by: old.as_ref().map(|old| old.let_down_by.clone()).unwrap_or_default(),
            is_restless: old.is_some_and(|old| old.is_restless),
        };
        self.jobs.insert(ticket.clone(), tracked);
    }

    pub(super) fn set_aside(&mut self, case: Case, now: Moment) {
        if self.standing(case) != Standing::Aside {
            let parts = self.outline(case).parts;
            self.replace(case, Standing::Aside, vec![], parts, &[], now);
        }
    }

    pub(super) fn replace(
        &mut self,
        case: Case,
        standing: Standing,
        seats: Vec<Seat>,
        parts: Vec<Part>,
        found: &[Adopted],
        now: Moment,
    ) {
        let (ticket, mut job) = (&case.job.ticket, self.draft(case, parts));
        if matches!(standing, Standing::InLine { .. }) {
            job.submitted = self.planner.arrival(&job.user, job.submitted);
        }
        if let Err(error) = self.planner.adopt(ticket.clone(), &job, found, now) {
            tracing::error!(job = %case.job.id, %error, "cannot be planned");
        }
        if let Some(tracked) = self.jobs.get_mut(ticket) {
            (tracked.standing, tracked.seats) = (standing, seats);
        }
        self.step_soon();
    }

    fn follow_parts(&mut self, case: Case, parts: &[(&Member, &Placed)], scene: Scene) {
        let Some(tracked) = self.jobs.get_mut(&case.job.ticket) else { return };
        let seats = || tracked.seats.iter().filter(|seat| !seat.is_over);
        if seats().count() != parts.len() || !seats().zip(parts).all(|(it, part)| it.is_of(*part)) {
            return self.adopt_parts(case, parts, scene);
        }
        tracked.standing = Standing::AtSites;
        let seats = tracked.seats.iter_mut().enumerate().filter(|(_, seat)| !seat.is_over);
        for ((number, seat), (_, part)) in seats.zip(parts) {
            seat.serial = Some(part.serial);
            if part.checked_in.is_some() && !std::mem::replace(&mut seat.has_cores, true) {
                self.planner.started(&case.job.ticket, number, scene.now);
                self.next_step = Moment::EPOCH;
            }
        }
    }

    /// For parts that are not where the planner put them, or that it has not heard of.
    fn adopt_parts(&mut self, case: Case, parts: &[(&Member, &Placed)], scene: Scene) {
        let may_move = parts.len() == case.description().subjobs.len()
            && parts.len() == case.job.members().len()
            && parts.iter().all(|(_, part)| part.checked_in.is_none());
        let (mut seats, mut planned, mut found) = (vec![], vec![], vec![]);
        for (member, part) in parts {
            let (site, has_cores) = (part.site.clone(), part.checked_in.is_some());
            let mut want = may_move.then(|| Want::of(case, member, scene.sites));
            want.iter_mut()
                .for_each(|want| want.fits.retain(|it| !it.is_closed && it.site != site));
            let others = want.iter().flat_map(Want::whole_sites).cloned();
            planned.push(Part::at(member.cores(), [site.clone()].into_iter().chain(others)));
            found.push(match part.checked_in {
                Some(since) => Adopted::Running { site: site.clone(), since: since.min(scene.now) },
                None => Adopted::Queued { site: site.clone(), since: scene.now },
            });
            let (site, serial) = (Some(site), Some(part.serial));
            seats.push(Seat { site, serial, has_cores, ..Seat::new(member.subjob, member.count) });
        }
        self.replace(case, Standing::AtSites, seats, planned, &found, scene.now);
    }

    pub(super) fn learn_from(&mut self, case: Case, serial: u32, ending: &Ending, now: Moment) {
        let mut parts = case.job.members().iter().filter_map(Member::live_part);
        let Some(part) = parts.find(|part| part.serial == serial) else { return };
        let Some(tracked) = self.jobs.get_mut(&case.job.ticket) else { return };
        let is_sites_fault = matches!(
            ending.outcome,
            Outcome::SiteFailure { .. } | Outcome::NodeFailure { .. } | Outcome::Lost { .. }
        );
        let is_step = case.signed.leanings.is_some();
        if is_sites_fault
            || (is_step
                && ending.outcome.exit_code() != Some(0)
                && ending.outcome != Outcome::Stopped)
        {
            tracked.let_down_by.retain(|site| *site != part.site);
            tracked.let_down_by.push(part.site.clone());
        }
        let finish = match part.started {
            started if is_sites_fault && started.is_none_or(|it| now - it < AT_ONCE) => {
                Finish::FailedFast
            }
            _ if ending.ran => Finish::Ran,
            _ => return,
        };
        let Some(number) = tracked.seats.iter().position(|it| it.serial == Some(serial)) else {
            return;
        };
        tracked.seats[number].is_over = true;
        self.planner.ended(&case.job.ticket, number, finish, now);
        self.memory.has_news = true;
        self.step_soon();
    }
}
