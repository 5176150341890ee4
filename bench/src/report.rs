//! Samples, goals, and the table that shows them.

use std::fmt;

use serde::Serialize;

/// Fewer samples have no 99th percentile.
const SAMPLES_FOR_P99: usize = 100;

#[derive(Default, Serialize)]
pub struct Report {
    benchmark: String,
    quick: bool,
    rows: Vec<Row>,
    /// What another program printed.
    pub transcript: Option<String>,
    /// Why it stopped early. The rows up to there stand.
    pub error: Option<String>,
    pub seconds: u64,
}

#[derive(Serialize)]
pub struct Row {
    measure: String,
    unit: &'static str,
    downbeat: Summary,
    beside: Option<(String, Summary)>,
    /// Of our median to the other's.
    ratio: Option<f64>,
    goals: Vec<Verdict>,
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Goal {
    MedianUnder(f64),
    MedianOver(f64),
    P99Under(f64),
    RatioAtMost(f64),
    RatioAtLeast(f64),
}

#[derive(Serialize)]
struct Verdict {
    goal: Goal,
    /// `None` if the samples are too few to say.
    met: Option<bool>,
}

#[derive(Serialize)]
struct Summary {
    samples: usize,
    median: f64,
    p99: Option<f64>,
    min: f64,
    max: f64,
}

/// How many times as fast as a peer we are, where there is a goal for that.
pub struct Lead {
    pub measure: String,
    pub peer: String,
    pub times: f64,
    pub goal: f64,
}

impl Report {
    pub fn leads(&self) -> impl Iterator<Item = Lead> {
        self.rows.iter().filter_map(|row| {
            let (peer, ratio) = (row.beside.as_ref()?.0.clone(), row.ratio?);
            let (times, goal) = match row.goals.first()?.goal {
                Goal::RatioAtLeast(goal) => (ratio, goal),
                Goal::RatioAtMost(goal) => (ratio.recip(), goal.recip()),
                _ => return None,
            };
            (goal > 1.0).then(|| Lead { measure: row.measure.clone(), peer, times, goal })
        })
    }

    pub fn new(benchmark: &str, quick: bool) -> Self {
        Self { benchmark: benchmark.into(), quick, ..Self::default() }
    }

    pub fn row(&mut self, measure: &str, unit: &'static str, samples: &[f64]) -> &mut Row {
        let (measure, downbeat) = (measure.into(), Summary::of(samples));
        self.rows.push_mut(Row {
            measure,
            unit,
            downbeat,
            beside: None,
            ratio: None,
            goals: vec![],
        })
    }
}

impl Row {
    pub fn beside(&mut self, name: &str, samples: &[f64]) -> &mut Self {
        let other = Summary::of(samples);
        self.ratio = Some(self.downbeat.median / other.median);
        self.beside = Some((name.into(), other));
        self
    }

    pub fn goal(&mut self, goal: Goal) -> &mut Self {
        let met = match goal {
            Goal::MedianUnder(limit) => Some(self.downbeat.median < limit),
            Goal::MedianOver(limit) => Some(self.downbeat.median > limit),
            Goal::P99Under(limit) => self.downbeat.p99.map(|p99| p99 < limit),
            Goal::RatioAtMost(limit) => self.ratio.map(|ratio| ratio <= limit),
            Goal::RatioAtLeast(limit) => self.ratio.map(|ratio| ratio >= limit),
        };
        self.goals.push(Verdict { goal, met });
        self
    }

    /// For a long benchmark, whose table comes only at its end.
    pub fn show(&self) {
        eprintln!("{self}");
    }
}

impl Summary {
    fn of(samples: &[f64]) -> Self {
        let mut sorted = samples.to_vec();
        sorted.sort_by(f64::total_cmp);
        let count = sorted.len();
        let ranked = |rank: usize| sorted.get(rank.wrapping_sub(1)).copied().unwrap_or(f64::NAN);
        Self {
            samples: count,
            median: ranked(count.div_ceil(2)).midpoint(ranked(count / 2 + 1)),
            p99: (count >= SAMPLES_FOR_P99).then(|| ranked((count * 99).div_ceil(100))),
            min: ranked(1),
            max: ranked(count),
        }
    }
}

/// To three significant digits, but with all of its whole part.
fn figure(value: f64) -> String {
    let decimals = if value.fract() == 0.0 { 0.0 } else { 2.0 - value.abs().log10().floor() };
    format!("{value:.*}", decimals as usize)
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [median, min, max] = [self.median, self.min, self.max].map(figure);
        match (self.samples, self.p99.map(figure)) {
            (1, _) => write!(f, "{median} (n=1)"),
            (count, Some(p99)) => write!(f, "{median} (p99 {p99}, n={count})"),
            (count, None) => write!(f, "{median} ({min} to {max}, n={count})"),
        }
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let met = self.met.map_or("too few samples", |met| if met { "met" } else { "**missed**" });
        match self.goal {
            Goal::MedianUnder(limit) => write!(f, "< {limit}: {met}"),
            Goal::MedianOver(limit) => write!(f, "> {limit}: {met}"),
            Goal::P99Under(limit) => write!(f, "p99 < {limit}: {met}"),
            Goal::RatioAtMost(limit) => write!(f, "ratio ≤ {limit}: {met}"),
            Goal::RatioAtLeast(limit) => write!(f, "ratio ≥ {limit}: {met}"),
        }
    }
}

impl fmt::Display for Row {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { measure, unit, downbeat, .. } = self;
        let beside = self.beside.as_ref().map(|(name, other)| format!("{name}: {other}"));
        let [beside, ratio] = [beside, self.ratio.map(figure)].map(Option::unwrap_or_default);
        let goals = Vec::from_iter(self.goals.iter().map(Verdict::to_string)).join("; ");
        write!(f, "| {measure} | {unit} | {downbeat} | {beside} | {ratio} | {goals} |")
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let quick = if self.quick { ", quick" } else { "" };
        writeln!(f, "## {} ({} s{quick})\n", self.benchmark, self.seconds)?;
        if !self.rows.is_empty() {
            writeln!(f, "| Measure | Unit | Median | Beside | Ratio | Goal |")?;
            writeln!(f, "|---|---|---|---|--:|---|")?;
        }
        self.rows.iter().try_for_each(|row| writeln!(f, "{row}"))?;
        self.transcript.iter().try_for_each(|text| writeln!(f, "```\n{text}```"))?;
        self.error.iter().try_for_each(|error| writeln!(f, "\n**Failed:** {error}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_are_by_nearest_rank() {
        let samples = Vec::from_iter((1..=200).rev().map(f64::from));
        assert_eq!(Summary::of(&samples).to_string(), "100 (p99 198, n=200)");
        assert_eq!(Summary::of(&[9.0, 0.012345, 1.5]).to_string(), "1.50 (0.0123 to 9, n=3)");
    }

    #[test]
    fn a_goal_is_met_only_on_evidence() {
        let mut report = Report::default();
        let row = report.row("start", "ms", &[4.0, 8.0]).beside("peer", &[120.0]);
        row.goal(Goal::MedianUnder(5.0)).goal(Goal::P99Under(20.0)).goal(Goal::RatioAtMost(0.05));
        let met = Vec::from_iter(row.goals.iter().map(|verdict| verdict.met));
        assert_eq!(met, [Some(false), None, Some(true)]);
        assert_eq!(
            report.row("none", "ms", &[]).goal(Goal::MedianUnder(5.0)).goals[0].met,
            Some(false)
        );
    }
}
