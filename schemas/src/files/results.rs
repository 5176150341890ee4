//! A part's outputs, once its site has gathered them.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::{FilePath, Tree};
use crate::{JobId, Moment, PlacementId, SiteName, Subject};

/// What a site signs of one part's outputs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Receipt {
    pub owner: Subject,
    pub job: JobId,
    pub step: Option<String>,
    pub site: SiteName,
    pub placement: PlacementId,
    pub tree: Tree,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Results {
    pub receipt: Receipt,
    /// The receipt, as a JWS by the site's host key.
    pub signed: String,
    /// Where other sites reach that gatekeeper.
    pub url: String,
    /// In bytes, by each declared output that was found.
    pub sizes: BTreeMap<FilePath, u64>,
    /// The declared outputs of which the conductor has no copy.
    pub only_at_site: BTreeSet<FilePath>,
    pub kept_until: Moment,
}

/// Outputs of one part of an earlier step, for a placement to take inputs from.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Passed {
    /// The [`local_path`](super::InputFile::local_path) of each input that they serve.
    pub inputs: Vec<FilePath>,
    /// As in [`Results`].
    pub signed: String,
    pub url: String,
}

impl Results {
    pub fn pass(&self, inputs: Vec<FilePath>) -> Passed {
        Passed { inputs, signed: self.signed.clone(), url: self.url.clone() }
    }
}
