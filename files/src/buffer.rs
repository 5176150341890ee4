//! Memory for pieces, used again and again. Fresh memory of this size costs a page fault for every
//! 4 KiB, and the allocator would keep what was freed apart for each thread.

use std::io::{self, Read};
use std::ops::{Deref, DerefMut, RangeInclusive};
use std::sync::{Mutex, MutexGuard, PoisonError};

use bytes::Bytes;

use crate::WINDOW;
use crate::piece::FULL;

const POOLED: RangeInclusive<u64> = FULL / 4..=FULL;
const MOST_SPARE: usize = 2 * WINDOW;

static SPARE: Mutex<Vec<Vec<u8>>> = Mutex::new(vec![]);

fn spare() -> MutexGuard<'static, Vec<Vec<u8>>> {
    SPARE.lock().unwrap_or_else(PoisonError::into_inner)
}

#[derive(Default)]
pub struct Buffer(Vec<u8>);

impl Buffer {
    /// It is empty, and has room for `bytes`.
    pub fn with_room(bytes: u64) -> Self {
        match POOLED.contains(&bytes) {
            true => Self(spare().pop().unwrap_or_else(|| Vec::with_capacity(FULL as usize))),
            false => Self(Vec::with_capacity(bytes as usize)),
        }
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        if self.0.capacity() == FULL as usize
            && let mut spare = spare()
            && spare.len() < MOST_SPARE
        {
            self.0.clear();
            spare.push(std::mem::take(&mut self.0));
        }
    }
}

impl Deref for Buffer {
    type Target = Vec<u8>;

    fn deref(&self) -> &Vec<u8> {
        &self.0
    }
}

impl DerefMut for Buffer {
    fn deref_mut(&mut self) -> &mut Vec<u8> {
        &mut self.0
    }
}

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl From<Buffer> for Bytes {
    fn from(buffer: Buffer) -> Self {
        Self::from_owner(buffer)
    }
}

/// Reads what is left of `reader`, but no more than `most` bytes or one piece.
pub fn read_piece(reader: impl Read, most: u64) -> io::Result<Bytes> {
    let mut buffer = Buffer::with_room(most.min(FULL));
    reader.take(most.min(FULL)).read_to_end(&mut buffer)?;
    Ok(buffer.into())
}
