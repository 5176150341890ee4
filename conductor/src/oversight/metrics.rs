//! Prometheus's text format. Labels name states and sites, and never a user or a command.

use std::collections::BTreeMap;
use std::fmt::{Display, Write};
use std::sync::atomic::Ordering;

use downbeat_schemas::{JobState, Span};

use super::Oversight;

const UNFINISHED: [JobState; 9] = {
    use JobState::*;
    [Waiting, Held, Booking, Reserved, Queued, Starting, Running, Suspended, Stopping]
};
pub(crate) const FINAL: [JobState; 4] =
    [JobState::Done, JobState::Failed, JobState::Cancelled, JobState::Lost];
/// In seconds.
const BOUNDS: [f64; 10] = [0.001, 0.01, 0.1, 1.0, 10.0, 60.0, 600.0, 3600.0, 21_600.0, 86_400.0];

#[derive(Default)]
pub struct Metrics(pub(crate) String);

#[derive(Default)]
pub(crate) struct Histogram {
    at_most: [u64; BOUNDS.len()],
    count: u64,
    sum: f64,
}

impl Histogram {
    pub fn observe(&mut self, span: Span) {
        let seconds = span.secs_f64().max(0.0);
        let buckets = self.at_most.iter_mut().zip(BOUNDS);
        buckets.for_each(|(count, bound)| *count += u64::from(seconds <= bound));
        (self.count, self.sum) = (self.count + 1, self.sum + seconds);
    }
}

impl Metrics {
    /// A name that ends in `_total` is a counter's, and any other a gauge's.
    pub fn single(&mut self, name: &str, help: &str, value: impl Display) {
        self.declare(name, help);
        let _ = writeln!(self.0, "downbeat_{name} {value}");
    }

    /// The values of `label` are our own words, or sites' names: neither needs escaping.
    pub(crate) fn by(
        &mut self,
        name: &str,
        label: &str,
        help: &str,
        samples: impl IntoIterator<Item = (impl Display, impl Display)>,
    ) {
        self.declare(name, help);
        for (which, value) in samples {
            let _ = writeln!(self.0, "downbeat_{name}{{{label}=\"{which}\"}} {value}");
        }
    }

    /// Counts the unfinished `states`, with a zero for each that is missing.
    pub fn by_state(&mut self, name: &str, help: &str, states: impl Iterator<Item = JobState>) {
        let mut counts = UNFINISHED.map(|state| (state, 0u64));
        for state in states {
            counts.iter_mut().for_each(|(it, count)| *count += u64::from(*it == state));
        }
        self.by(name, "state", help, counts);
    }

    pub(crate) fn histogram(&mut self, name: &str, help: &str, histogram: &Histogram) {
        let (Histogram { at_most, count, sum }, text) = (histogram, &mut self.0);
        let _ = writeln!(text, "# HELP downbeat_{name} {help}\n# TYPE downbeat_{name} histogram");
        for (bound, count) in BOUNDS.iter().zip(at_most) {
            let _ = writeln!(text, "downbeat_{name}_bucket{{le=\"{bound}\"}} {count}");
        }
        let _ = writeln!(text, "downbeat_{name}_bucket{{le=\"+Inf\"}} {count}");
        let _ = writeln!(text, "downbeat_{name}_sum {sum}\ndownbeat_{name}_count {count}");
    }

    fn declare(&mut self, name: &str, help: &str) {
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        let _ = writeln!(self.0, "# HELP downbeat_{name} {help}\n# TYPE downbeat_{name} {kind}");
    }
}

impl Oversight {
    pub(crate) fn measure(&self, metrics: &mut Metrics) {
        metrics.by("build_info", "version", "Always 1", [(env!("CARGO_PKG_VERSION"), 1)]);
        metrics.by("requests_total", "status", "Answers of the job API", self.traffic.answers());
        let mut first = BTreeMap::new();
        for expiry in self.expiries() {
            let at = first.entry(expiry.kind).or_insert(i64::MAX);
            *at = expiry.at.secs().min(*at);
        }
        metrics.by("expiry_timestamp_seconds", "kind", "When the first of a kind expires", first);
        let failed = u8::from(self.reload_failed.load(Ordering::Relaxed));
        metrics.single("reload_failed", "Whether the last reload was refused", failed);
        let failures = self.audit.failures.load(Ordering::Relaxed);
        metrics.single("audit_failures_total", "Failed writes to the audit log", failures);
    }
}
