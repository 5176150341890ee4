use std::path::PathBuf;
use std::process::ExitCode;

use downbeat_schemas::workflow::{Graph, Step};
use downbeat_schemas::{Command, Description, Subjob};

use crate::additions::Additions;
use crate::job_files;
use crate::language::Language;
use crate::terminal::jobs::or_blank;
use crate::terminal::steps::some_names;
use crate::terminal::{Format, Table, escaped};

/// Validate a job file, offline
///
/// With --json, prints the job in full form: what would be signed, with your profile's defaults.
#[derive(clap::Args)]
pub struct Args {
    /// A job file in YAML, JSON or RSL, a batch script, or `-` for standard input
    file: PathBuf,
    #[command(flatten)]
    additions: Additions,
    #[command(flatten)]
    format: Format,
}

pub fn run(args: Args) -> miette::Result<ExitCode> {
    let (draft, language) =
        job_files::draft_with(&args.file, &job_files::profile()?, &args.additions)?;
    args.format.print(&draft, || {
        let job = &draft.description;
        if job.is_workflow() {
            return format!("{} is valid\n\n{}", escaped(args.file.display()), steps(&job.steps));
        }
        let headings =
            ["SUBJOB", "SITE", "COUNT", "CORES", "NODES", "MEMORY", "GPUS", "WALLTIME", "COMMAND"];
        let table =
            Table::new(headings, job.subjobs.iter().map(|subjob| row(job, subjob, language)));
        let tasks =
            job.array.as_ref().map(|array| format!(", with {} tasks like this:", array.tasks()));
        format!("{} is valid{}\n\n{table}", escaped(args.file.display()), or_blank(tasks))
    })?;
    Ok(ExitCode::SUCCESS)
}

fn steps(steps: &[Step]) -> Table<6> {
    let graph = Graph::of(steps).unwrap_or_default();
    let rows = steps.iter().zip(&graph.before).flat_map(|(step, before)| {
        let after = some_names(before.iter().map(|it| &steps[*it].name));
        step.description.subjobs.iter().map(move |subjob| {
            let [_, site, count, .., walltime, command] =
                row(&step.description, subjob, Language::Yaml);
            [step.name.to_string(), after.clone(), site, count, walltime, command]
        })
    });
    Table::new(["STEP", "AFTER", "SITE", "COUNT", "WALLTIME", "COMMAND"], rows)
}

fn row(job: &Description, subjob: &Subjob, language: Language) -> [String; 9] {
    let command = match &subjob.command {
        _ if language == Language::Script => "the script, once".into(),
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
