//! After a restore from a backup, unfinished jobs are held until their sites have said what became
//! of them. Any of them may have run since the backup was taken.

mod arrays;
mod cancelled;
mod orphans;

use std::collections::{BTreeSet, HashMap, HashSet};

use downbeat_api::ApiError;
use downbeat_coalloc::job::{Action, Event, Heard, Order, Testimony};
use downbeat_schemas::link::{Instruction, Report, ToSite, Trace};
use downbeat_schemas::{
    Blob, Control, JobId, Moment, Output, SiteName, StepName, Stream, Subject, Ticket,
};
use downbeat_store::{Change, RESTORED, StoreError};

use super::Desk;
use super::site_news::usage;

const JOBS_PER_QUESTION: usize = 256;
const GAP: &str = "downbeat: the server was restored from a backup; output may be missing here\n";

type Name = (Subject, JobId);

#[derive(Default)]
pub(super) struct Inquest {
    open: HashMap<Name, Doubt>,
    /// Reports that came meanwhile.
    deferred: HashMap<Ticket, Vec<Heard>>,
    /// The sites that have yet to hand back the jobs that were submitted after this moment.
    unrecalled: HashMap<SiteName, Moment>,
}

/// About a job that a user submitted, with its children.
#[derive(Default)]
struct Doubt {
    tickets: Vec<Ticket>,
    awaited: BTreeSet<SiteName>,
    traces: Vec<Testimony>,
    /// It has been cancelled, so whatever the awaited sites still run is stopped.
    is_cancelled: bool,
}

impl Doubt {
    /// How their tasks have ended is known only when they have.
    fn running_allocations(&self) -> impl Iterator<Item = &Testimony> {
        let allocations = self.traces.iter().filter(|(_, it)| it.allocation.is_some());
        allocations.filter(|(_, it)| it.is_used && it.ended.is_none())
    }
}

impl Desk {
    /// Before any job is adopted. The doubt is stored with each job, so it outlasts a restart.
    pub(super) async fn is_newly_restored(&mut self) -> Result<bool, StoreError> {
        let is_restored = !self.store.notes::<()>(RESTORED).await?.is_empty();
        let done = Change::NoteRemoved { topic: RESTORED, name: RESTORED.into() };
        self.round.changes.extend(is_restored.then_some(done));
        self.load_unrecalled(is_restored).await?;
        self.load_cancelled().await?;
        Ok(is_restored)
    }

    /// When all jobs have been loaded.
    pub(super) fn open_inquest(&mut self) {
        let in_doubt = self.jobs.iter().filter(|(_, it)| it.record.job.is_in_doubt());
        for ticket in in_doubt.map(|(ticket, _)| ticket.clone()).collect::<Vec<_>>() {
            self.open_case(ticket);
        }
        let unasked = self.inquest.open.iter().filter(|(_, doubt)| doubt.awaited.is_empty());
        for name in unasked.map(|(name, _)| name.clone()).collect::<Vec<_>>() {
            self.close_case(&name);
        }
    }

    fn open_case(&mut self, ticket: Ticket) {
        let Some(entry) = self.jobs.get(&ticket) else { return };
        let (job, whole) = (&entry.record.job, entry.case().description());
        let doubt = self.inquest.open.entry((job.owner.clone(), job.id.clone())).or_default();
        let may_run_at = |site: &&SiteName| {
            let mut shapes = whole.steps.iter().map(|step| &step.description).chain([whole]);
            shapes.any(|it| it.subjobs.iter().any(|subjob| it.allows(subjob, site)))
        };
        let sites = entry.signed.sites.keys().filter(may_run_at).chain(job.sites());
        doubt.awaited.extend(sites.filter(|it| self.sites.contains_key(*it)).cloned());
        doubt.tickets.push(ticket.clone());
        self.round.changed_jobs.insert(ticket);
    }

    /// For a site whose link has come up.
    pub(super) fn question(&mut self, site: &SiteName) {
        let awaited = self.inquest.open.iter().filter(|(_, doubt)| doubt.awaited.contains(site));
        self.ask_about(site, &awaited.map(|(name, _)| name.clone()).collect::<Vec<_>>());
        if let Some(&after) = self.inquest.unrecalled.get(site) {
            self.say_to(site, ToSite::Recall { after });
        }
    }

    fn ask_about(&mut self, site: &SiteName, names: &[Name]) {
        for name in names {
            let Some(doubt) = self.inquest.open.get_mut(name) else { continue };
            doubt.traces.retain(|(witness, _)| witness != site);
            doubt.awaited.insert(site.clone());
        }
        for jobs in names.chunks(JOBS_PER_QUESTION) {
            self.say_to(site, ToSite::Recount { jobs: jobs.into() });
        }
    }

    fn say_to(&self, site: &SiteName, message: ToSite) {
        if let Some(Ok(link)) = self.sites.get(site).map(|site| &site.link) {
            link.sender.send(message);
        }
    }

