//! The one task that changes jobs. Each round it takes all the inputs that have come, steps the
//! machines, commits once, and only then answers and sends.

mod admin;
mod arrays;
mod attested;
mod bulletin;
mod commit;
mod dispatch;
mod family;
mod guests;
mod inquest;
mod letters;
mod questions;
mod quotas;
mod requests;
mod roster;
mod site_news;
mod steps;
mod workflows;

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use bulletin::Bulletin;
use commit::{Continuation, Round};
pub use dispatch::{Booking, Dispatcher, Scene};
use downbeat_api::ApiError;
use downbeat_coalloc::job::{Action, Event, Job};
use downbeat_schemas::link::Cursor;
use downbeat_schemas::{
    Control, Envelope, JobId, JobStatus, Mandate, Moment, SiteName, SiteStatus, Span, Subject,
    Ticket,
};
use downbeat_store::{Store, StoreError};
use family::{Family, Roused};
use guests::Guests;
pub(crate) use site_news::SiteNews;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::timeout;

use crate::record::{JobRecord, Snapshot};
use crate::signed::Commons;
use crate::sites::Known;
use crate::switchboard::Switchboard;
use crate::{Case, Oversight, PostOffice, Settings, Signed, Site, Sites};

const INPUTS_PER_ROUND: usize = 512;
/// Silent sites are looked at this often. It also bounds any sleep, should the clock be set.
const SWEEP_EVERY: Span = Span::from_secs(5);
const SITES_TOPIC: &str = "site";
const CURSORS_TOPIC: &str = "cursor";

type Reply<T> = oneshot::Sender<T>;
type Answer = Result<JobStatus, ApiError>;

/// In replies, `None` means that the job is settled, and only in the store.
pub(crate) enum Input {
    Submit {
        submission: Box<Submission>,
        reply: Reply<Answer>,
    },
    Revise {
        submission: Box<Submission>,
        reply: Reply<Answer>,
    },
    Control {
        ticket: Ticket,
        what: Control,
        reply: Reply<Option<Answer>>,
    },
    Statuses {
        tickets: Vec<Ticket>,
        reply: Reply<Vec<Option<JobStatus>>>,
    },
    Watch {
        ticket: Ticket,
        reply: Reply<Option<watch::Receiver<Snapshot>>>,
    },
    Sites {
        reply: Reply<Vec<SiteStatus>>,
    },
    Cursor {
        site: SiteName,
        reply: Reply<Option<Cursor>>,
    },
    Site {
        site: SiteName,
        news: SiteNews,
    },
    /// A job that a site has from before a restore, with the ticket and age of its part there.
    Orphan {
        site: SiteName,
        part: (Ticket, Moment),
        submission: Box<Submission>,
    },
    Consult(Continuation),
}

/// An envelope whose signature has been checked.
#[derive(Clone)]
pub(crate) struct Submission {
    pub owner: Subject,
    pub groups: Vec<String>,
    pub mandate: Mandate,
    pub envelope: Envelope,
}

/// An unsettled job.
struct Entry {
    record: JobRecord,
    signed: Signed,
    /// What it counts for in its owner's quota of memory.
    weight: u32,
    deadline: Option<Moment>,
    /// The sites that have something of it, and the cores that it holds there.
    claims: Vec<(SiteName, u32)>,
    watchers: Option<watch::Sender<Snapshot>>,
    family: Option<Box<Family>>,
}

impl Entry {
    fn case(&self) -> Case<'_> {
        Case { job: &self.record.job, signed: &self.signed }
    }
}

