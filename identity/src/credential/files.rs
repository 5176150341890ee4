//! Reading and writing files that may hold keys.

use std::fs::{File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::Path;

use nix::fcntl::OFlag;
use nix::unistd::geteuid;
use tempfile::NamedTempFile;

use super::CredentialError;
use crate::watched::read_at_most;

const MAX_BYTES: u64 = 1 << 20;
pub const PRIVATE: u32 = 0o600;
pub const PUBLIC: u32 = 0o644;

fn unreadable(path: &Path) -> impl Fn(io::Error) -> CredentialError {
    |reason| CredentialError::Read { path: path.into(), reason }
}

pub fn read(path: &Path) -> Result<Vec<u8>, CredentialError> {
    File::open(path).and_then(|file| read_at_most(file, MAX_BYTES)).map_err(unreadable(path))
}

/// For a CA's own lists of certificates, which only grow.
pub fn read_register(path: &Path) -> Result<Vec<u8>, CredentialError> {
    std::fs::read(path).map_err(unreadable(path))
}

/// Reads a file that must be this user's alone. Anybody can plant one in `/tmp`, a pipe too.
pub fn read_private(path: &Path) -> Result<Vec<u8>, CredentialError> {
    let opened = File::options().read(true).custom_flags(OFlag::O_NONBLOCK.bits()).open(path);
    let file = opened.map_err(unreadable(path))?;
    let metadata = file.metadata().map_err(unreadable(path))?;
    if metadata.uid() != geteuid().as_raw() {
        return Err(CredentialError::ForeignOwner { path: path.into(), owner: metadata.uid() });
    }
    if metadata.is_file() && metadata.mode() & 0o077 != 0 {
        return Err(CredentialError::Exposed { path: path.into() });
    }
    read_at_most(file, MAX_BYTES).map_err(unreadable(path))
}

/// Puts a whole new file in the path's place. A link there is replaced, and not followed.
pub fn replace(path: &Path, bytes: &[u8], mode: u32) -> Result<(), CredentialError> {
    let write = || {
        let mut file = NamedTempFile::new_in(path.parent().unwrap_or(path))?;
        file.write_all(bytes)?;
        file.as_file().set_permissions(Permissions::from_mode(mode))?;
        file.as_file().sync_all()?;
        file.persist(path)?;
        Ok(())
    };
    write().map_err(|reason| CredentialError::Write { path: path.into(), reason })
}

pub fn create_directory(path: &Path) -> Result<(), CredentialError> {
    std::fs::create_dir_all(path)
        .map_err(|reason| CredentialError::Write { path: path.into(), reason })
}
