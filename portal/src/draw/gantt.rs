//! The plan as a Gantt chart: a band for each site, and a bar for each part that runs or is to run.

use std::collections::HashMap;

use downbeat_schemas::planning::{Schedule, SiteSchedule, Slot, Stage};
use downbeat_schemas::{JobId, Moment, Span};
use maud::{Markup, Render, html};

use super::scale::{Percent, Scale};
use super::words;

/// At each site, for the user's own jobs and for all others.
const OWN_LANES: usize = 24;
const OTHER_LANES: usize = 8;
const BARS: usize = 200;
const LANE: usize = 30;
const MARGIN: usize = 12;
/// Where the present lies. What has run longer than fits is cut off at the left.
const NOW: Percent = Percent(8.0);
const NARROWEST: Percent = Percent(0.5);
const TICKS: u32 = 5;
/// In minutes.
const STEPS: [i64; 14] = [1, 2, 5, 10, 15, 30, 60, 120, 180, 360, 720, 1440, 2880, 10_080];

pub struct Gantt<'a> {
    schedule: &'a Schedule,
    names: HashMap<&'a JobId, &'a str>,
    /// Between two ticks.
    step: Span,
    scale: Scale,
}

struct Bar<'a> {
    slot: &'a Slot,
    left: Percent,
    width: Percent,
    lane: usize,
}

impl<'a> Gantt<'a> {
    /// It reaches as far as `horizon`, or else to the last end.
    pub fn new(
        schedule: &'a Schedule,
        names: HashMap<&'a JobId, &'a str>,
        horizon: Option<Span>,
    ) -> Self {
        let now = schedule.now;
        let ends = schedule.sites.iter().flat_map(|site| &site.slots).map(|slot| slot.end - now);
        let horizon = horizon.or(ends.max()).unwrap_or(Span::from_hours(1));
        let horizon = horizon.max(Span::from_minutes(2));
        let round = STEPS.map(Span::from_minutes).into_iter().find(|it| *it * TICKS >= horizon);
        let step = round.unwrap_or(Span::from_hours(24 * ((horizon / TICKS).secs() / 86_400 + 1)));
        let past = Span::from_micros((horizon.micros() as f64 * NOW.0 / (100.0 - NOW.0)) as i64);
        let scale = Scale {
            from: now - past,
            to: now + horizon,
            left: Percent(0.0),
            right: Percent(100.0),
        };
        Self { schedule, names, step, scale }
    }

    fn ticks(&self) -> impl Iterator<Item = (Span, Percent)> {
        let ahead = (1..=TICKS).map(|tick| self.step * tick);
        let places = ahead.map(|ahead| (ahead, self.scale.place(self.schedule.now + ahead)));
        places.filter(|(_, x)| x.0 < 97.0)
    }

