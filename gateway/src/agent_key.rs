//! The key that agents pin. Unlike the host's it is never renewed, so it outlasts any job's wait.

use std::fs::File;
use std::path::Path;

use downbeat_api::StartError as ListenError;
use downbeat_identity::{Authority, Credential};
use downbeat_schemas::{Moment, Span, Subject};

use crate::StartError;
use crate::error::cannot;

/// In the state directory.
pub const AGENT_KEY_FILE: &str = "agents.pem";
/// Agents look only at the key, so nothing happens when this has passed.
const NOMINAL_LIFE: Span = Span::from_hours(20 * 365 * 24);

pub(crate) fn load_or_create(state: &Path, site: &Subject) -> Result<Credential, StartError> {
    let path = state.join(AGENT_KEY_FILE);
    let failed = || cannot(format!("keep the agents' key in {}", path.display()));
    if !path.try_exists().map_err(failed())? {
        let now = Moment::now();
        let create = || Authority::create(site)?.issue_user(site, now, now + NOMINAL_LIFE);
        create().and_then(|new| new.save(&path)).map_err(ListenError::from)?;
        File::open(state).and_then(|directory| directory.sync_all()).map_err(failed())?;
    }
    load(state)
}

pub(crate) fn load(state: &Path) -> Result<Credential, StartError> {
    let path = state.join(AGENT_KEY_FILE);
    Ok(Credential::load(&path, &path).map_err(ListenError::from)?)
}
