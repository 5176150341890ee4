//! How much of a disk one user may take.

use std::fmt;
use std::path::Path;

use downbeat_schemas::Size;
use nix::sys::statvfs::statvfs;

/// Anybody may have this much of a disk, however full it is.
const LEAST_SHARE: u64 = 16 << 20;
/// Nobody may hold more than this many times what is still free.
const TIMES_THE_FREE_SPACE: u64 = 4;
/// Users who stop at their shares leave this much.
const LEAST_FREE: u64 = LEAST_SHARE / TIMES_THE_FREE_SPACE;

/// A quota, lowered where the disk is too small for it. So no quota lets a user fill a disk, and
/// when one user is stopped, all who hold less can go on.
///
/// If the disk is full all the same, something else has filled it. That may pass, and no job should
/// fail for it: what can be done without still makes room, but only the quota stops anybody.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ceiling {
    quota: Size,
    share: u64,
    free: u64,
}

impl Ceiling {
    /// Where there is no disk to fill.
    pub fn of(quota: Size) -> Self {
        Self { quota, share: u64::MAX, free: u64::MAX }
    }

    /// For a user who has `used` bytes on the disk of `directory`, which need not exist yet.
    pub fn at(directory: &Path, quota: Size, used: u64) -> Self {
        free_space(directory).map_or(Self::of(quota), |(free, _)| Self::with(free, quota, used))
    }

    /// Whether so little is free there that a user may be over their share.
    pub fn is_low_at(directory: &Path) -> bool {
        free_space(directory).is_some_and(|(free, taken)| taken / TIMES_THE_FREE_SPACE > free)
    }

    fn with(free: u64, quota: Size, used: u64) -> Self {
        let share = used.saturating_add(free) / (TIMES_THE_FREE_SPACE + 1) * TIMES_THE_FREE_SPACE;
        Self { quota, share: share.max(LEAST_SHARE), free }
    }

    /// For a user who has just written `bytes` without asking, and so may be what filled the disk.
    pub fn after_writing(self, bytes: u64) -> Self {
        Self { free: self.free.saturating_add(bytes), ..self }
    }

    /// Past this, the user is stopped.
    pub fn bytes(self) -> u64 {
        if self.free < LEAST_FREE { self.quota.bytes() } else { self.goal() }
    }

    /// Whether it is the quota that stops the user, and not the state of the disk.
    pub fn is_quota(self) -> bool {
        self.bytes() == self.quota.bytes()
    }

    /// Past this, what the user can do without is removed.
    pub fn goal(self) -> u64 {
        self.share.min(self.quota.bytes())
    }
}

/// The bytes that are free, and those that are not. Some file systems do not say.
pub fn free_space(directory: &Path) -> Option<(u64, u64)> {
    let mut existing = directory.ancestors().chain([Path::new(".")]);
    let disk = existing.find_map(|it| statvfs(it).ok()).filter(|it| it.blocks() > 0)?;
    let bytes = |blocks: u64| blocks.saturating_mul(disk.fragment_size());
    let free = disk.blocks_available();
    Some((bytes(free), bytes(disk.blocks().saturating_sub(free))))
}

impl fmt::Display for Ceiling {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.is_quota() {
            true => write!(f, "the quota of {}", self.quota),
            false => write!(f, "one user's share of the free disk space"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_greedy_user_leaves_a_fifth_of_what_there_was() {
        let (quota, mut free) = (Size::from_gib(100), 50 << 30);
        for left in [10 << 30, 2 << 30] {
            let share = Ceiling::with(free, quota, 0).bytes();
            free -= share;
            assert_eq!((free, Ceiling::with(free, quota, share).bytes()), (left, share));
        }
        assert_eq!(Ceiling::with(LEAST_FREE, quota, 0).bytes(), LEAST_SHARE);
        assert_eq!(Ceiling::with(u64::MAX, quota, 1).bytes(), quota.bytes());
    }

    #[test]
    fn a_full_disk_stops_only_the_user_who_has_just_filled_it() {
        let (quota, share) = (Size::from_gib(100), 4 << 30);
        let full = Ceiling::with(0, quota, 5 << 30);
        assert_eq!((full.bytes(), full.goal()), (quota.bytes(), share));
        assert_eq!(full.after_writing(1 << 20).bytes(), quota.bytes());
        assert_eq!(full.after_writing(1 << 30).bytes(), share);
    }
}
