//! Whether a directory's file system can hold a database.

use std::path::{Path, PathBuf};

/// SQLite's locks and shared memory do not hold across machines.
const SHARED: [&str; 17] = [
    "nfs",
    "nfs4",
    "lustre",
    "gpfs",
    "beegfs",
    "panfs",
    "wekafs",
    "ceph",
    "cifs",
    "smb3",
    "afs",
    "9p",
    "gfs2",
    "ocfs2",
    "fuse.ceph-fuse",
    "fuse.glusterfs",
    "fuse.sshfs",
];
const IN_MEMORY: [&str; 2] = ["tmpfs", "ramfs"];

/// Each with the file system's type.
#[derive(Debug, PartialEq)]
pub enum Disk {
    Local(String),
    Shared(String),
    Memory(String),
}

impl Disk {
    /// That on which `path` is, or would be made.
    pub fn of(path: &Path) -> Option<Self> {
        // First, since looking makes an automounter mount it.
        let real = nearest(path).canonicalize().ok()?;
        Self::listed(&String::from_utf8_lossy(&std::fs::read("/proc/self/mounts").ok()?), &real)
    }

    /// A mount hides those that were made before it, at or below its place.
    fn listed(mounts: &str, path: &Path) -> Option<Self> {
        let covering = mounts.lines().filter_map(|line| {
            let mut fields = line.split(' ').skip(1);
            let place = fields.next()?.replace(r"\040", " ").replace(r"\134", "\\");
            path.starts_with(&place).then_some((place == "/", fields.next()?))
        });
        // The root may be listed after what is mounted on it.
        let (_, kind) = covering.max_by_key(|(is_root, _)| !is_root)?;
        Some(match kind {
            _ if SHARED.contains(&kind) => Self::Shared(kind.into()),
            _ if IN_MEMORY.contains(&kind) => Self::Memory(kind.into()),
            _ => Self::Local(kind.into()),
        })
    }
}

/// The path itself, or the nearest directory above it that exists.
pub fn nearest(path: &Path) -> PathBuf {
    let path = std::path::absolute(path).unwrap_or_default();
    path.ancestors().find(|it| it.exists()).unwrap_or(&path).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_is_on_the_last_mount_above_it() {
        let mounts = r"tmpfs /run tmpfs rw 0 0
/dev/sda1 / xfs rw 0 0
systemd-1 /home autofs rw 0 0
files:/export/home /home nfs4 rw,vers=4.2 0 0
/dev/sdb1 /home/local ext4 rw 0 0
10.0.0.1@o2ib:/fs /my\040work lustre rw 0 0";
        for (path, disk) in [
            ("/home/ann/state", Disk::Shared("nfs4".into())),
            ("/home/local/state", Disk::Local("ext4".into())),
            ("/homes/ann", Disk::Local("xfs".into())),
            ("/my work/state", Disk::Shared("lustre".into())),
            ("/run/state", Disk::Memory("tmpfs".into())),
        ] {
            assert_eq!(Disk::listed(mounts, path.as_ref()), Some(disk), "{path}");
        }
    }
}