pub(crate) struct Desk {
    store: Store,
    pub dispatcher: Box<dyn Dispatcher>,
    sites: Sites,
    silence: Span,
    oversight: Arc<Oversight>,
    tallies: admin::Tallies,
    pub switchboard: Switchboard,
    post_office: Option<Arc<PostOffice>>,
    jobs: HashMap<Ticket, Box<Entry>>,
    tickets: HashMap<(Subject, JobId), Ticket>,
    /// The arrays and workflows among `jobs`.
    parents: BTreeSet<Ticket>,
    /// The jobs that have something at each site, configured or not.
    present: HashMap<SiteName, HashSet<Ticket>>,
    commons: Commons,
    last_adopted: Option<Ticket>,
    guests: Guests,
    pub quotas: quotas::Quotas,
    inquest: inquest::Inquest,
    roused: Roused,
    pub bulletin: Bulletin,
    deadlines: BTreeSet<(Moment, Ticket)>,
    next_sweep: Moment,
    last_round: Moment,
    /// No two jobs are submitted at the same moment, so that lists can be paged by it.
    last_submitted: Moment,
    round: Round,
}

impl Desk {
    pub async fn load(
        store: Store,
        settings: &Settings,
        dispatcher: Box<dyn Dispatcher>,
    ) -> Result<Self, StoreError> {
        let now = Moment::now();
        let address = |site: &SiteName| settings.addresses.get(site).cloned();
        let mut desk = Self {
            sites: load_sites(&store, &settings.sites, address, now).await?,
            store: store.clone(),
            dispatcher,
            silence: settings.silence,
            oversight: settings.oversight.clone(),
            tallies: admin::Tallies::default(),
            switchboard: Switchboard::default(),
            post_office: settings.post_office.clone(),
            jobs: HashMap::new(),
            tickets: HashMap::new(),
            parents: BTreeSet::new(),
            present: HashMap::new(),
            commons: Commons::default(),
            last_adopted: None,
            guests: Guests::default(),
            quotas: quotas::Quotas::load(&store, settings).await?,
            inquest: Default::default(),
            roused: Roused::new(),
            bulletin: Bulletin::new(store.epoch()),
            deadlines: BTreeSet::new(),
            // Sites get a moment to answer before an old silence is held against them.
            next_sweep: now + SWEEP_EVERY,
            last_round: now,
            last_submitted: Moment::EPOCH,
            round: Round::default(),
        };
        desk.sites.values().for_each(|site| desk.dispatcher.observe_site(site));
        let is_restored = desk.is_newly_restored().await?;
        let adopt = |mut record: JobRecord, envelope: Envelope| {
            if is_restored {
                record.job.doubt();
            }
            let planned = record.kin.as_ref().and_then(|kin| kin.description.as_deref());
            let signed = desk.commons.recall(&envelope, planned);
            let signed = signed.map_err(|bad| StoreError::Corrupt(bad.to_string()))?;
            desk.adopt(record, signed, &envelope);
            Ok(())
        };
        store.each_unsettled_job(adopt).await?;
        desk.reunite_families().await?;
        desk.open_inquest();
        Ok(desk)
    }

    pub async fn run(mut self, mut inbox: mpsc::Receiver<Input>) -> StoreError {
        let mut inputs = Vec::new();
        loop {
            for input in inputs.drain(..) {
                self.take(input).await;
            }
            self.keep_time();
            self.dispatch();
            if let Err(error) = self.commit().await {
                return error;
            }
            let first_deadline = self.deadlines.first().map(|(deadline, _)| *deadline);
            let wakes = first_deadline.into_iter().chain(self.dispatcher.wake());
            let wake = wakes.fold(self.next_sweep, Moment::min);
            let pause = (wake - Moment::now()).min(SWEEP_EVERY).duration();
            if timeout(pause, inbox.recv_many(&mut inputs, INPUTS_PER_ROUND)).await == Ok(0) {
                // Nobody is left to bring anything.
                return std::future::pending().await;
            }
        }
    }

