//! An array's turn: it leases tasks to its allocations, each of which is a child, and asks for more
//! of those.

use downbeat_api::ApiError;
use downbeat_coalloc::array::{Action, Fault, Request, Sweep, Verdict};
use downbeat_coalloc::job::{self, Event, Job, Order};
use downbeat_schemas::array::{Allocation, FailedTasks, Indices, Tally};
use downbeat_schemas::link::Instruction;
use downbeat_schemas::{Control, JobState, Mandate, Moment, PlacementId, SiteName, Span, Ticket};
use downbeat_store::{Change, Record, TaskChange};

use super::{Desk, Entry};
use crate::allocations::{self, Prospects};
use crate::matching::is_closed;
use crate::record::JobRecord;
use crate::{Case, Signed};

impl Entry {
    fn array(&mut self) -> Option<(&mut Sweep, &Indices, &mut Job)> {
        let description = &self.signed.description;
        let array = description.array.as_ref()?;
        let sweep = self.record.sweep.get_or_insert_with(|| Sweep::new(array, description).into());
        Some((sweep, array.range.as_ref()?, &mut self.record.job))
    }
}

impl Desk {
    /// An array can run if its smallest allocation can.
    pub(super) fn admit_array(
        &mut self,
        ticket: &Ticket,
        job: &Job,
        mandate: &Mandate,
    ) -> Result<(), ApiError> {
        if mandate.description.array.as_ref().is_some_and(|array| array.range.is_none()) {
            let why =
                "`array`: the server does not read its file; give a `range` such as 1-100 too";
            return Err(ApiError::Invalid(why.into()));
        }
        let description = allocations::one_task(&mandate.description);
        self.admit(ticket, &job.owner, &job.groups, &Mandate { description, ..mandate.clone() })
            .map(drop)
    }

    pub(super) fn attend_array(&mut self, parent: &Ticket, changed: Vec<Ticket>) {
        changed.iter().for_each(|child| _ = self.hear_of_allocation(parent, child));
        let drained = self.drained_allocations(parent);
        let Some((sweep, _, job)) = self.array(parent) else { return };
        let (is_stopping, is_paused) = (job.is_stopping(), job.is_paused());
        let mut actions = match is_stopping {
            true => sweep.abandon(&Fault::new("the array was cancelled")),
            false => vec![],
        };
        actions.extend(sweep.lend(&drained));
        self.carry_out(parent, actions);
        let why_waiting = (!is_paused).then(|| self.supply(parent)).flatten();
        self.sum_up_array(parent, why_waiting);
    }

    /// The numbers of those that are to give their cores back as they run out of tasks: all, if the
    /// array is held or its owner banned, or else those that a drain would now keep out.
    fn drained_allocations(&self, parent: &Ticket) -> Vec<u32> {
        let array = self.jobs.get(parent).map(|entry| &entry.record.job);
        if array.is_some_and(|job| job.is_paused() || self.banned_behind(job).is_some()) {
            return self.numbers_of(parent, |_| true);
        }
        let is_shut_out = |entry: &Entry| {
            let (case, member) = (entry.case(), entry.record.job.members().first()?);
            let (site, subjob) = (&member.live_part()?.site, case.description().subjobs.first()?);
            self.sites.get(site)?.drains().next()?;
            is_closed(case, subjob, member.count, site, &self.sites).ok()
        };
        self.numbers_of(parent, |child| is_shut_out(child) == Some(true))
    }

    fn numbers_of(&self, parent: &Ticket, which: impl Fn(&Entry) -> bool) -> Vec<u32> {
        let family = self.jobs.get(parent).and_then(|entry| entry.family.as_ref());
        let children = family.into_iter().flat_map(|it| &it.children);
        let chosen = children.filter_map(|child| self.jobs.get(child)).filter(|it| which(it));
        chosen.filter_map(|entry| Some(entry.record.kin.as_ref()?.number)).collect()
    }

    pub(super) fn take_tally(&mut self, child: &Ticket, tally: &Tally) -> Option<()> {
        let kin = self.jobs.get(child)?.record.kin.as_ref()?;
        let (parent, number) = (kin.parent.clone(), kin.number);
        let actions = self.array(&parent)?.0.hear(number, tally);
        self.carry_out(&parent, actions);
        self.judge_expendable(&parent, number, child);
        self.rouse(&parent);
        self.round.changed_jobs.insert(parent);
        Some(())
    }

    /// Only their site can tell how tasks on their last attempt end.
    fn judge_expendable(&mut self, parent: &Ticket, number: u32, child: &Ticket) -> Option<()> {
        let can_lose = self.array(parent)?.0.can_lose(number);
        let job = &mut self.jobs.get_mut(child)?.record.job;
        if std::mem::replace(&mut job.is_expendable, can_lose) != can_lose {
            self.round.changed_jobs.insert(child.clone());
        }
        Some(())
    }

