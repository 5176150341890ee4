//! What a portal is told of a caller of the API who wants into its pages.

use std::sync::Arc;

use downbeat_identity::Peer;
use downbeat_schemas::Moment;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{ApiError, ServerUrl};

pub(super) type Invite = Arc<dyn Fn(Invitation) -> PortalLink + Send + Sync>;

/// Says whether a certificate that was shown earlier is still good.
pub type Recheck = Arc<dyn Fn() -> Result<(), ApiError> + Send + Sync>;

pub struct Invitation {
    pub user: Peer,
    pub recheck: Option<Recheck>,
    /// The server's address, as the caller has it.
    pub asked_at: ServerUrl,
}

/// Whoever opens it first is signed in to the portal as the caller.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct PortalLink {
    pub url: String,
    pub expires: Moment,
}
