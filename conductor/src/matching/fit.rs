//! One member against one site.

use downbeat_coalloc::job::Member;
use downbeat_identity::lists_site;
use downbeat_schemas::{Needs, Queue, Reserve, SiteName, Span, Subjob};

use crate::{Case, Sites};

/// A site that could run a member or, if that may be split, a piece of it.
#[derive(Clone, Debug)]
pub struct Fit {
    pub site: SiteName,
    /// Processes.
    pub most: u32,
    /// Its queue takes no jobs at present.
    pub is_closed: bool,
    /// Packing tries the cheapest first.
    pub cost: Span,
}

/// Each site that the owner allows the member, with the reason if it cannot run it.
pub fn judge<'a>(
    case: Case<'a>,
    member: &'a Member,
    sites: &'a Sites,
) -> impl Iterator<Item = (&'a SiteName, Result<Fit, String>)> {
    let description = case.description();
    let may_split = max_sites(case, member) > 1;
    // A site starts an attempt of a subjob only once.
    let occupied: Vec<&SiteName> =
        siblings(case, member).filter_map(|it| Some(&it.part.as_ref()?.site)).collect();
    let fit = move |subjob: &Subjob, site: &SiteName| {
        if let Some((_, why)) = member.turned_away.iter().find(|(it, _)| it == site) {
            return Err(why.clone());
        }
        if occupied.contains(&site) {
            return Err("it has another piece of the subjob".into());
        }
        let try_count = |count| is_closed(case, subjob, count, site, sites);
        let (most, is_closed) = match try_count(member.count) {
            Err(_) if may_split => {
                let most = largest(member.count, |count| try_count(count).is_ok());
                (most, try_count(most)?)
            }
            whole => (member.count, whole?),
        };
        Ok(Fit { site: site.clone(), most, is_closed, cost: Span::ZERO })
    };
    let subjob = description.subjobs.get(member.subjob);
    case.signed.sites.keys().filter_map(move |site| {
        let subjob = subjob.filter(|subjob| description.allows(subjob, site))?;
        Some((site, fit(subjob, site)))
    })
}

/// A piece that is placed again stays in one piece.
pub(super) fn max_sites(case: Case, member: &Member) -> u32 {
    let split = case.description().subjobs.get(member.subjob).and_then(|subjob| subjob.split);
    split.filter(|_| siblings(case, member).next().is_none()).map_or(1, |split| split.max_sites)
}

fn siblings<'a>(case: Case<'a>, member: &'a Member) -> impl Iterator<Item = &'a Member> {
    let members = case.job.members().iter();
    members.filter(move |it| it.subjob == member.subjob && !std::ptr::eq(*it, member))
}

/// The largest number below `limit` that `holds`, or else 1.
pub fn largest(limit: u32, holds: impl Fn(u32) -> bool) -> u32 {
    let (mut low, mut high) = (1, limit);
    while low + 1 < high {
        let middle = low.midpoint(high);
        *(if holds(middle) { &mut low } else { &mut high }) = middle;
    }
    low
}

/// Fails if the site can never run so many of the subjob's processes. A site that does not show
/// itself gets the benefit of the doubt.
pub(crate) fn is_closed(
    case: Case,
    subjob: &Subjob,
    count: u32,
    name: &SiteName,
    sites: &Sites,
) -> Result<bool, String> {
    let site = sites.get(name).ok_or("this server has no such site")?;
    if site.subject().is_some_and(|subject| !lists_site(&case.signed.sites, name, subject)) {
        return Err("its certificate is not the one that the job was signed for".into());
    }
    let is_drained = |queue: Option<&str>| site.drains().any(|drain| drain.covers(queue));
    let Some(view) = site.view() else { return Ok(is_drained(None)) };
    let description = case.description();
    let needs = Needs { count, ..description.needs(subjob, name) };
    let cores = needs.total_cores();
    if let Some(cap) = view.cap.filter(|cap| *cap < cores) {
        return Err(format!("it gives us at most {cap} cores"));
    }
    if description.needs_relays() && !view.relays {
        return Err("it relays no `ports`".into());
    }
    if description.terminal.is_some() && view.refuses_shells {
        return Err("it allows no shells".into());
    }
    if description.reserve == Reserve::Only && !view.reserves {
        return Err("it takes no reservations".into());
    }
    let Some(hardware) = &view.hardware else { return Ok(is_drained(needs.queue.as_deref())) };
    hardware.traits.meet(subjob).map_err(|unmet| unmet.to_string())?;
    let queue = Queue::choose(&hardware.queues, &needs).map_err(|why| why.to_string())?;
    if cores > hardware.cores {
        return Err(format!("the job needs {cores} cores, and it has {}", hardware.cores));
    }
    Ok(queue.closed || is_drained(Some(&queue.name)))
}
