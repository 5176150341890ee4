//! From check-in to grant.

use downbeat_schemas::link::{Grant, Host, Instruction, Node, PortRoute, Probe, Report};
use downbeat_schemas::{Role, Span, limits};

use super::member::{Granted, Touch};
use super::{Heard, Job, Member, Phase, Step, Verdict};

/// Beyond the slowest link: time for the grant to reach two disks, and for the agents to get set.
const LEAD: Span = Span::from_millis(25);
const LEAD_PER_PART: Span = Span::from_millis(2);
/// How late the tick that closes a window may be, and still start what has gathered.
const TICK_DELAY: Span = Span::from_secs(5);

impl Job {
    pub(super) fn hear_of_part(&mut self, index: usize, heard: Heard, step: &mut Step) {
        let Heard { at, report, round_trip, .. } = heard;
        let Some(part) = self.members[index].part.as_mut() else { return };
        part.queued.get_or_insert(at);
        match (report, part.granted.is_some()) {
            (Report::Queued { batch_id, estimate, note }, _) => {
                (part.batch_id, part.estimate, part.note) = (batch_id, estimate, note);
            }
            // Its batch system could not hold it, or not in time.
            (Report::CheckedIn { .. }, false) if self.paused && self.phase == Phase::Gathering => {
                self.wait_again(None, step)
            }
            (Report::CheckedIn { nodes, relay }, false) if !nodes.is_empty() => {
                if part.checked_in.is_none() {
                    (part.checked_in, self.not_before) = (Some(at), None);
                }
                (part.nodes, part.relay, part.touch.present) = (nodes, relay, round_trip);
                (part.touch.seen, part.touch.called) = (at.min(step.now), None);
            }
            (Report::CheckedOut, _) => {
                part.touch = Touch { pressing: part.touch.pressing, ..Touch::default() }
            }
            (Report::Contended, false) => part.touch.contended = true,
            (Report::Probed { membership, failure }, false) if membership == self.membership => {
                (part.touch.probed, part.touch.blocked) = (Some(membership), failure);
                (part.touch.seen, part.touch.called) = (at.min(step.now), None);
            }
            (Report::Results(results), true) => part.results = Some(results),
            (Report::Started, true) => drop(part.started.get_or_insert(at)),
            (Report::Fence(fence), true)
                if fence.round == self.fence.as_ref().map_or(1, |last| last.round + 1) =>
            {
                part.fence = Some(fence.into());
            }
            (Report::Ended(ending), _) => self.end_part(index, at, ending, step),
            _ => {}
        }
    }

    /// Every part that the barrier waits for could start now.
    pub(super) fn is_gathered(&self) -> bool {
        self.phase == Phase::Gathering
            && !self.has_unplaced_members()
            && self.awaited().all(|(_, part)| part.touch.present.is_some())
    }

    pub(super) fn open_barrier(&mut self, step: &mut Step) {
        let is_in_window = self.window_closes().is_none_or(|time| step.now <= time + TICK_DELAY);
        if self.is_gathered() && self.paths_are_open(step) && !self.barrier_is_held && is_in_window
        {
            let is_last_chance = self.window_closes().is_some_and(|time| time <= step.now);
            if let Some(time) = self.terms.start_after.filter(|time| *time > step.now) {
                self.not_before = Some(time);
            } else if is_last_chance || self.all_are_still_there(step) {
                self.grant_all(step);
            }
        }
        if self.phase == Phase::Granted && !self.paused {
            self.grant_the_present(Granted { at: None }, step);
        }
    }

    fn paths_are_open(&mut self, step: &mut Step) -> bool {
        let membership = Some(self.membership);
        if !self.terms.connected || self.awaited().count() < 2 {
            return true;
        }
        let first_nodes = self.awaited().filter_map(|(_, part)| {
            Some((part.serial, (part.site.clone(), part.nodes.first()?.rendezvous.clone())))
        });
        let first_nodes: Vec<_> = first_nodes.collect();
        let parts = self.members.iter_mut().filter_map(|member| member.part.as_mut());
        for part in
            parts.filter(|part| first_nodes.iter().any(|(serial, _)| *serial == part.serial))
        {
            if std::mem::replace(&mut part.touch.probing, membership) != membership {
                let others = first_nodes.iter().filter(|(serial, _)| *serial != part.serial);
                let targets = others.map(|(_, target)| target.clone()).collect();
                step.tell(part, Instruction::Probe(Probe { membership: self.membership, targets }));
            }
        }
        // A node that has died cannot be reached either. One that has probed was alive to answer.
        if !self.awaited().all(|(_, part)| part.touch.probed == membership) {
            return false;
        }
        let blocked =
            self.awaited().find_map(|(_, it)| Some((&it.site, it.touch.blocked.as_ref()?)));
        let Some((site, failure)) = blocked else { return true };
        let reason = format!(
            "at {site}: {failure}; where sites have no direct path, declare `ports` instead"
        );
        self.stop(Verdict::failed(reason), step);
        false
    }

