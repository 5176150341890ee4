//! The `downbeat` binary. It parses and prints; the crates decide.

mod additions;
mod arrays;
mod client;
mod commands;
mod job_files;
mod language;
mod log;
mod requests;
mod server;
mod terminal;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::Parser;
use miette::MietteHandlerOpts;

/// A grid meta-scheduler and co-allocator: one signed job, many sites, one instant.
#[derive(Parser)]
#[command(version, after_help = "To see it work, with no set-up:\n  downbeat demo")]
struct Cli {
    #[command(subcommand)]
    command: commands::Command,
}

fn main() -> ExitCode {
    // A message stays on one line, where it can be searched for and its paths can be copied.
    let _ = miette::set_hook(Box::new(|_| {
        Box::new(MietteHandlerOpts::new().wrap_lines(false).build())
    }));
    // No runtime or thread starts here: each command builds what it needs, and `agent` forks.
    commands::Command::read(|| Cli::parse().command).run().unwrap_or_else(|report| {
        let _ = writeln!(io::stderr(), "{}", format!("{report:?}").trim_end());
        ExitCode::FAILURE
    })
}
