use std::path::PathBuf;
use std::process::ExitCode;

use miette::IntoDiagnostic;

use crate::client::{Inquiry, Terms, exit_code};
use crate::terminal::{escaped, note};

/// Fetch a job's outputs and logs
///
/// Files of the same names are replaced. Run it again to go on with a transfer that was cut.
#[derive(clap::Args)]
pub struct Args {
    /// A job's id, a prefix of it, or `last`
    id: String,
    /// Where to put them
    #[arg(long, value_name = "DIR", default_value = ".")]
    to: PathBuf,
    /// Wait for the job to end first
    #[arg(long)]
    wait: bool,
    /// Take the outputs without checking that a site of the job has signed for them
    #[arg(long)]
    unverified: bool,
    #[command(flatten)]
    inquiry: Inquiry,
}

pub fn run(args: Args) -> miette::Result<ExitCode> {
    args.inquiry.session(async |session, format| {
        let id = session.job(&args.id).await?.id;
        let made = std::fs::create_dir_all(&args.to).into_diagnostic();
        made.map_err(|it| it.wrap_err(format!("cannot create {}", escaped(args.to.display()))))?;
        let terms = if args.unverified { Terms::Unverified } else { Terms::Returned };
        let (job, fetched) = session.fetch(&id, terms, &args.to, args.wait).await?;
        fetched.failures.iter().for_each(note);
        if !job.state.is_final() {
            note(format!("job {id} is {}, so more may come; add --wait to have all", job.state));
        }
        let is_whole = fetched.failures.is_empty() && job.state.is_final();
        if is_whole || format.json || !fetched.files.is_empty() {
            format.print(&fetched, || escaped(fetched.summary(&args.to)))?;
        }
        Ok(exit_code(is_whole))
    })
}
