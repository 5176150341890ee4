use std::process::ExitCode;

use downbeat_api::check_protocol;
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
    /// The launcher's. This program may have been replaced since that started
    #[arg(long)]
    protocol: u32,
}

pub fn run(args: Args) -> Result<ExitCode> {
    check_protocol("the installed program", "the running gatekeeper", args.protocol)
        .map_err(failure)?;
    downbeat_gateway::serve_account(args.server.inherit()?, &args.account, args.site)
        .map_err(failure)?;
    Ok(ExitCode::SUCCESS)
}
