//! A file for each benchmark.

mod array;
mod backlog;
mod commands;
mod faults;
mod files;
mod gram;
mod history;
mod large_grid;
mod live;
mod long_queue;
mod memory;
mod open_pages;
mod planner;
mod poll;
mod round_trip;
mod slurm;
mod spread;
mod spread_wan;
mod throughput;
mod usage;

use clap::ValueEnum;
pub use faults::Campaign;

use crate::report::Report;
use crate::{Options, Result};

#[derive(Clone, Copy, ValueEnum)]
pub enum Benchmark {
    RoundTrip,
    Throughput,
    Array,
    Files,
    Gram,
    Memory,
    Spread,
    SpreadWan,
    Slurm,
    Poll,
    LongQueue,
    Backlog,
    History,
    OpenPages,
    Commands,
    Live,
    Usage,
    Planner,
    LargeGrid,
    Faults,
}

impl Benchmark {
    pub fn name(self) -> String {
        self.to_possible_value().map(|value| value.get_name().into()).unwrap_or_default()
    }

    pub async fn run(self, options: &Options, report: &mut Report) -> Result {
        match self {
            Self::RoundTrip => round_trip::run(options, report).await,
            Self::Throughput => throughput::run(options, report).await,
            Self::Array => array::run(options, report).await,
            Self::Files => files::run(options, report).await,
            Self::Gram => gram::run(options, report).await,
            Self::Memory => memory::run(options, report).await,
            Self::Spread => spread::run(options, report).await,
            Self::SpreadWan => spread_wan::run(options, report).await,
            Self::Slurm => slurm::run(options, report).await,
            Self::Poll => poll::run(options, report).await,
            Self::LongQueue => long_queue::run(options, report).await,
            Self::Backlog => backlog::run(options, report).await,
            Self::History => history::run(options, report).await,
            Self::OpenPages => open_pages::run(options, report).await,
            Self::Commands => commands::run(options, report).await,
            Self::Live => live::run(options, report).await,
            Self::Usage => usage::run(options, report).await,
            Self::LargeGrid => large_grid::run(options, report).await,
            Self::Planner => planner::run(report).await,
            Self::Faults => faults::run(options, report).await,
        }
    }
}
