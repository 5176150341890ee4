//! How much of a disk one user may take.

use std::fmt;
use std::path::Path;

use downbeat_schemas::Size;
use nix::sys::statvfs::statvfs;

/// Anybody may have this much of a disk, however full it is.
const LEAST_SHARE: u64 = 16 << 20;
/// Nobody may hold more than this many times what is still free.
const TIMES_THE_FREE_SPACE: u64 = 4;

/// A quota, lowered where the disk is too small for it. So no quota lets a user fill a disk, and
/// when one user is stopped, all who hold less can go on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ceiling {
    Quota(Size),
    Share(u64),
}

impl Ceiling {
    /// For a user who has `used` bytes on the disk of `directory`, which need not exist yet.
    pub fn at(directory: &Path, quota: Size, used: u64) -> Self {
        match free_space(directory) {
            Some((free, _)) => Self::with(free, quota, used),
            None => Self::Quota(quota),
        }
    }

    /// The same for what a server itself writes, and stops at the ceiling. If the disk is full all the
    /// same, then something else has filled it. That may pass, and no job should fail for it.
    pub fn of_records_at(directory: &Path, quota: Size, used: u64) -> Self {
        match free_space(directory) {
            Some((free, _)) if free >= LEAST_SHARE / TIMES_THE_FREE_SPACE => {
                Self::with(free, quota, used)
            }
            _ => Self::Quota(quota),
        }
    }

    /// Whether so little is free there that a user may be over their share.
    pub fn is_low_at(directory: &Path) -> bool {
        free_space(directory).is_some_and(|(free, taken)| taken / TIMES_THE_FREE_SPACE > free)
    }

    fn with(free: u64, quota: Size, used: u64) -> Self {
        let share = used.saturating_add(free) / (TIMES_THE_FREE_SPACE + 1) * TIMES_THE_FREE_SPACE;
        let share = share.max(LEAST_SHARE);
        if share < quota.bytes() { Self::Share(share) } else { Self::Quota(quota) }
    }

    pub fn bytes(self) -> u64 {
        match self {
            Self::Quota(quota) => quota.bytes(),
            Self::Share(bytes) => bytes,
        }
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
        match self {
            Self::Quota(quota) => write!(f, "the quota of {quota}"),
            Self::Share(_) => write!(f, "one user's share of the free disk space"),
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
        assert_eq!(Ceiling::with(0, quota, 0).bytes(), LEAST_SHARE);
        assert_eq!(Ceiling::with(u64::MAX, quota, 1), Ceiling::Quota(quota));
    }
}
