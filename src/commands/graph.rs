use std::collections::HashMap;
use std::path::Path;
use std::process::ExitCode;

use downbeat_schemas::workflow::{Graph, StepStatus};
use miette::{Result, ensure};

use crate::client::Server;
use crate::job_files;
use crate::terminal::drawing::{Vertex, dot, drawing};
use crate::terminal::{Format, failure, jobs};

/// Draw a workflow, from its file or as it runs
#[derive(clap::Args)]
pub struct Args {
    /// A job file, or else a job's id, a prefix of it, or `last`
    #[arg(value_name = "FILE|ID")]
    workflow: String,
    /// Print it for Graphviz, as in `downbeat graph --dot flow.yaml | dot -Tsvg`
    #[arg(long, conflicts_with = "json")]
    dot: bool,
    #[command(flatten)]
    server: Server,
    #[command(flatten)]
    format: Format,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let path = Path::new(&args.workflow);
    let could_be_id = !args.workflow.contains(['.', '/']) && args.workflow != "-";
    let vertices = match could_be_id && !path.is_file() {
        true => args.server.session(async |it| Ok(of_job(&it.job(&args.workflow).await?.steps)))?,
        false => of_file(path)?,
    };
    ensure!(!vertices.is_empty(), "it is not a workflow: it has no `steps`");
    let draw = if args.dot { dot } else { drawing };
    args.format.print(&vertices, || draw(&vertices))?;
    Ok(ExitCode::SUCCESS)
}

fn of_file(path: &Path) -> Result<Vec<Vertex>> {
    let steps = job_files::draft(path, &job_files::profile()?)?.description.steps;
    let vertex = |(index, before): (usize, Vec<usize>)| Vertex {
        name: steps[index].name.to_string(),
        after: before.iter().map(|it| steps[*it].name.to_string()).collect(),
        before,
        remark: String::new(),
    };
    Ok(Graph::of(&steps).map_err(failure)?.before.into_iter().enumerate().map(vertex).collect())
}

fn of_job(steps: &[StepStatus]) -> Vec<Vertex> {
    let places: HashMap<_, usize> = steps.iter().map(|step| &step.name).zip(0..).collect();
    let vertex = |step: &StepStatus| Vertex {
        name: step.name.to_string(),
        before: step.after.iter().filter_map(|name| places.get(name).copied()).collect(),
        after: step.after.iter().map(ToString::to_string).collect(),
        remark: match jobs::sites(&step.subjobs) {
            sites if sites.is_empty() => step.state.to_string(),
            sites => format!("{} at {sites}", step.state),
        },
    };
    steps.iter().map(vertex).collect()
}
