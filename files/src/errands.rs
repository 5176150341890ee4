//! What conductors and sites ask each other over a [`Ferry`](crate::Ferry).

use downbeat_schemas::files::{Digest, FilePath, Tree};
use downbeat_schemas::{Moment, PlacementId, SiteName, Subject};
use serde::{Deserialize, Serialize};

/// From a site, about a placement that it has.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ToConductor {
    /// A piece of what the owner sent with the job.
    Input { placement: PlacementId, digest: Digest },
    /// A piece of what `producer` made at `site`.
    Passed { placement: PlacementId, site: SiteName, producer: PlacementId, digest: Digest },
    /// Copy these of its outputs, and the manifest of all.
    Keep { placement: PlacementId, tree: Tree, outputs: Vec<FilePath>, until: Moment },
}

/// From the conductor that made the placement or, for a result, from another site of the job.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ToSite {
    pub owner: Subject,
    pub placement: PlacementId,
    pub wish: Wish,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Wish {
    /// A piece of its outputs.
    Result(Digest),
    /// The files in its scratch directory, or this one alone: each a path and a size, as JSON.
    List(Option<FilePath>),
    /// At most a piece's worth of one of those.
    Read { path: FilePath, offset: u64, length: u64 },
}
