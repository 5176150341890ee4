//! Gives jobs their sites: through the planner's line or, where that has nothing to add, at once.

use downbeat_coalloc::job::{Event, Plan};
use downbeat_conductor::matching::{Options, Want};
use downbeat_conductor::{Case, Scene, Site};
use downbeat_planner::{Move, Placement, Verdict};
use downbeat_schemas::{JobState, Reserve, SiteName, Span, Ticket};

use super::Planned;
use super::layout::Layout;
use super::tracking::Standing;

/// The jobs that one round matches, so that a restart or a changed site never blocks the API.
const MATCHES: usize = 512;
/// The restless jobs that are laid out again before each step.
const SECOND_THOUGHTS: usize = 4;
/// Waits grow and views age with no news at all.
const LONGEST_REST: Span = Span::from_secs(2);
/// What counts against a site that is in doubt, where one has to be chosen all the same.
const LAST_RESORT: Span = Span::from_hours(24 * 365);

pub(super) fn must_book(case: Case) -> bool {
    matches!(case.description().reserve, Reserve::Always | Reserve::Only)
}

impl Planned {
    /// Deals with the jobs that are due, and then with some whose matching is out of date.
    pub(super) fn attend(&mut self, scene: Scene) -> Vec<(Ticket, Event)> {
        if self.outdated.is_empty() && std::mem::take(&mut self.offers_changed) {
            let waits = |standing| matches!(standing, Standing::InLine { .. });
            let waiting = self.jobs.iter().filter(|(_, tracked)| waits(tracked.standing));
            self.outdated = waiting.map(|(ticket, _)| ticket.clone()).collect();
        }
        let mut events = vec![];
        for _ in 0..MATCHES {
            let due = self.due.pop_first().map(|(_, ticket)| ticket);
            let Some(ticket) = due.or_else(|| self.outdated.pop()) else { break };
            events.extend(self.attend_to(&ticket, scene).map(|event| (ticket, event)));
        }
        events
    }

    fn attend_to(&mut self, ticket: &Ticket, scene: Scene) -> Option<Event> {
        let case = scene.case(ticket).filter(|case| case.wants_sites())?;
        let is_partly_placed = case.job.is_with_sites();
        let is_plain = self.is_plain(case);
        if is_plain && let Some(layout) = self.patterns.for_job(case) {
            self.line_up(case, layout, scene);
            return None;
        }
        let options = match Options::of(case, scene.sites) {
            Ok(options) => options,
            // It may fit if its other parts make way, or if it is split anew.
            Err(why) if is_partly_placed => return Some(Event::Recalled(why)),
            Err(why) => return Some(Event::Unplaceable(why)),
        };
        if is_partly_placed || must_book(case) || self.standing(case) == Standing::Chosen {
            if let Some(plan) = self.plan_now(case, options, scene) {
                return Some(Event::Placed(plan));
            }
        } else if let Some(layout) = self.lay_out(case, options, scene) {
            if is_plain {
                self.patterns.learn(case, &layout);
            }
            self.line_up(case, layout, scene);
            return None;
        }
        if !is_partly_placed {
            self.set_aside(case, scene.now);
        }
        self.stalled.insert((case.job.submitted, ticket.clone()));
        None
    }

    fn line_up(&mut self, case: Case, Layout { seats, parts, digest }: Layout, scene: Scene) {
        let standing = Standing::InLine { layout: digest };
        if self.standing(case) != standing {
            self.replace(case, standing, seats, parts, &[], scene.now);
        }
        let Some(tracked) = self.jobs.get_mut(&case.job.ticket) else { return };
        let may_split = case.description().subjobs.iter().any(|subjob| subjob.split.is_some());
        if (may_split || case.planned_site().is_some() || !tracked.let_down_by.is_empty())
            && !tracked.is_restless
        {
            tracked.is_restless = true;
            self.restless.push_back(case.job.ticket.clone());
        }
    }

