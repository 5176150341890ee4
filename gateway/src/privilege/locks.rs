//! Accounts that an admin has locked with the system's own tools.

use std::io::ErrorKind;
use std::path::Path;

use downbeat_schemas::Moment;

const SHADOW: &str = "/etc/shadow";
const DAY: i64 = 86_400;

pub(super) fn bars_logins(shell: &Path) -> bool {
    shell.file_name().is_some_and(|name| name == "nologin" || name == "false")
}

/// Why the shadow file keeps the account from use. Only root can tell.
pub(super) fn in_shadow(account: &str) -> Option<String> {
    match std::fs::read(SHADOW) {
        Ok(bytes) => {
            let today = Moment::now().secs() / DAY;
            let lock = lock_of(&String::from_utf8_lossy(&bytes), account, today)?;
            Some(format!("the account `{account}` is locked: {lock}"))
        }
        Err(error) if error.kind() == ErrorKind::NotFound => None,
        Err(error) => Some(format!("cannot tell from {SHADOW} if `{account}` is locked: {error}")),
    }
}

fn lock_of(shadow: &str, account: &str, today: i64) -> Option<&'static str> {
    let line = shadow.lines().find(|line| line.split(':').next() == Some(account))?;
    let (password, expiry) = (line.split(':').nth(1)?, line.split(':').nth(7));
    // `!` alone is how an account without a password is made, as most for grid users are.
    if password.starts_with('!') && !password.trim_start_matches(['!', '*']).is_empty() {
        return Some("its password is disabled");
    }
    let expiry: i64 = expiry?.parse().ok()?;
    (0..=today).contains(&expiry).then_some("it has expired")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_lock_or_an_expiry_counts() {
        let is_locked = |password: &str, expiry: &str| {
            let shadow = format!("ann2:!$6$x:1:::::1:\nann:{password}:1:0:99999:7::{expiry}:\n");
            lock_of(&shadow, "ann", 100).is_some()
        };
        for password in ["!", "!!", "*", "!*", "", "$6$salt$hash"] {
            assert!(!is_locked(password, "") && !is_locked(password, "101"), "{password}");
            assert!(is_locked(password, "0") && is_locked(password, "100"), "{password}");
        }
        assert!(is_locked("!$6$salt$hash", "") && is_locked("!!$y$salt$hash", "-1"));
    }
}
