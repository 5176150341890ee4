//! What users are told of the planner's mind.

use std::collections::BTreeSet;

use downbeat_conductor::matching::{Options, judge};
use downbeat_conductor::{Booking, Case, Scene, Site};
use downbeat_planner::{self as planner, Booked, PartExplanation, Reason};
use downbeat_schemas::Forecast;
use downbeat_schemas::planning::{Explanation, Slot, Stage, SubjobExplanation};

use super::Planned;
use super::layout::Layout;
use super::placing::must_book;
use super::tracking::{Seat, Standing};

/// The waiting jobs that a schedule lays out.
const PLANNED: usize = 256;

impl Planned {
    pub(super) fn reason(&mut self, case: Case, scene: Scene) -> String {
        let is_in_line = matches!(self.standing(case), Standing::InLine { .. });
        let reason = is_in_line.then(|| self.planner.reason(&case.job.ticket, scene.now)).flatten();
        let mut text = reason.unwrap_or(Reason::NoUsableSite).to_string();
        let is_usable =
            |site: &Site| site.unreachable().is_none() && site.drains().next().is_none();
        if is_in_line && scene.sites.values().all(is_usable) {
            return text;
        }
        let unplaced = case.job.members().iter().filter(|member| member.is_unplaced());
        let fits =
            unplaced.flat_map(|it| judge(case, it, scene.sites)).filter_map(|(_, it)| it.ok());
        let obstacles: BTreeSet<String> = fits
            .filter_map(|fit| {
                match scene.sites.get(&fit.site).map(|it| (it.why_drained(), it.unreachable()))? {
                    (Some(why), _) if fit.is_closed => Some(format!("; {why}")),
                    (_, Some(_)) => Some(format!("; {} is out of reach", fit.site)),
                    _ => fit.is_closed.then(|| format!("; its queue at {} is closed", fit.site)),
                }
            })
            .collect();
        text.extend(obstacles);
        text
    }

    /// A job whose parts all hold their cores, or that has yet to book, has no wait to forecast.
    pub(super) fn expected_start(&mut self, case: Case, scene: Scene) -> Option<Forecast> {
        let is_planned = self.standing(case) != Standing::Aside;
        is_planned.then(|| self.planner.forecast(&case.job.ticket, scene.now)).flatten()
    }

    pub(super) fn explain_known(
        &mut self,
        case: Case,
        scene: Scene,
        explanation: &mut Explanation,
    ) {
        let ticket = &case.job.ticket;
        let Some((told, tracked)) =
            self.planner.explain(ticket, scene.now).zip(self.jobs.get(ticket))
        else {
            return;
        };
        if told.reason == Reason::InSiteQueue && case.job.status().reason.is_none() {
            explanation.reason = told.reason.to_string();
        }
        merge(case, &tracked.seats, told, explanation);
    }

    pub(super) fn explain_new(&mut self, case: Case, scene: Scene, explanation: &mut Explanation) {
        explanation.reason = Reason::NoUsableSite.to_string();
        let Ok(options) = Options::of(case, scene.sites) else { return };
        let queue = self.planner.route(&case.job.ticket, &self.outline(case)).ok().map(Into::into);
        if let Some(Layout { seats, parts, .. }) = self.lay_out(case, options.clone(), scene) {
            let job = planner::Job { queue, ..self.draft(case, parts) };
            if let Ok(told) = self.planner.dry_run(&job, scene.now) {
                (explanation.reason, explanation.forecast) =
                    (told.reason.to_string(), told.forecast);
                merge(case, &seats, told, explanation);
            }
        }
        if let Some(plan) = must_book(case).then(|| self.plan_now(case, options, scene)).flatten() {
            explanation.reason =
                "it would book the first window that its sites have in common".into();
            for (subjob, choice) in explanation.subjobs.iter_mut().zip(plan.shares.concat()) {
                subjob.site = Some(choice.site);
            }
        }
    }

    pub(super) fn bookings(&mut self, scene: Scene) -> Vec<Booking> {
        let booking = |Booked { job, site, width, stage, start, end, .. }| {
            let stage = match stage {
                planner::Stage::Waiting => Stage::Planned,
                planner::Stage::Queued => Stage::Queued,
                planner::Stage::Running | planner::Stage::Over => Stage::Running,
            };
            Booking { job, site, slot: Slot { job: None, cores: width, stage, start, end } }
        };
        self.planner.schedule(PLANNED, scene.now).into_iter().map(booking).collect()
    }
}

/// Puts what the planner has `told` of its `seats` into an explanation by matching.
fn merge(case: Case, seats: &[Seat], told: planner::Explanation, explanation: &mut Explanation) {
    let mut subjobs = vec![];
    for (member, matched) in case.job.members().iter().zip(&explanation.subjobs) {
        let is_its = |seat: &Seat| seat.subjob == member.subjob && seat.site == matched.site;
        let parts = seats.iter().zip(&told.parts).filter(|(seat, _)| is_its(seat));
        let pieces: Vec<_> = parts.map(|(seat, part)| piece(matched.clone(), seat, part)).collect();
        subjobs.extend(if pieces.is_empty() { vec![matched.clone()] } else { pieces });
    }
    explanation.subjobs = subjobs;
    explanation.queue = Some(told.queue);
    explanation.policy = Some(told.policy.to_string());
    explanation.predicted_run = Some(told.predicted_run);
}

fn piece(mut subjob: SubjobExplanation, seat: &Seat, part: &PartExplanation) -> SubjobExplanation {
    let rank = |site: &_| part.sites.iter().position(|(judged, _)| judged == site);
    for site in subjob.sites.iter_mut().filter(|site| site.fits) {
        if let Some((_, verdict)) = part.sites.iter().find(|(judged, _)| *judged == site.site) {
            let when = if subjob.is_placed { "when it was placed: " } else { "" };
            site.verdict = format!("{when}{verdict}");
        }
    }
    subjob.sites.sort_by_key(|it| rank(&it.site).unwrap_or(usize::MAX));
    let site = subjob.site.or_else(|| part.favourite.clone());
    SubjobExplanation { count: seat.count, site, ..subjob }
}
