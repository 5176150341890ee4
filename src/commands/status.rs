use std::process::ExitCode;

use downbeat_api::JobQuery;
use downbeat_schemas::{JobState, Label};

use crate::client::Inquiry;
use crate::terminal::{jobs, note};

/// Show a job, or list your jobs
#[derive(clap::Args)]
pub struct Args {
    /// A job's id, a prefix of it, or `last`
    id: Option<String>,
    /// List only jobs that have not ended
    #[arg(long, conflicts_with = "id")]
    active: bool,
    /// List only jobs in this state, such as `failed`
    #[arg(long, conflicts_with = "id")]
    state: Option<JobState>,
    /// List only jobs with this name
    #[arg(long, conflicts_with = "id")]
    name: Option<String>,
    /// List only jobs with this label
    #[arg(long, value_name = "KEY=VALUE", conflicts_with = "id")]
    label: Option<Label>,
    /// List at most this many, newest first
    #[arg(long, default_value_t = 100, conflicts_with = "id")]
    limit: u32,
    #[command(flatten)]
    inquiry: Inquiry,
}

pub fn run(args: Args) -> miette::Result<ExitCode> {
    args.inquiry.session(async |session, format| {
        if let Some(id) = &args.id {
            let job = session.job(id).await?;
            format.print(&job, || jobs::details(&job))?;
        } else {
            let (name, label) = (args.name.clone(), args.label.clone());
            let (active, state) = (args.active, args.state);
            let filter = JobQuery { active, state, name, label, ..JobQuery::default() };
            let mut list = session.jobs(&filter, args.limit.saturating_add(1)).await?;
            let has_more = list.len() > args.limit as usize;
            list.truncate(args.limit as usize);
            format.print(&list, || jobs::list(&list))?;
            if has_more {
                note(format!("these are the newest {}; raise --limit for more", args.limit));
            }
        }
        Ok(ExitCode::SUCCESS)
    })
}
