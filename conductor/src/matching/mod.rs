//! Which sites could run which subjobs, load aside.

mod fit;
mod packing;

use downbeat_coalloc::approach::{self, Prospect};
use downbeat_coalloc::job::{Choice, Member, Plan};
use downbeat_schemas::{Moment, Reserve, Role, SiteName, Span};
pub(crate) use fit::is_closed;
pub use fit::{Fit, judge, largest};
pub use packing::cover;

use crate::{Case, Site, Sites};

/// A member's processes, by site. It is empty for one that the job goes on without.
pub type Share = Vec<(SiteName, u32)>;

/// Where a job's unplaced members could go.
#[derive(Clone)]
pub struct Options {
    /// For each unplaced member, in order.
    pub wants: Vec<Want>,
    /// The cores of the job's other members.
    placed: Vec<(SiteName, u32)>,
}

#[derive(Clone)]
pub struct Want {
    pub subjob: usize,
    /// Processes.
    pub count: u32,
    pub cores_each: u32,
    pub is_required: bool,
    pub max_sites: u32,
    pub fits: Vec<Fit>,
    /// Several sites could run it, however `fits` is narrowed.
    has_alternative: bool,
    /// Packing leaves this as it is.
    pub chosen: Option<Share>,
}

impl Options {
    /// Fails, with each site's reason, if the members can never run.
    pub fn of(case: Case, sites: &Sites) -> Result<Self, String> {
        let members = case.job.members();
        let unplaced = || members.iter().filter(|member| member.is_unplaced());
        let placed =
            members.iter().filter_map(|it| Some((it.live_part()?.site.clone(), it.cores())));
        let options = Self {
            wants: unplaced().map(|member| Want::of(case, member, sites)).collect(),
            placed: placed.collect(),
        };
        let is_hopeless =
            options.placed.is_empty() && options.wants.iter().all(|want| want.fits.is_empty());
        for (member, want) in unplaced().zip(&options.wants) {
            if (want.is_required || is_hopeless) && !want.can_run() {
                return Err(why_nowhere(case, member, want, sites));
            }
        }
        if members.len() > 1 && options.pack(sites, Site::size).is_none() {
            return Err(
                "each subjob fits a site, but the sites cannot hold all of them at once".into()
            );
        }
        Ok(options)
    }

    /// Fails as [`Self::of`] does. For most jobs, the first site that fits settles it.
    pub fn check(case: Case, sites: &Sites) -> Result<(), String> {
        if let [member] = case.job.members()
            && judge(case, member, sites)
                .any(|(_, fit)| fit.is_ok_and(|it| it.most >= member.count))
        {
            return Ok(());
        }
        Self::of(case, sites).map(drop)
    }

    /// How the members come by their `shares`. `wait` is the queueing to expect for a want at a site.
    pub fn plan(
        &self,
        case: Case,
        shares: Vec<Share>,
        sites: &Sites,
        wait: impl Fn(&Want, &SiteName) -> Span,
        now: Moment,
    ) -> Plan {
        let prospects = |(want, share): (&Want, Share)| {
            let prospect = |(site, count): (SiteName, u32)| Prospect {
                wait: wait(want, &site),
                reserves: sites.get(&site).is_some_and(Site::reserves),
                choice: Choice::new(site, count, want.has_alternative),
            };
            share.into_iter().map(prospect).collect()
        };
        let is_whole = !case.job.is_with_sites();
        let reserve = if is_whole { case.description().reserve } else { Reserve::Never };
        approach::plan(reserve, self.wants.iter().zip(shares).map(prospects).collect(), now)
    }
}

impl Want {
    pub fn of(case: Case, member: &Member, sites: &Sites) -> Self {
        let judged = judge(case, member, sites);
        let fits: Vec<Fit> = judged.filter_map(|(_, fit)| fit.ok()).collect();
        Self {
            subjob: member.subjob,
            count: member.count,
            cores_each: member.cores() / member.count.max(1),
            is_required: member.role == Role::Required,
            max_sites: fit::max_sites(case, member),
            has_alternative: fits.len() > 1,
            fits,
            chosen: None,
        }
    }

    pub fn cores(&self, count: u32) -> u32 {
        count.saturating_mul(self.cores_each)
    }

    /// The sites that could run all of it.
    pub fn whole_sites(&self) -> impl Iterator<Item = &SiteName> {
        self.fits.iter().filter(|fit| fit.most >= self.count).map(|fit| &fit.site)
    }

    /// Whether its sites could run it, if it had them to itself.
    pub fn can_run(&self) -> bool {
        self.most() >= u64::from(self.count)
    }

    fn most(&self) -> u64 {
        let mut sizes: Vec<u32> = self.fits.iter().map(|fit| fit.most).collect();
        sizes.sort_unstable();
        sizes.into_iter().rev().take(self.max_sites as usize).map(u64::from).sum()
    }
}

fn why_nowhere(case: Case, member: &Member, want: &Want, sites: &Sites) -> String {
    let what = match case.description().subjobs.len() {
        1 => "it".into(),
        _ => format!("`{}`", member.name),
    };
    let mut alike: Vec<(String, Vec<&str>)> = vec![];
    for (site, fit) in judge(case, member, sites) {
        let holds = |fit: Fit| format!("it holds at most {} of the processes", fit.most);
        let why = fit.map_or_else(|why| why, holds);
        match alike.iter_mut().find(|(said, _)| *said == why) {
            Some((_, sites)) => sites.push(site.as_str()),
            None => alike.push((why, vec![site.as_str()])),
        }
    }
    let reasons = alike.iter().map(|(why, sites)| format!("at {}: {why}", sites.join(", ")));
    let why = reasons.reduce(|all, it| all + "; " + &it).unwrap_or("none is allowed".into());
    match want.fits.is_empty() {
        true => format!("no site can run {what}: {why}"),
        false => format!("no {} sites can run {what} between them: {why}", want.max_sites),
    }
}
