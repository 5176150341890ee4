//! `simulate` for a recorded workflow.

use std::path::Path;

use downbeat_planner::workflow::{Place, USUAL_BANDWIDTH};
use downbeat_schemas::Size;
use downbeat_simulator::workflow::{Arena, Enactment, USUAL_PLACES, read_workflow};
use downbeat_simulator::{Grid, GridSite};
use miette::Result;

use crate::terminal::{Format, Table, failure, note};

#[derive(serde::Serialize)]
struct Line {
    policy: &'static str,
    #[serde(flatten)]
    enactment: Enactment,
}

pub fn run(
    path: &Path,
    grid: Option<&Grid>,
    bandwidth: Option<Size>,
    format: Format,
) -> Result<()> {
    let unreadable =
        |why: &dyn std::fmt::Display| failure(format!("cannot read {}: {why}", path.display()));
    let text = downbeat_simulator::read_text(path, Size::from_mib(256))
        .map_err(|error| unreadable(&error))?;
    let flow = read_workflow(&text).map_err(|error| unreadable(&error))?;
    if grid.is_some_and(|grid| grid.sites.iter().any(|site| site.local_load > 0.0)) {
        note("a workflow has the sites to itself: `local_load` is not used");
    }
    let place =
        |it: &GridSite| Place { cores: it.cap.unwrap_or(it.cores).min(it.cores), speed: it.speed };
    let places = grid.map_or(USUAL_PLACES.into(), |grid| grid.sites.iter().map(place).collect());
    let bandwidth = bandwidth.map_or(USUAL_BANDWIDTH, |size| size.bytes().max(1) as f64);
    let arena = Arena::new(&flow, places, bandwidth).map_err(failure)?;
    let lines = [
        Line { policy: "heft", enactment: arena.heft().map_err(failure)? },
        Line { policy: "downbeat", enactment: arena.downbeat().map_err(failure)? },
    ];
    let headings = ["POLICY", "TASKS", "MAKESPAN", "BETWEEN SITES", "INPUTS SENT"];
    for line in lines.iter().take(if format.json { lines.len() } else { 1 }) {
        format.print(line, || Table::new(headings, lines.iter().map(row)))?;
    }
    Ok(())
}

fn row(Line { policy, enactment }: &Line) -> [String; 5] {
    let megabytes = |bytes: u64| format!("{:.2} MB", bytes as f64 / 1e6);
    [
        (*policy).into(),
        enactment.tasks.to_string(),
        format!("{:.2}s", enactment.makespan),
        megabytes(enactment.bytes_between_sites),
        megabytes(enactment.input_bytes),
    ]
}
