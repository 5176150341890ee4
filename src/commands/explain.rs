use std::process::ExitCode;

use crate::client::Inquiry;
use crate::terminal::{failure, planning};

/// Say why a job waits, why it has its sites, and why not the others
#[derive(clap::Args)]
pub struct Args {
    /// A job's id, a prefix of it, or `last`
    id: String,
    #[command(flatten)]
    inquiry: Inquiry,
}

pub fn run(args: Args) -> miette::Result<ExitCode> {
    args.inquiry.session(async |session, format| {
        let explanation = session.client.explain(&args.id).await.map_err(failure)?;
        format.print(&explanation, || planning::explanation(&explanation))?;
        Ok(ExitCode::SUCCESS)
    })
}
