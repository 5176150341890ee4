use std::process::ExitCode;

use crate::client::Inquiry;
use crate::terminal::{failure, planning};

/// Draw each site's schedule; other users' jobs are anonymous
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    inquiry: Inquiry,
}

pub fn run(args: Args) -> miette::Result<ExitCode> {
    args.inquiry.session(async |session, format| {
        let schedule = session.client.schedule().await.map_err(failure)?;
        format.print(&schedule, || planning::schedule(&schedule))?;
        Ok(ExitCode::SUCCESS)
    })
}
