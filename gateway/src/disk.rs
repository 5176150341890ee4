//! An account's files, as its worker reaches them.

use std::io;

/// A shared file system can hang, so its calls get a thread of their own.
pub(crate) async fn on_disk<T: Send + 'static>(
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    tokio::task::spawn_blocking(work).await?
}
