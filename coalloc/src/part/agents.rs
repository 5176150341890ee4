//! What a part hears from its agents, and tells them. An agent runs as the user, so nothing that it
//! says is trusted beyond the user's own job.

use downbeat_schemas::agent::{Entry, Numbered, ToAgent};
use downbeat_schemas::link::{Fence, Grant, Node, Report};
use downbeat_schemas::usage::Consumption;
use downbeat_schemas::{Ending, Outcome, Signal, Span, limits};
use serde::{Deserialize, Serialize};

use super::{Action, Part, Step};
use crate::array::Holding;

/// Time for a grant with no instant of its own to reach all of a part's nodes.
const NODES_LEAD: Span = Span::from_millis(25);
const LEAD_PER_NODE: Span = Span::from_micros(100);
const MOST_UNDELIVERED_SIGNALS: usize = 8;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct NodeState {
    /// Bytes of its journal that have been taken in.
    stored: u64,
    ready: Option<Node>,
    started: bool,
    /// The fence at which its ranks wait for the other nodes'.
    pub fence: Option<Fence>,
    pub ended: Option<Ending>,
    /// In an array's allocation, from its first tally.
    pub holding: Option<Box<Holding>>,
    used: Option<Consumption>,
    #[serde(skip)]
    pub has_probed: bool,
    #[serde(skip)]
    pub connected: bool,
    #[serde(skip)]
    undelivered: Vec<Signal>,
}

impl Part {
    /// How far each known journal has been read. The first node's may exist without being known.
    pub fn journal_positions(&self) -> Vec<(u32, u64)> {
        let stored = |index| self.nodes.get(&index).map_or(0, |node| node.stored);
        (0..self.node_count.unwrap_or(1)).map(|index| (index, stored(index))).collect()
    }

    /// What it used, once it has ended, if it ran. Where a node left no record of its end, the wall
    /// time runs until the site noticed.
    pub fn consumption(&self) -> Option<Consumption> {
        let (ended, _) = self.ended.as_deref().filter(|(_, ending)| ending.ran)?;
        let unrecorded = self.started.map_or(Span::ZERO, |started| *ended - started);
        let add = |sum: Consumption, node: &NodeState| {
            let used = node.used.unwrap_or_default();
            let wall = node.ended.as_ref().and(node.used).map_or(unrecorded, |used| used.wall);
            Consumption {
                wall: sum.wall.max(wall),
                cpu: sum.cpu + used.cpu,
                peak_memory: sum.peak_memory + used.peak_memory,
            }
        };
        Some(self.nodes.values().fold(Consumption::default(), add))
    }

    pub(super) fn lead_is_connected(&self) -> bool {
        self.nodes.get(&0).is_some_and(|lead| lead.connected)
    }

    /// The nodes that take part, once all of them are known.
    pub(super) fn all_nodes(&self) -> Option<impl Iterator<Item = &NodeState> + Clone> {
        let count = self.node_count?;
        let is_complete = self.nodes.len() as u64 == u64::from(count)
            && self.nodes.last_key_value().is_some_and(|(last, _)| *last < count);
        is_complete.then(|| self.nodes.values())
    }

    pub(super) fn broadcast(&self, message: &ToAgent, step: &mut Step) {
        for (index, _) in self.nodes.iter().filter(|(_, node)| node.connected) {
            step.tell(*index, message.clone());
        }
    }

    fn can_have_node(&self, index: u32) -> bool {
        index < self.node_count.unwrap_or(self.ranks.min(limits::NODES))
    }

    pub(super) fn connect(&mut self, index: u32, step: &mut Step) {
        if self.ended.is_some() || !self.can_have_node(index) {
            return step.tell(index, ToAgent::Dismissed);
        }
        // A probe may have been lost with the connection that this one replaces.
        if let Some(node) = self.nodes.get_mut(&index).filter(|node| node.connected) {
            node.connected = false;
            self.update_check_in(step);
        }
        let node = self.nodes.entry(index).or_default();
        node.connected = true;
        step.tell(index, ToAgent::Stored { end: node.stored });
        if self.cause.is_some() {
            return step.tell(index, ToAgent::Stop);
        }
        let lease = node.holding.as_ref().and_then(|holding| holding.on_its_way.clone());
        let (started, signals) = (node.started, std::mem::take(&mut node.undelivered));
        if let Some((_, grant)) = self.node_grants().find(|(it, _)| *it == index) {
            let start = (!started).then_some(ToAgent::Start(grant));
            let pause = (started || self.paused).then_some(ToAgent::Pause(self.paused));
            let news = start
                .into_iter()
                .chain(pause)
                .chain(self.fence.as_deref().cloned().map(ToAgent::Fence))
                .chain(lease.map(ToAgent::Lease))
                .chain(signals.into_iter().map(ToAgent::Signal));
            news.for_each(|message| step.tell(index, message));
        }
    }

    pub(super) fn disconnect(&mut self, index: u32, step: &mut Step) {
        let Some(node) = self.nodes.get_mut(&index) else { return };
        node.connected = false;
        if self.ended.is_none() {
            self.batch.await_record(step.now);
            self.batch.watch_closely(step);
        }
    }

    pub(super) fn update_check_in(&mut self, step: &mut Step) {
        if self.grant.is_some() || self.cause.is_some() || self.ended.is_some() {
            return;
        }
        let is_ready = |node: &NodeState| node.connected && node.ready.is_some();
        let ready = self.all_nodes().is_some_and(|mut nodes| nodes.all(is_ready));
        if ready != std::mem::replace(&mut self.checked_in, ready) {
            self.contended = false;
            let nodes = self.nodes.values().filter_map(|node| node.ready.clone()).collect();
            step.report(if ready {
                Report::CheckedIn { nodes, relay: None }
            } else {
                Report::CheckedOut
            });
        }
    }

