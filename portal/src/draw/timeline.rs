//! A job's subjobs on their way to the barrier, as a score: a staff each, a note where it checks in,
//! and one bar line where all start.
//!
//! A wait of hours may end in a gathering of milliseconds, so each of the three measures has a scale
//! of its own.

use downbeat_schemas::{Moment, SubjobState, SubjobStatus};
use maud::{Markup, Render, html};

use super::scale::{Percent, Scale};
use super::words;

/// Where the measures meet. The stylesheet's `.measures` has the same widths.
const SENT: Percent = Percent(16.0);
const DOWNBEAT: Percent = Percent(62.0);
/// Where the present lies until the start.
const APPROACH: Percent = Percent(57.0);
const HEIGHT: i32 = 56;
const MIDDLE: i32 = 30;

/// The life of a job, or of one of its steps.
pub struct Score<'a> {
    pub submitted: Moment,
    pub started: Option<Moment>,
    /// Its end, or the present.
    pub until: Moment,
    pub subjobs: &'a [SubjobStatus],
}

impl Score<'_> {
    fn first_sent(&self) -> Option<Moment> {
        self.subjobs.iter().flat_map(|it| [it.queued, it.checked_in]).flatten().min()
    }

    fn place(&self, moment: Moment) -> Percent {
        let scale = |from, to, left, right| Scale { from, to, left, right }.place(moment);
        match (self.first_sent(), self.started) {
            (_, Some(start)) if moment >= start => {
                scale(start, self.until, DOWNBEAT, Percent(100.0))
            }
            (Some(sent), Some(start)) if moment >= sent => scale(sent, start, SENT, DOWNBEAT),
            (Some(sent), None) if moment >= sent => scale(sent, self.until, SENT, APPROACH),
            (sent, _) => scale(self.submitted, sent.unwrap_or(self.until), Percent(0.0), SENT),
        }
    }

    fn measures(&self) -> Markup {
        let (sent, start) = (self.first_sent(), self.started);
        let length = |from: Option<Moment>, to: Option<Moment>| {
            from.map_or("–".into(), |from| words::span(to.unwrap_or(self.until) - from))
        };
        html! {
            dl.measures {
                div { dt { "Waiting" } dd { (length(Some(self.submitted), sent.or(start))) } }
                div { dt { "Gathering" } dd { (length(sent, start)) } }
                div { dt { "Downbeat" } dd {
                    @if start.is_some() { "ran " (length(start, None)) } @else { "–" }
                } }
            }
        }
    }

    fn staff(&self, subjob: &SubjobStatus) -> Markup {
        let end = subjob.ended.unwrap_or(self.until);
        let queued = subjob.queued.into_iter().chain(subjob.checked_in).min();
        let run_state = match subjob.state {
            SubjobState::Failed | SubjobState::Cancelled | SubjobState::Lost => subjob.state,
            _ => SubjobState::Running,
        };
        let bar = |state: SubjobState, from: Option<Moment>, to: Option<Moment>, thickness: i32| {
            let to = to.unwrap_or(end);
            html! { @if let Some(from) = from {
                @let left = self.place(from);
                rect.fill data-state=(state) x=(left) width=(left.until(self.place(to)))
                    y=(MIDDLE - thickness / 2) height=(thickness) rx="2" {
                    title { (state) " for " (words::span(to - from)) }
                }
            } }
        };
        html! {
            svg.lane height=(HEIGHT) role="img" aria-label=(self.in_words(subjob)) {
                @for line in -2..=2 {
                    line.stave x1="0" x2="100%" y1=(MIDDLE + 7 * line) y2=(MIDDLE + 7 * line) {}
                }
                @for x in [Percent(0.0), SENT] { line.line x1=(x) x2=(x) y1="0" y2=(HEIGHT) {} }
                line.waiting x1="0" x2=(self.place(queued.unwrap_or(end))) y1=(MIDDLE) y2=(MIDDLE) {}
                (bar(SubjobState::Queued, queued, subjob.checked_in, 4))
                (bar(SubjobState::Ready, subjob.checked_in, subjob.started, 6))
                (bar(run_state, subjob.started, None, 16))
                line.downbeat.awaited[self.started.is_none()]
                    x1=(DOWNBEAT) x2=(DOWNBEAT) y1="0" y2=(HEIGHT) {}
                @if let Some(checked_in) = subjob.checked_in { (note(self.place(checked_in), MIDDLE)) }
            }
        }
    }

    fn in_words(&self, subjob: &SubjobStatus) -> String {
        let events = [
            ("queued", subjob.queued),
            ("checked in", subjob.checked_in),
            ("started", subjob.started),
            ("ended", subjob.ended),
        ];
        let told = events.iter().filter_map(|(event, at)| {
            Some(format!(", {event} after {}", words::span((*at)? - self.submitted)))
        });
        format!("{}{}", subjob.state, told.collect::<String>())
    }
}

impl Render for Score<'_> {
    fn render(&self) -> Markup {
        html! {
            figure {
                .staff { span.wide {} (self.measures()) }
                @for subjob in self.subjobs {
                    .staff {
                        div title=[batch_details(subjob)] {
                            strong { (subjob.name) }
                            small {
                                (subjob.count) " × "
                                (subjob.site.as_ref().map_or("no site yet", |site| site.as_str()))
                            }
                        }
                        (self.staff(subjob))
                        (words::state(subjob.state))
                        @if let Some(reason) = &subjob.reason { p { (words::prose(reason)) } }
                    }
                }
            }
            ul.legend {
                li data-state="queued" { "in the site’s queue" }
                li data-state="ready" { "checked in, at the barrier" }
                li data-state="running" { "running" }
            }
        }
    }
}

fn batch_details(subjob: &SubjobStatus) -> Option<String> {
    let nodes = words::count(subjob.nodes.len(), "node", "nodes");
    Some(format!("batch job {}, {nodes}", subjob.batch_id.as_ref()?))
}

/// A crotchet whose head lies at this point.
pub(super) fn note(x: impl Render, y: i32) -> Markup {
    html! {
        svg.note x=(x) y=(y) {
            ellipse rx="6" ry="4.2" transform="rotate(-22)" {}
            line x1="5.7" x2="5.7" y1="-1" y2="-23" {}
        }
    }
}
