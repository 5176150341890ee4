//! A grid of unlike sites, each with its own users and its own EASY scheduler.

mod cluster;
mod local_load;
mod replay;

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::{fmt, io};

use downbeat_planner::Policy;
use downbeat_schemas::{SiteName, Span};
use serde::Deserialize;

use crate::{BadLog, Log, LoggedJob};

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Grid {
    /// The least time between two views of one site.
    #[serde(default = "default_refresh")]
    pub refresh: Span,
    /// For the local loads and the random broker.
    #[serde(default)]
    pub seed: u64,
    pub sites: Vec<GridSite>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct GridSite {
    pub name: SiteName,
    pub cores: u32,
    /// A grid job's logged run time is divided by this, and then cut at its limit.
    #[serde(default = "default_speed")]
    pub speed: f64,
    pub disclosure: Disclosure,
    /// The most cores that grid jobs may have, running and queued.
    pub cap: Option<u32>,
    /// The fraction of the site that its own users ask for.
    #[serde(default)]
    pub local_load: f64,
    /// The log that their jobs are drawn from, relative to the grid file. By default, the one that
    /// is replayed, from another point in time.
    local_log: Option<PathBuf>,
    #[serde(skip)]
    local_jobs: Option<Log>,
}

fn default_refresh() -> Span {
    Span::from_secs(30)
}

fn default_speed() -> f64 {
    1.0
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Disclosure {
    Full,
    Summary,
    Static,
    None,
}

/// Who sends the log's jobs to the sites.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Broker {
    /// At once, to any site that is large enough.
    Random,
    /// At once, to the site with the fewest queued jobs, then the most free cores. It sees every
    /// site as it is, whatever the site discloses.
    ShortestQueue,
    Planner(Policy),
}

impl fmt::Display for Broker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Random => "random",
            Self::ShortestQueue => "shortest-queue",
            Self::Planner(policy) => policy.name(),
        })
    }
}

#[derive(Debug, thiserror::Error)]
pub enum BadGrid {
    #[error("cannot read {}: {cause}", .path.display())]
    Unreadable { path: PathBuf, cause: io::Error },
    #[error("{}: {problem}", .path.display())]
    Invalid { path: PathBuf, problem: String },
    #[error(transparent)]
    LocalLog(#[from] BadLog),
}

impl Grid {
    /// Reads a TOML file, and the logs that it names.
    pub fn read(path: &Path) -> Result<Self, BadGrid> {
        let invalid = |problem: String| BadGrid::Invalid { path: path.into(), problem };
        let text = crate::read_text(path, downbeat_schemas::Size::from_mib(16))
            .map_err(|cause| BadGrid::Unreadable { path: path.into(), cause })?;
        let mut grid: Self = toml::from_str(&text).map_err(|error| {
            let before = text.bytes().take(error.span().map_or(0, |span| span.start));
            let line = 1 + before.filter(|byte| *byte == b'\n').count();
            invalid(format!("line {line}: {}", error.message()))
        })?;
        if grid.sites.is_empty() {
            return Err(invalid("there are no sites; add a `[[sites]]` table".into()));
        }
        let mut names = HashSet::new();
        for site in &grid.sites {
            if let Some(problem) = site.problem(names.insert(&site.name)) {
                return Err(invalid(format!("site `{}`: {problem}", site.name)));
            }
        }
        for site in &mut grid.sites {
            let log = site.local_log.as_ref().map(|log| path.with_file_name("").join(log));
            site.local_jobs = log.map(|log| Log::read(&log, Some(site.cores))).transpose()?;
        }
        Ok(grid)
    }

    /// The jobs that some site is large enough for. Only those are replayed.
    pub fn runnable(&self, log: &Log) -> Vec<LoggedJob> {
        let widest = self.sites.iter().map(GridSite::ceiling).max().unwrap_or(0);
        log.jobs.iter().filter(|job| job.width <= widest).copied().collect()
    }
}

impl GridSite {
    fn ceiling(&self) -> u32 {
        self.cap.map_or(self.cores, |cap| cap.min(self.cores))
    }

    fn problem(&self, is_unique: bool) -> Option<&'static str> {
        let rules = [
            (is_unique, "two sites have this name"),
            (self.ceiling() > 0, "`cores` and `cap` must be at least 1"),
            ((0.01..=100.0).contains(&self.speed), "`speed` must be from 0.01 to 100"),
            ((0.0..1.0).contains(&self.local_load), "`local_load` must be from 0 to below 1"),
        ];
        rules.into_iter().find(|(holds, _)| !holds).map(|(_, problem)| problem)
    }
}