    pub(super) fn take_trace(&mut self, site: &SiteName, trace: Trace) {
        let doubt = self.inquest.open.get_mut(&(trace.owner.clone(), trace.job.clone()));
        let Some(doubt) = doubt.filter(|it| it.awaited.contains(site)) else { return };
        if doubt.is_cancelled {
            return self.stop_strays([(site.clone(), trace)].iter());
        }
        match doubt.traces.iter_mut().rfind(|(witness, _)| witness == site) {
            Some((_, last)) if last.placement == trace.placement => last.tasks.extend(trace.tasks),
            _ => doubt.traces.push((site.clone(), trace)),
        }
    }

    /// A site that was `restored` itself cannot vouch for the jobs from before.
    pub(super) fn take_recount(
        &mut self,
        site: &SiteName,
        jobs: &[Name],
        restored: Option<Moment>,
    ) {
        for name in jobs {
            let root = self.tickets.get(name).and_then(|ticket| self.jobs.get(ticket));
            let Some(doubt) = self.inquest.open.get_mut(name) else { continue };
            let has_run = doubt.traces.iter().any(|(_, trace)| trace.is_used);
            let is_vouched_for = root.is_none_or(|root| {
                restored < Some(root.record.job.submitted)
                    || (has_run && !root.signed.description.delegates())
            });
            let is_last = is_vouched_for && doubt.awaited.remove(site) && doubt.awaited.is_empty();
            if is_last && (root.is_none() || doubt.running_allocations().next().is_none()) {
                self.close_case(name);
            }
        }
    }

    /// Gives the report back, unless it has to wait. An unknown ticket may be that of a job, a step
    /// or an allocation which was begun after the backup.
    pub(super) fn defer(&mut self, ticket: &Ticket, heard: Heard) -> Option<Heard> {
        let Inquest { open, unrecalled, .. } = &self.inquest;
        if (open.is_empty() && !unrecalled.contains_key(&heard.site))
            || self.jobs.get(ticket).is_some_and(|it| !it.record.job.is_in_doubt())
        {
            return Some(heard);
        }
        match &heard.report {
            Report::Output(output) => self.print_if_known(ticket, output.clone()),
            Report::Tally(tally) => self.give_node_back(ticket, &heard, tally),
            Report::Started | Report::Used(_) | Report::Results(_) | Report::Ended(_) => {
                self.inquest.deferred.entry(ticket.clone()).or_default().push(heard);
            }
            _ => {}
        }
        None
    }

    pub(super) fn why_in_doubt(&self, ticket: &Ticket) -> Option<String> {
        let job = Some(&self.jobs.get(ticket)?.record.job).filter(|job| job.is_in_doubt())?;
        let doubt = self.inquest.open.get(&(job.owner.clone(), job.id.clone()))?;
        let sites: Vec<&str> = doubt.awaited.iter().map(SiteName::as_str).collect();
        Some(match sites.is_empty() {
            true => "the server was restored from a backup, and goes on when the tasks that are \
                     running have ended; `downbeat release` stops those, and goes on now"
                .into(),
            false => format!(
                "the server was restored from a backup, and waits for {} to say whether the job \
                 has run since; `downbeat release` goes on without that, and may run it again",
                sites.join(", ")
            ),
        })
    }

    /// Its owner may end the doubt about a job, by releasing or cancelling it, and do nothing else.
    pub(super) fn get_past_doubt(
        &mut self,
        ticket: &Ticket,
        what: Option<Control>,
    ) -> Result<(), ApiError> {
        let Some((why, entry)) = self.why_in_doubt(ticket).zip(self.jobs.get(ticket)) else {
            return Ok(());
        };
        if !matches!(what, Some(Control::Release | Control::Cancel)) {
            return Err(ApiError::Conflict(why));
        }
        let name = (entry.record.job.owner.clone(), entry.record.job.id.clone());
        let awaited = self.inquest.open.get(&name).map(|it| it.awaited.clone()).unwrap_or_default();
        self.close_case(&name);
        if what == Some(Control::Cancel) {
            let root = self.jobs.get_mut(ticket).map(|it| std::mem::take(&mut it.record.traces));
            self.stop_strays(root.iter().flatten());
            self.await_cancelled(name, awaited);
        }
        Ok(())
    }

    /// For a site that has been taken out of the configuration.
    pub(super) fn stop_awaiting(&mut self, site: &SiteName) {
        self.finish_recall(site);
        let mut complete = vec![];
        for (name, doubt) in &mut self.inquest.open {
            let was_awaited = doubt.awaited.remove(site);
            if was_awaited
                && doubt.awaited.is_empty()
                && doubt.running_allocations().next().is_none()
            {
                complete.push(name.clone());
            }
        }
        complete.iter().for_each(|name| self.close_case(name));
    }

    /// The parts will have ended, or be unknown, by the time that their reports are heard.
    fn book_deferred_usage(&mut self, (user, job): &Name, traces: &[Testimony]) {
        for (site, Trace { placement, .. }) in traces {
            let reports = self.inquest.deferred.get(&placement.ticket).into_iter().flatten();
            let own = reports.filter(|it| it.site == *site && it.serial == placement.serial);
            self.round.changes.extend(own.filter_map(|it| usage(user, job, &placement.ticket, it)));
        }
    }