    /// Each slot takes the first lane that is free by its start. Those that find none are left out.
    fn pack<'s>(&self, slots: impl Iterator<Item = &'s Slot>, lanes: usize) -> Vec<Bar<'s>> {
        let mut ends: Vec<Percent> = vec![];
        let bar = |slot: &'s Slot| {
            let left = self.scale.place(slot.start);
            let width = Percent(left.until(self.scale.place(slot.end)).0.max(NARROWEST.0));
            let lane = ends.iter().position(|end| end.0 <= left.0 + 0.01).unwrap_or(ends.len());
            if lane == ends.len() && lane < lanes {
                ends.push(left);
            }
            *ends.get_mut(lane)? = Percent(left.0 + width.0);
            Some(Bar { slot, left, width, lane })
        };
        slots.filter(|slot| slot.start < self.scale.to).filter_map(bar).take(BARS).collect()
    }

    fn band(&self, site: &SiteSchedule) -> Markup {
        let lanes = |bars: &[Bar]| bars.iter().map(|bar| bar.lane + 1).max().unwrap_or(0);
        let own = self.pack(site.slots.iter().filter(|it| it.job.is_some()), OWN_LANES);
        let others = self.pack(site.slots.iter().filter(|it| it.job.is_none()), OTHER_LANES);
        let height = 2 * MARGIN + LANE * (lanes(&own) + lanes(&others)).max(2);
        let hidden = site.slots.len() - own.len() - others.len();
        html! {
            section.gantt {
                div {
                    h2 { (site.name) }
                    small { (site.cores.map_or("size withheld".into(), cores)) }
                    @if let Some(taken @ 1..) = site.taken { small { (taken) " in other use" } }
                    @if hidden > 0 { small { (words::number(hidden)) " more not shown" } }
                }
                svg.lane height=(height) {
                    @for (_, x) in self.ticks() { line.line x1=(x) x2=(x) y1="0" y2="100%" {} }
                    line.now x1=(NOW) x2=(NOW) y1="0" y2="100%" {}
                    @for bar in &own { (self.bar(bar, 0)) }
                    @for bar in &others { (self.bar(bar, lanes(&own))) }
                    @if site.slots.is_empty() {
                        text.quiet x=(NOW) dx="12" y="50%" dy="4" { "Nothing planned" }
                    }
                }
            }
        }
    }

    fn bar(&self, Bar { slot, left, width, lane }: &Bar, first_lane: usize) -> Markup {
        let stage = match slot.stage {
            Stage::Planned => "planned",
            Stage::Queued => "queued",
            Stage::Reserved => "reserved",
            Stage::Running => "running",
        };
        let name = slot.job.as_ref().map(|id| self.names.get(id).copied().unwrap_or(id.as_str()));
        let (size, y) = (cores(slot.cores), MARGIN + LANE * (first_lane + lane));
        let relative = |moment: Moment| words::span(moment - self.schedule.now);
        let drawing = html! {
            title {
                (name.unwrap_or("Another user’s job")) ": " (size) ", " (stage)
                @if slot.start > self.schedule.now { ", starts in " (relative(slot.start)) }
                ", ends in " (relative(slot.end))
            }
            rect x=(left) y=(y + 2) width=(width) height=(LANE - 4) rx="4" {}
            // A drawing of its own cuts the label off at the bar's end.
            svg x=(left) y=(y + 2) width=(Percent(0.5).until(*width)) height=(LANE - 4) {
                text x="9" y="17.5" { @if let Some(name) = name { (name) " · " } (size) }
            }
        };
        html! {
            @match &slot.job {
                Some(id) => a.slot data-state=(stage) href={ "/jobs/" (id) } { (drawing) },
                None => g.slot.others data-state=(stage) { (drawing) },
            }
        }
    }
}

impl Render for Gantt<'_> {
    fn render(&self) -> Markup {
        html! {
            figure {
                .gantt { svg.lane height="26" aria-hidden="true" {
                    text.now x=(NOW) y="15" text-anchor="middle" { "now" }
                    @for (ahead, x) in self.ticks() {
                        text.quiet x=(x) y="15" text-anchor="middle" { "+" (words::span(ahead)) }
                    }
                } }
                @for site in &self.schedule.sites { (self.band(site)) }
            }
            ul.legend {
                li data-state="running" { "running, or at the barrier" }
                li data-state="reserved" { "reserved" }
                li data-state="queued" { "in the site’s queue" }
                li data-state="planned" { "planned" }
                li data-state="other" { "other users" }
            }
        }
    }
}

fn cores(cores: u32) -> String {
    words::count(cores, "core", "cores")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bars_share_a_lane_only_if_they_do_not_overlap() {
        let slot = |(start, end)| Slot {
            job: None,
            cores: 1,
            stage: Stage::Planned,
            start: Moment::from_secs(start),
            end: Moment::from_secs(end),
        };
        let slots = [(0, 600), (0, 300), (100, 200), (300, 900), (600, 601), (600, 700)].map(slot);
        let schedule = Schedule { now: Moment::EPOCH, waiting: 0, sites: vec![] };
        let bars = Gantt::new(&schedule, HashMap::new(), None).pack(slots.iter(), 2);
        let placed = Vec::from_iter(bars.iter().map(|bar| (bar.slot.end.secs(), bar.lane)));
        assert_eq!(placed, [(600, 0), (300, 1), (900, 1), (601, 0)]);
    }
}
