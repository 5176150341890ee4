//! What admins are shown.

use downbeat_api::admin::{AuditEntry, Ban, ListedJob, Overview};
use downbeat_schemas::{Moment, SiteName, Span};

use crate::terminal::jobs::or_blank;
use crate::terminal::{Table, escaped};

pub fn overview(Overview { drains, bans, warnings, .. }: &Overview) -> String {
    let ban = |Ban { subject, reason, by, at }: &Ban| {
        let reason = or_blank(reason.as_ref().map(|it| format!(": {it}")));
        format!("{subject} is banned by {by} since {at}{reason}")
    };
    let drains = drains.iter().map(|(site, drain)| drain.describe(site));
    let warnings = warnings.iter().map(|warning| format!("warning: {warning}"));
    let lines: Vec<String> =
        drains.chain(bans.iter().map(ban)).chain(warnings).map(escaped).collect();
    if lines.is_empty() { "No drains, bans or warnings.".into() } else { lines.join("\n") }
}

pub fn jobs(jobs: &[ListedJob]) -> String {
    let row = |it: &ListedJob| {
        [
            it.id.to_string(),
            it.state.to_string(),
            or_blank(it.name.as_ref()),
            it.cores.to_string(),
            Span::from_secs((Moment::now() - it.since).secs()).rough().to_string(),
            it.sites.iter().map(SiteName::as_str).collect::<Vec<_>>().join(", "),
            or_blank(it.account.as_ref()),
            or_blank(it.batch_id.as_ref()),
            it.owner.to_string(),
            or_blank(it.broker.as_ref()),
        ]
    };
    let headings =
        ["ID", "STATE", "NAME", "CORES", "AGE", "SITES", "ACCOUNT", "BATCH ID", "OWNER", "BROKER"];
    match jobs {
        [] => "No unfinished jobs.".into(),
        _ => Table::new(headings, jobs.iter().map(row)).to_string(),
    }
}

pub fn audit(entries: &[AuditEntry]) -> String {
    let row = |it: &AuditEntry| {
        [
            it.time.parse::<Moment>().map_or_else(|_| it.time.clone(), |time| time.to_string()),
            it.event.clone(),
            or_blank(it.job.as_ref()),
            or_blank(it.identity.as_ref()),
            or_blank(it.site.as_ref()),
            or_blank(it.account.as_ref()),
            or_blank(it.batch_id.as_ref()),
            or_blank(it.detail.as_ref()),
        ]
    };
    let headings = ["TIME", "EVENT", "JOB", "IDENTITY", "SITE", "ACCOUNT", "BATCH ID", "DETAIL"];
    match entries {
        [] => "No entries.".into(),
        _ => Table::new(headings, entries.iter().map(row)).to_string(),
    }
}
