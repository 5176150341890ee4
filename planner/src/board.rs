//! Every site's free cores over time, and the search for a job's place among them.

use std::borrow::Cow;

use downbeat_schemas::{Moment, Span};
use smallvec::smallvec;

use crate::choices::Choice;
use crate::index::SiteIndex;
use crate::profile::Profile;
use crate::record::{PartRecord, Record, Seat, Slot};
use crate::site::{Basis, Site, Sites};
use crate::verdict::Verdict;

/// A wait counts this many times its length, since a later start is also a less certain one.
const WAIT_WEIGHT: u32 = 2;
/// The instants tried for a job of several parts, before the one at which all is free.
const INSTANTS: usize = 12;

/// It holds only the sites at which it has booked. The others are as they were surveyed.
#[derive(Debug, Default)]
pub struct Board {
    pub now: Moment,
    pub basis: Basis,
    /// It starts from each site's worst case instead.
    is_firm: bool,
    /// In order, and a profile for each.
    booked: Vec<SiteIndex>,
    profiles: Vec<Profile>,
}

impl Clone for Board {
    fn clone(&self) -> Self {
        Self { booked: self.booked.clone(), profiles: self.profiles.clone(), ..*self }
    }

    fn clone_from(&mut self, source: &Self) {
        (self.now, self.basis, self.is_firm) = (source.now, source.basis, source.is_firm);
        self.booked.clone_from(&source.booked);
        self.profiles.clone_from(&source.profiles);
    }
}

/// Which starts are of interest.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum When {
    Now,
    Soonest,
}

/// One part at one site. The least is the best.
#[derive(Clone, Copy, Debug)]
struct Offer {
    cost: Span,
    start: Moment,
    wait: Span,
    seat: Seat,
}

/// What a job of one part would cost at each of its sites, least first, and their order among equals.
/// Bookings only ever raise a cost, so after some, few of the sites need another look.
pub struct Quotes(Vec<((Span, usize), Choice)>);

impl Board {
    /// As if every job ran to its limit.
    pub fn firm(now: Moment) -> Self {
        Self { now, basis: Basis::Limits, is_firm: true, ..Self::default() }
    }

    pub fn booked_sites(&self) -> &[SiteIndex] {
        &self.booked
    }

    pub fn profile<'a>(&'a self, sites: &'a Sites, site: SiteIndex) -> Cow<'a, Profile> {
        match self.booked.binary_search(&site) {
            Ok(place) => Cow::Borrowed(&self.profiles[place]),
            Err(_) if self.is_firm => Cow::Owned(sites[site].worst_case(self.now)),
            Err(_) => Cow::Borrowed(&sites[site].profile),
        }
    }

    pub fn profile_mut(&mut self, sites: &Sites, site: SiteIndex) -> &mut Profile {
        let place = self.booked.binary_search(&site).unwrap_or_else(|place| {
            let mut profile = self.profile(sites, site).into_owned();
            profile.advance(self.now);
            self.booked.insert(place, site);
            self.profiles.insert(place, profile);
            place
        });
        &mut self.profiles[place]
    }

    /// When the free cores of any site next change.
    pub fn next_change(&self, sites: &Sites) -> Option<Moment> {
        let mut unbooked =
            sites.census.changes().filter(|(_, site)| self.booked.binary_search(site).is_err());
        let booked = self.profiles.iter().filter_map(|it| it.changes_after(self.now).next());
        booked.chain(unbooked.next().map(|(at, _)| at)).min()
    }

    pub fn book(&mut self, sites: &Sites, slot: &Slot) {
        for seat in &slot.seats {
            self.profile_mut(sites, seat.site).take(slot.start, seat.width, seat.length);
        }
    }

    pub fn lift(&mut self, sites: &Sites, slot: &Slot) {
        for seat in &slot.seats {
            self.profile_mut(sites, seat.site).give(slot.start, seat.width, seat.length);
        }
    }

