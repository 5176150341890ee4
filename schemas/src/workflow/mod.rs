//! Workflows: their steps, the graph that those make, and how they are signed and shown.

mod graph;
mod layout;
mod makers;
mod sheets;
#[cfg(test)]
mod tests;

pub use graph::Graph;
pub use layout::layers;
pub use sheets::{Cover, Pieces};

pub use crate::description::Step;
use crate::files::FilePath;
pub use crate::mandate::{Source, StepTerms};
pub use crate::status::{StepCounts, StepStatus};
use crate::{Description, Flaw, Reserve, limits};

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
