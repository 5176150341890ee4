use std::process::ExitCode;

/// Run one node's part of a job, inside its allocation
#[derive(clap::Parser)]
pub struct Args {
    #[command(flatten)]
    invocation: downbeat_agent::Invocation,
}

pub fn run(args: Args) -> miette::Result<ExitCode> {
    downbeat_agent::run(&args.invocation);
    Ok(ExitCode::SUCCESS)
}
