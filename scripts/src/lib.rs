//! Batch scripts that were written for PBS, Slurm, LSF, OAR or Grid Engine, read as jobs that run at
//! any site. Nothing here does I/O.
//!
//! One of the `dialects` reads the script's `directives` into `wishes`, among them its [`Resources`].
//! The `job` then runs a `wrapper`, which gives the script that system's variables and output
//! files, in a copy of what it names in its `folder`.

mod dialects;
mod directives;
mod folder;
mod job;
mod options;
mod resource_list;
mod resources;
#[cfg(test)]
mod tests;
mod values;
mod wishes;
mod wrapper;

use std::collections::BTreeMap;

pub use directives::has_directives;
use downbeat_schemas::files::{InputFile, OutputFile};
use downbeat_schemas::jobfile::Clock;
pub use job::draft;
pub use resources::Resources;
pub use wrapper::tasks_share_processes;

/// What a submit command would know besides the script's text.
pub struct Submission {
    pub file_name: String,
    pub clock: Clock,
    /// The submitter's, of which a directive may ask for some by name.
    pub environment: BTreeMap<String, String>,
    /// What lies in the directories that the script is submitted from.
    pub folder: Vec<InputFile>,
    /// These overrule the directives.
    pub resources: Resources,
    pub inputs: Vec<InputFile>,
    pub outputs: Vec<OutputFile>,
}
