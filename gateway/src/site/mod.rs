//! The one task that changes a site's parts. Each round it takes all the inputs that have come,
//! steps the machines, commits once, and only then tells anybody or calls the batch system.

mod admin;
mod backlog;
mod billing;
mod calls;
mod chores;
mod commit;
mod disclosure;
mod doubts;
mod instructions;
mod leases;
mod links;
mod liveness;
mod load;
mod lookout;
mod oversight;
mod placing;
mod polls;
mod record;
mod recount;
mod retention;
mod scratch;
mod switchboard;
mod turns;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

pub(crate) use backlog::Backlog;
use commit::Round;
use downbeat_api::{Guest, LinkSender, ServerUrl};
use downbeat_coalloc::contention::Contention;
use downbeat_coalloc::part::{Event, Rules};
use downbeat_identity::Peer;
use downbeat_schemas::agent::{Contact, Secret, ToAgent};
use downbeat_schemas::batch::{BatchError, BatchState, ListedJob, Tag};
use downbeat_schemas::link::{Cursor, Epoch, Instruction};
use downbeat_schemas::{Capacity, Moment, PlacementId, SiteView, Span, Subject};
use downbeat_store::{Record, Store, StoreError};
use futures_util::TryStreamExt;
use instructions::{Admission, Feed, Follower};
pub(crate) use links::{SiteHandle, is_same_secret};
pub(crate) use liveness::LivePart;
use liveness::Liveness;
use load::Load;
use polls::Poller;
use record::PartRecord;
use serde::Deserialize;
use switchboard::Switchboard;
use tokio::sync::{mpsc, oneshot, watch};
use turns::Turns;

use crate::admission::Gate;
use crate::worker::Workers;
use crate::{Config, StartError};

const INBOX: usize = 256;
/// Bounds any sleep, should the clock be set.
const LONGEST_SLEEP: Span = Span::from_secs(5);

/// What a site's task, and the calls that it starts, work with.
#[derive(Clone)]
pub(crate) struct Surroundings {
    pub oversight: Arc<downbeat_conductor::Oversight>,
    pub config: Arc<Config>,
    pub gate: Arc<Gate>,
    pub store: Store,
    pub porter: Arc<crate::files::Porter>,
    pub workers: Arc<Workers>,
    pub contact: Contact,
    /// Where other gatekeepers reach this one.
    pub url: ServerUrl,
    pub backlog: Arc<Backlog>,
    /// What each user's parts take of the store.
    pub holdings: Arc<downbeat_conductor::Holdings>,
}

/// `link` tells a connection's messages from those of one that it has replaced.
enum Input {
    ConductorHello {
        conductor: Subject,
        link: u64,
        epoch: Epoch,
        cursor: Option<Cursor>,
        reply: oneshot::Sender<Result<watch::Receiver<Feed>, String>>,
    },
    Instruction {
        conductor: Subject,
        link: u64,
        placement: PlacementId,
        instruction: Instruction,
        admission: Admission,
    },
    SecondLook {
        conductor: Subject,
        placement: PlacementId,
    },
    Acknowledged {
        conductor: Subject,
        sequence: u64,
    },
    AgentHello {
        placement: PlacementId,
        node: u32,
        secret: Secret,
        agent: AgentLink,
        guest: Guest,
    },
    View {
        caller: Box<Peer>,
        reply: oneshot::Sender<Option<SiteView>>,
    },
    /// The relay asks for a part. Dropping `reply` says that there is none.
    LivePart {
        placement: PlacementId,
        reply: oneshot::Sender<LivePart>,
    },
    /// `None` when the connection has ended.
    Agent {
        placement: PlacementId,
        node: u32,
        link: u64,
        event: Option<Event>,
    },
    Answered {
        placement: PlacementId,
        events: Vec<Event>,
    },
    /// `Err(None)` if the worker was at fault.
    Polled {
        account: Option<String>,
        states: Result<(Vec<PlacementId>, Vec<BatchState>), Option<BatchError>>,
    },
    Consult(Box<dyn FnOnce(&mut Site) + Send>),
    /// The next is made only once the sender is dropped, since a listing may be very long.
    Measured(Result<(Capacity, Option<Vec<ListedJob>>), BatchError>, oneshot::Sender<()>),
}

struct AgentLink {
    link: u64,
    sender: LinkSender<ToAgent>,
    /// Dropping it ends the connection.
    _held: oneshot::Sender<()>,
}

/// An unsettled part.
#[derive(Deserialize)]
#[serde(from = "PartRecord")]
struct Entry {
    record: PartRecord,
    /// Of the record as last stored. Many steps change nothing, and cost no write.
    stored_hash: u64,
    deadline: Option<Moment>,
    agents: BTreeMap<u32, AgentLink>,
    /// What is being done with its files.
    chore: Option<tokio::task::AbortHandle>,
}

impl From<PartRecord> for Entry {
    fn from(record: PartRecord) -> Self {
        Self { record, stored_hash: 0, deadline: None, agents: BTreeMap::new(), chore: None }
    }
}

