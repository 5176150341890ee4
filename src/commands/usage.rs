use std::process::ExitCode;

use downbeat_schemas::usage::{Day, Grouping, UsageQuery};
use downbeat_schemas::{SiteName, Subject};

use crate::client::Inquiry;
use crate::terminal::{failure, usage};

/// Show the cores, time and memory that jobs have used: yours or, for an admin, everybody's
///
/// Days are in UTC, and an attempt counts on the day that it ended.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  downbeat usage --by project,site --month 2030-01 --csv")]
pub struct Args {
    /// List each attempt of this job instead: its id, a prefix of that, or `last`
    #[arg(conflicts_with_all = ["by", "since", "until", "month", "user", "project", "site"])]
    id: Option<String>,
    /// Any of user, project, site and day, with commas between; or none
    #[arg(long, value_name = "GROUPS", default_value_t)]
    by: Grouping,
    /// The first day, such as 2030-01-31
    #[arg(long, value_name = "DAY")]
    since: Option<Day>,
    /// The last day
    #[arg(long, value_name = "DAY")]
    until: Option<Day>,
    /// One month, such as 2030-01
    #[arg(long, value_parser = Day::month, conflicts_with_all = ["since", "until"])]
    month: Option<(Day, Day)>,
    /// Only this user's, for an admin
    #[arg(long, value_name = "SUBJECT")]
    user: Option<Subject>,
    /// Only this project's
    #[arg(long)]
    project: Option<String>,
    /// Only this site's
    #[arg(long)]
    site: Option<SiteName>,
    /// Print CSV, with a line of headings
    #[arg(long, conflicts_with = "json")]
    csv: bool,
    #[command(flatten)]
    inquiry: Inquiry,
}

pub fn run(args: Args) -> miette::Result<ExitCode> {
    let Args { id, by, since, until, month, user, project, site, csv, inquiry } = args;
    inquiry.session(async |session, format| {
        if let Some(id) = id {
            let records = session.client.job_usage(&id).await.map_err(failure)?;
            format.print(&records, || usage::records(&records, csv))?;
            return Ok(ExitCode::SUCCESS);
        }
        let (since, until) =
            month.map_or((since, until), |(first, last)| (Some(first), Some(last)));
        let query = UsageQuery { by, since, until, user, project, site };
        let rows = session.client.usage(&query).await.map_err(failure)?;
        format.print(&rows, || usage::sums(&rows, csv))?;
        Ok(ExitCode::SUCCESS)
    })
}
