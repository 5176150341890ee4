//! What a dialect supplies: commands, and readers for their replies. It does no I/O.

use downbeat_schemas::batch::{
    Abilities, BatchAction, BatchError, BatchId, BatchState, Launcher, ListedJob, Tag,
};
use downbeat_schemas::{Capacity, Moment};

use super::{Ask, Call, Programs, Reservations, Submission, plain_id};
use crate::ConfigError;

/// One batch system's way of speaking. Its fields are the site's `[batch.dialect]` table.
pub trait Dialect: Clone + Default + Send + Sync + 'static {
    /// The variables that its commands inherit from this process.
    const INHERITED: &[&str] = &[];
    /// The options and resources that `submit` decides, which nobody may override.
    const RESERVED: &[&str];

    /// [`RESERVED`](Self::RESERVED), unless that depends on the site.
    fn reserved(&self) -> Vec<&str> {
        Self::RESERVED.into()
    }

    fn check(&self) -> Result<(), ConfigError> {
        Ok(())
    }

    fn abilities(&self) -> Abilities;

    /// A script that prints a running job's hosts, with their cores.
    fn node_list(&self, programs: &Programs) -> Option<String>;

    fn launcher(&self, programs: &Programs) -> Option<Launcher>;

    /// Refuses what it cannot express.
    fn submit(&self, job: &Submission) -> Result<Ask<'_, BatchId>, BatchError>;

    /// Lists at least the user's unfinished jobs, of which there may be about `expected`.
    fn list(&self, user: &str, expected: usize) -> Listing<'_>;

    /// Lists at least the user's unfinished jobs with this tag.
    fn search(&self, user: &str, tag: &Tag) -> Listing<'_>;

    /// Lists at least the wanted jobs, among those that `list` no longer shows.
    fn history(&self, user: &str, wanted: Wanted, period: Period) -> Option<Listing<'_>>;

    /// Lists stuck jobs again with their reasons, where `list` gives none.
    fn explain(&self, _stuck: &[&BatchId]) -> Option<Listing<'_>> {
        None
    }

    /// `None` for what an ordinary user cannot do. The id is that of a [`Record`].
    fn act(&self, id: &BatchId, action: BatchAction) -> Option<Call>;

    /// The commands whose output `capacity` reads.
    fn survey(&self) -> Vec<Call>;

    /// The same, with the queues that are hidden from the account that asks.
    fn survey_all(&self) -> Vec<Call> {
        self.survey()
    }

    /// `None` if the output is not what was asked for.
    fn capacity(&self, outputs: &[String]) -> Option<Capacity>;

    /// Lists all users' jobs that hold cores or wait for them.
    fn workload(&self) -> Option<Ask<'_, Vec<ListedJob>>>;

    fn reservations(&self) -> Option<&dyn Reservations> {
        None
    }
}

#[derive(Clone, Copy)]
pub enum Wanted<'a> {
    Tagged(&'a Tag),
    /// Few enough for one command line.
    These(&'a [&'a BatchId]),
    All,
}

/// When the wanted jobs were in the system.
#[derive(Clone, Copy, Default)]
pub struct Period {
    pub since: Moment,
    pub now: Moment,
}

pub type Listing<'a> = Ask<'a, Vec<Record>>;

/// One job in a listing.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    pub id: BatchId,
    pub name: String,
    pub state: BatchState,
}

impl Record {
    /// `None` unless the id is safe to hand to a command.
    pub fn new(id: &str, name: &str, state: BatchState) -> Option<Self> {
        Some(Self { id: plain_id(id.trim())?, name: name.trim().into(), state })
    }

    /// From a listing that gives no states.
    pub fn stateless(id: &str, name: &str) -> Option<Self> {
        Self::new(id, name, BatchState::Unrecognised("listed without a state".into()))
    }

    pub fn is_finished(&self) -> bool {
        matches!(self.state, BatchState::Finished(_))
    }
}
