//! Which language a job file is in.

use std::path::Path;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Language {
    /// And so JSON.
    Yaml,
    Rsl,
    Script,
}

impl Language {
    /// By its extension or, if that says nothing, by its text.
    pub fn of(path: &Path, text: &str) -> Self {
        let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
        let start = text.trim_start();
        let is_rsl = start.trim_start_matches(['&', '+', '|']).trim_start().starts_with('(');
        match extension.to_str() {
            Some("yaml" | "yml" | "json") => Self::Yaml,
            Some("rsl") => Self::Rsl,
            Some("sh" | "bash" | "pbs" | "slurm" | "sbatch" | "lsf" | "bsub" | "oar" | "sge") => {
                Self::Script
            }
            _ if start.starts_with("#!") || downbeat_scripts::has_directives(text) => Self::Script,
            _ if is_rsl => Self::Rsl,
            _ => Self::Yaml,
        }
    }
}
