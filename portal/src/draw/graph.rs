//! A workflow's steps from left to right, with a line for each wait.

use std::collections::HashMap;

use downbeat_schemas::workflow::{StepStatus, layers};
use maud::{Markup, html};

use super::words;

/// The most that are drawn.
pub const STEPS: usize = 300;
const EDGES: usize = 2000;
const WIDTH: usize = 160;
const HEIGHT: usize = 52;
const COLUMN: usize = WIDTH + 64;
const ROW: usize = HEIGHT + 18;
/// Room above the first row, for lines that pass over a column.
const MARGIN: usize = 20;

#[derive(Clone, Copy, Default)]
struct Corner {
    x: usize,
    y: usize,
}

pub fn graph(steps: &[StepStatus], chosen: Option<&StepStatus>) -> Markup {
    let is_chosen = |step: &StepStatus| chosen.is_some_and(|it| it.name == step.name);
    let middle = steps.iter().position(is_chosen).unwrap_or(0);
    let first = middle.saturating_sub(STEPS / 2).min(steps.len().saturating_sub(STEPS));
    let steps: Vec<_> = steps.iter().skip(first).take(STEPS).collect();
    let numbers: HashMap<_, _> = steps.iter().enumerate().map(|(n, it)| (&it.name, n)).collect();
    let known = |step: &&StepStatus| -> Vec<usize> {
        step.after.iter().filter_map(|name| numbers.get(name).copied()).collect()
    };
    let before: Vec<_> = steps.iter().map(known).collect();
    let columns = layers(&before);
    let rows = columns.iter().map(Vec::len).max().unwrap_or(0);
    let mut corners = vec![Corner::default(); steps.len()];
    for (column, members) in columns.iter().enumerate() {
        for (row, number) in members.iter().enumerate() {
            let y = MARGIN + ROW * row + ROW * (rows - members.len()) / 2;
            corners[*number] = Corner { x: 2 + COLUMN * column, y };
        }
    }
    let edges =
        before.iter().zip(&corners).flat_map(|(all, to)| all.iter().map(move |it| (it, to)));
    let width = (COLUMN * columns.len()).saturating_sub(COLUMN - WIDTH) + 4;
    html! {
        .graph tabindex="0" role="group" aria-label="The workflow’s graph" {
            svg width=(width) height=(MARGIN + ROW * rows) {
                @for (from, to) in edges.take(EDGES) { path.edge d=(edge(corners[*from], *to)) {} }
                @for (step, corner) in steps.iter().zip(&corners) { (node(step, *corner, is_chosen(step))) }
            }
        }
    }
}

fn edge(from: Corner, to: Corner) -> String {
    let (x1, y1, x2, y2) = (from.x + WIDTH, from.y + HEIGHT / 2, to.x, to.y + HEIGHT / 2);
    let bend = (COLUMN - WIDTH) / 2;
    let turn = |x: usize, y1, y2| format!("C{0} {y1} {0} {y2} {1} {y2}", x + bend, x + 2 * bend);
    let line = match to.x.saturating_sub(from.x) > COLUMN {
        false => turn(x1, y1, y2),
        // Along the gap above a row, and not through the steps in between.
        true => {
            let (gap, last) = (from.y.min(to.y) - (ROW - HEIGHT) / 2, x2 - 2 * bend);
            format!("{}H{last}{}", turn(x1, y1, gap), turn(last, gap, y2))
        }
    };
    format!("M{x1} {y1}{line}m-6 -4l6 4l-6 4")
}

fn node(step: &StepStatus, Corner { x, y }: Corner, is_chosen: bool) -> Markup {
    let ran = step.started.zip(step.ended).map(|(start, end)| words::span(end - start));
    html! {
        a.step data-state=(step.state) href={ "?step=" (step.name) "#steps" }
            aria-current=[is_chosen.then_some("true")] {
            title {
                (step.name) ": " (step.state)
                @for (index, name) in step.after.iter().take(8).enumerate() {
                    @if index == 0 { "; after " } @else { ", " } (name)
                }
            }
            rect x=(x) y=(y) width=(WIDTH) height=(HEIGHT) rx="8" {}
            text.name x=(x + 14) y=(y + 22) { (words::clipped(step.name.as_str(), 15)) }
            text x=(x + 14) y=(y + 40) { (step.state) @if let Some(ran) = ran { " · " (ran) } }
        }
    }
}
