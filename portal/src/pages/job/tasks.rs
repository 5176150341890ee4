//! How far an array has come.

use downbeat_schemas::array::ArrayStatus;
use downbeat_schemas::{Moment, SubjobStatus};
use maud::{Markup, html};

use crate::draw::{Percent, words};

pub(super) fn tasks(array: &ArrayStatus, allocations: &[SubjobStatus], now: Moment) -> Markup {
    let ArrayStatus { total, done, failed, running, retried, failures, .. } = array;
    let counts = [("Done", *done), ("Failed", *failed), ("Running", *running)];
    let share = |tasks: u32| Percent::of(tasks.into(), (*total).into());
    let before =
        |kinds: usize| counts.iter().take(kinds).fold(0, |sum, it| it.1.saturating_add(sum));
    html! {
        section #tasks.sheet {
            h2 { (words::count(total, "task", "tasks")) }
            dl.figures {
                @for (name, tasks) in counts { div { dt { (name) } dd { (words::number(tasks)) } } }
                div { dt { "Not run" } dd { (words::number(total.saturating_sub(before(counts.len())))) } }
                @if *retried > 0 { div { dt { "Retries" } dd { (words::number(retried)) } } }
            }
            svg.lane.tally height="12" aria-hidden="true" {
                rect.track width="100%" height="12" {}
                @for (kind, (name, tasks)) in counts.iter().enumerate() {
                    rect.fill data-state=(name.to_lowercase()) x=(share(before(kind))) width=(share(*tasks)) height="12" {}
                }
            }
            @if !failures.is_empty() {
                ul.lines { @for failure in failures { li {
                    span { (words::count(failure.count, "task", "tasks")) ": " (words::prose(&failure.reason)) }
                    small { "such as" @for index in &failure.examples { " " span.chip { (index) } } }
                } } }
            }
        }
        @if allocations.iter().any(|it| it.site.is_some()) {
            #allocations.sheet.flush { table {
                thead { tr {
                    th { "Allocation at" } th { "State" } th.wide { "Batch job" }
                    th.number { "Processes" } th.wide.number { "Ran" }
                } }
                tbody { @for it in allocations { @if let Some(site) = &it.site { tr {
                    td { strong { (site) } @if let Some(reason) = &it.reason { small { (words::prose(reason)) } } }
                    td { (words::state(it.state)) }
                    td.wide { code { (it.batch_id.as_deref().unwrap_or_default()) } }
                    td.number { (it.count) }
                    td.wide.number {
                        @if let Some(start) = it.started { (words::span(it.ended.unwrap_or(now) - start)) }
                    }
                } } } }
            } }
        }
    }
}
