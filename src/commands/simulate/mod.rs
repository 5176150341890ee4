mod workflow;

use std::fs;
use std::path::PathBuf;
use std::process::ExitCode;

use downbeat_planner::Policy;
use downbeat_schemas::{Size, Span};
use downbeat_simulator::{Broker, Grid, Log, Metrics, Options, plot, replay};
use indicatif::{ProgressBar, ProgressStyle};
use miette::{IntoDiagnostic, Result, ensure};

use crate::terminal::jobs::or_blank;
use crate::terminal::{Format, Table, failure, note};

/// Replay a job log through the planner, and compare policies
///
/// A recorded workflow is run by the broker's rules and by HEFT's, on three unlike sites or --grid's.
/// With --json, prints one line for each policy, with times in seconds.
#[derive(clap::Args)]
pub struct Args {
    /// A log in the Standard Workload Format: plain, .gz or .xz. Or a workflow in WfFormat: .json
    log: PathBuf,
    /// fifo, easy, conservative, fair-share or plan; may be repeated [default: all of them]
    #[arg(long, value_delimiter = ',')]
    policy: Vec<Policy>,
    /// Send the jobs through a broker to the sites in this TOML file. Without --policy, two usual
    /// brokers are compared too
    #[arg(long, value_name = "FILE")]
    grid: Option<PathBuf>,
    /// The size of the log's machine [default: its MaxProcs header]
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..))]
    processors: Option<u32>,
    /// Draw the comparison as an SVG file
    #[arg(long, value_name = "FILE")]
    plot: Option<PathBuf>,
    /// Score the start that each job was forecast when it was submitted
    #[arg(long)]
    forecasts: bool,
    /// For a workflow: what a link between sites carries in a second [default: 1 Gbit]
    #[arg(long, value_name = "SIZE")]
    bandwidth: Option<Size>,
    #[command(flatten)]
    format: Format,
}

#[derive(serde::Serialize)]
struct Line<'a> {
    policy: &'a str,
    #[serde(flatten)]
    metrics: &'a Metrics,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let grid = args.grid.as_deref().map(Grid::read).transpose().map_err(failure)?;
    if args.log.extension().is_some_and(|it| it.eq_ignore_ascii_case("json")) {
        ensure!(
            args.policy.is_empty()
                && args.processors.is_none()
                && args.plot.is_none()
                && !args.forecasts,
            "a workflow takes only --grid, --bandwidth and --json"
        );
        workflow::run(&args.log, grid.as_ref(), args.bandwidth, args.format)?;
        return Ok(ExitCode::SUCCESS);
    }
    ensure!(args.bandwidth.is_none(), "--bandwidth is for a workflow, whose file ends in .json");
    let log = Log::read(&args.log, args.processors).map_err(failure)?;
    let jobs = grid.as_ref().map_or(log.jobs.len(), |grid| grid.runnable(&log).len());
    if jobs == 0 {
        return Err(failure("every job is too wide for every site; give a site more `cores`"));
    }
    let left_out = log.dropped + log.jobs.len() - jobs;
    if left_out > 0 {
        note(format!("records left out as incomplete or too wide: {left_out}"));
    }

    let policies = if args.policy.is_empty() { &Policy::ALL[..] } else { &args.policy };
    let compares = grid.is_some() && args.policy.is_empty();
    let usual = [Broker::Random, Broker::ShortestQueue].into_iter().filter(|_| compares);
    let mut replays = Vec::new();
    for broker in usual.chain(policies.iter().copied().map(Broker::Planner)) {
        let style = ProgressStyle::with_template("{msg:14} {wide_bar:.cyan} {pos}/{len} jobs");
        let bar = ProgressBar::new(jobs as u64).with_style(style.into_diagnostic()?);
        bar.set_message(broker.to_string());
        let progress = |submitted| bar.set_position(submitted as u64);
        let options = Options { forecasts: args.forecasts, progress: Some(&progress) };
        let metrics = match (&grid, broker) {
            (Some(grid), _) => grid.replay(&log, broker, &options),
            (None, Broker::Planner(policy)) => replay(&log, policy, &options),
            (None, _) => continue,
        };
        bar.finish_and_clear();
        replays.push((broker.to_string(), metrics.map_err(failure)?));
    }

    // Text is one table for all the replays, and JSON a line for each.
    for (policy, metrics) in replays.iter().take(if args.format.json { usize::MAX } else { 1 }) {
        args.format.print(&Line { policy, metrics }, || tables(&replays))?;
    }
    if let Some(path) = &args.plot {
        let title = args.log.file_name().unwrap_or_default().to_string_lossy();
        fs::write(path, plot(&title, &replays))
            .map_err(|error| failure(format!("cannot write {}: {error}", path.display())))?;
    }
    Ok(ExitCode::SUCCESS)
}

fn tables(replays: &[(String, Metrics)]) -> String {
    let headings =
        ["POLICY", "JOBS", "MEAN WAIT", "SLOWDOWN", "P99 WAIT", "MAX WAIT", "P95 USER", "JAIN"];
    let waits = Table::new(headings, replays.iter().map(row));
    let forecasts: Vec<_> = replays.iter().filter_map(forecast_row).collect();
    if forecasts.is_empty() {
        return waits.to_string();
    }
    let headings =
        ["POLICY", "WAITED", "IN RANGE", "SCORE", "FIXED SCORE", "ERROR", "BOOKING ERROR"];
    format!("{waits}\n\n{}", Table::new(headings, forecasts))
}

fn span(secs: f64) -> String {
    Span::from_secs(secs.round() as i64).rough().to_string()
}

fn row((policy, metrics): &(String, Metrics)) -> [String; 8] {
    [
        policy.clone(),
        metrics.jobs.to_string(),
        span(metrics.mean_wait),
        format!("{:.1}", metrics.mean_bounded_slowdown),
        span(metrics.p99_wait as f64),
        span(metrics.max_wait as f64),
        format!("{:.1}", metrics.fairness.p95_user_slowdown),
        format!("{:.3}", metrics.fairness.jain_index),
    ]
}

fn forecast_row((policy, metrics): &(String, Metrics)) -> Option<[String; 7]> {
    let told = metrics.forecasts.as_ref()?;
    Some([
        policy.clone(),
        told.jobs.to_string(),
        format!("{:.1}%", 100.0 * told.coverage),
        span(told.interval_score),
        span(told.fixed_range_score),
        span(told.median_error),
        or_blank(told.booking_median_error.map(span)),
    ])
}