    /// Takes what the planner has chosen, if anything, and puts each other member on its best site.
    /// `None` if a member that the job needs has no site within reach.
    pub(super) fn plan_now(&mut self, case: Case, options: Options, scene: Scene) -> Option<Plan> {
        let ticket = &case.job.ticket;
        let chosen = self.jobs.get(ticket).filter(|tracked| tracked.standing == Standing::Chosen);
        let seats = chosen.map(|tracked| tracked.seats.clone()).unwrap_or_default();
        let seated = seats.iter().zip(self.planner.waits(ticket));
        let mut waits: Vec<(usize, SiteName, Span)> = seated
            .filter_map(|(seat, wait)| Some((seat.subjob, seat.site.clone()?, wait)))
            .collect();

        let mut options = self.narrow(case, options, scene)?;
        for want in &mut options.wants {
            let pieces = seats.iter().filter(|seat| seat.subjob == want.subjob);
            let share: Vec<_> =
                pieces.filter_map(|it| Some((it.site.clone()?, it.count))).collect();
            let is_shut = |(site, _): &(SiteName, u32)| {
                scene.sites.get(site).is_some_and(|it| it.drains().next().is_some())
                    && want.fits.iter().all(|fit| fit.site != *site)
            };
            // The planner may have chosen before it heard of a drain.
            match share.is_empty() || share.iter().any(is_shut) {
                true => waits.extend(self.weigh(case, want, scene)),
                false => want.chosen = Some(share),
            }
        }
        let shares = options.pack(scene.sites, Site::size)?;
        // The planner has seen to the parts that the job needs. Those beside idle parts must hurry.
        let is_timed =
            |want: &Want| !case.job.is_with_sites() && (want.is_required || seats.is_empty());
        let wait = |want: &Want, site: &SiteName| {
            let known = waits.iter().find(|(subjob, at, _)| *subjob == want.subjob && at == site);
            known.filter(|_| is_timed(want)).map_or(Span::ZERO, |(.., wait)| *wait)
                + self.caches.lead(case, want.subjob, site)
        };
        Some(options.plan(case, shares, scene.sites, wait, scene.now))
    }

    /// Prices a member's sites by how soon each would finish it, and returns the wait at each.
    fn weigh(&mut self, case: Case, want: &mut Want, scene: Scene) -> Vec<(usize, SiteName, Span)> {
        let job = self.outline(case);
        let Ok(probe) = self.planner.probe(&job, scene.now) else { return vec![] };
        let (mut waits, mut fits) = (vec![], std::mem::take(&mut want.fits));
        fits.retain_mut(|fit| {
            let verdict = probe.verdict(&fit.site, want.cores(fit.most));
            let reserves = scene.sites.get(&fit.site).is_some_and(Site::reserves);
            let finish = verdict.finish().unwrap_or(LAST_RESORT)
                + self.caches.arrival(case, want.subjob, &fit.site);
            fit.cost = match verdict {
                Verdict::Possible { run, .. } if must_book(case) && reserves => {
                    let from = case.description().start_after.unwrap_or(scene.now);
                    let start = probe.first_window(&fit.site, want.cores(fit.most), from);
                    start.map_or(LAST_RESORT, |start| start - scene.now + run)
                }
                _ if must_book(case) => finish + LAST_RESORT,
                _ => finish,
            };
            if let Verdict::Possible { wait, .. } = verdict {
                waits.push((want.subjob, fit.site.clone(), wait));
            }
            verdict != Verdict::Unreachable || !want.is_required
        });
        want.fits = fits;
        waits
    }

    pub(super) fn step(&mut self, scene: Scene) -> Vec<(Ticket, Event)> {
        let now = scene.now;
        if now < self.next_step && self.next_step - now <= LONGEST_REST {
            return vec![];
        }
        let mut events = self.reconsider(scene);
        if !events.is_empty() {
            return events;
        }
        let may_go = |ticket: &Ticket| {
            scene.case(ticket).is_some_and(|case| case.wants_sites() || may_move(case, scene))
        };
        let step = self.planner.step_if(now, may_go);
        self.next_step = step.wake.into_iter().fold(now + LONGEST_REST, Ord::min);
        for Placement { job, sites } in step.place {
            self.choose(&job, sites);
            events.extend(self.attend_to(&job, scene).map(|event| (job, event)));
        }
        for Move { job, from, to } in step.moves {
            let from: Vec<&str> = from.iter().map(SiteName::as_str).collect();
            let why = format!("it moved from the queue at {}, to start sooner", from.join(" and "));
            self.choose(&job, to);
            events.push((job, Event::Recalled(why)));
        }
        events
    }

    fn reconsider(&mut self, scene: Scene) -> Vec<(Ticket, Event)> {
        let (mut events, mut turns) = (vec![], self.restless.len().min(SECOND_THOUGHTS));
        while turns > 0
            && let Some(ticket) = self.restless.pop_front()
        {
            let Some(tracked) = self.jobs.get_mut(&ticket) else { continue };
            tracked.is_restless = false;
            if matches!(tracked.standing, Standing::InLine { .. }) {
                turns -= 1;
                events.extend(self.attend_to(&ticket, scene).map(|event| (ticket, event)));
            }
        }
        events
    }

    fn choose(&mut self, ticket: &Ticket, sites: Vec<SiteName>) {
        let Some(tracked) = self.jobs.get_mut(ticket) else { return };
        tracked.standing = Standing::Chosen;
        tracked.seats.iter_mut().zip(sites).for_each(|(seat, site)| seat.move_to(site));
    }
}

/// It queues at its sites, and has nothing there to lose.
fn may_move(case: Case, scene: Scene) -> bool {
    let mut parts = case.job.members().iter().filter_map(|member| member.live_part());
    case.job.state() == JobState::Queued
        && !case.job.wants_placing()
        && case.job.window().is_none()
        && case.job.can_be_placed_anew(scene.now)
        && parts.all(|part| part.checked_in.is_none())
}
