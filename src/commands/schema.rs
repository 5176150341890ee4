use std::process::ExitCode;

use downbeat_schemas::jobfile;

use crate::terminal::print;

/// Print the JSON Schema of job files, with which editors complete and check them
#[derive(clap::Args)]
pub struct Args {}

pub fn run(_: Args) -> miette::Result<ExitCode> {
    print(format_args!("{:#}", jobfile::json_schema()))?;
    Ok(ExitCode::SUCCESS)
}
