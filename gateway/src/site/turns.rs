//! When a part goes to the batch system: once it is within its broker's cap and, with `fork`, whose
//! queue spans all accounts and so lives here, once it has cores.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use downbeat_coalloc::part::{Answer, Call, Event};
use downbeat_schemas::batch::{BatchId, Slots};
use downbeat_schemas::link::Purpose;
use downbeat_schemas::{Moment, PlacementId};
use downbeat_site_adapters::{ForkJob, ForkQueue};

use super::placing::over_cap;
use super::{PartRecord, Site};
use crate::Config;

pub(super) struct Turns {
    config: Arc<Config>,
    /// By the index of their rule.
    caps: HashMap<usize, Cap>,
    fork: Option<ForkQueue>,
    /// Parts that the fork queue knows.
    forked: HashSet<PlacementId>,
    /// Parts that nothing holds back.
    ready: Vec<PlacementId>,
    /// Waiting parts that are larger than a cap which has been lowered. They would block its line.
    outgrown: Vec<(PlacementId, u32)>,
}

#[derive(Default)]
struct Cap {
    room: i64,
    /// The cores of parts that are within it, and of those that wait, oldest first.
    within: HashMap<PlacementId, u32>,
    waiting: BTreeMap<(Moment, PlacementId), u32>,
}

impl Turns {
    pub fn new(config: &Arc<Config>, fork: Option<ForkQueue>) -> Self {
        let caps = config.disclose.iter().enumerate().filter_map(|(index, rule)| {
            Some((index, Cap { room: rule.cap?.into(), ..Cap::default() }))
        });
        Self {
            config: config.clone(),
            caps: caps.collect(),
            fork,
            forked: HashSet::new(),
            ready: vec![],
            outgrown: vec![],
        }
    }

    /// A broker that is no longer listed stays known, since its parts still count against its cap.
    pub fn learn_brokers(&mut self, config: &Config) {
        let new = config.brokers.iter().filter(|it| !self.config.lists_broker(it));
        let new: Vec<_> = new.cloned().collect();
        Arc::make_mut(&mut self.config).brokers.extend(new);
    }

    /// Accounts for what a part had before a restart.
    pub fn adopt(&mut self, record: &PartRecord) {
        let cap =
            self.config.rule_for(&record.conductor, &record.groups).and_then(|(_, rule)| rule.cap);
        if let Some(cap) = cap.filter(|cap| *cap < record.needs.total_cores())
            && record.share.purpose == Purpose::Run
            && !record.part.holds_turn()
        {
            self.outgrown.push((record.id.clone(), cap));
        }
        let Some(fork) = self.fork.as_mut().filter(|_| record.part.holds_turn()) else { return };
        match (record.slots.as_deref(), record.part.window()) {
            (Some((since, slots)), _) => fork.adopt(record.fork_job(), slots, *since),
            (_, Some(window)) if record.part.reservation_id().is_some() => {
                fork.adopt_reservation(record.id.clone(), &record.needs, window);
            }
            _ => return,
        }
        self.forked.insert(record.id.clone());
    }

    pub fn track(&mut self, record: &PartRecord, is_barred: bool, now: Moment) {
        let (id, part) = (&record.id, &record.part);
        let is_active = (part.wants_turn() && !is_barred) || part.holds_turn();
        let is_within_cap = self.is_within_cap(record, is_active);
        match &mut self.fork {
            Some(fork) if !is_active => {
                self.forked.take(id).iter().for_each(|id| fork.remove(id, now))
            }
            _ if !(is_active && part.wants_turn() && is_within_cap) => {}
            Some(fork) if part.window().is_none() => {
                if self.forked.insert(id.clone()) {
                    fork.enqueue(record.fork_job());
                }
            }
            _ => self.ready.push(id.clone()),
        }
    }

    /// Reserved cores were set aside under the site's rules for reservations.
    fn is_within_cap(&mut self, record: &PartRecord, is_active: bool) -> bool {
        let rule = self
            .config
            .rule_for(&record.conductor, &record.groups)
            .filter(|_| record.share.purpose == Purpose::Run);
        let Some(cap) = rule.and_then(|(index, _)| self.caps.get_mut(&index)) else { return true };
        let (id, cores) = (&record.id, record.needs.total_cores());
        if !is_active {
            cap.waiting.remove(&(record.share.age, id.clone()));
            cap.room += cap.within.remove(id).map_or(0, i64::from);
        } else if record.part.holds_turn() && cap.within.insert(id.clone(), cores).is_none() {
            cap.room -= i64::from(cores);
        } else if !cap.within.contains_key(id) {
            cap.waiting.insert((record.share.age, id.clone()), cores);
        }
        cap.within.contains_key(id)
    }

    fn newly_within_caps(&mut self) -> Vec<PlacementId> {
        let mut admitted = vec![];
        for cap in self.caps.values_mut() {
            while let Some(first) =
                cap.waiting.first_entry().filter(|it| i64::from(*it.get()) <= cap.room)
            {
                let ((_, id), cores) = first.remove_entry();
                cap.room -= i64::from(cores);
                cap.within.insert(id.clone(), cores);
                admitted.push(id);
            }
        }
        admitted
    }

    fn due(&mut self, now: Moment) -> Vec<(PlacementId, Option<Slots>)> {
        let forked = self.fork.as_mut().map(|fork| fork.start_due(now)).unwrap_or_default();
        let forked = forked.into_iter().map(|(id, slots)| (id, Some(slots)));
        self.ready.drain(..).map(|id| (id, None)).chain(forked).collect()
    }

    pub fn wake(&self) -> Option<Moment> {
        self.fork.as_ref()?.wake()
    }

    /// `fork`'s reservations exist only in its queue, so no worker is called about them.
    pub fn answer_for_fork(&mut self, record: &PartRecord, call: &Call) -> Option<Answer> {
        let (fork, window) = self.fork.as_mut().zip(record.part.window())?;
        Some(match call {
            Call::Submit => {
                match fork.reserve(record.id.clone(), &record.needs, window, Moment::now()) {
                    Ok(()) => {
                        self.forked.insert(record.id.clone());
                        Answer::Submitted(Ok(BatchId(record.id.to_string())))
                    }
                    Err(earliest) => Answer::Busy(earliest),
                }
            }
            Call::Find => Answer::Found(Ok(None)),
            Call::Act(_, action) => Answer::Acted(*action, Ok(())),
            Call::Collect | Call::Clean => Answer::Cleaned,
        })
    }
}

impl Site {
    pub(super) fn give_turns(&mut self, now: Moment) {
        for (id, cap) in std::mem::take(&mut self.turns.outgrown) {
            self.step(&id, Event::Stop(over_cap(cap)));
        }
        loop {
            let unblocked = [self.contention.reordered(), self.turns.newly_within_caps()].concat();
            unblocked.iter().for_each(|id| self.step(id, Event::Tick));
            let due = self.turns.due(now);
            if unblocked.is_empty() && due.is_empty() {
                return;
            }
            for (id, slots) in due {
                if let Some((entry, slots)) = self.parts.get_mut(&id).zip(slots) {
                    entry.record.slots = Some(Box::new((now, slots)));
                }
                self.step(&id, Event::Turn);
            }
        }
    }
}

impl PartRecord {
    fn fork_job(&self) -> ForkJob {
        ForkJob {
            id: self.id.clone(),
            owner: self.key.owner.clone(),
            needs: (*self.needs).clone(),
            limit: self.booking.limit,
            arrived: self.arrived,
            reservation: match &self.share.purpose {
                Purpose::RunWithin(reservation) => Some(reservation.clone()),
                _ => None,
            },
        }
    }
}