impl Entry {
    async fn load_all(store: &Store) -> Result<Vec<Box<Self>>, StoreError> {
        let mut entries = Vec::<Box<Self>>::new();
        let mut stored = std::pin::pin!(store.unsettled_parts::<Box<Self>>());
        while let Some(mut entry) = stored.try_next().await? {
            // At once, since what is freed after all are read leaves holes that nothing fills.
            entries.last().into_iter().for_each(|it| entry.record.share_memory_with(&it.record));
            entry.stored_hash = commit::hash(&Record::of(&entry.record)?);
            entries.push(entry);
        }
        // Reservations first, for the parts that run in them.
        entries.sort_by_key(|it| (it.record.part.window().is_none(), it.record.arrived));
        Ok(entries)
    }
}

pub(crate) struct Site {
    around: Arc<Surroundings>,
    inbox: mpsc::Sender<Input>,
    rules: Rules,
    parts: HashMap<PlacementId, Box<Entry>>,
    last_adopted: Option<PlacementId>,
    deadlines: BTreeSet<(Moment, PlacementId)>,
    followers: HashMap<Subject, Follower>,
    doubts: doubts::Doubts,
    /// Since when each of these users has had no room in the store.
    short_of_room: HashMap<Subject, Moment>,
    pollers: HashMap<Option<String>, Poller>,
    turns: Turns,
    contention: Contention,
    load: Load,
    rulings: HashMap<admin::JobKey, admin::Ruling>,
    liveness: Liveness,
    switchboard: Switchboard,
    round: Round,
}

impl Site {
    /// Loads the unsettled parts. The future is the site at work; it ends only if the store fails
    /// for good.
    pub async fn open(
        around: Surroundings,
    ) -> Result<(Arc<SiteHandle>, impl Future<Output = StoreError>), StartError> {
        let (inbox, inputs) = mpsc::channel(INBOX);
        let around = Arc::new(around);
        let Surroundings { config, store, .. } = &*around;
        let (adapter, fork_queue) = (config.open_batch()?, config.batch.fork_queue());
        let mut site = Self {
            around: around.clone(),
            inbox: inbox.clone(),
            rules: Rules { abilities: adapter.abilities(), record_delay: config.record_delay() },
            parts: HashMap::new(),
            last_adopted: None,
            deadlines: BTreeSet::new(),
            followers: Follower::load_all(store).await?,
            doubts: HashMap::new(),
            short_of_room: HashMap::new(),
            pollers: HashMap::new(),
            load: Load::open(store, fork_queue.as_ref()).await?,
            turns: Turns::new(config, fork_queue),
            contention: Contention::default(),
            rulings: admin::load_rulings(store).await?,
            liveness: Liveness::default(),
            switchboard: Switchboard::default(),
            round: Round::default(),
        };
        if !config.is_local() {
            tokio::spawn(load::keep_measuring(adapter, config.poll_interval(), inbox.clone()));
        }
        site.load.set_drains(admin::load_drains(store).await?);
        let (oversight, files_stay) = (around.oversight.clone(), config.files.longest_keep());
        tokio::spawn(retention::keep_forgetting(
            store.clone(),
            oversight,
            around.holdings.clone(),
            files_stay,
        ));
        Entry::load_all(store).await?.into_iter().for_each(|entry| site.adopt(entry));
        Ok((Arc::new(SiteHandle::new(around, inbox, site.switchboard.clone())), site.run(inputs)))
    }

    async fn run(mut self, mut inbox: mpsc::Receiver<Input>) -> StoreError {
        let (mut inputs, mut last_round) = (Vec::new(), Moment::EPOCH);
        loop {
            self.follow_config();
            for input in inputs.drain(..) {
                self.take(input).await;
            }
            self.start_submissions();
            let now = Moment::now();
            let was_set_back = now < std::mem::replace(&mut last_round, now);
            let due = self.deadlines.iter().take_while(|(at, _)| *at <= now || was_set_back);
            for (_, id) in due.cloned().collect::<Vec<_>>() {
                self.step(&id, Event::Tick);
            }
            self.give_turns(now);
            for id in self.contention.contended() {
                self.step(&id, Event::Contended);
            }
            if let Err(error) = self.commit().await {
                return error;
            }
            let next_poll = self.start_polls();
            let first_deadline = self.deadlines.first().map(|(deadline, _)| *deadline);
            let wake = next_poll.into_iter().chain(first_deadline).chain(self.turns.wake()).min();
            let pause =
                wake.map_or(LONGEST_SLEEP, |wake| (wake - Moment::now()).min(LONGEST_SLEEP));
            let _ =
                tokio::time::timeout(pause.duration(), inbox.recv_many(&mut inputs, INBOX)).await;
        }
    }

