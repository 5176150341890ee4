//! The adapter for every batch system that is driven by commands. A [`Dialect`] supplies the words.

mod booking;
mod call;
mod dialect;
mod options;
mod reply;
mod reserving;
mod roster;
mod run;
mod settings;
mod submission;
mod turns;

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use async_trait::async_trait;
use downbeat_schemas::batch::{
    Abilities, BatchAction, BatchError, BatchId, BatchJob, BatchRequest, BatchState, ListedJob,
    NodeAccess, ReservationRequest, Reserving, Tag,
};
use downbeat_schemas::{Capacity, Moment, Span};
use nix::unistd::{Uid, User};

pub use self::booking::{Booking, Grain, Reservations, Standing};
pub use self::call::{Ask, Call, numbers, plain_id, serial};
pub use self::dialect::{Dialect, Listing, Period, Record, Wanted};
use self::options::Options;
pub use self::reply::{Reply, printable};
use self::roster::Roster;
pub use self::run::Programs;
use self::run::Runner;
pub use self::settings::Settings;
pub use self::submission::{
    Memory, PROCESS_CORES, Per, Spread, Submission, mebibytes, refuse, unnamed,
};
use self::turns::{Lane, Shared};
use crate::adapter::no_workload;
use crate::script::JobScript;
use crate::{Adapter, ConfigError};

const INHERITED: &[&str] = &["PATH", "HOME", "USER", "LOGNAME", "SHELL", "KRB5CCNAME"];
/// The most ids on one command line.
const MOST_IDS: usize = 500;
/// How far the batch system's clock may lag ours.
const SKEW: Span = Span::from_hours(1);

pub struct Driver<D: Dialect> {
    settings: Settings<D>,
    user: String,
    script: JobScript,
    options: Options,
    runner: Runner,
    submits: Lane,
    controls: Lane,
    polls: Lane,
    surveys: Lane,
    listing: Shared<Result<Arc<Roster>, BatchError>>,
    capacity: Shared<Result<Capacity, BatchError>>,
    /// Tags whose submitting command may still be alive.
    submitting: Mutex<HashMap<Tag, Weak<()>>>,
}

impl<D: Dialect> Driver<D> {
    pub fn new(settings: &Settings<D>) -> Result<Self, ConfigError> {
        settings.dialect.check()?;
        if settings.timeout <= Span::ZERO {
            return Err(ConfigError::new("timeout", "give a time above zero, such as 1m"));
        }
        let user = User::from_uid(Uid::effective()).ok().flatten().ok_or_else(|| {
            ConfigError::new("adapter", "a batch system needs an account, and this uid has no name")
        })?;
        let inherited = INHERITED.iter().chain(D::INHERITED);
        let inherited = inherited.filter_map(|&name| Some((name.into(), std::env::var_os(name)?)));
        let own = settings.environment.iter().map(|(name, value)| (name.clone(), value.into()));
        let lane = |width| Lane::new(width, settings.timeout);
        Ok(Self {
            user: user.name,
            script: JobScript::new(&settings.shell, settings.prologue.as_deref())?,
            options: Options::new(
                &settings.directives,
                &settings.native,
                &settings.dialect.reserved(),
            )?,
            runner: Runner {
                programs: Programs {
                    directory: settings.bin.clone(),
                    named: settings.commands.clone(),
                },
                environment: inherited.chain(own).collect(),
                timeout: settings.timeout,
            },
            submits: lane(settings.concurrent_submits.get().into()),
            controls: lane(settings.concurrent_submits.get().into()),
            polls: lane(1),
            surveys: lane(1),
            listing: Shared::new(),
            capacity: Shared::new(),
            submitting: Mutex::default(),
            settings: settings.clone(),
        })
    }

    /// For all but submissions, whose variables some systems hand on to the job.
    async fn run(&self, lane: &Lane, call: Call) -> Result<Reply, BatchError> {
        self.runner.run(&call.in_utc(), lane.turn().await?).await
    }

