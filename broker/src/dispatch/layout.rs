//! A job, in the planner's terms: which parts wait in its line, and for which sites.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use downbeat_conductor::matching::{Options, Share, Want};
use downbeat_conductor::{Case, Scene, Site};
use downbeat_identity::names_user;
use downbeat_planner::{Job, Part};
use downbeat_schemas::SiteName;

use super::Planned;
use super::splitting::divide;
use super::steps::weigh_passed_files;
use super::tracking::Seat;

#[derive(Clone, Default)]
pub(super) struct Layout {
    pub seats: Vec<Seat>,
    pub parts: Vec<Part>,
    /// Of the parts' widths and sites.
    pub digest: u64,
}

impl Layout {
    /// A whole member may go to any of its sites. Each piece of a split one has its own.
    fn of<'a>(members: impl Iterator<Item = (&'a Want, &'a Share)>) -> Self {
        let mut layout = Self::default();
        for (want, share) in members {
            for (site, count) in share {
                layout.seats.push(Seat::new(want.subjob, *count));
                layout.parts.push(match share.len() {
                    1 => Part::at(want.cores(*count), want.whole_sites().cloned()),
                    _ => Part::at(want.cores(*count), [site.clone()]),
                });
            }
        }
        let mut digest = DefaultHasher::new();
        for part in &layout.parts {
            part.width.hash(&mut digest);
            part.candidates.iter().for_each(|candidate| candidate.site.hash(&mut digest));
        }
        Self { digest: digest.finish(), ..layout }
    }
}

impl Planned {
    pub(super) fn draft(&self, case: Case, mut parts: Vec<Part>) -> Job {
        weigh_passed_files(case, &mut parts);
        let (job, description) = (case.job, case.description());
        let has_owner =
            |members: &[String]| members.iter().any(|it| names_user(it, &job.owner, &job.groups));
        let groups = self.groups.iter().filter(|(_, members)| has_owner(members));
        let routed = self.jobs.get(&job.ticket).and_then(|tracked| tracked.queue.clone());
        let planned = parts.iter().fold(0, |sum: u32, part| sum.saturating_add(part.width));
        Job {
            further_cores: case.cores().saturating_sub(planned),
            groups: groups.map(|(name, _)| name).chain(&job.groups).cloned().collect(),
            queue: routed.or_else(|| description.grid_queue.clone()),
            least_loaded: description.least_loaded,
            ..Job::new(job.owner.as_str(), job.submitted, case.limit(), parts)
        }
    }

    /// The job's whole size, with no sites.
    pub(super) fn outline(&self, case: Case) -> Job {
        let job = self.draft(case, vec![Part::at(case.cores(), [])]);
        Job { queue: case.description().grid_queue.clone(), ..job }
    }

    /// The members that the job cannot start without. `None` while closed queues keep it out.
    pub(super) fn lay_out(&mut self, case: Case, options: Options, scene: Scene) -> Option<Layout> {
        let mut options = self.narrow(case, options, scene)?;
        self.keep_to_plan(case, &mut options, scene);
        options.leave_room_for_extras(scene.sites);
        let has_required = options.wants.iter().any(|want| want.is_required);
        options.wants.retain(|want| want.is_required || !has_required);
        let mut shares = options.pack(scene.sites, Site::size)?;
        for (index, want) in options.wants.iter().enumerate().filter(|(_, it)| it.max_sites > 1) {
            let others =
                options.wants.iter().zip(&shares).filter(|(it, _)| it.subjob != want.subjob);
            let taken: Vec<(&SiteName, u32)> = others
                .flat_map(|(want, share)| {
                    share.iter().map(|(site, count)| (site, want.cores(*count)))
                })
                .collect();
            if let Some(share) = self.split(case, want, &taken, scene) {
                shares[index] = share;
            }
        }
        let mut layout = Layout::of(options.wants.iter().zip(&shares));
        for (seat, part) in layout.seats.iter().zip(&mut layout.parts) {
            for candidate in Arc::make_mut(&mut part.candidates) {
                candidate.delay = self.caches.arrival(case, seat.subjob, &candidate.site);
            }
        }
        Some(layout).filter(|it| !it.parts.is_empty())
    }

    /// Leaves out closed queues and, if the job can do without them, sites that have failed it.
    pub(super) fn narrow(&self, case: Case, mut options: Options, scene: Scene) -> Option<Options> {
        options.wants.iter_mut().for_each(|want| want.fits.retain(|fit| !fit.is_closed));
        let failed = self.jobs.get(&case.job.ticket).map_or(&[][..], |it| &it.let_down_by);
        let reachable = |site: &Site| if site.unreachable().is_none() { site.size() } else { 0 };
        for site in failed.iter().rev() {
            let mut without = options.clone();
            let with_choice = without.wants.iter_mut().filter(|want| want.fits.len() > 1);
            with_choice.for_each(|want| want.fits.retain(|fit| fit.site != *site));
            if without.pack(scene.sites, reachable).is_some() {
                options = without;
            }
        }
        options.wants.iter().all(|want| !want.is_required || want.can_run()).then_some(options)
    }

    fn split(
        &mut self,
        case: Case,
        want: &Want,
        taken: &[(&SiteName, u32)],
        scene: Scene,
    ) -> Option<Share> {
        let most = |site: &SiteName| {
            let there = taken.iter().filter(|(at, _)| *at == site);
            let size = scene.sites.get(site).map_or(0, Site::size);
            there.fold(size, |left, (_, cores)| left.saturating_sub(*cores))
                / want.cores_each.max(1)
        };
        let sizes: Vec<_> =
            want.fits.iter().map(|it| (&it.site, it.most.min(most(&it.site)))).collect();
        let sites = want.fits.iter().map(|fit| fit.site.clone());
        let job = self.draft(case, vec![Part::at(want.cores(want.count), sites)]);
        let probe = self.planner.probe(&job, scene.now).ok()?;
        let finish = |site: &SiteName, count| probe.verdict(site, want.cores(count)).finish();
        divide(want.count, want.max_sites, &sizes, probe.predicted_run(), finish)
    }
}
