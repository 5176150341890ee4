//! What the desk asks of whoever chooses sites.

use std::collections::HashMap;

use downbeat_api::ApiError;
use downbeat_coalloc::job::Event;
use downbeat_schemas::planning::{Explanation, Policies, PolicySwitch, Slot};
use downbeat_schemas::{Ending, Forecast, Moment, SiteName, Subject, Ticket};
use downbeat_store::{Change, StoreError};

use super::Entry;
use crate::{Case, Site, Sites};

/// All that a dispatcher may look at.
#[derive(Clone, Copy)]
pub struct Scene<'a> {
    pub sites: &'a Sites,
    pub now: Moment,
    jobs: &'a HashMap<Ticket, Box<Entry>>,
}

impl<'a> Scene<'a> {
    pub(super) fn new(sites: &'a Sites, jobs: &'a HashMap<Ticket, Box<Entry>>) -> Self {
        Self { sites, now: Moment::now(), jobs }
    }

    pub fn case(self, ticket: &Ticket) -> Option<Case<'a>> {
        self.jobs.get(ticket).map(|entry| entry.case())
    }
}

/// A slot of the schedule, before it is known who may see whose it is.
pub struct Booking {
    pub job: Ticket,
    pub site: SiteName,
    pub slot: Slot,
}

/// Decides where and when jobs go. It does no I/O. After a restart it is shown every site, and then
/// every job. The defaults suit one that has nothing to choose.
pub trait Dispatcher: Send + Sync + 'static {
    /// Refuses a new job, or a new description, that some site could run.
    fn admit(&mut self, _: Case) -> Result<(), ApiError> {
        Ok(())
    }

    /// Called after each change to a site's link or view.
    fn observe_site(&mut self, _: &Site) {}

    /// Called for a site that is out of reach, and no longer listed.
    fn forget_site(&mut self, _: &SiteName) {}

    /// Called after each change to a job.
    fn observe(&mut self, case: Case, scene: Scene);

    /// Called before the job hears of it, since the job may forget the part at once.
    fn part_ended(&mut self, _: Case, _serial: u32, _: &Ending, _now: Moment) {}

    /// Called after every batch of changes, and again while it returns any events.
    fn decide(&mut self, scene: Scene) -> Vec<(Ticket, Event)>;

    /// When to call `decide` if nothing happens first.
    fn wake(&self) -> Option<Moment> {
        None
    }

    /// What to store with this round's changes.
    fn notes(&mut self, _now: Moment) -> Result<Vec<Change>, StoreError> {
        Ok(vec![])
    }

    /// Why a job that wants sites has none.
    fn why_waiting(&mut self, case: Case, scene: Scene) -> Option<String>;

    fn forecast(&mut self, _: Case, _: Scene) -> Option<Forecast> {
        None
    }

    /// Adds to what matching alone explains.
    fn explain(&mut self, _: Case, _: Scene, _: &mut Explanation) {}

    /// The same for a job that is admitted, but will not be stored or observed.
    fn rehearse(&mut self, case: Case, scene: Scene, explanation: &mut Explanation);

    /// What it has planned, and how many jobs wait. The desk adds any other parts that sites have.
    fn schedule(&mut self, _: Scene) -> (Vec<Booking>, usize) {
        (vec![], 0)
    }

    fn policies(&self) -> Policies {
        Policies::default()
    }

    fn switch_policy(&mut self, _caller: &Subject, _: &PolicySwitch) -> Result<(), ApiError> {
        Err(ApiError::Invalid(
            "a gatekeeper has no policy: its batch system orders the jobs".into(),
        ))
    }
}
