//! Which steps come before which.

use std::collections::{BTreeMap, HashMap, HashSet};

use petgraph::algo::{kosaraju_scc, toposort};
use petgraph::graph::{DiGraph, NodeIndex};

use super::Step;
use super::makers::Makers;
use crate::{Flaw, StepName};

/// The most names that the refusal of a cycle spells out.
const NAMES_SHOWN: usize = 40;

/// Steps are known by their places in the workflow.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Graph {
    /// For each step, those that it waits for, whether by `after` or by a file.
    pub before: Vec<Vec<usize>>,
    /// For each step, the inputs that come from another, with that step.
    pub sources: Vec<BTreeMap<String, usize>>,
}

impl Graph {
    pub fn of(steps: &[Step]) -> Result<Self, Flaw> {
        let mut places: HashMap<&StepName, usize> = HashMap::new();
        for (index, step) in steps.iter().enumerate() {
            if places.insert(&step.name, index).is_some() {
                let problem = format!("two steps are named `{}`; rename one", step.name);
                return Err(flaw(index, "name", problem));
            }
        }
        let (mut graph, makers) = (Self::default(), Makers::of(steps));
        for (index, step) in steps.iter().enumerate() {
            let place = |name| {
                places.get(name).copied().ok_or_else(|| flaw(index, "after", unknown(name, steps)))
            };
            let after = step.after.iter().map(place).collect::<Result<Vec<_>, _>>()?;
            let (mut before, mut sources) = (after.clone(), BTreeMap::new());
            for input in step.description.subjobs.iter().flat_map(|subjob| &subjob.inputs) {
                let maker = makers.find(input, index, &after);
                let maker = maker.map_err(|problem| flaw(index, "inputs", problem))?;
                before.extend(maker);
                sources.extend(input.local_path().map(|path| path.to_string()).zip(maker));
            }
            graph.sources.push(sources);
            before.sort_unstable();
            before.dedup();
            graph.before.push(before);
        }
        match cycle(&graph.before) {
            Some(cycle) => Err(graph.refuse(&cycle, steps)),
            None => Ok(graph),
        }
    }

    fn refuse(&self, cycle: &[usize], steps: &[Step]) -> Flaw {
        let mut path = format!("`{}`", steps[cycle[0]].name);
        for (&from, &to) in cycle.iter().zip(cycle.iter().cycle().skip(1)).take(NAMES_SHOWN) {
            path += &format!(" -> `{}`", steps[to].name);
            if let Some((file, _)) = self.sources[to].iter().find(|(_, maker)| **maker == from) {
                path += &format!(" (reads {file})");
            }
        }
        if cycle.len() > NAMES_SHOWN {
            path += &format!(" and {} more", cycle.len() - NAMES_SHOWN);
        }
        let field = if steps[cycle[0]].after.is_empty() { "inputs" } else { "after" };
        flaw(cycle[0], field, format!("the steps make a cycle: {path}; take out one of its edges"))
    }
}

fn flaw(step: usize, field: &str, problem: String) -> Flaw {
    Flaw { path: vec![field.into()], problem }.in_step(step)
}

fn unknown(name: &StepName, steps: &[Step]) -> String {
    let slips = |step: &Step| strsim::osa_distance(name.as_str(), step.name.as_str());
    let nearest = steps.iter().min_by_key(|step| slips(step)).filter(|step| slips(step) <= 2);
    let guess = nearest.map(|step| format!("; did you mean `{}`?", step.name));
    format!("no step is named `{name}`{}", guess.unwrap_or_default())
}

fn digraph(before: &[Vec<usize>]) -> DiGraph<(), ()> {
    let mut graph = DiGraph::new();
    let nodes: Vec<NodeIndex> = before.iter().map(|_| graph.add_node(())).collect();
    for (to, before) in nodes.iter().zip(before) {
        graph.extend_with_edges(before.iter().filter_map(|from| Some((*nodes.get(*from)?, *to))));
    }
    graph
}

/// Every step after those that it waits for. It is empty if they make a cycle.
pub(super) fn in_order(before: &[Vec<usize>]) -> Vec<usize> {
    let order = toposort(&digraph(before), None).unwrap_or_default();
    order.into_iter().map(NodeIndex::index).collect()
}

/// Some steps of which each must precede the next, and the last the first.
fn cycle(before: &[Vec<usize>]) -> Option<Vec<usize>> {
    let is_knot =
        |it: &Vec<NodeIndex>| it.len() > 1 || before[it[0].index()].contains(&it[0].index());
    let knot = kosaraju_scc(&digraph(before)).into_iter().find(is_knot)?;
    let knot: HashSet<usize> = knot.into_iter().map(NodeIndex::index).collect();
    // Going back within the knot must come to a step for the second time.
    let (mut step, mut trail, mut seen) = (*knot.iter().min()?, vec![], HashSet::new());
    while seen.insert(step) {
        trail.push(step);
        step = *before[step].iter().find(|it| knot.contains(it))?;
    }
    let mut cycle = trail.split_off(trail.iter().position(|it| *it == step)?);
    cycle[1..].reverse();
    Some(cycle)
}
