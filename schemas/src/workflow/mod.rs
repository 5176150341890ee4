//! Workflows: their steps, the graph that those make, and how they are signed and shown.

mod graph;
mod layout;
mod makers;
mod sheets;
mod status;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

pub use graph::Graph;
pub use layout::layers;
use serde::{Deserialize, Serialize};
pub use sheets::{Cover, Pieces, Source, StepTerms};
pub use status::{StepCounts, StepStatus};

use crate::files::FilePath;
use crate::{Description, Flaw, JobId, Reserve, Size, Span, StepName, limits};

/// A job within a workflow.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Step {
    pub name: StepName,
    /// The steps that must be done first, besides those whose files it reads.
    #[serde(default)]
    pub after: Vec<StepName>,
    /// How long it should take at a site of speed 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub estimate: Option<Span>,
    /// How large some of its outputs should be.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub output_sizes: BTreeMap<FilePath, Size>,
    /// The owner's earlier job that did this step, so that it does not run again.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub done_in: Option<JobId>,
    #[serde(flatten)]
    pub description: Description,
}

impl Description {
    /// Its work is done by other jobs, which its conductor makes.
    pub fn delegates(&self) -> bool {
        self.is_workflow() || self.array.is_some()
    }

    pub fn is_workflow(&self) -> bool {
        !self.steps.is_empty()
    }

    /// The descriptions that have subjobs: this one, or those of its steps.
    pub fn parts(&self) -> impl Iterator<Item = &Self> {
        let steps = self.steps.iter().map(|step| &step.description);
        (!self.is_workflow()).then_some(self).into_iter().chain(steps)
    }

    pub(crate) fn validate_steps(&self) -> Result<(), Flaw> {
        let flaw = |field: &str, problem: String| Flaw { path: vec![field.into()], problem };
        if !self.subjobs.is_empty() {
            return Err(flaw("subjobs", "a workflow has only steps; move these into one".into()));
        }
        if self.interactive || self.parts().any(|step| step.interactive) {
            return Err(flaw("interactive", "a workflow takes no live input".into()));
        }
        if self.steps.len() > limits::STEPS {
            return Err(flaw("steps", format!("a workflow has at most {} steps", limits::STEPS)));
        }
        for (index, step) in self.steps.iter().enumerate() {
            step.validate().map_err(|flaw| flaw.in_step(index))?;
        }
        Graph::of(&self.steps).map(drop)
    }
}

impl Step {
    fn validate(&self) -> Result<(), Flaw> {
        let flaw =
            |field: &str, it: &str| Err(Flaw { path: vec![field.into()], problem: it.into() });
        if self.description.is_workflow() {
            return flaw("steps", "a step cannot have steps; list them all at the top level");
        }
        if self.description.reserve == Reserve::Only {
            return flaw("reserve", "a step must run something; book with `downbeat reserve`");
        }
        if self.estimate.is_some_and(|estimate| estimate > limits::WALLTIME) {
            return flaw("estimate", "it is longer than any job may run");
        }
        let outputs = || self.description.subjobs.iter().flat_map(|subjob| &subjob.outputs);
        let is_listed = |path: &FilePath| outputs().any(|output| output.from.covers(path));
        if let Some(path) = self.output_sizes.keys().find(|path| !is_listed(path)) {
            return flaw("output_sizes", &format!("`{path}` is not among the step's `outputs`"));
        }
        self.description.validate()
    }
}

impl Flaw {
    pub(crate) fn in_step(mut self, index: usize) -> Self {
        self.path.splice(0..0, ["steps".into(), index.to_string()]);
        self
    }
}
