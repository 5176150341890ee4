//! An array that has run is counted again from its sites' traces. Its leases are forgotten, so its
//! allocations finish the tasks that they have, and new ones take the rest.

use std::collections::{BTreeMap, BTreeSet};

use downbeat_coalloc::array::{Request, Sweep};
use downbeat_coalloc::job::{Action, Heard, Order, Testimony};
use downbeat_schemas::array::{Attempted, Lease, Tally, Tasks};
use downbeat_schemas::link::{Instruction, Report, Trace};
use downbeat_schemas::{Control, Description, Outcome, PlacementId, SiteName, Ticket};
use downbeat_store::{Change, TaskChange};

use super::Name;
use crate::desk::Desk;
use crate::record::JobRecord;
use crate::{Signed, allocations};

impl Desk {
    pub(super) fn give_node_back(&mut self, ticket: &Ticket, heard: &Heard, tally: &Tally) {
        let (node, serial) = (tally.node, tally.taken.saturating_add(1));
        let last = Lease { node, serial, attempt: 1, width: 0, tasks: Tasks::default() };
        self.round.actions.push(Action {
            site: heard.site.clone(),
            placement: PlacementId { ticket: ticket.clone(), serial: heard.serial },
            order: Order::Other(Instruction::Lease(last)),
        });
    }

    /// Asks again about the jobs whose allocations at a site have all ended since it answered.
    pub(in crate::desk) fn follow_allocations(&mut self) {
        let has_ended = |(site, trace): &Testimony| {
            let mut since =
                self.inquest.deferred.get(&trace.placement.ticket).into_iter().flatten();
            since.any(|it| it.site == *site && matches!(it.report, Report::Ended(_)))
        };
        let mut due = BTreeMap::<SiteName, Vec<Name>>::new();
        for (name, doubt) in self.inquest.open.iter().filter(|(_, it)| it.awaited.is_empty()) {
            if doubt.running_allocations().all(has_ended) {
                let sites: BTreeSet<_> = doubt.running_allocations().map(|it| &it.0).collect();
                sites
                    .into_iter()
                    .for_each(|it| due.entry(it.clone()).or_default().push(name.clone()));
            }
        }
        due.iter().for_each(|(site, names)| self.ask_about(site, names));
    }

    pub(super) fn recount_array(&mut self, array: &Ticket, traces: &[Testimony]) -> Option<()> {
        let entry = self.jobs.get(array)?;
        let whole = entry.family.as_ref()?.envelope.unverified_mandate().ok()?.description;
        let known = entry.record.sweep.as_ref().map_or(0, |sweep| sweep.opened());
        let number = |(_, trace): &Testimony| trace.allocation.map_or(0, |it| it.number);
        for testimony in traces.iter().filter(|it| it.1.is_used && number(it) > known) {
            self.adopt_allocation(array, &whole, testimony);
        }
        for child in self.children_of(array) {
            self.catch_up(&child, traces);
            self.control(&child, Control::Cancel);
        }
        self.stop_strays(traces.iter());

        let mut sweep = Sweep::new(whole.array.as_ref()?, &whole);
        let history =
            traces.iter().flat_map(|(site, it)| fates(&whole, it).map(move |it| (site, it)));
        let actions =
            sweep.recount(traces.iter().map(number).fold(known, u32::max), history.collect());
        self.jobs.get_mut(array)?.record.sweep = Some(sweep.into());
        self.round.changes.push(Change::Tasks(TaskChange::Recounted(array.clone())));
        self.carry_out(array, actions);
        Some(())
    }

    /// So that its outputs can be fetched.
    fn adopt_allocation(
        &mut self,
        array: &Ticket,
        whole: &Description,
        (site, trace): &Testimony,
    ) -> Option<Ticket> {
        let (terms, envelope) = (trace.allocation?, self.family(array)?.envelope.clone());
        let request = Request { site: site.clone(), slots: trace.count, length: terms.length };
        let description = allocations::describe(whole, &request);
        let ticket = Some(&trace.placement.ticket).filter(|it| !self.jobs.contains_key(*it))?;
        let adjust = |record: &mut JobRecord, _: &mut Signed| {
            record.job.ticket = ticket.clone();
            record.job.doubt();
        };
        self.spawn_with(array, terms.number, envelope, Some(description), adjust)
    }
}

/// A task has succeeded only if its outputs are safe.
fn fates(array: &Description, trace: &Trace) -> impl Iterator<Item = Attempted> {
    let outcome = trace.ended.as_ref().map(|(_, ending)| &ending.outcome);
    let is_safe = outcome == Some(&Outcome::Succeeded)
        || array.subjobs.iter().all(|subjob| subjob.outputs.is_empty())
        || allocations::has_kept(array, trace.results.is_some(), outcome);
    let loss = outcome.cloned().unwrap_or(Outcome::Stopped);
    trace.tasks.iter().cloned().map(move |it| match it.outcome {
        Outcome::Succeeded if !is_safe => Attempted { outcome: loss.clone(), ..it },
        _ => it,
    })
}