    pub fn has_room(&self, sites: &Sites, slot: &Slot) -> bool {
        slot.seats.iter().all(|seat| {
            let beside = slot.seats.iter().filter(|other| other.site == seat.site);
            let width = beside.fold(0, |sum: u32, other| sum.saturating_add(other.width));
            self.profile(sites, seat.site).fits(slot.start, width, seat.length)
        })
    }

    /// Where the job would finish soonest.
    pub fn seek(&self, sites: &Sites, job: &Record, when: When) -> Option<Slot> {
        self.seek_among(sites, job, when, |_| true)
    }

    pub fn seek_among(
        &self,
        sites: &Sites,
        job: &Record,
        when: When,
        allowed: impl Fn(usize) -> bool,
    ) -> Option<Slot> {
        let [part] = &job.parts[..] else { return self.seek_together(sites, job, when, &allowed) };
        let at = (when == When::Now).then_some(self.now);
        let load = |site: usize| {
            job.least_loaded.then(|| sites[site].busy_share(&self.profile(sites, site)))
        };
        let best = self
            .tried(sites, job, part, &allowed)
            .filter(|it| allowed(it.site) && self.obstacle(sites, job, part, it).is_none())
            .filter_map(|choice| self.offer(sites, job, part, choice, at))
            .filter(|offer| when == When::Soonest || offer.wait == Span::ZERO)
            .min_by_key(|offer| (offer.cost, load(offer.seat.site)))?;
        Some(self.slot(best))
    }

    /// `None` for a job whose place does not follow from one cost for each site.
    pub fn quotes(&self, sites: &Sites, job: &Record) -> Option<Quotes> {
        let ([part], false) = (&job.parts[..], job.least_loaded) else { return None };
        let tried = self.tried(sites, job, part, &|_| true);
        let usable = tried.filter(|it| self.obstacle(sites, job, part, it).is_none());
        let mut quotes = Vec::from_iter(usable.enumerate().filter_map(|(place, choice)| {
            Some(((self.offer(sites, job, part, choice, None)?.cost, place), *choice))
        }));
        quotes.sort_unstable();
        Some(Quotes(quotes))
    }

    /// The soonest finish at the sites that were quoted, on this board with fewer bookings.
    pub fn seek_quoted(&self, sites: &Sites, job: &Record, quotes: &Quotes) -> Option<Slot> {
        let mut best: Option<((Span, usize), Offer)> = None;
        for (least @ (_, place), choice) in &quotes.0 {
            if best.is_some_and(|(rank, _)| rank < *least) {
                break;
            }
            let offer = self.offer(sites, job, &job.parts[0], choice, None);
            let ranked = offer.map(|offer| ((offer.cost, *place), offer));
            best = best.into_iter().chain(ranked).min_by_key(|(rank, _)| *rank);
        }
        best.map(|(_, offer)| self.slot(offer))
    }

    fn slot(&self, offer: Offer) -> Slot {
        Slot { start: offer.start, expected: self.now + offer.wait, seats: smallvec![offer.seat] }
    }