    /// What a site is told of a child, if that is an allocation.
    pub(super) fn allocation_terms(&self, child: &Ticket) -> Option<Allocation> {
        let kin = self.jobs.get(child)?.record.kin.as_ref()?;
        self.jobs.get(&kin.parent)?.record.sweep.as_ref()?.terms(kin.number)
    }

    /// Sites change and allocations stall with no news for an array. One that has come back may
    /// also have missed leases.
    pub(super) fn rouse_arrays(&mut self, linked: Option<&SiteName>) {
        let arrays = self.parents().filter(|(_, entry)| !entry.record.job.is_in_doubt());
        let arrays = arrays.filter_map(|(it, entry)| Some((it, entry.record.sweep.as_deref()?)));
        let repeats = |(ticket, sweep): (&Ticket, &Sweep)| {
            (ticket.clone(), linked.map(|site| sweep.repeat(site)).unwrap_or_default())
        };
        for (ticket, actions) in arrays.map(repeats).collect::<Vec<_>>() {
            self.carry_out(&ticket, actions);
            self.rouse(&ticket);
        }
    }

    /// The one that best explains an array: the newest that waits, or else any.
    pub(super) fn foremost_allocation(&self, array: &Ticket) -> Option<Job> {
        let family =
            self.jobs.get(array).filter(|it| it.record.sweep.is_some())?.family.as_ref()?;
        let cases = family.children.iter().filter_map(|child| Some(self.jobs.get(child)?.case()));
        Some(cases.max_by_key(|it| (it.awaits_start(), it.job.submitted))?.job.clone())
    }

    fn array(&mut self, ticket: &Ticket) -> Option<(&mut Sweep, &Indices, &mut Job)> {
        self.jobs.get_mut(ticket)?.array()
    }

    fn hear_of_allocation(&mut self, parent: &Ticket, child: &Ticket) -> Option<()> {
        let entry = self.jobs.get(child)?;
        let record = &entry.record;
        let (number, status) = (record.kin.as_ref()?.number, record.job.status());
        let part = record.job.members().first().and_then(|member| member.part.as_ref());
        let outcome = part.and_then(|part| part.ended.as_deref()).map(|(_, it)| &it.outcome);
        let has_results = record.job.results().next().is_some();
        let delivered = status.state == JobState::Done
            || allocations::has_kept(&entry.signed.description, has_results, outcome);
        self.round.changed_jobs.insert(parent.clone());
        let (sweep, _, job) = self.array(parent)?;
        job.array.get_or_insert_default().show(number, status.subjobs.into_iter().next());
        if status.state.is_final() {
            let fault = (status.state != JobState::Done).then(|| Fault {
                reason: status.reason.unwrap_or_default(),
                exit_code: status.exit_code,
                is_lost: status.state == JobState::Lost,
            });
            let actions = sweep.close(number, fault, delivered);
            self.carry_out(parent, actions);
        }
        Some(())
    }

    /// Asks for the allocations that the array lacks. Returns why it has none, if so.
    fn supply(&mut self, parent: &Ticket) -> Option<String> {
        let entry = self.jobs.get(parent)?;
        let sweep = entry.record.sweep.as_ref().filter(|it| it.has_pending_tasks())?;
        // Its workflow can have lost files made again, but only once this has ended.
        let lack = entry.record.kin.as_ref().and_then(|kin| kin.lack.as_ref());
        if let Some(fault) =
            lack.filter(|_| !sweep.has_begun()).map(|it| Fault::new(it.detail.clone()))
        {
            let (sweep, ..) = self.array(parent)?;
            // Failed tasks would make it look begun while its allocations are still leaving.
            let actions = match sweep.has_allocations() {
                true => sweep.withdraw_unstarted(),
                false => sweep.abandon(&fault),
            };
            self.carry_out(parent, actions);
            return None;
        }
        let prospects = Prospects::of(entry.case(), sweep, &self.sites);
        let requests = sweep.wanted(&prospects.offers, entry.case().limit(), Moment::now());
        let unplaced = self.numbers_of(parent, |child| child.record.job.wants_placing());
        let withdrawals = self.array(parent)?.0.withdraw_oversized(&unplaced, &prospects.offers);
        self.carry_out(parent, withdrawals);
        let refusals = requests.into_iter().filter_map(|it| self.allocate(parent, it).err());
        let refusal = refusals.last();
        let (sweep, ..) = self.array(parent).filter(|(sweep, ..)| !sweep.has_allocations())?;
        match prospects.hopeless {
            Some(fault) => {
                let actions = sweep.abandon(&fault);
                self.carry_out(parent, actions);
                None
            }
            None => refusal.or_else(|| {
                let allowed = self.jobs.get(parent)?.signed.sites.keys();
                let drains = allowed.filter_map(|name| self.sites.get(name)?.why_drained());
                let why = "its sites are closed, or out of reach".to_owned();
                Some(drains.fold(why, |why, drain| format!("{why}; {drain}")))
            }),
        }
    }

