//! Each command, API route and portal page at a usual size and at ten times that, to show what grows
//! faster than its work. The binary's help and its OpenAPI document say what there is to time.

mod cli;
mod http;
mod setting;

use std::collections::BTreeSet;

use setting::Setting;

use crate::report::{Goal, Report};
use crate::{Options, Result};

const GROWTH: usize = 10;

struct Timing {
    what: String,
    work: String,
    samples: Vec<f64>,
}

#[derive(Default)]
struct Timings {
    all: Vec<Timing>,
    /// What failed or is not known. The rest is timed all the same.
    faults: BTreeSet<String>,
}

impl Timings {
    fn note(&mut self, what: &str, work: &str, took: Result<f64>) {
        let took = took.unwrap_or_else(|why| {
            self.faults.insert(format!("`{what}`, {work}: {why}"));
            f64::NAN
        });
        match self.all.iter_mut().find(|it| it.what == what && it.work == work) {
            Some(known) => known.samples.push(took),
            None => {
                self.all.push(Timing { what: what.into(), work: work.into(), samples: vec![took] })
            }
        }
    }

    fn has(&self, what: &str) -> bool {
        self.all.iter().any(|it| it.what == what || it.what.starts_with(&format!("{what} ")))
    }
}

pub async fn run(options: &Options, report: &mut Report) -> Result {
    let (usual, large) = (measure(options, 1).await?, measure(options, GROWTH).await?);
    for (large, usual) in large.all.iter().zip(&usual.all) {
        let row = report.row(&format!("`{}`, {}", large.what, large.work), "ms", &large.samples);
        row.beside(&usual.work, &usual.samples).goal(Goal::RatioAtMost(GROWTH as f64));
    }
    let faults = Vec::from_iter(usual.faults.union(&large.faults).cloned()).join("\n");
    faults.is_empty().then_some(()).ok_or(faults.into())
}

async fn measure(options: &Options, times: usize) -> Result<Timings> {
    let (setting, mut timings) = (Setting::new(options, times).await?, Timings::default());
    let mut untimed = http::time_all(&setting, options.size(15, 1), &mut timings).await?;
    for _ in 0..options.size(3, 1) {
        cli::time_all(&setting, &mut timings).await?;
    }
    untimed.extend(cli::untimed(&setting.user, &timings).await?);
    timings.faults.extend(untimed.iter().map(|it| format!("`{it}` is not timed")));
    Ok(timings)
}