    /// A query changes nothing, so whatever went wrong, it can be made again.
    async fn ask<T>(&self, lane: &Lane, ask: Ask<'_, T>) -> Result<T, BatchError> {
        let program = ask.call.program.clone();
        let reply = self.run(lane, ask.call).await;
        let reply = reply.map_err(|error| BatchError::Retry(error.to_string()))?;
        (ask.read)(&reply).map_err(|error| BatchError::Retry(format!("{program}: {error}")))
    }

    async fn roster(&self, lane: &Lane, ask: Option<Listing<'_>>) -> Result<Roster, BatchError> {
        let Some(ask) = ask else { return Ok(Roster::default()) };
        self.ask(lane, ask).await.map(Roster::new)
    }

    async fn search(&self, tag: &Tag) -> Result<Roster, BatchError> {
        self.roster(&self.controls, Some(self.settings.dialect.search(&self.user, tag))).await
    }

    /// One lookup for all of the jobs, however many they are.
    async fn history(&self, jobs: &[&BatchJob]) -> Result<Roster, BatchError> {
        let ids: Vec<&BatchId> = plain_ids(jobs).collect();
        let wanted = if ids.len() > MOST_IDS { Wanted::All } else { Wanted::These(&ids) };
        let since = jobs.iter().map(|job| job.since).min().filter(|_| !ids.is_empty());
        let ask =
            since.and_then(|it| self.settings.dialect.history(&self.user, wanted, period(it)));
        self.roster(&self.polls, ask).await
    }

    async fn reasons(&self, stuck: &[&BatchJob]) -> Roster {
        let ids: Vec<&BatchId> = plain_ids(stuck).take(MOST_IDS).collect();
        let ask = self.settings.dialect.explain(&ids).filter(|_| !ids.is_empty());
        self.roster(&self.polls, ask).await.unwrap_or_default()
    }

    async fn survey(&self) -> Result<Capacity, BatchError> {
        let mut outputs = Vec::new();
        let Settings { dialect, queues, .. } = &self.settings;
        for call in if queues.is_empty() { dialect.survey() } else { dialect.survey_all() } {
            let ask = call.read_by(|reply| reply.answer(&[]).map(String::from));
            outputs.push(self.ask(&self.surveys, ask).await?);
        }
        let capacity = dialect.capacity(&outputs);
        let spans_nodes = self.node_access().is_some();
        capacity.and_then(|capacity| self.settings.offer(capacity, spans_nodes)).ok_or_else(|| {
            BatchError::Retry("the batch system's reply shows no queue or no node".into())
        })
    }

    /// The tag counts as being submitted for as long as the result is kept.
    fn announce(&self, tag: &Tag) -> Arc<()> {
        let alive = Arc::new(());
        self.submitting().insert(tag.clone(), Arc::downgrade(&alive));
        alive
    }

    fn submitting(&self) -> MutexGuard<'_, HashMap<Tag, Weak<()>>> {
        let mut tags = self.submitting.lock().unwrap_or_else(PoisonError::into_inner);
        tags.retain(|_, command| command.strong_count() > 0);
        tags
    }
}

fn period(since: Moment) -> Period {
    Period { since: since - SKEW, now: Moment::now() }
}

fn plain_ids<'a>(jobs: &[&'a BatchJob]) -> impl Iterator<Item = &'a BatchId> {
    jobs.iter().map(|job| &job.id).filter(|id| plain_id(&id.0).is_some())
}

#[async_trait]
impl<D: Dialect> Adapter for Driver<D> {
    fn abilities(&self) -> Abilities {
        self.settings.dialect.abilities()
    }

    fn node_access(&self) -> Option<NodeAccess> {
        let Settings { node_list, launcher, dialect, .. } = &self.settings;
        Some(NodeAccess {
            list: node_list.clone().or_else(|| dialect.node_list(&self.runner.programs))?,
            launcher: launcher.clone().or_else(|| dialect.launcher(&self.runner.programs))?,
        })
    }

    fn peer_command(&self, request: &BatchRequest) -> Vec<String> {
        self.script.command(request)
    }

    async fn submit(&self, request: &BatchRequest) -> Result<BatchId, BatchError> {
        let options = self.options.with(&request.native)?;
        let job = Submission::new(request, &self.script.shell, options)?;
        let Ask { call, read } = self.settings.dialect.submit(&job)?;
        self.script.write(request)?;
        let turn = self.submits.turn().await?;
        read(&self.runner.run(&call, (turn, self.announce(&request.tag))).await?)
    }

