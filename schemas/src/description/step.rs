//! What a workflow is made of.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Description;
use crate::files::FilePath;
use crate::{JobId, Size, Span, StepName};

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
