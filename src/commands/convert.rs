use std::env;
use std::path::PathBuf;
use std::process::ExitCode;

use downbeat_schemas::jobfile::{self, Profile};
use downbeat_schemas::rsl::{self, Variables};
use miette::{IntoDiagnostic, Result};

use crate::additions::Additions;
use crate::job_files;
use crate::terminal::{failure, note, print};

/// Print an RSL request or a batch script as a YAML job file
///
/// It works offline, and leaves your profile's defaults out.
#[derive(clap::Args)]
pub struct Args {
    /// A job file, or `-` for standard input
    file: PathBuf,
    /// Print how RSL was parsed instead, as JSON, with your own $(HOME) and $(LOGNAME)
    #[arg(long)]
    tree: bool,
    #[command(flatten)]
    additions: Additions,
}

pub fn run(args: Args) -> Result<ExitCode> {
    if args.tree {
        let mut variables = Variables::default();
        for name in ["HOME", "LOGNAME"] {
            variables = variables.with(name, env::var(name).unwrap_or_default());
        }
        let spec =
            job_files::read(&args.file, |text| Ok(rsl::parse(text)?.substitute(&variables)?))?;
        print(jobfile::to_json(&spec.to_json()).into_diagnostic()?)?;
        return Ok(ExitCode::SUCCESS);
    }
    let (draft, _) = job_files::draft_with(&args.file, &Profile::default(), &args.additions)?;
    for (_, contact) in &draft.contacts {
        if contact.port.is_some() || contact.host.contains(['.', ':']) {
            note(format!(
                "warning: set `site` to the name that `downbeat sites` has for {contact}"
            ));
        }
    }
    print(jobfile::to_yaml(&draft).map_err(failure)?)?;
    Ok(ExitCode::SUCCESS)
}