    fn grant_all(&mut self, step: &mut Step) {
        if self.awaited().map(|(_, part)| part.nodes.len()).sum::<usize>() > limits::NODES as usize
        {
            return self.stop(
                Verdict::failed(format!("a job spans at most {} nodes", limits::NODES)),
                step,
            );
        }
        let round_trips: Vec<Span> =
            self.live_parts().filter_map(|part| part.touch.present).collect();
        let parts = u32::try_from(round_trips.len()).unwrap_or(u32::MAX);
        let lead = round_trips.into_iter().max().unwrap_or_default() + LEAD + LEAD_PER_PART * parts;
        (self.phase, self.setback) = (Phase::Granted, None);
        self.grant_the_present(Granted { at: (parts > 1).then(|| step.now + lead) }, step);
    }

    fn grant_the_present(&mut self, granted: Granted, step: &mut Step) {
        let mut starting = vec![];
        for (index, member) in self.members.iter_mut().enumerate() {
            let waiting =
                member.part.as_mut().filter(|it| it.ended.is_none() && it.granted.is_none());
            if let Some(part) = waiting.filter(|part| part.touch.present.is_some()) {
                part.granted = Some(granted);
                starting.push(index);
            }
        }
        for index in starting {
            if let Some((part, grant)) =
                self.members[index].part.as_ref().zip(self.grant_for(index, step))
            {
                step.tell(part, Instruction::Start(grant));
            }
        }
    }

    /// The world's ranks come first, and then those of parts outside the barrier.
    pub(super) fn grant_for(&self, index: usize, step: &Step) -> Option<Grant> {
        let member = &self.members[index];
        let Granted { at } = member.part.as_ref()?.granted?;
        let world = || self.members.iter().filter(|it| it.is_in_world());
        let is_outside = |it: &&Member| it.role == Role::Outside && it.dropped.is_none();
        let ranked = || world().chain(self.members.iter().filter(is_outside));
        let before = || ranked().take_while(|other| !std::ptr::eq(*other, member));
        let nodes =
            |member: &'_ Member| member.part.as_ref().map_or(0, |part| part.nodes.len() as u32);
        let all_nodes = || world().filter_map(|it| it.part.as_ref()).flat_map(|part| &part.nodes);
        let host = |node: &Node| Host {
            address: node.rendezvous.address.clone(),
            processes: node.processes,
        };
        Some(Grant {
            at,
            membership: self.membership,
            first_rank: before().map(Member::ranks).sum(),
            size: ranked().map(Member::ranks).sum(),
            subjob_index: member.subjob as u32,
            first_node: member.is_in_world().then(|| before().map(nodes).sum()),
            world: all_nodes().map(host).collect(),
            rendezvous: all_nodes().next()?.rendezvous.clone(),
            ports: self.port_routes(step).into(),
        })
    }

    /// A split subjob's ports are on its first piece.
    fn port_routes(&self, step: &Step) -> Vec<PortRoute> {
        let mut routes: Vec<PortRoute> = vec![];
        for member in self.members.iter().filter(|member| member.is_in_world()) {
            let Some((part, relay)) =
                member.part.as_ref().and_then(|it| Some((it, it.relay.as_ref()?)))
            else {
                continue;
            };
            for name in &member.ports {
                if routes.iter().all(|route| route.name != *name) {
                    let (placement, site) = (step.id(part.serial), part.site.clone());
                    routes.push(PortRoute {
                        name: name.clone(),
                        placement,
                        site,
                        relay: relay.clone(),
                    });
                }
            }
        }
        routes
    }
}
