use std::process::ExitCode;

use downbeat_schemas::{Moment, Span};

use crate::client::Inquiry;
use crate::terminal::{escaped, failure, note};

/// Print a one-time link that signs your browser in to the server's web pages
#[derive(clap::Args)]
#[command(after_help = "Example:\n  xdg-open \"$(downbeat portal)\"")]
pub struct Args {
    /// Open this job's page: an id, a prefix of one, or `last`
    job: Option<String>,
    #[command(flatten)]
    inquiry: Inquiry,
}

pub fn run(args: Args) -> miette::Result<ExitCode> {
    args.inquiry.session(async |session, format| {
        let next = match &args.job {
            Some(job) => format!("&next=/jobs/{}", session.job(job).await?.id),
            None => String::new(),
        };
        let mut link = session.client.portal_link().await.map_err(failure)?;
        link.url += &next;
        format.print(&link, || escaped(&link.url))?;
        if !format.json {
            let left = Span::from_secs((link.expires - Moment::now()).secs() + 1);
            note(format!("the link signs in whoever opens it first, within {}", left.rough()));
        }
        Ok(ExitCode::SUCCESS)
    })
}