    async fn take(&mut self, input: Input) {
        match input {
            Input::Submit { submission, reply } => {
                let answer = self.submit(*submission).await;
                self.answer_with_status(answer, |status| drop(reply.send(status)));
            }
            Input::Revise { submission, reply } => {
                let answer = self.revise(*submission).await;
                self.answer_with_status(answer, |status| drop(reply.send(status)));
            }
            Input::Control { ticket, what, reply } => match self.control(&ticket, what) {
                Some(answer) => self.answer_with_status(answer, |it| drop(reply.send(Some(it)))),
                None => drop(reply.send(None)),
            },
            Input::Statuses { tickets, reply } => self.after_commit(move |desk| {
                let _ = reply.send(tickets.iter().map(|ticket| desk.status(ticket)).collect());
            }),
            Input::Watch { ticket, reply } => {
                self.after_commit(move |desk| drop(reply.send(desk.watch(&ticket))));
            }
            Input::Sites { reply } => {
                drop(reply.send(self.sites.values().map(Site::status).collect()))
            }
            Input::Cursor { site, reply } => self.after_commit(move |desk| {
                let _ = reply.send(desk.sites.get(&site).and_then(|it| it.cursor.clone()));
            }),
            Input::Site { site, news } => self.hear(&site, news),
            Input::Orphan { site, part, submission } => {
                if let Err(error) = self.take_orphan(&site, part, *submission).await {
                    tracing::error!(%error, "cannot take a job back");
                }
            }
            Input::Consult(work) => work(self),
        }
    }

    fn keep_time(&mut self) {
        let now = Moment::now();
        let was_set_back = std::mem::replace(&mut self.last_round, now) - now > SWEEP_EVERY;
        let due = self.deadlines.iter().take_while(|(at, _)| *at <= now || was_set_back);
        for (_, ticket) in due.cloned().collect::<Vec<_>>() {
            self.step(&ticket, if was_set_back { Event::ClockSetBack } else { Event::Tick });
        }
        if self.next_sweep <= now || self.next_sweep - now > SWEEP_EVERY {
            self.next_sweep = now + SWEEP_EVERY;
            self.sweep_silent_sites(now);
            self.rouse_arrays(None);
            self.follow_allocations();
        }
    }

    fn dispatch(&mut self) {
        loop {
            self.attend_families();
            let mut decisions = self.lodge_guests();
            decisions.extend(self.dispatcher.decide(Scene::new(&self.sites, &self.jobs)));
            if decisions.is_empty() {
                return;
            }
            for (ticket, event) in decisions {
                let placed = self.jobs.get(&ticket).filter(|_| matches!(event, Event::Placed(_)));
                let banned = placed.and_then(|entry| self.banned_behind(&entry.record.job));
                let barred =
                    banned.map(|it| Event::Unplaceable(format!("{it} is banned at this server")));
                self.step(&ticket, barred.unwrap_or(event));
            }
        }
    }

    fn adopt(&mut self, mut record: JobRecord, signed: Signed, envelope: &Envelope) {
        let last = self.last_adopted.replace(record.job.ticket.clone());
        if let Some(last) = last.and_then(|ticket| self.jobs.get(&ticket)) {
            record.job.share_memory_with(&last.record.job);
        }
        let Job { ticket, owner, id, .. } = &record.job;
        let ticket = ticket.clone();
        if record.kin.is_none() {
            self.tickets.insert((owner.clone(), id.clone()), ticket.clone());
        }
        let family = Family::of(&signed, envelope);
        if family.is_some() {
            self.parents.insert(ticket.clone());
            self.rouse(&ticket);
        }
        let weight = self.quotas.take(&record.job, &signed.description);
        let entry = Entry {
            record,
            signed,
            weight,
            deadline: None,
            claims: vec![],
            watchers: None,
            family,
        };
        self.jobs.insert(ticket.clone(), Box::new(entry));
        self.reindex(&ticket);
    }

