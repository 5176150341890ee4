//! Dispatch by the planner: tells it of sites and jobs, and turns its steps into events for jobs.

mod answers;
mod layout;
mod memory;
mod patterns;
mod placing;
mod policies;
mod splitting;
mod steps;
mod tracking;
mod transfer;
mod views;
mod windows;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet, VecDeque};

use downbeat_api::ApiError;
use downbeat_coalloc::job::Event;
use downbeat_conductor::{Booking, Case, Dispatcher, Scene, Site};
use downbeat_planner::{BadConfig, Planner, Rejection, Reserved};
use downbeat_schemas::planning::{Explanation, Policies, PolicySwitch};
use downbeat_schemas::{Ending, Forecast, Moment, SiteName, Subject, Ticket};
use downbeat_store::{Change, StoreError};
use memory::Memory;
use tracking::Tracked;
use views::Offer;

use crate::Config;

pub(crate) struct Planned {
    planner: Planner<Ticket>,
    groups: BTreeMap<String, Vec<String>>,
    offers: HashMap<SiteName, Offer>,
    in_reach: HashSet<SiteName>,
    /// Every job that has not ended.
    jobs: HashMap<Ticket, Tracked>,
    /// What is booked for each job, and not yet taken up by its parts.
    windows: HashMap<Ticket, Vec<(SiteName, Reserved)>>,
    /// Jobs that want sites and are not in the planner's line, oldest first.
    due: BTreeSet<(Moment, Ticket)>,
    /// Those that were due when their sites were closed or out of reach.
    stalled: BTreeSet<(Moment, Ticket)>,
    /// Jobs in line whose parts depend on the load. They take turns to be laid out again.
    restless: VecDeque<Ticket>,
    /// Jobs in line that were matched before a site changed, and whether that has happened again.
    outdated: Vec<Ticket>,
    offers_changed: bool,
    /// When the planner's next step is due. News makes that now.
    next_step: Moment,
    memory: Memory,
    caches: transfer::Caches,
    patterns: patterns::Patterns,
}

impl Planned {
    pub fn new(config: &Config) -> Result<Self, BadConfig> {
        let planner = Planner::new(config.planning.clone())?;
        Ok(Self {
            memory: Memory::new(planner.config()),
            planner,
            groups: config.groups.clone(),
            caches: transfer::Caches::default(),
            patterns: patterns::Patterns::default(),
            offers: HashMap::new(),
            in_reach: HashSet::new(),
            jobs: HashMap::new(),
            windows: HashMap::new(),
            due: BTreeSet::new(),
            stalled: BTreeSet::new(),
            restless: VecDeque::new(),
            outdated: Vec::new(),
            offers_changed: false,
            next_step: Moment::EPOCH,
        })
    }

    fn step_soon(&mut self) {
        self.next_step = Moment::EPOCH;
    }
}

impl Dispatcher for Planned {
    fn admit(&mut self, case: Case) -> Result<(), ApiError> {
        let job = self.outline(case);
        self.planner.route(&case.job.ticket, &job).map(drop).map_err(refusal)
    }

    fn observe_site(&mut self, site: &Site) {
        self.show_site(site);
    }

    fn forget_site(&mut self, site: &SiteName) {
        self.offers.remove(site);
        self.offers_changed = true;
        self.patterns.forget();
        self.due.append(&mut self.stalled);
    }

    fn observe(&mut self, case: Case, scene: Scene) {
        self.caches.observe(case);
        self.track(case, scene);
    }

    fn part_ended(&mut self, case: Case, serial: u32, ending: &Ending, now: Moment) {
        self.learn_from(case, serial, ending, now);
    }

    fn decide(&mut self, scene: Scene) -> Vec<(Ticket, Event)> {
        let mut events = self.attend(scene);
        // Those events change what the planner may count on, and it will be asked again.
        if events.is_empty() {
            events = self.step(scene);
        }
        events
    }

    fn wake(&self) -> Option<Moment> {
        let has_chores = !(self.due.is_empty() && self.outdated.is_empty()) || self.offers_changed;
        (!self.jobs.is_empty()).then_some(if has_chores { Moment::EPOCH } else { self.next_step })
    }

    fn notes(&mut self, now: Moment) -> Result<Vec<Change>, StoreError> {
        self.memory.notes(&self.planner, now)
    }

    fn why_waiting(&mut self, case: Case, scene: Scene) -> Option<String> {
        Some(self.reason(case, scene))
    }

    fn forecast(&mut self, case: Case, scene: Scene) -> Option<Forecast> {
        self.expected_start(case, scene)
    }

    fn explain(&mut self, case: Case, scene: Scene, explanation: &mut Explanation) {
        self.explain_known(case, scene, explanation);
    }

    fn rehearse(&mut self, case: Case, scene: Scene, explanation: &mut Explanation) {
        self.explain_new(case, scene, explanation);
    }

    fn schedule(&mut self, scene: Scene) -> (Vec<Booking>, usize) {
        (self.bookings(scene), self.planner.waiting())
    }

    fn policies(&self) -> Policies {
        self.list_policies()
    }

    fn switch_policy(&mut self, caller: &Subject, switch: &PolicySwitch) -> Result<(), ApiError> {
        self.switch(caller, switch)
    }
}

fn refusal(rejection: Rejection) -> ApiError {
    match rejection {
        Rejection::NoAccess { .. } => ApiError::Forbidden(rejection.to_string()),
        Rejection::QueueFull { .. } => ApiError::Conflict(rejection.to_string()),
        _ => ApiError::Invalid(rejection.to_string()),
    }
}
