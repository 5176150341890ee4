//! WfFormat 1.5, in which WfCommons records runs of real workflows.

use std::collections::HashMap;

use downbeat_planner::workflow::{File, Flow, Task};
use downbeat_schemas::workflow::layers;
use serde::Deserialize;

use super::seconds;

#[derive(Debug, thiserror::Error)]
pub enum BadWorkflow {
    #[error("it is not a workflow in WfFormat 1.5: {0}")]
    Format(#[from] serde_json::Error),
    #[error("task {task:?} names the {what} {name:?}, which is not listed")]
    Unlisted { task: String, what: &'static str, name: String },
    #[error("task {0:?} has no run time under `workflow.execution.tasks`")]
    NeverRan(String),
    #[error("two tasks have the id {0:?}")]
    Twice(String),
    #[error("its tasks make a cycle")]
    Cycle,
}

#[derive(Deserialize)]
struct Instance {
    workflow: Workflow,
}

#[derive(Deserialize)]
struct Workflow {
    specification: Specification,
    execution: Execution,
}

#[derive(Deserialize)]
struct Specification {
    tasks: Vec<Specified>,
    #[serde(default)]
    files: Vec<Listed>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Specified {
    id: String,
    parents: Vec<String>,
    #[serde(default)]
    input_files: Vec<String>,
    #[serde(default)]
    output_files: Vec<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Listed {
    id: String,
    size_in_bytes: u64,
}

#[derive(Deserialize)]
struct Execution {
    tasks: Vec<Executed>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Executed {
    id: String,
    runtime_in_seconds: f64,
    core_count: Option<f64>,
}

/// Each task of the result comes after those that it waits for.
pub fn read_workflow(json: &str) -> Result<Flow, BadWorkflow> {
    let Workflow { specification: Specification { tasks, files }, execution } =
        serde_json::from_str::<Instance>(json.trim_start_matches('\u{feff}'))?.workflow;
    let runs: HashMap<&str, &Executed> = execution.tasks.iter().map(|it| (&*it.id, it)).collect();
    let file_places: HashMap<&str, usize> = files.iter().map(|it| &*it.id).zip(0..).collect();
    let mut files: Vec<File> =
        files.iter().map(|file| File { maker: None, bytes: file.size_in_bytes }).collect();
    let mut task_places = HashMap::new();
    for (index, task) in tasks.iter().enumerate() {
        if task_places.insert(&*task.id, index).is_some() {
            return Err(BadWorkflow::Twice(task.id.clone()));
        }
        for file in find(task, "file", &task.output_files, &file_places)? {
            files[file].maker.get_or_insert(index);
        }
    }
    let mut read = vec![];
    for (index, task) in tasks.iter().enumerate() {
        let run = runs.get(&*task.id).ok_or_else(|| BadWorkflow::NeverRan(task.id.clone()))?;
        let mut reads = find(task, "file", &task.input_files, &file_places)?;
        reads.retain(|file| files[*file].maker != Some(index));
        let mut before = find(task, "parent", &task.parents, &task_places)?;
        before.extend(reads.iter().filter_map(|file| files[*file].maker));
        before.sort_unstable();
        before.dedup();
        let cores = (run.core_count.unwrap_or(1.0).ceil() as u32).max(1);
        read.push(Task { before, length: seconds(run.runtime_in_seconds), cores, reads });
    }
    in_order(read, files)
}

fn find(
    task: &Specified,
    what: &'static str,
    names: &[String],
    places: &HashMap<&str, usize>,
) -> Result<Vec<usize>, BadWorkflow> {
    let unlisted =
        |name: &String| BadWorkflow::Unlisted { task: task.id.clone(), what, name: name.clone() };
    names.iter().map(|name| places.get(&**name).copied().ok_or_else(|| unlisted(name))).collect()
}

fn in_order(mut tasks: Vec<Task>, mut files: Vec<File>) -> Result<Flow, BadWorkflow> {
    let before: Vec<_> = tasks.iter().map(|task| task.before.clone()).collect();
    let (order, mut places) = (layers(&before).concat(), vec![0; tasks.len()]);
    if order.len() < tasks.len() {
        return Err(BadWorkflow::Cycle);
    }
    order.iter().enumerate().for_each(|(place, task)| places[*task] = place);
    let edges = tasks.iter_mut().flat_map(|task| &mut task.before);
    edges.chain(files.iter_mut().flat_map(|file| &mut file.maker)).for_each(|it| *it = places[*it]);
    Ok(Flow::new(order.iter().map(|task| std::mem::take(&mut tasks[*task])).collect(), files))
}
