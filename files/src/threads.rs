//! Work that blocks, and what it shares.

use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::{FileError, FileResult};

/// Disks and digests take their time on a thread of their own.
pub async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> FileResult<T> + Send + 'static,
) -> FileResult<T> {
    let done = tokio::task::spawn_blocking(work).await;
    done.unwrap_or_else(|error| Err(FileError::Retry(error.to_string())))
}

pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
