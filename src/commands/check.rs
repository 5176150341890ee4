use std::path::PathBuf;
use std::process::ExitCode;

use downbeat_schemas::{Command, Description, Subjob};

use crate::job_files;
use crate::terminal::jobs::or_blank;
use crate::terminal::{Format, Table, escaped};

/// Validate a job file, offline
///
/// With --json, prints the job in full form: what would be signed, with your profile's defaults.
#[derive(clap::Args)]
pub struct Args {
    /// A job file in YAML, JSON or RSL, or `-` for standard input
    file: PathBuf,
    #[command(flatten)]
    format: Format,
}

pub fn run(args: Args) -> miette::Result<ExitCode> {
    let draft = job_files::draft(&args.file, &job_files::profile()?)?;
    args.format.print(&draft, || {
        let job = &draft.description;
        let headings =
            ["SUBJOB", "SITE", "COUNT", "CORES", "NODES", "MEMORY", "GPUS", "WALLTIME", "COMMAND"];
        let table = Table::new(headings, job.subjobs.iter().map(|subjob| row(job, subjob)));
        format!("{} is valid\n\n{table}", escaped(args.file.display()))
    })?;
    Ok(ExitCode::SUCCESS)
}

fn row(job: &Description, subjob: &Subjob) -> [String; 9] {
    let command = match &subjob.command {
        Command::Shell(line) => line.clone(),
        Command::Program(words) => {
            let words: Vec<_> = words.iter().map(|word| word.lossy()).collect();
            shlex::try_join(words.iter().map(|word| &**word)).unwrap_or_default()
        }
    };
    [
        subjob.name.to_string(),
        subjob.site.as_ref().map_or("any".into(), ToString::to_string),
        subjob.count.to_string(),
        subjob.cores.to_string(),
        or_blank(subjob.nodes),
        or_blank(subjob.memory),
        or_blank((subjob.gpus > 0).then_some(subjob.gpus)),
        or_blank(subjob.walltime.or(job.walltime)),
        console::truncate_str(&escaped(command), 60, "…").into(),
    ]
}
