use std::process::ExitCode;

use downbeat_schemas::Subject;
use miette::Result;

use crate::server::ServerArgs;
use crate::terminal::failure;

/// Act for one account of a multi-user gatekeeper. Only its launcher starts this
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    server: ServerArgs,
    #[arg(long)]
    account: String,
    /// The subject of the site's certificate
    #[arg(long)]
    site: Subject,
}

pub fn run(args: Args) -> Result<ExitCode> {
    downbeat_gateway::serve_account(args.server.inherit()?, &args.account, args.site)
        .map_err(failure)?;
    Ok(ExitCode::SUCCESS)
}
