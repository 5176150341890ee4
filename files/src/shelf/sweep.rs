//! Quota and expiry. What nothing pins goes when it is old, or sooner to make room.

use std::collections::HashSet;
use std::io;
use std::time::{Duration, SystemTime};

use downbeat_schemas::files::Digest;
use downbeat_schemas::{Moment, Span};
use tokio::time::{Instant, Interval, MissedTickBehavior, interval_at};

use super::pins::Pins;
use super::{Inner, PIECES, Shelf};
use crate::medium::Item;
use crate::threads::lock;
use crate::{Ceiling, FileError, FileResult};

/// A piece has this long to be pinned, however short the rules' `keep` is.
const GRACE: Duration = Duration::from_secs(2);
/// What a file takes on a disk at the least.
const BLOCK: u64 = 4096;

impl Shelf {
    /// The most that it can hold now.
    pub async fn ceiling(&self) -> FileResult<Ceiling> {
        self.on_disk(|shelf| {
            let used = lock(&shelf.used).unwrap_or_default();
            Ok(shelf.medium.ceiling(&shelf.directory, shelf.rules.quota, used))
        })
        .await
    }

    pub async fn sweep(&self) -> FileResult<()> {
        self.on_disk(|shelf| {
            // In a bucket this takes long, and no job of the owner's ends while the lock is held.
            let pins = shelf.pins(Pins::new()).map_err(shelf.failed())?;
            let mut used = lock(&shelf.used);
            *used = Some(shelf.sweep(shelf.rules.quota.bytes(), pins).map_err(shelf.failed())?);
            Ok(())
        })
        .await
    }
}

impl Inner {
    /// Counts `bytes` against the quota.
    pub(super) fn make_room(&self, bytes: u64) -> FileResult<()> {
        let (mut counted, quota, bytes) = (lock(&self.used), self.rules.quota, bytes.max(BLOCK));
        let sweep = |goal| {
            self.create().and_then(|()| self.sweep(goal, Pins::new())).map_err(self.failed())
        };
        let mut used = counted.map_or_else(|| sweep(quota.bytes()), Ok)?;
        let ceiling = self.medium.ceiling(&self.directory, quota, used);
        let fits = |used: &u64| used + bytes <= ceiling.bytes();
        if used + bytes > ceiling.goal() {
            // With a tenth to spare, so that the next pieces need no sweep of their own.
            used = sweep((ceiling.goal() / 10 * 9).saturating_sub(bytes))?;
        }
        // The next piece's sweep would take this one away again.
        if fits(&used) && used + bytes > ceiling.goal() {
            *counted = Some(used);
            return Err(FileError::Full(format!(
                "the disk of {} is full",
                self.directory.display()
            )));
        }
        *counted = Some(if fits(&used) { used + bytes } else { used });
        fits(&used).then_some(()).ok_or_else(|| {
            FileError::Refused(format!(
                "your files take all of {ceiling} there; room comes as jobs end and \
                 results expire"
            ))
        })
    }

    /// Leaves at most `goal` bytes, as far as the pins allow, and says how many are left.
    fn sweep(&self, goal: u64, known: Pins) -> io::Result<u64> {
        let mut pinned = HashSet::new();
        for (name, (_, pin)) in self.pins(known)? {
            match pin.until {
                Some(until) if until < Moment::now() => self.remove_pin(&name),
                _ => pinned.extend(pin.pieces),
            }
        }
        let (mut used, mut loose) = (0, vec![]);
        let pieces = self.directory.join(PIECES);
        for Item { name, file } in self.medium.list(&pieces)? {
            let Some((bytes, last_use)) = file else { continue };
            let digest = name.parse::<Digest>().ok();
            used += bytes.max(BLOCK);
            if digest.is_none_or(|digest| !pinned.contains(&digest)) {
                loose.push((last_use, bytes.max(BLOCK), digest.is_some(), pieces.join(name)));
            }
        }
        loose.sort();
        let (now, keep) = (SystemTime::now(), self.rules.keep.duration().max(GRACE));
        for (last_use, bytes, is_whole, path) in loose {
            let is_old = now.duration_since(last_use).is_ok_and(|age| age > keep);
            if (is_old || (is_whole && used > goal)) && self.medium.remove(&path).is_ok() {
                used -= bytes;
            }
        }
        Ok(used)
    }
}

/// When to sweep, so that nothing outstays `keep` by much. A server that has just started has
/// better things to do.
pub fn sweep_times(keep: Span) -> Interval {
    let every = (keep.duration() / 4).clamp(Duration::from_millis(500), Duration::from_secs(3600));
    let mut times = interval_at(Instant::now() + every.min(Duration::from_secs(300)), every);
    times.set_missed_tick_behavior(MissedTickBehavior::Delay);
    times
}
