//! Records what the processes use, and holds them to their CPU time.

use std::collections::HashSet;

use downbeat_schemas::agent::Entry;
use downbeat_schemas::{Launch, Moment, Outcome, Span};
use nix::unistd::Pid;

use super::Session;
use crate::supervisor::Event;
use crate::system::meter::Meter;
use crate::tasks::Runner;

const SHORTEST_PAUSE: Span = Span::from_millis(200);
const LONGEST_PAUSE: Span = Span::from_secs(5);
const PAUSE_UNDER_LIMIT: Span = Span::from_millis(500);
/// What a node that dies had used is known up to this long before.
const RECORD_EVERY: Span = Span::from_minutes(5);

pub(super) struct Metering {
    pub meter: Meter,
    /// Of the next sample.
    pub due: Moment,
    next_record: Moment,
}

impl Metering {
    pub fn new(now: Moment) -> Self {
        Self { meter: Meter::new(now), due: now + SHORTEST_PAUSE, next_record: now + RECORD_EVERY }
    }
}

impl Session {
    pub(super) fn sample_usage(&mut self) {
        let (begun, suspects) = (self.clock.now(), self.overdrawn());
        if let Some(limit) = self.orders.subjob.cpu_time.filter(|_| !suspects.is_empty()) {
            for leader in self.overdrawn().intersection(&suspects) {
                match &mut self.tasks {
                    Some(tasks) => tasks.condemn(*leader, Outcome::CpuTime { limit }),
                    None => self.events.push_back(Event::Failed(Outcome::CpuTime { limit })),
                }
            }
        }
        let Some(Metering { meter, due, next_record }) = &mut self.metering else { return };
        let now = self.clock.now();
        let used = meter.used(now, false);
        let longest = self.orders.subjob.cpu_time.map_or(LONGEST_PAUSE, |_| PAUSE_UNDER_LIMIT);
        // On a crowded node, sampling backs off to a fiftieth of one core.
        let for_cost = ((now - begun) * 50).min(longest * 10);
        *due = now + (used.wall / 2).clamp(SHORTEST_PAUSE, longest).max(for_cost);
        if *next_record <= now {
            *next_record = now + RECORD_EVERY;
            self.record(&Entry::Used(used));
        }
    }

    /// Takes a sample, and gives the ranks or tasks that are past their limit.
    fn overdrawn(&mut self) -> HashSet<Pid> {
        let tasks = self.tasks.iter().flat_map(Runner::leaders);
        let mut leaders: HashSet<Pid> = self.ranks.keys().chain(tasks).copied().collect();
        let (subjob, spared) = (&self.orders.subjob, self.launchers.groups());
        let sample = self.metering.as_mut().map(|it| it.meter.sample(&leaders, spared));
        let Some((sample, limit)) = sample.zip(subjob.cpu_time) else { return HashSet::new() };
        let (each, node) = match (&self.tasks, subjob.launch) {
            (Some(_), _) => (limit, None),
            (None, Launch::Each) => (limit, Some(limit * self.plan.here.processes)),
            (None, Launch::Once) => (limit * subjob.count, Some(limit * subjob.count)),
        };
        let is_node_overdrawn = node.is_some_and(|limit| sample.total > limit);
        leaders.retain(|it| {
            is_node_overdrawn || sample.leaders.get(it).is_some_and(|used| *used > each)
        });
        leaders
    }

    /// Called once no process is left.
    pub(super) fn record_usage(&mut self) {
        if let Some(Metering { meter, .. }) = self.metering.take() {
            self.record(&Entry::Used(meter.used(self.clock.now(), true)));
        }
    }
}
