//! Bounds what a job holds while it waits for its other parts.
//!
//! Two jobs that each hold a site that the other needs would wait for ever. So a job that idles has
//! its late parts *press*; their sites tell younger jobs that hold cores there that they are
//! *contended*; and those let go. Age is one order at all sites and brokers, so the oldest goes on.
//!
//! Apart from that, a job lets go when it has spent its budget of idle core-time. Its late parts keep
//! their places, and the budget doubles, so that it starts in the end.

use downbeat_schemas::link::Instruction;
use downbeat_schemas::{Moment, Role, Span};

use super::{Approach, Job, Member, Phase, Placed, Step, Verdict};

/// A barrier that closes within this time troubles nobody.
const PATIENCE: Span = Span::from_millis(500);
/// How long parts that were let go stay away, should no late part check in.
const LONGEST_ABSENCE: Span = Span::from_hours(24);

#[derive(Clone, Debug, Default)]
pub(super) struct Idling {
    /// Since when parts have been holding cores without a break.
    since: Option<Moment>,
    counted: Moment,
    cores: u32,
    /// In core-time, up to `counted`.
    spent: Span,
    /// Letting go does not reset it.
    barrier_deadline: Option<Moment>,
}

impl Idling {
    pub fn anew(old: &Self) -> Self {
        Self { barrier_deadline: old.barrier_deadline, ..Self::default() }
    }

    pub fn forget_deadline(&mut self) {
        self.barrier_deadline = None;
    }
}

impl Placed {
    /// Reserved cores are set aside whether it holds them or not.
    fn idles(&self) -> bool {
        self.checked_in.is_some() && matches!(self.approach, Approach::Queue { .. })
    }
}

impl Job {
    fn budget(&self) -> Option<Span> {
        self.terms.idle_budget.map(|budget| budget.max(PATIENCE) * (1 << self.overdrafts.min(20)))
    }

    /// How long a member's part may have to wait for its grant.
    pub(super) fn hold_for(&self, member: &Member) -> Span {
        let longest = self.terms.longest_hold;
        match member.part.as_ref().map(|part| &part.approach) {
            _ if self.members.len() == 1 && !self.barrier_is_held => Span::ZERO,
            Some(Approach::Queue { .. }) => {
                self.budget().map_or(longest, |it| longest.min(it / member.cores()))
            }
            _ => longest,
        }
    }

    pub(super) fn count_idling(&mut self, step: &mut Step) {
        if self.phase != Phase::Gathering {
            self.idling = if self.is_unstarted() && !self.paused {
                Idling::anew(&self.idling)
            } else {
                Idling::default()
            };
            return;
        }
        let idle =
            self.members.iter().filter(|member| member.live_part().is_some_and(Placed::idles));
        let cores = idle.map(Member::cores).fold(0, u32::saturating_add);
        let (has_company, is_gathered) =
            (self.live_parts().any(|it| it.touch.present.is_some()), self.is_gathered());
        let idling = &mut self.idling;
        idling.spent = idling.spent + (step.now - idling.counted) * idling.cores;
        (idling.counted, idling.cores) = (step.now, cores);
        idling.since = idling.since.or(Some(step.now)).filter(|_| cores > 0);
        let deadline =
            self.terms.barrier_timeout.filter(|_| has_company).map(|timeout| step.now + timeout);
        idling.barrier_deadline = idling.barrier_deadline.or(deadline).filter(|_| !is_gathered);

        let presses = idling.since.is_some_and(|since| since + PATIENCE <= step.now);
        for member in self.members.iter_mut().filter(|member| member.role != Role::Outside) {
            let Some(part) = member.part.as_mut().filter(|it| it.ended.is_none() && it.is_sent())
            else {
                continue;
            };
            let pressing = presses && part.checked_in.is_none();
            if std::mem::replace(&mut part.touch.pressing, pressing) != pressing
                && part.checked_in.is_none()
            {
                step.tell(part, Instruction::Press(pressing));
            }
        }
    }