    async fn take(&mut self, input: Input) {
        match input {
            Input::ConductorHello { conductor, link, epoch, cursor, reply } => {
                let _ = reply.send(self.welcome(conductor, link, epoch, cursor));
            }
            Input::Instruction { conductor, link, placement, instruction, admission } => {
                if self.followers.get(&conductor).is_some_and(|it| it.link() == link) {
                    self.obey(conductor, placement, instruction, admission).await;
                }
            }
            Input::SecondLook { conductor, placement } => {
                self.look_again(conductor, placement).await
            }
            Input::Acknowledged { conductor, sequence } => {
                self.around.backlog.acknowledge(&conductor, sequence);
                self.followers
                    .get_mut(&conductor)
                    .into_iter()
                    .for_each(|it| it.acknowledge(sequence));
            }
            Input::AgentHello { placement, node, secret, agent, guest } => {
                let knows = |entry: &&mut Box<Entry>| is_same_secret(&entry.record.secret, &secret);
                match self.parts.get_mut(&placement).filter(knows) {
                    Some(entry) => {
                        guest.admit_agent_of(&entry.record.key.owner);
                        if entry.record.is_interactive && node == 0 {
                            let (sender, of) = (agent.sender.clone(), &entry.record.conductor);
                            self.switchboard.add_agent(&placement, agent.link, sender, of);
                        }
                        entry.agents.insert(node, agent);
                        self.step(&placement, Event::Connected(node));
                    }
                    None => agent.sender.send(ToAgent::Dismissed),
                }
            }
            Input::Consult(work) => work(self),
            Input::View { caller, reply } => drop(reply.send(self.view_for(&caller))),
            Input::LivePart { placement, reply } => {
                let record = self.parts.get(&placement).map(|entry| &entry.record);
                if let Some(part) = record.and_then(|record| self.liveness.watch(record)) {
                    let _ = reply.send(part);
                }
            }
            Input::Agent { placement, node, link, event } => {
                let Some(entry) = self.parts.get_mut(&placement) else { return };
                if entry.agents.get(&node).is_some_and(|agent| agent.link == link) {
                    let event = event.unwrap_or_else(|| {
                        entry.agents.remove(&node);
                        Event::Disconnected(node)
                    });
                    self.step(&placement, event);
                }
            }
            Input::Answered { placement, events } => {
                events.into_iter().for_each(|event| self.step(&placement, event));
            }
            Input::Polled { account, states } => self.take_poll(&account, states),
            Input::Measured(measure, _taken) => {
                let conductor_of =
                    |tag: &Tag| Some(self.parts.get(tag.placement())?.record.conductor.clone());
                self.round.changes.extend(self.load.measured(measure, conductor_of));
                // With no job left, there is no poll to say that polls work again.
                if self.parts.values().all(|it| it.record.part.batch_id().is_none()) {
                    self.load.polled(true);
                }
            }
        }
    }

    fn adopt(&mut self, mut entry: Box<Entry>) {
        let id = entry.record.id.clone();
        if let Some(last) = self.last_adopted.replace(id.clone()).and_then(|it| self.parts.get(&it))
        {
            entry.record.share_memory_with(&last.record);
        }
        self.turns.adopt(&entry.record);
        self.parts.insert(id.clone(), entry);
        self.step(&id, Event::Woken);
        let record = self.parts.get(&id).map(|entry| &entry.record);
        match record.filter(|it| it.part.ending().is_none()) {
            Some(record) if record.is_held => self.hold(&id, true),
            Some(it) if it.part.wants_turn() && self.load.drain_of(it).is_some() => {
                self.say_why_it_waits(&id);
            }
            _ => {}
        }
    }

    fn step(&mut self, id: &PlacementId, event: Event) {
        let now = Moment::now();
        let Some(entry) = self.parts.get_mut(id) else { return };
        let record = &mut entry.record;
        let level = self.around.config.disclosure_to(&record.conductor, &record.groups);
        let event = disclosure::screen_event(event, id, level);
        if record.part.is_unmoved_by(&event, now) {
            return;
        }
        let actions = record.part.on(event, now, self.rules);
        let batch_id = record.part.batch_id().or(record.part.reservation_id());
        if let Some(new) = batch_id.filter(|it| Some(&it.0) != record.batch_id.as_ref()) {
            record.batch_id = Some(new.0.clone());
            self.round.audit.push(record.audit("queued", None));
        }
        self.round.changed.insert(id.clone());
        self.round.actions.extend(actions.into_iter().map(|action| (id.clone(), action)));

        if let Some(old) = std::mem::replace(&mut entry.deadline, record.part.deadline(now)) {
            self.deadlines.remove(&(old, id.clone()));
        }
        self.deadlines.extend(entry.deadline.map(|deadline| (deadline, id.clone())));
        self.pollers.entry(record.caller(&self.around.config)).or_default().track(id, &record.part);
        self.liveness.track(record);
        let holds_cores = record.holds_cores();
        self.contention.track(id, &record.share, &record.part, holds_cores);
        let is_barred =
            self.contention.bars(id, &record.share) || self.load.drain_of(record).is_some();
        self.turns.track(record, is_barred, now);
        self.load.track(record, holds_cores);
    }
}
