//! An account's name and files, as its own process reaches them.

use std::io::{self, ErrorKind};

use nix::unistd::{Uid, User};

/// A shared file system can hang, so its calls get a thread of their own.
pub(crate) async fn on_disk<T: Send + 'static>(
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    tokio::task::spawn_blocking(work).await?
}

pub(crate) fn ignoring(harmless: &[ErrorKind], result: io::Result<()>) -> io::Result<()> {
    result.or_else(|error| if harmless.contains(&error.kind()) { Ok(()) } else { Err(error) })
}

pub(crate) fn own_name() -> Option<String> {
    Some(User::from_uid(Uid::effective()).ok()??.name)
}