    async fn find(&self, tag: &Tag, since: Moment) -> Result<Option<BatchId>, BatchError> {
        let may_yet_arrive = self.submitting().contains_key(tag);
        if let Some(id) = self.search(tag).await?.any(tag) {
            return Ok(Some(id));
        }
        if may_yet_arrive {
            return Err(BatchError::Retry("the submitting command is still running".into()));
        }
        let ask = self.settings.dialect.history(&self.user, Wanted::Tagged(tag), period(since));
        Ok(self.roster(&self.controls, ask).await?.any(tag))
    }

    async fn status(&self, jobs: &[BatchJob]) -> Result<Vec<BatchState>, BatchError> {
        if jobs.is_empty() {
            return Ok(Vec::new());
        }
        let list = self.settings.dialect.list(&self.user, jobs.len());
        let list = async { self.roster(&self.polls, Some(list)).await.map(Arc::new) };
        let listing = self.listing.get(list).await?;
        let listed: Vec<_> = jobs.iter().map(|job| (job, listing.state(job))).collect();
        let those = |test: fn(&Option<BatchState>) -> bool| -> Vec<&BatchJob> {
            listed.iter().filter(|(_, state)| test(state)).map(|(job, _)| *job).collect()
        };
        let history = self.history(&those(Option::is_none)).await;
        let reasons = self.reasons(&those(|it| matches!(it, Some(BatchState::Stuck(_))))).await;
        let settle = |(job, listed): (&BatchJob, Option<BatchState>)| match (listed, &history) {
            (Some(state), _) => {
                reasons.state(job).filter(|it| matches!(it, BatchState::Stuck(_))).unwrap_or(state)
            }
            (None, Ok(history)) => history.state(job).unwrap_or(BatchState::Absent),
            (None, Err(error)) => BatchState::Unrecognised(format!("not listed, and {error}")),
        };
        Ok(listed.into_iter().map(settle).collect())
    }

    /// Acts on whatever ids carry the job's tag at this moment, so never on a reused one.
    async fn act(&self, job: &BatchJob, action: BatchAction) -> Result<(), BatchError> {
        let command = |id| {
            self.settings.dialect.act(id, action).ok_or_else(|| {
                BatchError::Refused("this batch system does not let a job's owner do that".into())
            })
        };
        let copies = self.search(&job.tag).await?;
        if copies.unfinished(&job.tag).next().is_none() && action != BatchAction::Cancel {
            return refuse("the job has ended");
        }
        // Holding a job that has started does nothing to PBS, but has HTCondor evict it.
        // LSF suspends it, if it started while the hold was on its way.
        let applies = |copy: &&Record| match copy.state {
            BatchState::Running => !matches!(action, BatchAction::Hold | BatchAction::Release),
            BatchState::Suspended => action != BatchAction::Hold,
            _ => true,
        };
        for copy in copies.unfinished(&job.tag).filter(applies) {
            let reply = self.run(&self.controls, command(&copy.id)?).await?;
            if action == BatchAction::Cancel { reply.cancelled() } else { reply.acted() }?;
        }
        Ok(())
    }

    async fn capacity(&self) -> Result<Capacity, BatchError> {
        self.capacity.get(self.survey()).await
    }

    async fn workload(&self) -> Result<Vec<ListedJob>, BatchError> {
        self.ask(&self.surveys, self.settings.dialect.workload().ok_or_else(no_workload)?).await
    }

    fn can_reserve(&self) -> bool {
        self.settings.dialect.reservations().is_some()
    }

    async fn reserve(&self, request: &ReservationRequest) -> Result<Reserving, BatchError> {
        self.book(request).await
    }

    async fn find_reservation(&self, tag: &Tag) -> Result<Option<BatchId>, BatchError> {
        self.find_booked(tag).await
    }

    async fn unreserve(&self, reservation: &BatchJob) -> Result<(), BatchError> {
        self.unbook(reservation).await
    }
}
