//! A whole grid on one machine: `grid` keeps one, and `show` plays a job on a temporary one.

mod grid;
pub mod issuer;
mod show;

use std::path::PathBuf;
use std::process::ExitCode;

use grid::{Grid, SiteSpec};
use miette::Result;

use crate::client::block_on;
use crate::terminal::{Format, note};

/// Start a throw-away grid, run a job across three sites, show what happened, and clean up
#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct Args {
    #[command(subcommand)]
    action: Option<Action>,
    #[command(flatten)]
    format: Format,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Leave a grid running as this user; run again, restart what has died
    #[command(after_help = "Example:\n  eval \"$(downbeat demo up --dir grid)\"")]
    Up {
        /// Where the grid keeps its keys, configuration, state and logs
        #[arg(long)]
        dir: PathBuf,
        /// A site; may be repeated [default: north, south and west, each fork:8]
        #[arg(long = "site", value_name = "NAME=ADAPTER:CORES")]
        sites: Vec<SiteSpec>,
        #[command(flatten)]
        format: Format,
    },
    /// Cancel a grid's jobs, and stop its servers
    Down {
        /// The directory that `demo up` was given
        #[arg(long)]
        dir: PathBuf,
        #[command(flatten)]
        format: Format,
    },
    /// The demo's parallel program
    #[command(hide = true)]
    Pi,
}

pub fn run(args: Args) -> Result<ExitCode> {
    match args.action {
        Some(Action::Pi) => show::pi::run()?,
        Some(Action::Up { dir, sites, format }) => {
            let roster = block_on(async { Grid::create(&dir)?.up(&sites).await })?;
            format.print(&roster, || roster.exports())?;
        }
        Some(Action::Down { dir, format }) => {
            let cancelled = block_on(async { Grid::open(&dir)?.down().await })?;
            if format.json {
                format.print(&serde_json::json!({ "cancelled": cancelled }), String::new)?;
            } else {
                note(format!("the grid is down; jobs cancelled: {cancelled}"));
            }
        }
        None => return block_on(show::run(args.format)),
    }
    Ok(ExitCode::SUCCESS)
}
