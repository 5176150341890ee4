//! Measures the `downbeat` binary beside its peers. `bench/README.md` says how to run it.

mod benchmarks;
mod plot;
mod report;
mod rig;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use clap::{Parser, ValueEnum};
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::timeout;

use benchmarks::Benchmark;

/// Whatever goes wrong ends its benchmark, and is only ever printed.
type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

const TIME_LIMIT: Duration = Duration::from_secs(900);
const INTERRUPTED: u8 = 130;

/// Measures the `downbeat` binary beside its peers
#[derive(Parser)]
struct Options {
    /// Without any, all are run
    names: Vec<Benchmark>,
    /// The binary to measure [default: the one that was built with this program]
    #[arg(long, value_name = "FILE")]
    binary: Option<PathBuf>,
    /// Few samples and small sizes, to try the benchmarks themselves
    #[arg(long)]
    quick: bool,
    /// Print a line of JSON for each benchmark
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    campaign: benchmarks::Campaign,
    /// Also draw the ratios to the peers, as SVG
    #[arg(long, value_name = "FILE")]
    plot: Option<PathBuf>,
}

impl Options {
    fn size(&self, full: usize, quick: usize) -> usize {
        if self.quick { quick } else { full }
    }

    fn binary(&self) -> Result<PathBuf> {
        let built = std::env::current_exe()?.with_file_name("../downbeat");
        let path = self.binary.as_ref().unwrap_or(&built);
        Ok(path.canonicalize().map_err(|error| format!("{}: {error}", path.display()))?)
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<ExitCode> {
    let options = Options::parse();
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let mut hang_up = signal(SignalKind::hangup())?;
    // The benchmark that is dropped cleans up after itself.
    tokio::select! {
        status = run_chosen(&options) => return status,
        _ = interrupt.recv() => {}
        _ = terminate.recv() => {}
        _ = hang_up.recv() => {}
    }
    Ok(INTERRUPTED.into())
}

async fn run_chosen(options: &Options) -> Result<ExitCode> {
    let all = Benchmark::value_variants();
    let (mut status, mut leads) = (ExitCode::SUCCESS, vec![]);
    for benchmark in if options.names.is_empty() { all } else { &options.names } {
        let (name, begun) = (benchmark.name(), Instant::now());
        let mut report = report::Report::new(&name, options.quick);
        // A campaign gives up by itself, and then says what is stuck.
        let limit = if matches!(benchmark, Benchmark::Faults) { Duration::MAX } else { TIME_LIMIT };
        let outcome = timeout(limit, benchmark.run(options, &mut report)).await;
        if let Err(error) = outcome.unwrap_or_else(|late| Err(late.into())) {
            eprintln!("error: {name}: {error}");
            (report.error, status) = (Some(error.to_string()), ExitCode::FAILURE);
        }
        report.seconds = begun.elapsed().as_secs();
        match options.json {
            true => println!("{}", serde_json::to_string(&report)?),
            false => println!("{report}"),
        }
        leads.extend(report.leads());
    }
    if let Some(file) = &options.plot {
        std::fs::write(file, plot::draw(&leads))?;
    }
    Ok(status)
}