    fn close_case(&mut self, name: &Name) {
        let Some(doubt) = self.inquest.open.remove(name) else { return };
        self.round.changes.extend(doubt.is_cancelled.then(|| cancelled::forget(name)));
        let Doubt { tickets, mut traces, .. } = doubt;
        self.book_deferred_usage(name, &traces);
        for ticket in &tickets {
            // An array sees to its own allocations.
            if self.jobs.get(ticket).is_some_and(|it| it.record.job.is_in_doubt()) {
                self.catch_up(ticket, &traces);
            }
        }
        let Some(root) = self.tickets.get(name).cloned() else {
            return self.stop_strays(traces.iter());
        };
        let record = self.jobs.get_mut(&root).map(|entry| &mut entry.record);
        let is_orphan = record.is_some_and(|it| std::mem::take(&mut it.is_orphan));
        if is_orphan && !traces.iter().any(|(_, it)| it.is_used) {
            // It may have been cancelled, and only its owner knows.
            self.control(&root, Control::Hold);
        }
        traces.retain(|(_, it)| !tickets.contains(&it.placement.ticket));
        self.stop_strays(traces.iter().filter(|(_, it)| !it.is_used));
        let Some((workflow, signed, _)) = self.workflow(&root) else { return };
        let steps = signed.description.steps.iter().enumerate();
        let ahead = steps.filter(|(step, _)| !workflow.has_done(*step)).map(|(_, it)| &it.name);
        let ahead: HashSet<&StepName> = ahead.collect();
        traces.retain(|(_, it)| it.step.as_ref().is_some_and(|step| ahead.contains(step)));
        self.jobs.entry(root).and_modify(|root| root.record.traces = traces);
    }

    fn stop_strays<'a>(&mut self, traces: impl Iterator<Item = &'a Testimony>) {
        let stop = |(site, trace): &Testimony| Action {
            site: site.clone(),
            placement: trace.placement.clone(),
            order: Order::Other(Instruction::Stop),
        };
        self.round.actions.extend(traces.filter(|(_, it)| it.ended.is_none()).map(stop));
    }

    /// The ticket under which a step ran after the backup, if it did, and the traces of that step.
    pub(super) fn traces_of_step(
        &mut self,
        root: &Ticket,
        step: &StepName,
    ) -> (Option<Ticket>, Vec<Testimony>) {
        let Some(root) = self.jobs.get_mut(root) else { return Default::default() };
        let is_of_step = |(_, it): &mut Testimony| it.step.as_ref() == Some(step);
        let traces: Vec<Testimony> = root.record.traces.extract_if(.., is_of_step).collect();
        let used = traces.iter().map(|(_, it)| it).filter(|it| it.is_used);
        let last = used.max_by_key(|it| it.attempt).map(|it| it.placement.ticket.clone());
        (last, traces)
    }

    /// `traces` may be of its whole family.
    pub(super) fn catch_up(&mut self, ticket: &Ticket, traces: &[Testimony]) -> Option<()> {
        let entry = self.jobs.get_mut(ticket)?;
        let own = traces.iter().filter(|(_, it)| it.placement.ticket == *ticket);
        let own: Vec<Testimony> = own.cloned().collect();
        let step = entry.record.kin.as_ref().and_then(|kin| kin.step.clone());
        let of_step = || traces.iter().filter(|(_, it)| it.step == step);
        let has_run = of_step().any(|(_, it)| it.is_used);
        let (is_array, is_parent) =
            (entry.signed.description.array.is_some(), entry.family.is_some());
        let is_allocation = entry.record.kin.as_ref().is_some_and(|kin| kin.description.is_some());
        let before = entry.record.job.state();
        let actions = entry.record.job.catch_up(&own, Moment::now());
        self.note_change(ticket, before);
        self.changed(ticket, actions);
        if is_array && has_run {
            self.recount_array(ticket, &of_step().cloned().collect::<Vec<_>>());
        }
        if is_parent {
            self.rouse(ticket);
        }
        if has_run && (is_array || !(is_parent || is_allocation)) {
            let data = Blob(GAP.into());
            self.print_if_known(ticket, Output { rank: 0, stream: Stream::Stderr, data });
        }
        for heard in self.inquest.deferred.remove(ticket).into_iter().flatten() {
            self.take_report(ticket.clone(), heard);
        }
        let sites: BTreeSet<SiteName> =
            self.jobs.get(ticket)?.record.job.sites().cloned().collect();
        sites.into_iter().for_each(|site| self.step(ticket, Event::LinkUp(site)));
        Some(())
    }

    fn print_if_known(&mut self, ticket: &Ticket, output: Output) {
        if let Some(attempt) = self.jobs.get(ticket).map(|it| it.record.job.attempt()) {
            self.print(ticket, attempt, output);
        }
    }
}
