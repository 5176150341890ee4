//! A workflow's steps, drawn.

use downbeat_schemas::workflow::layers;

use super::steps::some_names;

/// With more lines side by side than this, a drawing is harder to read than a list.
const LANES: usize = 24;

/// A step of a drawing.
#[derive(serde::Serialize)]
pub struct Vertex {
    pub name: String,
    /// Places in the list of vertices.
    #[serde(skip)]
    pub before: Vec<usize>,
    pub after: Vec<String>,
    #[serde(skip)]
    pub remark: String,
}

pub fn drawing(steps: &[Vertex]) -> String {
    let width = steps.iter().map(|step| step.name.len()).max().unwrap_or(0);
    let label = |step: usize| format!("{:width$}  {}", steps[step].name, steps[step].remark);
    let lines: Vec<String> = match lanes(steps) {
        Some(rows) => {
            let margin = rows.iter().map(|(_, row)| row.chars().count()).max().unwrap_or(0);
            rows.iter().map(|(step, row)| format!("{row:margin$} {}", label(*step))).collect()
        }
        None => {
            let before: Vec<_> = steps.iter().map(|step| step.before.clone()).collect();
            let line = |step: usize| match &steps[step].after[..] {
                [] => format!("○ {}", label(step)),
                after => format!("● {} ← {}", label(step).trim_end(), some_names(after.iter())),
            };
            let row = |row: Vec<usize>| row.into_iter().map(line).chain([String::new()]);
            layers(&before).into_iter().flat_map(row).collect()
        }
    };
    lines.iter().map(|line| line.trim_end()).collect::<Vec<_>>().join("\n").trim_end().into()
}

/// A line for each step. Its lane goes down from it until the last step that waits for it. One
/// that waits for nothing is hollow, or it would seem to follow the step above it.
fn lanes(steps: &[Vertex]) -> Option<Vec<(usize, String)>> {
    let mut next: Vec<Vec<usize>> = vec![vec![]; steps.len()];
    for (index, step) in steps.iter().enumerate() {
        step.before.iter().for_each(|before| next[*before].push(index));
    }
    let mut waits: Vec<usize> = steps.iter().map(|step| step.before.len()).collect();
    let mut awaited: Vec<usize> = next.iter().map(Vec::len).collect();
    let mut ready: Vec<usize> = (0..steps.len()).rev().filter(|it| waits[*it] == 0).collect();
    let (mut lanes, mut rows) = ([None::<usize>; LANES], vec![]);
    while let Some(step) = ready.pop() {
        let before = &steps[step].before;
        before.iter().for_each(|it| awaited[*it] -= 1);
        let feeds = |lane: &usize| lanes[*lane].is_some_and(|it| before.contains(&it));
        let is_over = |lane: usize| lanes[lane].is_none_or(|it| awaited[it] == 0);
        let own = ((0..LANES).rfind(feeds).unwrap_or(0)..LANES).find(|lane| is_over(*lane))?;
        let first = (0..LANES).find(feeds).unwrap_or(own);
        let cell = |lane: usize| match (feeds(&lane), is_over(lane), (first..own).contains(&lane)) {
            _ if lane == own && before.is_empty() => "○ ",
            _ if lane == own => "● ",
            (true, true, _) if lane == first => "└─",
            (true, false, _) if lane == first => "├─",
            (true, true, _) => "┴─",
            (true, false, _) => "┼─",
            (false, true, true) => "──",
            (false, false, true) => "│─",
            (false, true, false) => "  ",
            (false, false, false) => "│ ",
        };
        rows.push((step, (0..LANES).map(cell).collect::<String>().trim_end().to_owned()));
        lanes[own] = Some(step);
        lanes.iter_mut().for_each(|lane| *lane = lane.filter(|it| awaited[*it] > 0));
        for &later in next[step].iter().rev() {
            waits[later] -= 1;
            ready.extend((waits[later] == 0).then_some(later));
        }
    }
    Some(rows)
}

/// For Graphviz.
pub fn dot(steps: &[Vertex]) -> String {
    let statements = |step: &Vertex| {
        let label = format!("{}\n{}", step.name, step.remark);
        let edges = step.after.iter().map(|from| format!("  {from:?} -> {:?};\n", step.name));
        format!("  {:?} [label={:?}];\n", step.name, label.trim_end()) + &edges.collect::<String>()
    };
    let body: String = steps.iter().map(statements).collect();
    format!("digraph workflow {{\n  node [shape=box, style=rounded];\n{body}}}")
}
