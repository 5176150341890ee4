//! Why a job waits, and until when.

use downbeat_schemas::planning::{Explanation, SubjobExplanation};
use downbeat_schemas::{Forecast, JobStatus, Moment};
use maud::{Markup, html};

use crate::draw::{Percent, words};

const SUBJOBS: usize = 32;

pub(super) fn why_waiting(job: &JobStatus, explanation: &Explanation, now: Moment) -> Markup {
    let Explanation { reason, forecast, queue, policy, predicted_run, .. } = explanation;
    html! {
        #waiting.columns {
            section.sheet {
                h2 { "Why it waits" }
                p.notice data-state=(job.state) { (words::prose(reason)) }
                (verdicts(explanation))
            }
            section.sheet {
                h2 { "Forecast" }
                @match forecast {
                    Some(forecast) => (range(*forecast, now)),
                    None => p.quiet { "No start can be foreseen as things stand." },
                }
                dl.facts {
                    @if let Some(run) = predicted_run { dt { "Expected run" } dd { (words::span(*run)) } }
                    @if let Some(queue) = queue { dt { "Queue" } dd { (queue) } }
                    @if let Some(policy) = policy { dt { "Policy" } dd { (policy) } }
                }
            }
        }
    }
}

fn range(Forecast { earliest, expected, latest }: Forecast, now: Moment) -> Markup {
    let place = |it: Moment| Percent::of((it - now).secs_f64(), (latest - now).secs_f64());
    html! {
        div {
            dl.figures { div { dt { "Expected to start" } dd { (words::when(expected, now)) } } }
            @if earliest < latest {
                svg.lane height="22" aria-hidden="true" {
                    rect.track y="8" width="100%" height="6" rx="3" {}
                    rect.forecast x=(place(earliest)) width=(place(earliest).until(Percent(100.0)))
                        y="5" height="12" rx="6" {}
                    line.downbeat x1=(place(expected)) x2=(place(expected)) y1="1" y2="21" {}
                }
                small {
                    "Nine times in ten, it takes from " (words::span(earliest - now))
                    " to " (words::span(latest - now)) "."
                }
            }
        }
    }
}

/// What each site means to each subjob.
pub(in crate::pages) fn verdicts(explanation: &Explanation) -> Markup {
    html! {
        @for SubjobExplanation { name, count, site, is_placed, sites } in explanation.subjobs.iter().take(SUBJOBS) {
            details open[explanation.subjobs.len() == 1] {
                summary {
                    strong { (name) } " (" (words::count(count, "process", "processes")) ") "
                    @match site {
                        Some(site) if *is_placed => { "is placed at " (site) },
                        Some(site) => { "would go to " (site) },
                        None => "has no site",
                    }
                }
                ul.lines { @for it in sites {
                    li.quiet[!it.fits] { b { (it.site) } span { (words::prose(&it.verdict)) } }
                } }
            }
        }
        @if explanation.subjobs.len() > SUBJOBS {
            small { "and " (explanation.subjobs.len() - SUBJOBS) " more subjobs" }
        }
    }
}
