//! The sites, with their load and what each withholds.

use downbeat_schemas::{Disclosure, Hardware, Load, Moment, Queue, SiteStatus, SiteView};
use maud::{Markup, html};

use crate::draw::{Page, Percent, Section, words};
use crate::failure::Answer;
use crate::sign_in::Visitor;

/// What each level adds to the one before it.
const DISCLOSED: [(Disclosure, &str); 3] = [
    (Disclosure::Static, "its hardware and limits"),
    (Disclosure::Summary, "its load"),
    (Disclosure::Full, "its list of jobs"),
];

pub(super) async fn page(visitor: Visitor) -> Answer {
    let (sites, now) = (visitor.api().sites(&visitor.user).await?, Moment::now());
    let content = html! {
        .heading { div {
            h1 { "Sites" }
            p { "Each site decides how much it tells. What it withholds never leaves it." }
        } }
        .tiles { @for site in &sites { (tile(site, now)) } }
    };
    let page =
        Page { title: "Sites", section: Some(Section::Sites), live: Some("/live"), user: None };
    Ok(visitor.show(page, content))
}

fn tile(site: &SiteStatus, now: Moment) -> Markup {
    let trouble = site.view.as_ref().and_then(|view| view.trouble.as_ref());
    let (state, reason) = match (&site.unreachable, trouble) {
        (Some(why), _) => ("unreachable", Some(why)),
        (None, Some(why)) => ("stale", Some(why)),
        (None, None) => ("up", None),
    };
    html! {
        section.sheet {
            .row.spread { h2 { (site.name) } (words::state(state)) }
            @if let Some(reason) = reason {
                p.notice data-state=(state) {
                    (words::message(reason))
                    @if let Some(seen) = site.seen { ". What follows was true " (words::when(seen, now)) "." }
                }
            }
            @if let Some(view) = &site.view {
                (gauge(view.hardware.as_ref(), view.load.as_ref()))
                (facts(view))
            }
        }
    }
}

fn gauge(hardware: Option<&Hardware>, load: Option<&Load>) -> Markup {
    let cores = hardware.map(|hardware| hardware.cores);
    let used = cores.zip(load).map(|(cores, load)| cores.saturating_sub(load.free_cores));
    html! {
        div {
            dl.figures { div {
                dt.unseen { "Load" }
                dd {
                    @match (used, cores) {
                        (Some(used), Some(cores)) => {
                            (words::number(used)) small { " of " (words::count(cores, "core", "cores")) " in use" }
                        },
                        (None, Some(cores)) => { (words::number(cores)) small { " cores, load withheld" } },
                        _ => { "?" small { " size and load withheld" } },
                    }
                }
            } }
            svg.lane height="14" aria-hidden="true" {
                @if let Some((used, cores)) = used.zip(cores) {
                    rect.track y="4" width="100%" height="10" rx="5" {}
                    rect.fill data-state="running" y="4" height="10" rx="5"
                        width=(Percent::of(used.into(), cores.into())) {}
                } @else {
                    line.line x1="0" x2="100%" y1="9" y2="9" stroke-width="10" stroke-dasharray="3 4" {}
                }
            }
        }
    }
}

fn facts(view: &SiteView) -> Markup {
    let withheld = DISCLOSED.iter().filter(|(level, _)| *level > view.disclosure).map(|it| it.1);
    let withheld = withheld.collect::<Vec<_>>().join(", ");
    let offers = [(view.reserves, "reservations"), (view.relays, "port relays")];
    let offers: Vec<_> = offers.iter().filter(|(is_on, _)| *is_on).map(|it| it.1).collect();
    html! {
        dl.facts {
            @if let Some(Hardware { system, queues, traits, .. }) = &view.hardware {
                dt { "System" } dd { (system) " on " (traits.arch) }
                dt { "Queues" } dd { @for it in queues { div { (queue(it)) } } }
                @if !traits.software.is_empty() {
                    dt { "Software" } dd { @for name in &traits.software { " " span.chip { (name) } } }
                }
            }
            @if let Some(load) = &view.load {
                dt { "Backlog" } dd { (words::number(load.backlog.div_ceil(3600))) " core-hours" }
            }
            @if let Some(cap) = view.cap {
                dt { "Our share" } dd { "at most " (words::count(cap, "core", "cores")) }
            }
            @if !offers.is_empty() { dt { "Offers" } dd { (offers.join(", ")) } }
            dt { "Withholds" }
            dd { @if withheld.is_empty() { "only who runs what" } @else { (withheld) } }
        }
    }
}

fn queue(queue: &Queue) -> Markup {
    html! {
        (queue.name)
        @if queue.closed { span.quiet { ", closed" } }
        @else if let Some(limit) = queue.max_walltime { span.quiet { ", up to " (words::span(limit)) } }
    }
}