    pub(super) fn start(&mut self, mut grant: Grant, step: &mut Step) {
        if self.grant.is_some() || self.cause.is_some() || self.ended.is_some() {
            return;
        }
        let ready = self.all_nodes().is_some_and(|mut nodes| nodes.all(|it| it.ready.is_some()));
        let fits = grant.first_rank.checked_add(self.ranks).is_some_and(|end| end <= grant.size);
        let is_plain = grant.world.iter().all(|host| is_host_name(&host.address));
        if !(ready && fits && is_plain && is_host_name(&grant.rendezvous.address)) {
            let detail = "the grant does not fit the part".into();
            return self.stop(Outcome::Refused { detail }, false, step);
        }
        if let Some(nodes @ 2..) = self.node_count {
            grant.at.get_or_insert(step.now + NODES_LEAD + LEAD_PER_NODE * nodes);
        }
        (self.grant, self.paused) = (Some(grant.into()), false);
        for (index, grant) in self.node_grants() {
            step.tell(index, ToAgent::Start(grant));
        }
    }

    fn node_grants(&self) -> impl Iterator<Item = (u32, Grant)> {
        self.nodes.iter().scan(0u32, |before, (index, node)| {
            let grant = self.grant.as_deref()?;
            let first_rank = grant.first_rank.saturating_add(*before);
            *before = before.saturating_add(node.ready.as_ref()?.processes);
            let first_node = grant.first_node.map(|first| first.saturating_add(*index));
            Some((*index, Grant { first_rank, first_node, ..grant.clone() }))
        })
    }

    pub(super) fn pause(&mut self, paused: bool, step: &mut Step) {
        if self.paused != paused && self.cause.is_none() {
            self.paused = paused;
            if self.grant.is_some() {
                self.broadcast(&ToAgent::Pause(paused), step);
            }
        }
    }

    pub(super) fn signal(&mut self, signal: Signal, step: &mut Step) {
        if self.grant.is_none() {
            return;
        }
        // An agent passes on only these two, when they come from its batch system.
        let passed_on = matches!(signal.to_string().as_str(), "USR1" | "USR2");
        if !self.lead_is_connected()
            && self.node_count == Some(1)
            && passed_on
            && step.rules.abilities.signal
        {
            return self.batch.send_signal(signal);
        }
        self.broadcast(&ToAgent::Signal(signal), step);
        for node in self.nodes.values_mut().filter(|node| !node.connected) {
            node.undelivered.truncate(MOST_UNDELIVERED_SIGNALS - 1);
            node.undelivered.push(signal);
        }
    }

    pub(super) fn read_journal(&mut self, index: u32, line: Numbered, step: &mut Step) {
        if !self.can_have_node(index) {
            return;
        }
        let node = self.nodes.entry(index).or_default();
        if line.end <= node.stored {
            return;
        }
        node.stored = line.end;
        step.tell(index, ToAgent::Stored { end: line.end });
        let granted = self.grant.is_some();
        match line.entry {
            _ if self.ended.is_some() => {}
            Entry::LauncherFailed { detail } if granted => {
                self.stop(Outcome::NodeFailure { detail }, true, step);
            }
            Entry::LauncherFailed { detail } => {
                self.stop(Outcome::SiteFailure { detail }, true, step)
            }
            _ if node.ended.is_some() => {}
            Entry::CheckedIn { node: ready, of } if !granted => {
                let is_sound = is_host_name(&ready.host)
                    && is_host_name(&ready.rendezvous.address)
                    && (index + 1..=self.ranks.min(limits::NODES)).contains(&of)
                    && *self.node_count.get_or_insert(of) == of;
                match is_sound {
                    true => node.ready = Some(ready),
                    false => self.misbehaved(step),
                }
            }
            Entry::Probed { membership, failure } => {
                self.take_probed(index, membership, failure, step)
            }
            Entry::Fence(fence) if granted => self.reach_fence(index, fence, step),
            Entry::Tally(tally) if granted && tally.is_within_limits() => {
                self.take_tally(index, *tally, step)
            }
            Entry::Started { at } if granted => {
                node.started = true;
                if self.started.is_none() {
                    self.started = Some(at.min(step.now));
                    step.actions.push(Action::Report { at, report: Report::Started });
                }
            }
            Entry::Output(output) if granted => {
                let size = output.data.0.len() as u64;
                self.printed = self.printed.saturating_add(size);
                if size > limits::OUTPUT_CHUNK.bytes() || size == 0 {
                    self.misbehaved(step);
                } else if self.printed > limits::OUTPUT.bytes() {
                    self.stop(Outcome::TooMuchOutput, false, step);
                } else {
                    step.report(Report::Output(output));
                }
            }
            Entry::Used(used) => node.used = Some(used),
            Entry::Ended { ending, interrupted } => {
                let outcome = super::bounded(ending.outcome);
                node.ended = Some(Ending { outcome: outcome.clone(), ran: ending.ran });
                if outcome != Outcome::Succeeded || !granted {
                    self.stop(outcome, interrupted, step);
                }
                self.gather_fence(step);
            }
            Entry::CheckedIn { .. }
            | Entry::Started { .. }
            | Entry::Fence(_)
            | Entry::Tally(_)
            | Entry::Output(_) => self.misbehaved(step),
        }
    }

    fn misbehaved(&mut self, step: &mut Step) {
        let detail = "an agent's journal makes no sense".into();
        self.stop(Outcome::SiteFailure { detail }, false, step);
    }
}

fn is_host_name(text: &str) -> bool {
    (1..=128).contains(&text.len())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || ".-_:@%".contains(c))
}
