//! The `steps` of a job file. Each is read as a job, with the top level for its defaults.

use super::fields::{Fields, Level};
use super::layers::json_size;
use super::tree::Node;
use super::{Clock, Profile, Read, Settings, describe, job_of, locate, subjob_list, values};
use crate::workflow::Step;
use crate::{Command, Description, Flaw, Labels, limits};

/// What makes no sense for all steps at once.
const OF_ONE_STEP: &[&str] = &[
    "subjobs",
    "array",
    "outputs",
    "ports",
    "mpi",
    "connected",
    "reserve",
    "reservation",
    "hold_barrier",
    "least_loaded",
];

pub(super) fn list(node: &Node) -> Read<&[Node]> {
    let nodes = node.list("a list of steps, each starting with `- `")?;
    match nodes.get(limits::STEPS) {
        Some(extra) => {
            Err(extra.problem(format!("a workflow has at most {} steps", limits::STEPS)))
        }
        None if nodes.is_empty() => Err(node.problem("a workflow needs at least one step")),
        None => Ok(nodes),
    }
}

pub(super) fn workflow(
    root: &Node,
    nodes: &[Node],
    profile: &Profile,
    clock: &Clock,
) -> Read<Description> {
    let fields = Fields::of(root, Level::Job)?;
    for field in OF_ONE_STEP {
        let refuse = |node: &Node| node.problem("move it into the steps that it is meant for");
        fields.get::<()>(field, |node| Err(refuse(node)))?;
    }
    let top = fields.job_settings(clock)?;
    let as_job = Settings { command: Some(Command::Shell(":".into())), ..top.clone() };
    let mut workflow = describe(as_job, profile).map_err(|flaw| locate(&flaw, root, None))?;
    workflow.subjobs.clear();
    let defaults = Profile { defaults: top.for_steps(profile), ..Profile::default() };
    let mut bytes = 0;
    for node in nodes {
        let mut step = step(node, &defaults, clock)?;
        let own = &mut step.description;
        own.start_after = own.start_after.or(workflow.start_after);
        own.deadline = own.deadline.or(workflow.deadline);
        bytes += json_size(&step);
        if bytes > limits::WORKFLOW.bytes() {
            let limit = limits::WORKFLOW;
            return Err(node.problem(format!("spelt out in full, the steps pass {limit} here")));
        }
        workflow.steps.push(step);
    }
    workflow.validate().map_err(|flaw| locate_in_step(&flaw, root, nodes))?;
    Ok(workflow)
}

fn step(node: &Node, defaults: &Profile, clock: &Clock) -> Read<Step> {
    let fields = Fields::of(node, Level::Step)?;
    for field in ["mail", "labels"] {
        let refuse =
            |node: &Node| node.problem("it is about the whole workflow; move it to the top");
        fields.get::<()>(field, |node| Err(refuse(node)))?;
    }
    let name = fields.get("name", values::parsed)?;
    let sizes = |node| values::table(node, "outputs, written `path: 2GiB`", values::parsed);
    Ok(Step {
        name: name.ok_or_else(|| node.problem("give each step a `name`"))?,
        after: fields.get("after", values::one_or_more)?.unwrap_or_default(),
        estimate: fields.get("estimate", values::parsed)?,
        output_sizes: fields.get("output_sizes", sizes)?.unwrap_or_default(),
        done_in: fields.get("done_in", values::parsed)?,
        description: Description {
            name: None,
            mail: None,
            labels: Labels::new(),
            reservation: fields.get("reservation", values::parsed)?,
            ..job_of(node, &fields, defaults, clock)?.description
        },
    })
}

fn locate_in_step(flaw: &Flaw, root: &Node, nodes: &[Node]) -> super::Problem {
    let step = flaw.path.get(1).and_then(|index| nodes.get(index.parse::<usize>().ok()?));
    let Some((step, path)) = step.zip(flaw.path.get(2..)) else { return locate(flaw, root, None) };
    let subjobs = step.find(&["subjobs".into()]).and_then(|node| subjob_list(node).ok());
    locate(&Flaw { path: path.into(), problem: flaw.problem.clone() }, step, subjobs)
}