    /// The part's shortlist, or all its sites.
    pub fn tried<'a>(
        &self,
        sites: &Sites,
        job: &Record,
        part: &'a PartRecord,
        allowed: &dyn Fn(usize) -> bool,
    ) -> impl Iterator<Item = &'a Choice> + use<'a> {
        let is_usable =
            |it: &Choice| allowed(it.site) && self.obstacle(sites, job, part, it).is_none();
        let is_booked = |site| self.booked.binary_search(&site).is_ok();
        let shortlist = || part.choices.shortlist(sites, part.width, is_usable, is_booked);
        let few = job.has_shortlist().then(shortlist).flatten();
        let all = if few.is_some() { &[][..] } else { &part.choices[..] };
        few.unwrap_or_default().into_iter().map(|place| &part.choices[place]).chain(all)
    }

    /// How one site looks for one part.
    pub fn verdict(&self, sites: &Sites, job: &Record, part: &PartRecord, at: &Choice) -> Verdict {
        let site = &sites[at.site];
        if let Some(obstacle) = self.obstacle(sites, job, part, at) {
            return obstacle;
        }
        let run = site.run_time(job.estimate.run, job.shape.limit);
        match self.offer(sites, job, part, at, None) {
            Some(Offer { wait, .. }) => Verdict::Possible { wait, transfer: at.delay, run },
            None => Verdict::TooSmall { cores: site.size() },
        }
    }

    fn obstacle(
        &self,
        sites: &Sites,
        job: &Record,
        part: &PartRecord,
        choice: &Choice,
    ) -> Option<Verdict> {
        let (site, user, now) = (&sites[choice.site], job.shape.user, self.now);
        let is_shunned = |site: &Site| site.health.is_shunned_by(user, now);
        let is_better = |other: &Choice| {
            let other = &sites[other.site];
            other.is_open(now) && other.could_hold(part.width.into()) && !is_shunned(other)
        };
        if !site.could_hold(part.width.into()) {
            Some(Verdict::TooSmall { cores: site.size() })
        } else if !site.reachable {
            Some(Verdict::Unreachable)
        } else if !site.health.is_open(now) {
            Some(Verdict::Paused { until: site.health.paused_until().filter(|it| *it > now) })
        } else if site.health.is_refusing(user, now) {
            Some(Verdict::Refusing)
        } else if job.parts.len() == 1 && is_shunned(site) && part.choices.iter().any(is_better) {
            Some(Verdict::FailsThisUser)
        } else {
            None
        }
    }

    fn usable<'a>(
        &'a self,
        sites: &'a Sites,
        job: &'a Record,
        part: &'a PartRecord,
    ) -> impl Iterator<Item = &'a Choice> {
        part.choices.iter().filter(move |choice| self.obstacle(sites, job, part, choice).is_none())
    }

    /// For a start exactly `at` an instant, or else the earliest.
    fn offer(
        &self,
        sites: &Sites,
        job: &Record,
        part: &PartRecord,
        choice: &Choice,
        at: Option<Moment>,
    ) -> Option<Offer> {
        let (site, profile) = (&sites[choice.site], self.profile(sites, choice.site));
        // A site of unknown size may be larger than we think.
        let width = part.width.min(site.size());
        let length = job.length_at(site, choice, self.basis);
        let start = match at {
            Some(at) => profile.fits(at, width, length).then_some(at)?,
            None => profile.earliest(self.now, width, length)?,
        };
        let wait = site.wait(part.width, job.shape.limit, start - self.now, self.now);
        let run = choice.delay + site.run_time(job.estimate.run, job.shape.limit);
        let seat = Seat { site: choice.site, width, length };
        Some(Offer { cost: wait * WAIT_WEIGHT + run, start, wait, seat })
    }

    fn seek_together(
        &self,
        sites: &Sites,
        job: &Record,
        when: When,
        allowed: &dyn Fn(usize) -> bool,
    ) -> Option<Slot> {
        let usable = |part| self.usable(sites, job, part).filter(|choice| allowed(choice.site));
        // Parts go together to a site of unknown size only if there is no other way at all.
        let must_guess = job.choices().any(|it| sites[it.site].ceiling().is_none())
            && !fits_when_empty(job, |site, cores, is_shared| {
                if is_shared {
                    sites[site].surely_holds(cores)
                } else {
                    sites[site].could_hold(cores)
                }
            });
        let try_at = |start: Moment| {
            let offers = |part| {
                let offers =
                    usable(part).filter_map(|it| self.offer(sites, job, part, it, Some(start)));
                offers.filter(|offer| when == When::Soonest || offer.wait == Span::ZERO).collect()
            };
            let offers: Vec<Vec<Offer>> = job.parts.iter().map(offers).collect();
            let options =
                |offers: &Vec<Offer>| offers.iter().map(|it| (it.seat.site, it.cost)).collect();
            let options: Vec<_> = offers.iter().map(options).collect();
            let longest = offers.iter().flatten().map(|offer| offer.seat.length).max()?;
            let picks = pack(job, &options, |index, cores, is_shared| {
                let (site, profile) = (&sites[index], self.profile(sites, index));
                let width = cores.min(site.size().into()) as u32;
                (must_guess || !is_shared || site.surely_holds(cores))
                    && site.could_hold(cores)
                    && profile.fits(start, width, longest)
            })?;
            let chosen = || offers.iter().zip(&picks).map(|(offers, &pick)| offers[pick]);
            let expected = self.now + chosen().map(|offer| offer.wait).max()?;
            Some(Slot { start, expected, seats: chosen().map(|offer| offer.seat).collect() })
        };
        if when == When::Now {
            return try_at(self.now);
        }
        let mut start = self.now;
        for part in &job.parts {
            let offers = usable(part).filter_map(|it| self.offer(sites, job, part, it, None));
            start = start.max(offers.map(|offer| offer.start).min()?);
        }
        let profiles = Vec::from_iter(job.choices().map(|it| self.profile(sites, it.site)));
        let next =
            |at: &Moment| profiles.iter().filter_map(|it| it.changes_after(*at).next()).min();
        let last = profiles.iter().filter_map(|it| it.changes_after(start).next_back()).max();
        std::iter::successors(Some(start), next).take(INSTANTS).chain(last).find_map(try_at)
    }
}