    pub(super) fn idling_deadline(&self) -> Option<Moment> {
        let Idling { since, counted, barrier_deadline, .. } = self.idling;
        let presses = since.map(|since| since + PATIENCE).filter(|time| *time > counted);
        let times = [barrier_deadline, presses, self.gives_way_at(), self.overdrawn_at()];
        times.into_iter().flatten().min().filter(|_| self.phase == Phase::Gathering)
    }

    fn gives_way_at(&self) -> Option<Moment> {
        let is_contended = self.live_parts().any(|part| part.touch.contended && part.idles());
        self.idling
            .since
            .filter(|_| is_contended && !self.is_gathered())
            .map(|since| since + PATIENCE)
    }

    fn overdrawn_at(&self) -> Option<Moment> {
        let Idling { since, counted, cores, spent, .. } = self.idling;
        let by_budget = self.budget().map(|budget| counted + (budget - spent) / cores);
        let by_hold = since? + self.terms.longest_hold;
        Some(by_budget.map_or(by_hold, |time| time.min(by_hold)).max(since? + PATIENCE))
    }

    pub(super) fn limit_idling(&mut self, step: &mut Step) {
        let is_due = |time: Option<Moment>| {
            self.phase == Phase::Gathering && time.is_some_and(|it| it <= step.now)
        };
        let (is_late, is_overdrawn) =
            (is_due(self.idling.barrier_deadline), is_due(self.overdrawn_at()));
        let gives_way = is_due(self.gives_way_at());
        if !(is_late || is_overdrawn || gives_way) || self.drop_late_optional_parts(step) {
            return;
        }
        if is_late {
            return self.miss_barrier(step);
        }
        let held = step.now - self.idling.since.unwrap_or(step.now);
        let why = match is_overdrawn {
            true => "it spent its `idle_budget` at the barrier",
            false => "it gave way to an older job",
        };
        self.overdrafts += u32::from(is_overdrawn);
        let idle = (0..self.members.len())
            .filter(|it| self.members[*it].live_part().is_some_and(Placed::idles));
        for index in idle.collect::<Vec<_>>() {
            if self.phase == Phase::Gathering {
                self.replace(index, Some(why.into()), step);
            }
        }
        self.idling = Idling::anew(&self.idling);
        match is_overdrawn {
            true => self.stand_back(held, step),
            false => self.not_before = Some(step.now + PATIENCE),
        }
    }

    /// What was let go is placed again when a late part checks in: any sooner, it would only idle
    /// again. If no part is late, the job pauses for as long as it `held` its cores.
    pub(super) fn stand_back(&mut self, held: Span, step: &Step) {
        let is_queueing =
            self.awaited().any(|(it, part)| it.role == Role::Required && part.checked_in.is_none());
        self.not_before = Some(step.now + if is_queueing { LONGEST_ABSENCE } else { held });
    }

    fn late_members(&self) -> impl Iterator<Item = (usize, &Member)> {
        self.members.iter().enumerate().filter(|(_, member)| {
            let is_late = member.live_part().is_some_and(|part| part.touch.present.is_none());
            member.is_unplaced() || (is_late && member.role != Role::Outside)
        })
    }

    /// Whether that leaves nobody to wait for.
    pub(super) fn drop_late_optional_parts(&mut self, step: &mut Step) -> bool {
        let late: Vec<usize> = self.late_members().map(|(index, _)| index).collect();
        if late.is_empty() || late.iter().any(|index| self.members[*index].role == Role::Required) {
            return false;
        }
        for index in late {
            self.leave_out(index, "it was too late for the start", step);
        }
        // What is left may still have to probe, or to wait for its owner.
        self.idling = Idling::default();
        true
    }

    fn miss_barrier(&mut self, step: &mut Step) {
        let late = self.late_members().map(|(_, member)| match &member.part {
            Some(part) => format!("`{}` at {}", member.name, part.site),
            None => format!("`{}`", member.name),
        });
        let reason = format!(
            "barrier deadline: {} did not check in within {} of the first part; \
             a longer `barrier_timeout` waits longer",
            late.collect::<Vec<_>>().join(" and "),
            self.terms.barrier_timeout.unwrap_or_default(),
        );
        self.stop(Verdict::failed(reason), step);
    }
}
