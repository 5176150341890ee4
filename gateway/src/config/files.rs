//! A gatekeeper's `[files]`. `docs/files.md` describes each key.

use std::path::PathBuf;

use downbeat_conductor::FileRules;
use downbeat_schemas::agent::WebRules;
use downbeat_schemas::files::Location;
use downbeat_schemas::{Size, Span, Subjob};
use serde::Deserialize;

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct FilesConfig {
    pub(crate) cache: Allowance,
    pub(crate) results: Allowance,
    pub(crate) scratch: Allowance,
    hosts: Vec<String>,
    authorities: Option<PathBuf>,
    moved_by: Mover,
    /// What an agent that moves files may add to its batch job's time.
    agent_time: Span,
}

/// For each user.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Allowance {
    pub quota: Size,
    pub keep: Span,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Mover {
    Worker,
    Agent,
}

impl Default for Allowance {
    fn default() -> Self {
        let FileRules { quota, keep } = FileRules::default();
        Self { quota, keep }
    }
}

impl Default for FilesConfig {
    fn default() -> Self {
        let usual = Allowance::default();
        Self {
            cache: usual,
            results: usual,
            scratch: usual,
            hosts: vec![],
            authorities: None,
            moved_by: Mover::Worker,
            agent_time: Span::from_minutes(30),
        }
    }
}

impl FilesConfig {
    pub(crate) fn web(&self) -> WebRules {
        WebRules { hosts: self.hosts.clone(), authorities: self.authorities.clone() }
    }

    /// `Some` if `subjob` has URLs, and they are its agent's to move.
    pub(crate) fn web_for_agent(&self, subjob: &Subjob) -> Option<WebRules> {
        (self.moved_by == Mover::Agent && urls(subjob).next().is_some()).then(|| self.web())
    }

    pub(crate) fn agent_time(&self, subjob: &Subjob) -> Span {
        self.web_for_agent(subjob).map_or(Span::ZERO, |_| self.agent_time)
    }

    /// So that no job runs whose outputs could not leave.
    pub(crate) fn allow(&self, subjob: &Subjob) -> Result<(), downbeat_files::FileError> {
        urls(subjob).try_for_each(|url| downbeat_files::web::allow(&self.web(), url).map(drop))
    }

    /// For jobs that are handed to the gatekeeper directly.
    pub(crate) fn for_conductor(&self) -> FileRules {
        FileRules { quota: self.cache.quota, keep: self.cache.keep }
    }

    pub(crate) fn longest_keep(&self) -> Span {
        self.cache.keep.max(self.results.keep).max(self.scratch.keep)
    }

    pub(crate) fn shortest_keep(&self) -> Span {
        self.cache.keep.min(self.results.keep).min(self.scratch.keep)
    }
}

fn urls(subjob: &Subjob) -> impl Iterator<Item = &str> {
    let inputs = subjob.inputs.iter().map(|input| &input.from);
    let places = inputs.chain(subjob.outputs.iter().filter_map(|output| output.to.as_ref()));
    places
        .filter_map(|place| if let Location::Web(url) = place { Some(url.as_str()) } else { None })
}
