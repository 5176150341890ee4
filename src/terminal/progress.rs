//! A live view of a job, on standard error, if that is a terminal.

use std::fmt::Display;
use std::io::{self, IsTerminal};
use std::time::Duration;

use downbeat_schemas::JobStatus;
use downbeat_schemas::array::ArrayStatus;
use indicatif::{ProgressBar, ProgressStyle};

use super::jobs::{or_blank, summary};
use super::{arrays, escaped, note, steps, times};

/// More subjobs than this would scroll off a small terminal.
const SUBJOBS_SHOWN: usize = 12;

/// It leaves nothing on the screen once it is cleared or dropped.
#[derive(Default)]
pub struct Progress(Option<ProgressBar>);

impl Progress {
    pub fn show(&mut self, job: &JobStatus) {
        if !io::stderr().is_terminal() {
            return;
        }
        if let Some(array) = job.array.as_ref().filter(|_| job.started.is_some()) {
            return self.show_tasks(job, array);
        }
        let mut lines = vec![summary(job)];
        lines.extend(job.progress.map(|counts| format!("    {}", steps::counts(counts))));
        lines.extend(job.window.map(|window| format!("    booked {}", times::window(window))));
        lines.extend(job.subjobs.iter().take(SUBJOBS_SHOWN).map(|part| {
            let site = or_blank(part.site.as_ref().map(|site| format!(" at {site}")));
            let reason = or_blank(part.reason.as_ref().map(|reason| format!(": {reason}")));
            escaped(format!("    {} {}{site}{reason}", part.name, part.state))
        }));
        self.0.get_or_insert_with(spinner).set_message(lines.join("\n"));
    }

    /// One bar for all tasks, wherever they run.
    fn show_tasks(&mut self, job: &JobStatus, array: &ArrayStatus) {
        if self.0.as_ref().is_some_and(|spinner| spinner.length().is_none()) {
            self.clear();
        }
        let bar = self.0.get_or_insert_with(|| {
            let style = ProgressStyle::with_template("{bar:24.cyan} {percent:>3}% {wide_msg}");
            let style = style.unwrap_or_else(|_| ProgressStyle::default_bar());
            ProgressBar::new(array.total.into()).with_style(style)
        });
        bar.set_position(u64::from(array.done) + u64::from(array.failed));
        bar.set_message(format!("{}; {}", arrays::counts(array), summary(job)));
    }

    /// A note that the live view does not draw over.
    pub fn note(&self, text: impl Display) {
        match &self.0 {
            Some(spinner) => spinner.suspend(|| note(text)),
            None => note(text),
        }
    }

    pub fn clear(&mut self) {
        if let Some(spinner) = self.0.take() {
            spinner.finish_and_clear();
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.clear();
    }
}

fn spinner() -> ProgressBar {
    let style = ProgressStyle::with_template("{spinner:.cyan} {elapsed:.dim} {msg}")
        .unwrap_or_else(|_| ProgressStyle::default_spinner());
    let spinner = ProgressBar::new_spinner().with_style(style);
    spinner.enable_steady_tick(Duration::from_millis(100));
    spinner
}
