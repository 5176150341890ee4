//! Sites, in the planner's terms.

use downbeat_conductor::Site;
use downbeat_planner::{Load, LocalJob, View};
use downbeat_schemas::{Drain, Moment, SiteView, Subject};

use super::Planned;

/// A view that the site keeps up to date is never old.
const TIMELESS: Moment = Moment::from_micros(i64::MAX);

/// All that matching reads of a site.
#[derive(PartialEq)]
pub(super) struct Offer(Option<Subject>, Option<SiteView>, Vec<Drain>);

impl Planned {
    pub(super) fn show_site(&mut self, site: &Site) {
        if let Some(view) = site.view() {
            self.planner.observe(site.name(), translate(view));
        }
        if site.unreachable().is_some() {
            self.planner.unreachable(site.name());
        }
        let lasting =
            site.view().map(|view| SiteView { load: None, trouble: None, ..view.clone() });
        let offer = Offer(site.subject().cloned(), lasting, site.drains().cloned().collect());
        if self.offers.get(site.name()) != Some(&offer) {
            self.offers.insert(site.name().clone(), offer);
            self.offers_changed = true;
            self.patterns.forget();
            self.due.append(&mut self.stalled);
        }
        if site.unreachable().is_some() {
            self.in_reach.remove(site.name());
        } else if self.in_reach.insert(site.name().clone()) {
            self.due.append(&mut self.stalled);
        }
        self.step_soon();
    }
}

fn translate(view: &SiteView) -> View {
    let Some(hardware) = &view.hardware else {
        return View { cap: view.cap, ..View::new(TIMELESS, Load::None) };
    };
    let (cores, shown) = (hardware.cores, view.load.as_ref().filter(|_| view.trouble.is_none()));
    let load = match shown.map(|load| (load, &load.jobs)) {
        None => Load::Static { cores },
        Some((load, None)) => Load::Summary { cores, free: load.free_cores, backlog: load.backlog },
        Some((_, Some(jobs))) => {
            let those = |running: bool| {
                let those = jobs.iter().filter(|job| job.running == running && job.cores > 0);
                those
                    .map(|it| LocalJob { width: it.cores, limit: it.limit, since: it.since })
                    .collect()
            };
            Load::Full { cores, running: those(true), queued: those(false) }
        }
    };
    let taken = shown.and_then(|load| load.measured).unwrap_or(TIMELESS);
    View { taken, load, speed: hardware.traits.speed.factor(), cap: view.cap }
}
