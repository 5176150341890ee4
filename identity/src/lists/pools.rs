//! Pool accounts, leased in a gridmapdir.
//!
//! The directory has an empty file for each account. A lease is a hard link to it that is named
//! after the user, so an account is free while its link count is 1.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{DirEntryExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use downbeat_schemas::Subject;

use crate::sha256;
use crate::subject::is_of_a_token;

/// Leaves room in a file's name for the pool's.
const LONGEST_HOLDER: usize = 200;
const LEASED: u64 = 2;

pub struct Pools(PathBuf);

/// A user's claim on one account of a pool. It is written `POOL/HOLDER`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Lease {
    pool: String,
    holder: String,
}

impl Lease {
    /// The holder is spelt as Globus and LCMAPS do, but that a token's subject keeps its case.
    pub fn new(pool: &str, user: &Subject) -> Self {
        let spell = |byte: u8| match byte {
            b'a'..=b'z' | b'0'..=b'9' => char::from(byte).to_string(),
            b'A'..=b'Z' if !is_of_a_token(user.as_str()) => {
                char::from(byte.to_ascii_lowercase()).to_string()
            }
            _ => format!("%{byte:02x}"),
        };
        let mut holder: String = user.as_str().bytes().map(spell).collect();
        if holder.len() > LONGEST_HOLDER {
            let digest = sha256(holder.as_bytes());
            holder = digest.iter().fold("%2f".into(), |text, byte| format!("{text}{byte:02x}"));
        }
        Self { pool: pool.into(), holder }
    }

    /// Takes nothing that could lead out of the directory, or be an account's name.
    pub fn parse(text: &str) -> Option<Self> {
        let (pool, holder) = text.split_once('/')?;
        let is_safe = holder.starts_with("%2f")
            && holder.chars().all(|c| c.is_ascii_alphanumeric() || c == '%');
        is_safe.then(|| Self { pool: pool.into(), holder: holder.into() })
    }

    /// The second is for a user who has an account in another pool already.
    fn names(&self) -> [String; 2] {
        [self.holder.clone(), format!("{}:{}", self.holder, self.pool)]
    }
}

impl std::fmt::Display for Lease {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}/{}", self.pool, self.holder)
    }
}

impl Pools {
    pub fn at(gridmapdir: &Path) -> Self {
        Self(gridmapdir.into())
    }

    /// The account that is leased already. It needs only to read the directory.
    pub fn find(&self, lease: &Lease) -> io::Result<Option<String>> {
        let accounts = self.accounts(&lease.pool)?;
        let held =
            lease.names().into_iter().filter_map(|it| self.0.join(it).symlink_metadata().ok());
        // An account with two holders is nobody's.
        Ok(held.filter(|link| link.nlink() == LEASED).find_map(|link| {
            accounts.iter().find(|(_, inode)| *inode == link.ino()).map(|(name, _)| name.clone())
        }))
    }

    /// Leases an account unless the user has one. `None` if none is free.
    pub fn take(&self, lease: &Lease) -> io::Result<Option<String>> {
        // Gatekeepers that share the directory take turns. Other services know of no lock.
        let turn =
            File::options().append(true).create(true).mode(0o600).open(self.0.join(".lock"))?;
        turn.lock()?;
        if let Some(account) = self.find(lease)? {
            return Ok(Some(account));
        }
        let Some(link) =
            lease.names().map(|it| self.0.join(it)).into_iter().find(|it| !it.exists())
        else {
            return Ok(None);
        };
        for (account, _) in self.accounts(&lease.pool)? {
            let file = self.0.join(&account);
            if file.symlink_metadata()?.nlink() != 1 {
                continue;
            }
            match fs::hard_link(&file, &link) {
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => break,
                linked => linked?,
            }
            if file.symlink_metadata()?.nlink() == LEASED {
                File::open(&self.0)?.sync_all()?;
                return Ok(Some(account));
            }
            // Another service took it at the same moment.
            fs::remove_file(&link)?;
        }
        self.find(lease)
    }

    /// The pool's name followed by digits, in order, with their inodes.
    pub fn accounts(&self, pool: &str) -> io::Result<Vec<(String, u64)>> {
        let is_number = |it: &str| !it.is_empty() && it.bytes().all(|c| c.is_ascii_digit());
        let mut accounts = vec![];
        for entry in fs::read_dir(&self.0)? {
            let entry = entry?;
            let name = entry.file_name().into_string().unwrap_or_default();
            if !name.starts_with('%') && name.strip_prefix(pool).is_some_and(is_number) {
                accounts.push((name, entry.ino()));
            }
        }
        accounts.sort();
        Ok(accounts)
    }
}
