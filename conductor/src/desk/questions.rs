//! Explanations and the schedule: what the desk knows itself, and what its dispatcher adds.

use std::collections::{BTreeMap, HashSet};

use downbeat_api::ApiError;
use downbeat_coalloc::job::{Job, Member};
use downbeat_identity::{lists_site, random};
use downbeat_schemas::planning::{
    Explanation, Schedule, SiteSchedule, SiteVerdict, Slot, Stage, SubjobExplanation,
};
use downbeat_schemas::{Forecast, JobStatus, Mandate, Moment, SiteName, Subject, Ticket};

use super::steps::{first_step, of_step};
use super::{Desk, Scene, Submission};
use crate::matching::{Fit, judge};
use crate::{Booking, Case, Site, Sites};

/// The most slots in a schedule.
const SLOTS: usize = 4096;

impl Desk {
    /// The owner and the id of the job that has this placement at that site now.
    pub(crate) fn job_placed(
        &self,
        placement: &downbeat_schemas::PlacementId,
        site: &downbeat_schemas::SiteName,
        subject: &Subject,
    ) -> Option<(Subject, downbeat_schemas::JobId)> {
        let entry = self.jobs.get(&placement.ticket)?;
        let job = &entry.record.job;
        (job.listens_to(site, placement.serial) && lists_site(&entry.signed.sites, site, subject))
            .then(|| (job.owner.clone(), job.id.clone()))
    }

    /// `stored` and `mandate` stand in for a job that is settled.
    pub(crate) fn explain(&mut self, stored: &Job, mandate: Mandate) -> Explanation {
        if let Some((step, child, mandate)) = self.foremost_step(&stored.ticket, &mandate) {
            return of_step(&step, self.explain(&child, mandate));
        }
        if let Some(allocation) = self.foremost_allocation(&stored.ticket) {
            return self
                .explain(&allocation, Mandate { description: Default::default(), ..mandate });
        }
        let status = self.status(&stored.ticket).unwrap_or_else(|| stored.status());
        let signed = self.commons.keep(&mandate);
        let scene = Scene::new(&self.sites, &self.jobs);
        let case = scene.case(&stored.ticket).unwrap_or(Case { job: stored, signed: &signed });
        let mut explanation = Explanation {
            reason: in_words(&status),
            forecast: status.forecast,
            ..by_matching(case, &self.sites)
        };
        self.dispatcher.explain(case, scene, &mut explanation);
        explanation
    }

    pub(crate) fn dry_run(&mut self, submission: &Submission) -> Result<Explanation, ApiError> {
        let ticket = Ticket::from_random(random());
        let (job, signed) =
            self.admit(&ticket, &submission.owner, &submission.groups, &submission.mandate)?;
        if let Some(step) = first_step(&signed.description) {
            let description = step.description.clone();
            let mandate = Mandate { description, ..submission.mandate.clone() };
            let alone = Submission { mandate, ..submission.clone() };
            return Ok(of_step(&step.name, self.dry_run(&alone)?));
        }
        if signed.description.array.is_some() {
            let description = crate::allocations::one_task(&signed.description);
            let mandate = Mandate { description, ..submission.mandate.clone() };
            return self.dry_run(&Submission { mandate, ..submission.clone() });
        }
        let (case, scene) =
            (Case { job: &job, signed: &signed }, Scene::new(&self.sites, &self.jobs));
        let mut explanation = by_matching(case, &self.sites);
        match self.lodging(case) {
            None => self.dispatcher.rehearse(case, scene, &mut explanation),
            Some(plan) => {
                let shares = plan.ok().flatten().into_iter().flat_map(|plan| plan.shares);
                for (subjob, share) in explanation.subjobs.iter_mut().zip(shares) {
                    subjob.site = share.into_iter().next().map(|choice| choice.site);
                }
                explanation.reason = "it would run in its reservation".into();
                explanation.forecast =
                    self.booked_start(case).map(|it| Forecast::at(it.max(scene.now)));
            }
        }
        let earliest = case.announced_start(scene.now);
        if earliest > explanation.forecast.map(|forecast| forecast.earliest) {
            explanation.reason = "it would wait for its `start_after`".into();
            explanation.forecast = earliest.map(Forecast::at);
        }
        Ok(explanation)
    }