/// Whether the parts can be shared out among their sites, with `holds` as for `pack`.
pub fn fits_when_empty(job: &Record, holds: impl Fn(usize, u64, bool) -> bool) -> bool {
    let options = |part: &PartRecord| part.choices.iter().map(|it| (it.site, it.delay)).collect();
    pack(job, &job.parts.iter().map(options).collect::<Vec<_>>(), holds).is_some()
}

/// Picks one of its `(site, cost)` options for each part. `holds` says whether a site can take so
/// many cores, and is told if they are of several parts. Cheap options come first, then the sites
/// that the job uses least. Gives up when backtracking takes too long.
fn pack(
    job: &Record,
    options: &[Vec<(usize, Span)>],
    holds: impl Fn(usize, u64, bool) -> bool,
) -> Option<Vec<usize>> {
    let sorted = |many: usize| {
        let mut order = Vec::from_iter(0..options.len());
        order
            .sort_by_key(|&part| (options[part].len().min(many), u32::MAX - job.parts[part].width));
        order
    };
    // The widest go first or, if that leaves no room for others, those with the fewest sites.
    let by_width = sorted(2);
    pack_in_order(job, options, &by_width, &holds).or_else(|| {
        let by_freedom = Some(sorted(usize::MAX)).filter(|order| *order != by_width)?;
        pack_in_order(job, options, &by_freedom, &holds)
    })
}

fn pack_in_order(
    job: &Record,
    options: &[Vec<(usize, Span)>],
    order: &[usize],
    holds: impl Fn(usize, u64, bool) -> bool,
) -> Option<Vec<usize>> {
    let sites = options.iter().flatten().map(|&(site, _)| site + 1).max()?;
    let (mut given, mut picks) = (vec![0u64; sites], vec![0; options.len()]);
    // For each part picked so far, the options still to try, best last.
    let mut untried: Vec<Vec<usize>> = Vec::new();
    let width = |part: usize| u64::from(job.parts[part].width);
    for _ in 0..options.len() + 64 {
        let Some(&part) = order.get(untried.len()) else { return Some(picks) };
        let site = |pick: usize| options[part][pick].0;
        let mut open: Vec<usize> = (0..options[part].len()).collect();
        open.retain(|&pick| {
            holds(site(pick), given[site(pick)] + width(part), given[site(pick)] > 0)
        });
        open.sort_by_key(|&pick| (options[part][pick].1, given[site(pick)]));
        open.reverse();
        untried.push(open);
        loop {
            let part = order[untried.len() - 1];
            if let Some(pick) = untried.last_mut()?.pop() {
                picks[part] = pick;
                given[options[part][pick].0] += width(part);
                break;
            }
            untried.pop();
            let earlier = order[untried.len().checked_sub(1)?];
            given[options[earlier][picks[earlier]].0] -= width(earlier);
        }
    }
    None
}
