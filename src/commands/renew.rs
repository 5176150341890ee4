use std::process::ExitCode;

use downbeat_schemas::JobStatus;
use miette::{Result, ensure};

use crate::client::{Inquiry, Session, exit_code, is_unstarted};
use crate::terminal::{jobs, note};

/// Sign jobs again with your present proxy, so that they can wait longer
#[derive(clap::Args)]
pub struct Args {
    /// Jobs' ids, prefixes of them, or `last` [default: all that may yet be started]
    #[arg(value_name = "ID")]
    ids: Vec<String>,
    #[command(flatten)]
    inquiry: Inquiry,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let named = !args.ids.is_empty();
    args.inquiry.session(async |session, format| {
        let candidates = match named {
            true => session.resolve(&args.ids).await?,
            false => session.jobs(&downbeat_api::JobQuery::active(), u32::MAX).await?,
        };
        let (mut renewed, mut failed) = (false, false);
        for job in candidates {
            match renew(session, &job, named).await {
                Ok(Some(job)) => {
                    format.print(&job, || jobs::revision(&job))?;
                    renewed = true;
                }
                Ok(None) => {}
                Err(error) => {
                    note(format!("{}: {error}", job.id));
                    failed = true;
                }
            }
        }
        if renewed {
            session.warn_if_short_lived();
        } else if !failed {
            note("no job needs a new signature");
        }
        Ok(exit_code(!failed))
    })
}

/// `None` for a job that the user did not name, and that would gain nothing.
async fn renew(session: &Session, job: &JobStatus, named: bool) -> Result<Option<JobStatus>> {
    if !named && !session.signs_like(job) {
        return Ok(None);
    }
    let mandate = session.signed_before(job).await?;
    let may_start =
        is_unstarted(job) || mandate.description.delegates() || job.attempt < mandate.attempts();
    let lasts = session.expires() >= mandate.expires;
    if !(named || may_start && lasts) {
        return Ok(None);
    }
    ensure!(lasts, "its signature outlasts your proxy; make a longer one with `downbeat proxy`");
    session.revise(mandate).await.map(Some)
}