    pub(crate) fn schedule(&mut self, caller: &Subject) -> Schedule {
        let scene = Scene::new(&self.sites, &self.jobs);
        let (mut bookings, waiting) = self.dispatcher.schedule(scene);
        let planned: HashSet<_> =
            bookings.iter().map(|it| (it.job.clone(), it.site.clone())).collect();
        for (site, tickets) in &self.present {
            let others =
                tickets.iter().filter(|it| !planned.contains(&((*it).clone(), site.clone())));
            for case in others.filter_map(|ticket| scene.case(ticket)) {
                bookings.extend(as_reported(case, site, self.booked_start(case), scene.now));
            }
        }
        bookings.sort_by_key(|booking| booking.slot.start);
        bookings.truncate(SLOTS);
        let mut slots: BTreeMap<SiteName, Vec<Slot>> = BTreeMap::new();
        for Booking { job, site, slot } in bookings {
            let own = scene.case(&job).filter(|case| case.job.owner == *caller);
            slots
                .entry(site)
                .or_default()
                .push(Slot { job: own.map(|it| it.job.id.clone()), ..slot });
        }
        let of_site = |site: &Site| SiteSchedule {
            name: site.name().clone(),
            cores: Some(site.size()).filter(|size| *size < u32::MAX),
            taken: site.view().and_then(|view| {
                Some(view.hardware.as_ref()?.cores.saturating_sub(view.load.as_ref()?.free_cores))
            }),
            slots: slots.remove(site.name()).unwrap_or_default(),
        };
        Schedule { now: scene.now, waiting, sites: self.sites.values().map(of_site).collect() }
    }
}

fn in_words(status: &JobStatus) -> String {
    status.reason.clone().unwrap_or_else(|| format!("it is {}", status.state))
}

fn by_matching(case: Case, sites: &Sites) -> Explanation {
    let explain = |member: &Member| {
        let mut judged: BTreeMap<&SiteName, Result<Fit, String>> =
            sites.keys().map(|site| (site, Err("the job does not allow it".into()))).collect();
        judged.extend(judge(case, member, sites));
        let mut verdicts: Vec<_> =
            judged.into_iter().map(|it| verdict(member, sites, it)).collect();
        let site = member.part.as_ref().map(|part| part.site.clone());
        verdicts.sort_by_key(|it| (Some(&it.site) != site.as_ref(), !it.fits));
        let (name, count) = (member.name.clone(), member.count);
        SubjobExplanation { name, count, is_placed: site.is_some(), site, sites: verdicts }
    };
    Explanation {
        subjobs: case.job.members().iter().map(explain).collect(),
        ..Explanation::default()
    }
}

fn verdict(
    member: &Member,
    sites: &crate::Sites,
    (site, fit): (&SiteName, Result<Fit, String>),
) -> SiteVerdict {
    let fits = fit.is_ok();
    let verdict = match fit {
        Err(why) => why,
        Ok(fit) if fit.is_closed => sites
            .get(site)
            .and_then(crate::Site::why_drained)
            .unwrap_or("its queue is closed".into()),
        Ok(fit) if fit.most < member.count => {
            format!("holds at most {} of the processes", fit.most)
        }
        Ok(_) => "meets its requirements".into(),
    };
    SiteVerdict { site: site.clone(), fits, verdict }
}

/// A job's parts at one site, going by its limits and by what the site has said.
fn as_reported(case: Case, site: &SiteName, booked: Option<Moment>, now: Moment) -> Vec<Booking> {
    let booking = |member: &Member| {
        let part = member.live_part().filter(|part| part.site == *site)?;
        let (stage, start) = match (part.checked_in, booked) {
            (Some(since), _) => (Stage::Running, since),
            (None, Some(start)) => (Stage::Reserved, start),
            (None, None) if part.is_sent() => {
                (Stage::Queued, part.estimate.unwrap_or(now).max(now))
            }
            (None, None) => (Stage::Planned, case.announced_start(now).unwrap_or(now)),
        };
        let end = (start + case.limit()).max(now);
        let slot = Slot { job: None, cores: member.cores(), stage, start, end };
        Some(Booking { job: case.job.ticket.clone(), site: site.clone(), slot })
    };
    case.job.members().iter().filter_map(booking).collect()
}
