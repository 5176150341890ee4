//! The user's jobs, newest first.

use std::collections::BTreeSet;

use downbeat_api::JobQuery;
use downbeat_schemas::{JobState, JobStatus, Label, Moment};
use maud::{Markup, html};
use serde::Deserialize;

use super::{Options, tabs};
use crate::draw::{Page, Section, words};
use crate::failure::Answer;
use crate::sign_in::{Visitor, in_query};

const PAGE: usize = 50;
const SITES: usize = 4;

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Filter {
    show: Show,
    /// A name, a label as `key=value`, or the start of an id.
    find: String,
    before: Option<String>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Show {
    #[default]
    All,
    Active,
    Done,
    Failed,
}

impl Show {
    const ALL: [Self; 4] = [Self::All, Self::Active, Self::Done, Self::Failed];

    fn name(self) -> &'static str {
        match self {
            Self::All => "All",
            Self::Active => "Active",
            Self::Done => "Done",
            Self::Failed => "Failed",
        }
    }

    fn in_query(self) -> String {
        self.name().to_lowercase()
    }
}

impl Filter {
    fn query(&self) -> JobQuery {
        let find = self.find.trim();
        let label = find.parse::<Label>().ok().filter(|_| find.contains('='));
        JobQuery {
            active: self.show == Show::Active,
            state: match self.show {
                Show::All | Show::Active => None,
                Show::Done => Some(JobState::Done),
                Show::Failed => Some(JobState::Failed),
            },
            name: (label.is_none() && !find.is_empty()).then(|| find.into()),
            label,
            // One more tells whether there is another page.
            limit: Some(PAGE as u32 + 1),
            before: self.before.clone(),
            ..JobQuery::default()
        }
    }

    fn address(&self, show: Show) -> String {
        format!("/?show={}&find={}", show.in_query(), in_query(&self.find))
    }
}

pub(super) async fn page(visitor: Visitor, Options(filter): Options<Filter>) -> Answer {
    let mut jobs = visitor.api().jobs(&visitor.user, filter.query()).await?;
    if jobs.is_empty() && !filter.find.trim().is_empty() && filter.show == Show::All {
        jobs.extend(visitor.api().status(&visitor.user, filter.find.trim()).await);
    }
    let last = jobs.get(PAGE - 1).filter(|_| jobs.len() > PAGE);
    let is_filtered = filter.show != Show::All || !filter.find.is_empty();
    let views = Show::ALL.map(|show| (show.name(), filter.address(show), show == filter.show));
    let now = Moment::now();
    let content = html! {
        .heading {
            h1 { "Your jobs" }
            a.button.primary href="/submit" { "Submit a job" }
        }
        form.row.spread role="search" action="/" {
            (tabs("Which jobs", views))
            input type="hidden" name="show" value=(filter.show.in_query());
            input type="search" name="find" value=(filter.find) data-keep
                aria-label="Find a job by its name, label or id" placeholder="Name, key=value or id";
        }
        @if !jobs.is_empty() {
            .sheet.flush { table.jobs {
                thead { tr {
                    th { "Job" } th { "State" } th.wide { "Sites" }
                    th.wide.number { "Submitted" } th.wide.number { "Ran" }
                } }
                tbody { @for job in jobs.iter().take(PAGE) { (row(job, now)) } }
            } }
        } @else if is_filtered || filter.before.is_some() {
            .sheet.empty {
                h2 { "No job matches" }
                p { "A search takes a whole name, a label such as " code { "run=42" } ", or the start of an id." }
                a.button href="/" { "Show all jobs" }
            }
        } @else {
            .sheet.empty {
                (crate::draw::motif())
                h2 { "Nothing has been played yet" }
                p { "Submit a job here, or with " code { "downbeat submit" } ". It appears on this page at once." }
            }
        }
        nav.row.spread aria-label="Pages" {
            span { @if filter.before.is_some() { a.button href=(filter.address(filter.show)) { "Newest" } } }
            @if let Some(last) = last {
                a.button rel="next" href={ (filter.address(filter.show)) "&before=" (last.id) } { "Older" }
            }
        }
    };
    let page =
        Page { title: "Jobs", section: Some(Section::Jobs), live: Some("/live"), user: None };
    Ok(visitor.show(page, content))
}

fn row(job: &JobStatus, now: Moment) -> Markup {
    let sites: BTreeSet<_> = job.subjobs.iter().filter_map(|it| it.site.as_ref()).collect();
    html! {
        tr id={ "job-" (job.id) } {
            td {
                a href={ "/jobs/" (job.id) } { (words::job_name(job)) }
                small {
                    @if job.name.is_some() { code { (job.id) } } @else { "unnamed" }
                    @if let Some(steps) = job.progress { " · " (steps.done) " of " (steps.total) " steps" }
                    @if let Some(tasks) = &job.array {
                        " · " (words::number(tasks.done)) " of " (words::count(tasks.total, "task", "tasks"))
                    }
                    @if let Some(reason) = &job.reason { " · " (words::prose(&words::clipped(reason, 140))) }
                }
            }
            td {
                (words::state(job.state))
                @if let Some(forecast) = job.forecast { small { "starts " (words::when(forecast.expected, now)) } }
            }
            td.wide { .chips {
                @for site in sites.iter().take(SITES) { span.chip { (site) } }
                @if sites.len() > SITES { span.quiet { "+" (sites.len() - SITES) } }
            } }
            td.wide.number.quiet { (words::when(job.submitted, now)) }
            td.wide.number {
                @if let Some(started) = job.started { (words::span(job.ended.unwrap_or(now) - started)) }
            }
        }
    }
}
