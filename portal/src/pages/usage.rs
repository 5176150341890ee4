//! What the user's jobs have used.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use downbeat_schemas::Moment;
use downbeat_schemas::usage::{Day, Grouping, UsageQuery, UsageRow};
use maud::{Markup, html};
use serde::Deserialize;

use super::{Options, tabs};
use crate::draw::{Page, Percent, Section, words};
use crate::failure::Answer;
use crate::sign_in::Visitor;

const PERIODS: [(&str, u16); 4] = [("Week", 7), ("Month", 30), ("Quarter", 91), ("Year", 365)];
const CHART_HEIGHT: f64 = 150.0;

#[derive(Deserialize)]
pub(super) struct View {
    days: Option<u16>,
}

pub(super) async fn page(visitor: Visitor, Options(View { days }): Options<View>) -> Answer {
    let (days, today) = (days.unwrap_or(30).clamp(1, 365), Day::of(Moment::now()).number());
    let period = today - i64::from(days) + 1..=today;
    let sums = |by| {
        let query = UsageQuery {
            by,
            since: Some(Day::from_number(*period.start())),
            until: Some(Day::from_number(today)),
            // Left out, it would be everybody for an admin.
            user: Some(visitor.user.subject.clone()),
            ..UsageQuery::default()
        };
        visitor.api().usage(&visitor.user, query)
    };
    let none = Grouping { user: false, project: false, site: false, day: false };
    let (rows, daily) = tokio::try_join!(
        sums(Grouping { project: true, site: true, ..none }),
        sums(Grouping { day: true, ..none }),
    )?;
    let total = |part: fn(&UsageRow) -> f64| rows.iter().map(part).sum::<f64>();
    let (held, used) = (total(|row| row.core_seconds), total(|row| row.cpu_seconds));
    let views = PERIODS.map(|(name, it)| (name, format!("/usage?days={it}"), it == days));
    let content = html! {
        .heading {
            div { h1 { "Your usage" } p { "As the sites have charged it, on the day in UTC that each part ended." } }
            (tabs("Period", views))
        }
        @if rows.is_empty() {
            .sheet.empty { h2 { "Nothing used" } p { "No job of yours has ended in this period." } }
        } @else {
            .sheet {
                dl.figures {
                    div { dt { "Core time" } dd { (core_time(held)) } }
                    div { dt { "CPU time" } dd { (core_time(used)) } }
                    div { dt { "Efficiency" } dd { (efficiency(used, held)) } }
                    div { dt { "Parts run" } dd { (words::number(rows.iter().map(|it| it.attempts).sum::<u64>())) } }
                }
                (chart(&daily, period))
            }
            .sheet.flush { table {
                thead { tr {
                    th { "Site" } th.wide { "Project" } th.number { "Core time" } th.number.wide { "CPU time" }
                    th.number { "Efficiency" } th.number.wide { "Peak memory" } th.number.wide { "Parts" }
                } }
                tbody { @for it in &rows { (row(it)) } }
            } }
        }
    };
    let page =
        Page { title: "Usage", section: Some(Section::Usage), live: Some("/live"), user: None };
    Ok(visitor.show(page, content))
}

fn row(row: &UsageRow) -> Markup {
    html! {
        tr {
            td { strong { @if let Some(site) = &row.site { (site) } } }
            td.wide { (row.project.as_deref().unwrap_or("–")) }
            td.number { (core_time(row.core_seconds)) }
            td.number.wide { (core_time(row.cpu_seconds)) }
            td.number { (efficiency(row.cpu_seconds, row.core_seconds)) }
            td.number.wide { (words::bytes(row.peak_memory_bytes)) }
            td.number.wide { (words::number(row.attempts)) }
        }
    }
}

fn chart(daily: &[UsageRow], period: RangeInclusive<i64>) -> Markup {
    let held: BTreeMap<Day, f64> =
        daily.iter().filter_map(|row| Some((row.day?, row.core_seconds))).collect();
    let most = held.values().copied().fold(0.0, f64::max);
    let (first, days) = (*period.start(), (period.end() - period.start() + 1) as f64);
    let (top, base) = (22.0, 22.0 + CHART_HEIGHT);
    html! {
        svg.lane height=(base + 22.0) role="img" aria-label="Core time on each day" {
            text.quiet y="14" { (core_time(most)) " a day" }
            @for y in [top, base] { line.line x1="0" x2="100%" y1=(y) y2=(y) {} }
            @for (day, seconds) in &held {
                @let height = (CHART_HEIGHT * Percent::of(*seconds, most).0 / 100.0).max(1.0).round();
                rect.fill data-state="running" y=(base - height) height=(height) rx="2"
                    x=(Percent::of((day.number() - first) as f64 + 0.15, days)) width=(Percent::of(0.7, days)) {
                    title { (day) ": " (core_time(*seconds)) }
                }
            }
            text.quiet y=(base + 18.0) { (Day::from_number(first)) }
            text.quiet x="100%" y=(base + 18.0) text-anchor="end" { "today" }
        }
    }
}

fn core_time(seconds: f64) -> String {
    match seconds / 3600.0 {
        hours @ 100.0.. => format!("{} h", words::number(hours.round())),
        hours @ 1.0.. => format!("{hours:.1} h"),
        _ if seconds >= 60.0 => format!("{:.1} min", seconds / 60.0),
        _ if seconds >= 1.0 => format!("{seconds:.1} s"),
        _ => format!("{:.0} ms", seconds * 1e3),
    }
}

fn efficiency(used: f64, held: f64) -> String {
    format!("{:.0}%", Percent::of(used, held).0)
}
