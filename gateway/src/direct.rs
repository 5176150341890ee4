//! Jobs that users hand to this gatekeeper themselves. There is nothing to choose: each goes
//! straight to the batch system.

use std::collections::BTreeSet;

use downbeat_coalloc::job::Event;
use downbeat_conductor::matching::Options;
use downbeat_conductor::{Case, Dispatcher, Scene, Site};
use downbeat_schemas::planning::Explanation;
use downbeat_schemas::{Forecast, Moment, Span, Ticket};

/// Jobs are accepted faster than the site admits them. Past this many they wait here, where a job
/// takes far less memory than its placement does on the link.
const UNDER_WAY: usize = 512;
const PAUSE: Span = Span::from_millis(20);

#[derive(Default)]
pub(crate) struct Direct {
    waiting: BTreeSet<(Moment, Ticket)>,
    /// In this round, and so not on the link yet.
    placed: usize,
    wake: Option<Moment>,
}

impl Dispatcher for Direct {
    fn observe(&mut self, case: Case, _: Scene) {
        let key = (case.job.submitted, case.job.ticket.clone());
        match case.wants_sites() {
            true => self.waiting.insert(key),
            false => self.waiting.remove(&key),
        };
    }

    fn decide(&mut self, scene: Scene) -> Vec<(Ticket, Event)> {
        let Scene { sites, now, .. } = scene;
        let is_linked = sites.values().all(|site| site.unreachable().is_none());
        let under_way = self.placed + sites.values().map(Site::unread_orders).sum::<usize>();
        let room = if is_linked { UNDER_WAY.saturating_sub(under_way) } else { 0 };
        let decision = |(_, ticket): (Moment, Ticket)| {
            let case = scene.case(&ticket)?;
            let plan = Options::of(case, sites).map(|options| {
                let shares = options.pack(sites, Site::size).unwrap_or_default();
                options.plan(case, shares, sites, |_, _| Span::ZERO, now)
            });
            Some((ticket, plan.map_or_else(Event::Unplaceable, Event::Placed)))
        };
        let next = std::iter::from_fn(|| self.waiting.pop_first());
        let decisions = Vec::from_iter(next.filter_map(decision).take(room));
        self.placed = if decisions.is_empty() { 0 } else { self.placed + decisions.len() };
        self.wake = (is_linked && !self.waiting.is_empty()).then_some(now + PAUSE);
        decisions
    }

    fn wake(&self) -> Option<Moment> {
        self.wake
    }

    fn why_waiting(&mut self, _: Case, scene: Scene) -> Option<String> {
        scene.sites.values().find_map(|site| site.unreachable()).map(Into::into)
    }

    fn rehearse(&mut self, case: Case, scene: Scene, explanation: &mut Explanation) {
        let Some(site) = scene.sites.values().next() else { return };
        explanation.subjobs.iter_mut().for_each(|subjob| subjob.site = Some(site.name().clone()));
        let load = site.view().and_then(|view| view.load.as_ref());
        let has_room = site.free_cores().is_some_and(|free| free >= case.cores());
        let is_clear = has_room && load.is_some_and(|load| load.backlog == 0);
        explanation.forecast = is_clear.then(|| Forecast::at(scene.now));
        explanation.reason = match is_clear {
            true => "it would go straight to the batch system, which has the cores free".into(),
            false => "it would go straight to the batch system's queue".into(),
        };
    }
}
