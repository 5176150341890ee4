use std::path::PathBuf;
use std::process::ExitCode;

use console::style;
use downbeat_setup::doctor::{self, Finding, Severity, TrialOptions};
use miette::Result;

use crate::client::{Server, block_on, exit_code};
use crate::job_files;
use crate::terminal::{Format, escaped, failure, note, print};

/// Find what is wrong with a gatekeeper, a broker, or your own access to the grid
#[derive(clap::Args)]
pub struct Args {
    /// The configuration of a gatekeeper or a broker on this machine. Without it, your credential and the way to your server are checked
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(flatten)]
    trials: TrialOptions,
    #[command(flatten)]
    server: Server,
    #[command(flatten)]
    format: Format,
    /// Make the checks of one of a gatekeeper's accounts, for another `doctor`.
    #[arg(long, hide = true)]
    errand: Option<String>,
    /// Be a trial job.
    #[arg(long, hide = true)]
    on_node: Option<String>,
}

pub fn run(args: Args) -> Result<ExitCode> {
    if let Some(contact) = args.on_node {
        print(block_on(async { doctor::look_around(&contact).await.map_err(failure) })?)?;
        return Ok(ExitCode::SUCCESS);
    }
    let findings = match (&args.errand, args.config) {
        (Some(orders), _) => doctor::run_errand(orders).map_err(failure)?,
        (None, Some(file)) => doctor::examine_server(file, args.trials),
        (None, None) => {
            let url = job_files::profile().and_then(|profile| args.server.url(&profile));
            doctor::examine_user(url.map_err(|why| why.to_string()), args.trials)
        }
    };
    let (mut faults, mut warnings) = (0, 0);
    for finding in findings {
        faults += u32::from(finding.severity == Severity::Fault);
        warnings += u32::from(finding.severity == Severity::Warning);
        args.format.print(&finding, || text(&finding))?;
    }
    if args.errand.is_some() {
        return Ok(ExitCode::SUCCESS);
    }
    note(format!("faults: {faults}, warnings: {warnings}"));
    Ok(exit_code(faults == 0))
}

fn text(Finding { severity, check, text, remedy }: &Finding) -> String {
    let severity = match severity {
        Severity::Ok => style("ok").green(),
        Severity::Warning => style("warning").yellow(),
        Severity::Fault => style("FAULT").red().bold(),
    };
    let check = format!("{check:?}").to_lowercase();
    let remedy = remedy.as_ref().map(|it| format!("\n{:24}To do: {}", "", escaped(it)));
    format!("{severity:9}{check:15}{}{}", escaped(text), remedy.unwrap_or_default())
}
