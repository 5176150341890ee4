//! What the user sees. Results go to standard output, and all else to standard error.

pub mod arrays;
pub mod drawing;
pub mod jobs;
pub mod planning;
mod progress;
pub mod raw;
pub mod steps;
mod table;
pub mod times;
pub mod usage;

use std::fmt::Display;
use std::io::{self, ErrorKind, Write};

use downbeat_schemas::jobfile;
use miette::{IntoDiagnostic, Result, miette};
pub use progress::Progress;
pub use table::Table;

/// The choice between text for people and JSON for programs.
#[derive(Clone, Copy, clap::Args)]
pub struct Format {
    /// Print JSON, one value a line
    #[arg(long)]
    pub json: bool,
}

impl Format {
    /// Prints a result, as `value` or as the `text` that says the same.
    pub fn print<T: Display>(
        self,
        value: &impl serde::Serialize,
        text: impl FnOnce() -> T,
    ) -> Result<()> {
        if self.json { print(jobfile::to_json(value).into_diagnostic()?) } else { print(text()) }
    }
}

/// A reader that has gone, such as `head`, has all that it wants: that is no error.
pub fn print(line: impl Display) -> Result<()> {
    match io::stdout().write_all(format!("{line}\n").as_bytes()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => {
            Err(miette!("cannot write to standard output: {error}"))
        }
        _ => Ok(()),
    }
}

/// Tells the user something that is not a result.
pub fn note(text: impl Display) {
    // Where standard error is closed, there is nobody left to tell.
    let _ = io::stderr()
        .write_all(format!("downbeat: {}{}", escaped(text), raw::end_of_line()).as_bytes());
}

/// Tells the user how a job has ended and, for an array, which tasks failed.
pub fn note_end(job: &downbeat_schemas::JobStatus) {
    note(jobs::summary(job));
    if let Some(failures) = arrays::failures(job) {
        let _ = io::stderr().write_all(format!("{failures}\n").as_bytes());
    }
}

/// Others' text as one line that cannot drive a terminal, or reorder what stands beside it.
pub fn escaped(text: impl Display) -> String {
    let mut safe = String::new();
    for c in text.to_string().chars() {
        if c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}') {
            safe.extend(c.escape_default());
        } else {
            safe.push(c);
        }
    }
    safe
}

/// Any error as a report. Its text may come from a peer.
pub fn failure(error: impl Display) -> miette::Report {
    miette::Report::msg(escaped(error))
}
