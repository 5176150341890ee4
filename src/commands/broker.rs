use std::process::ExitCode;

use miette::Result;

use crate::server::{ServerArgs, serve};

/// Run a broker, which places jobs on sites
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    server: ServerArgs,
}

pub fn run(mut args: Args) -> Result<ExitCode> {
    serve(downbeat_broker::serve(args.server.open()?))
}
