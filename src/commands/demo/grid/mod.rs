//! A grid that lives in one directory.
//!
//! ```text
//! ca/  certificates/  proxy.pem  grid.json  demo.lock
//! broker/      broker.toml      host.pem  log  state/
//! issuer/      issuer.toml      host.pem  log  signer.pem
//! sites/NAME/  gatekeeper.toml  host.pem  log  state/
//! ```

mod config;
mod credentials;
mod down;
mod processes;
mod server;
mod tokens;
mod up;

use std::fmt::Display;
use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

pub use config::SiteSpec;
pub use credentials::User;
use miette::{Report, Result, ensure};
use server::Server;

use crate::terminal::failure;

/// Between two looks at something that sends no event.
const GLANCE: Duration = Duration::from_millis(20);
const STICKY: u32 = 0o1000;
/// It also marks the directory as a demo's, whose `ca` and `proxy.pem` are nobody's real ones.
const LOCK: &str = "demo.lock";

pub struct Grid {
    directory: PathBuf,
    /// Keeps two commands from starting the same server.
    _lock: File,
}

impl Grid {
    pub fn create(directory: &Path) -> Result<Self> {
        fs::create_dir_all(directory).map_err(at(directory))?;
        let mode = directory.metadata().map_err(at(directory))?.permissions().mode();
        ensure!(
            mode & STICKY == 0,
            "{} is shared with other users; name a directory of its own inside it",
            directory.display()
        );
        ensure!(
            fs::read_dir(directory).map_err(at(directory))?.next().is_none()
                || directory.join(LOCK).exists(),
            "{} holds other files than a demo's; name a new or an empty directory",
            directory.display()
        );
        fs::set_permissions(directory, Permissions::from_mode(0o700)).map_err(at(directory))?;
        Self::enter(directory)
    }

    pub fn open(directory: &Path) -> Result<Self> {
        ensure!(
            directory.join(LOCK).exists(),
            "{} holds no grid; give the directory that `demo up` was given",
            directory.display()
        );
        Self::enter(directory)
    }

    fn enter(directory: &Path) -> Result<Self> {
        let directory = directory.canonicalize().map_err(at(directory))?;
        let path = directory.join(LOCK);
        let lock = File::create(&path).and_then(|file| file.lock().map(|()| file));
        // The servers inherit this, and so keep no directory of the caller's busy.
        std::env::set_current_dir(&directory).map_err(at(&directory))?;
        Ok(Self { _lock: lock.map_err(at(&path))?, directory })
    }

    fn broker(&self) -> Server {
        Server::broker(&self.directory)
    }

    fn token_issuer(&self) -> Server {
        Server::issuer(&self.directory)
    }

    /// Those that have a configuration, by name.
    fn sites(&self) -> Vec<Server> {
        let entries =
            fs::read_dir(self.directory.join(server::SITES)).into_iter().flatten().flatten();
        let mut names: Vec<_> =
            entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
        names.sort();
        let sites = names.into_iter().map(|name| Server::site(&self.directory, name));
        sites.filter(Server::is_configured).collect()
    }
}

/// Puts the file's name in front of an error.
fn at<E: Display>(path: &Path) -> impl FnOnce(E) -> Report {
    move |error| failure(format!("{}: {error}", path.display()))
}

/// A reader sees the old file or the new one, never half.
fn replace(path: &Path, text: &str) -> Result<()> {
    let draft = path.with_extension("new");
    fs::write(&draft, text).and_then(|()| fs::rename(&draft, path)).map_err(at(path))
}