    /// Halves the request until it is within the limits of the broker's own queue.
    fn allocate(&mut self, parent: &Ticket, wanted: Request) -> Result<(), String> {
        let gone = || "the array is gone".to_string();
        let entry = self.jobs.get(parent).ok_or_else(gone)?;
        let envelope = entry.family.as_ref().ok_or_else(gone)?.envelope.clone();
        let mandate = envelope.unverified_mandate().map_err(|it| it.to_string())?;
        let (whole, shortest) = (&mandate.description, entry.case().limit().min(wanted.length));
        let elder = &entry.record.job;
        let mut request = wanted.clone();
        let description = loop {
            let description = allocations::describe(whole, &request);
            let planned = Mandate { description: description.clone(), ..mandate.clone() };
            let mut job = Job::new(parent.clone(), elder.owner.clone(), &planned, Moment::now());
            job.groups = elder.groups.clone();
            let signed = self.commons.keep(&planned);
            match self.dispatcher.admit(Case { job: &job, signed: &signed }) {
                Ok(()) => break description,
                Err(_) if request.length > shortest => {
                    request.length = shortest.max(request.length / 2)
                }
                Err(_) if request.slots > 1 => {
                    request = Request { slots: request.slots / 2, ..wanted.clone() }
                }
                Err(refusal) => return Err(refusal.to_string()),
            }
        };
        let number = self.array(parent).ok_or_else(gone)?.0.open(request, Moment::now());
        let adjust = |record: &mut JobRecord, _: &mut Signed| {
            record.job.submitted = record.job.submitted + Span::from_micros(number.into());
            record.job.is_expendable = whole.retries > 0;
        };
        self.spawn_with(parent, number, envelope, Some(description), adjust)
            .map(drop)
            .ok_or_else(gone)
    }

    pub(super) fn carry_out(&mut self, parent: &Ticket, actions: Vec<Action>) {
        for action in actions {
            self.round.changed_jobs.insert(parent.clone());
            self.carry_out_one(parent, action);
        }
    }

    fn carry_out_one(&mut self, parent: &Ticket, action: Action) -> Option<()> {
        match action {
            Action::Lend { allocation, lease } => {
                let job = self.allocation(parent, allocation)?;
                let part = job.members().first()?.live_part()?;
                let placement = PlacementId { ticket: job.ticket.clone(), serial: part.serial };
                let (site, order) = (part.site.clone(), Order::Other(Instruction::Lease(lease)));
                self.judge_expendable(parent, allocation, &placement.ticket);
                self.round.actions.push(job::Action { site, placement, order });
            }
            Action::Withdraw { allocation } => {
                let child = self.allocation(parent, allocation)?.ticket.clone();
                self.control(&child, Control::Cancel);
            }
            Action::GiveUp { tasks, site, reason } => {
                let indices = self.array(parent)?.1.select(tasks.runs())?;
                let (ticket, last) = (parent.clone(), indices.last());
                let record = Record::of(&FailedTasks { indices, site, reason }).ok()?;
                self.round.changes.push(Change::Tasks(TaskChange::Failed { ticket, last, record }));
            }
        }
        Some(())
    }

    fn allocation(&self, parent: &Ticket, number: u32) -> Option<&Job> {
        let children = self.jobs.get(parent)?.family.as_ref()?.children.iter();
        let mut records = children.filter_map(|child| Some(&self.jobs.get(child)?.record));
        Some(&records.find(|it| it.kin.as_ref().is_some_and(|kin| kin.number == number))?.job)
    }

    fn sum_up_array(&mut self, parent: &Ticket, why_waiting: Option<String>) -> Option<()> {
        let (sweep, indices, job) = self.array(parent)?;
        let (status, is_running) = (sweep.status(indices), sweep.has_begun());
        let (verdict, is_idle) = (sweep.verdict(indices), status.running == 0);
        let view = job.array.get_or_insert_default();
        let has_progressed = std::mem::replace(&mut view.status, status) != view.status;
        let reason_before = job.status().reason;
        if let Some(Verdict { state, reason, exit_code }) = verdict {
            self.step(parent, Event::Concluded { state, reason, exit_code });
            return Some(());
        }
        let first = self.family(parent)?.children.first().filter(|_| is_idle).cloned();
        let queued = first.and_then(|it| self.status(&it)).filter(|it| it.started.is_none());
        let reason = why_waiting.or(queued.and_then(|status| status.reason));
        if has_progressed || reason != reason_before {
            self.step(parent, Event::Progressed { is_running, reason });
        }
        Some(())
    }
}
