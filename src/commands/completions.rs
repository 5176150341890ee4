use std::process::ExitCode;

use clap::CommandFactory;
use clap_complete::Shell;

use crate::terminal::print;

/// Print the script that makes a shell complete commands and options
#[derive(clap::Args)]
#[command(after_help = "Example:\n  source <(downbeat completions bash)")]
pub struct Args {
    shell: Shell,
}

pub fn run(args: Args) -> miette::Result<ExitCode> {
    // The generators would offer the commands that only servers start.
    let all = crate::Cli::command();
    let shown = all.get_subcommands().filter(|command| !command.is_hide_set()).cloned();
    let mut command =
        clap::Command::new("downbeat").version(env!("CARGO_PKG_VERSION")).subcommands(shown);
    let mut script = vec![];
    clap_complete::generate(args.shell, &mut command, "downbeat", &mut script);
    print(String::from_utf8_lossy(&script).trim_end())?;
    Ok(ExitCode::SUCCESS)
}
