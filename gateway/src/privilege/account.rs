//! Local accounts, and becoming one.

use std::ffi::{CString, OsStr};

use nix::unistd::{Gid, Uid, User, initgroups, setgid, setsid, setuid};

use super::locks;
use crate::StartError;
use crate::config::MultiUser;
use crate::error::cannot;

/// `nobody`, which many services share.
const OVERFLOW_UID: u32 = 65_534;

pub struct Account(User);

impl Account {
    /// The error says why no job may run as `name`.
    pub(crate) fn for_jobs(name: &str, rules: &MultiUser) -> Result<Self, String> {
        let user = Self::find(name)?;
        let uid = user.uid.as_raw();
        let is_system = uid < rules.min_uid.max(1) || uid == OVERFLOW_UID || user.gid.as_raw() == 0;
        if is_system || Self::find(&rules.daemon_account)?.uid == user.uid {
            return Err(format!("`{name}` is a system account, and jobs never run as one"));
        }
        Ok(Self(user))
    }

    pub(crate) fn for_daemon(rules: &MultiUser) -> Result<Self, StartError> {
        let bad = |why: String| StartError::Config(format!("`multi_user.daemon_account`: {why}"));
        let user = Self::find(&rules.daemon_account).map_err(bad)?;
        if user.uid.is_root() || user.gid.as_raw() == 0 {
            return Err(bad("it faces the network, so it cannot be root".into()));
        }
        Ok(Self(user))
    }

    fn find(name: &str) -> Result<User, String> {
        match User::from_name(name) {
            Ok(Some(user)) => Ok(user),
            Ok(None) => Err(format!("this site has no account named `{name}`")),
            Err(error) => Err(format!("cannot look up the account `{name}`: {error}")),
        }
    }

    pub(crate) fn check_shell(&self) -> Result<(), String> {
        if locks::bars_logins(&self.0.shell) {
            return Err(format!("the account `{}` is locked: it has no login shell", self.name()));
        }
        Ok(())
    }

    /// Root needs no launcher to read the shadow file.
    pub(crate) fn check_unlocked_as_root(&self) -> Result<(), String> {
        self.check_shell()?;
        locks::in_shadow(self.name()).map_or(Ok(()), Err)
    }

    pub fn name(&self) -> &str {
        &self.0.name
    }

    pub(crate) fn ids(&self) -> (Uid, Gid) {
        (self.0.uid, self.0.gid)
    }

    /// All that its processes start with. Nothing is inherited.
    pub fn environment(&self) -> [(&'static str, &OsStr); 5] {
        let User { name, dir, shell, .. } = &self.0;
        [
            ("HOME", dir.as_ref()),
            ("USER", name.as_ref()),
            ("LOGNAME", name.as_ref()),
            ("SHELL", shell.as_ref()),
            ("PATH", "/usr/local/bin:/usr/bin:/bin".as_ref()),
        ]
    }

    /// Makes this process the account's, with no way back.
    pub fn assume(&self) -> Result<(), StartError> {
        let failed = || format!("become `{}`", self.name());
        let name = CString::new(self.name()).map_err(cannot(failed()))?;
        // In root's session, it could read and type at the terminal that root started us from.
        setsid()
            .and_then(|_| initgroups(&name, self.0.gid))
            .and_then(|()| setgid(self.0.gid))
            .and_then(|()| setuid(self.0.uid))
            .map_err(cannot(failed()))
    }
}
