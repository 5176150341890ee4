//! Whoever can change the program, its configuration or its trust can run any job as any user.

use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::config::MultiUser;
use crate::error::cannot;
use crate::{Config, StartError};

const STICKY: u32 = 0o1000;
const OTHERS_MAY_WRITE: u32 = 0o022;

/// `source` is the configuration's file.
pub(crate) fn trusted_paths(
    config: &Config,
    rules: &MultiUser,
    source: &Path,
    program: &Path,
) -> Vec<PathBuf> {
    let always =
        [source, program, &config.trust, &rules.gridmap, &rules.gridmapdir, &config.vomsdir];
    let optional =
        config.bans.as_deref().into_iter().chain(rules.map_program.first().map(Path::new));
    let lsc_files = inside(&config.vomsdir).flat_map(|vo| inside(&vo).chain([vo]));
    let named = always.into_iter().chain(optional).map(PathBuf::from);
    named.chain(inside(&config.trust)).chain(lsc_files).collect()
}

fn inside(directory: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    directory.read_dir().into_iter().flatten().flatten().map(|entry| entry.path())
}

/// `path` need not exist, as long as only root can create it.
pub fn only_root_can_change(path: &Path) -> Result<(), StartError> {
    let path = std::path::absolute(Path::new(".").join(path));
    let path = path.map_err(cannot("find the configuration"))?;
    let Some(step) = weak_step(&path, false) else { return Ok(()) };
    Err(StartError::Exposed { path, step })
}

/// `leads_on` says that `path` only leads to an entry of root's, which a sticky directory guards.
fn weak_step(path: &Path, mut leads_on: bool) -> Option<PathBuf> {
    for step in path.ancestors() {
        let Ok(metadata) = step.symlink_metadata() else { continue };
        let is_guarded = metadata.is_symlink() || (leads_on && metadata.mode() & STICKY != 0);
        if metadata.uid() != 0 || (metadata.mode() & OTHERS_MAY_WRITE != 0 && !is_guarded) {
            return Some(step.into());
        }
        let is_loop = || step.metadata().is_err_and(|error| error.kind() != ErrorKind::NotFound);
        if let (Ok(target), Some(parent)) = (step.read_link(), step.parent())
            && !is_loop()
            && let Some(weak) = weak_step(&parent.join(target), leads_on)
        {
            return Some(weak);
        }
        leads_on = true;
    }
    None
}