    fn step(&mut self, ticket: &Ticket, event: Event) {
        let now = Moment::now();
        let Some(entry) = self.jobs.get_mut(ticket) else { return };
        let before = entry.record.job.state();
        let actions = entry.record.job.on(event, now);
        let (job, state) = (&entry.record.job.id, entry.record.job.state());
        if state != before && state.is_final() {
            let reason = entry.record.job.status().reason;
            let step = entry.record.kin.as_ref().and_then(|kin| Some(kin.step.as_ref()?.as_str()));
            tracing::info!(%job, step, %state, reason, "ended");
        } else if state != before {
            tracing::debug!(%job, %state, "changed");
        }
        self.note_change(ticket, before);
        self.changed(ticket, actions);
    }

    fn changed(&mut self, ticket: &Ticket, actions: Vec<Action>) {
        self.round.changed_jobs.insert(ticket.clone());
        self.round.actions.extend(actions);
        self.reindex(ticket);
    }

    /// Brings the deadlines, the sites' sums and the dispatcher in line with a job.
    fn reindex(&mut self, ticket: &Ticket) {
        let Some(entry) = self.jobs.get_mut(ticket) else { return };
        let job = &entry.record.job;
        if let Some(old) = std::mem::replace(&mut entry.deadline, job.deadline()) {
            self.deadlines.remove(&(old, ticket.clone()));
        }
        self.deadlines.extend(entry.deadline.map(|deadline| (deadline, ticket.clone())));
        for (name, held) in entry.claims.drain(..) {
            self.sites
                .get_mut(&name)
                .into_iter()
                .for_each(|it| it.held = it.held.saturating_sub(held));
            self.present.entry(name).or_default().remove(ticket);
        }
        // What a job in doubt held at the time of the backup must not keep others waiting.
        let holding = job.members().iter().filter(|_| !job.is_in_doubt()).filter_map(|member| {
            let part = member.live_part().filter(|part| part.checked_in.is_some())?;
            Some((&part.site, member.cores()))
        });
        for (name, held) in job.sites().map(|site| (site, 0)).chain(holding) {
            self.sites
                .get_mut(name)
                .into_iter()
                .for_each(|it| it.held = it.held.saturating_add(held));
            self.present.entry(name.clone()).or_default().insert(ticket.clone());
            entry.claims.reserve_exact(1);
            entry.claims.push((name.clone(), held));
        }
        self.tell_parent(ticket);
        let scene = Scene::new(&self.sites, &self.jobs);
        let case = scene.case(ticket).filter(|case| !case.job.is_in_doubt());
        if let Some(case) = case.filter(|case| !case.description().delegates()) {
            self.guests.observe(case);
            self.switchboard.observe(case);
            self.dispatcher.observe(case, scene);
        }
    }

    /// Oldest first.
    fn jobs_at(&self, site: &SiteName) -> Vec<&Job> {
        let entries =
            self.present.get(site).into_iter().flatten().filter_map(|it| self.jobs.get(it));
        let mut there: Vec<&Job> = entries.map(|entry| &entry.record.job).collect();
        there.sort_by_key(|job| job.submitted);
        there
    }
}

async fn load_sites(
    store: &Store,
    listed: &[(SiteName, Option<Subject>)],
    address: impl Fn(&SiteName) -> Option<String>,
    now: Moment,
) -> Result<Sites, StoreError> {
    let stored = store.notes::<Known>(SITES_TOPIC).await?;
    let cursors = store.notes::<(SiteName, Option<Cursor>)>(CURSORS_TOPIC).await?;
    let site = |(name, subject): &(SiteName, Option<Subject>)| {
        let new = Known {
            name: name.clone(),
            subject: None,
            view: None,
            silent_since: None,
            drains: vec![],
        };
        let mut known = stored.iter().find(|known| known.name == *name).cloned().unwrap_or(new);
        known.subject = subject.clone().or(known.subject);
        known.silent_since.get_or_insert(now);
        let cursor = cursors.iter().find(|(site, _)| site == name).and_then(|(_, it)| it.clone());
        (name.clone(), Site { address: address(name), ..Site::new(known, cursor) })
    };
    Ok(listed.iter().map(site).collect())
}
