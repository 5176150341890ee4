//! Secrets that stand for a user: the codes of one-time links, and sessions.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use downbeat_api::Recheck;
use downbeat_identity::{Peer, random, sha256};
use downbeat_schemas::Moment;

use crate::guard::Origin;

/// One more displaces that user's oldest.
const PER_USER: usize = 32;

#[derive(Clone)]
pub(crate) struct Pass {
    pub user: Peer,
    /// Whether the certificate that it was made for is still good.
    pub recheck: Option<Recheck>,
    /// The one host name at which it counts without TLS.
    pub private_host: Option<String>,
}

impl Pass {
    pub fn counts_at(&self, origin: &Origin) -> bool {
        origin.is_encrypted || self.private_host.as_deref() == Some(origin.authority.host())
    }
}

/// Keyed by digests, so that the time of a look-up tells nothing of a secret.
#[derive(Default)]
pub(crate) struct Vault(Mutex<Passes>);

type Passes = HashMap<[u8; 32], (Pass, Moment)>;

pub(super) fn secret() -> String {
    BASE64_URL_SAFE_NO_PAD.encode(random::<32>())
}

impl Vault {
    /// Gives the secret.
    pub fn keep(&self, pass: Pass, expires: Moment, now: Moment) -> String {
        let mut passes = self.passes();
        passes.retain(|_, (_, expires)| *expires > now);
        let same_user = passes.iter().filter(|(_, (it, _))| it.user.subject == pass.user.subject);
        let same_user: Vec<_> = same_user.map(|(key, (_, expires))| (*expires, *key)).collect();
        if let Some((_, oldest)) = same_user.iter().min().filter(|_| same_user.len() >= PER_USER) {
            passes.remove(oldest);
        }
        let secret = secret();
        passes.insert(sha256(secret.as_bytes()), (pass, expires));
        secret
    }

    pub fn show(&self, secret: &str, now: Moment) -> Option<Pass> {
        let passes = self.passes();
        let (pass, expires) = passes.get(&sha256(secret.as_bytes()))?;
        (*expires > now).then(|| pass.clone())
    }

    pub fn take(&self, secret: &str, now: Moment) -> Option<Pass> {
        let (pass, expires) = self.passes().remove(&sha256(secret.as_bytes()))?;
        (expires > now).then_some(pass)
    }

    fn passes(&self) -> MutexGuard<'_, Passes> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const AT: fn(i64) -> Moment = Moment::from_secs;

    fn pass(name: &str) -> Pass {
        let user = Peer::new(format!("/CN={name}").parse().unwrap(), AT(1000));
        Pass { user, recheck: None, private_host: None }
    }

    #[test]
    fn a_secret_counts_until_it_expires_or_is_taken() {
        let vault = Vault::default();
        let [first, second] = [(); 2].map(|()| vault.keep(pass("a"), AT(10), AT(0)));
        assert!(vault.show(&first, AT(9)).is_some() && vault.show(&first, AT(10)).is_none());
        assert!(vault.take(&first, AT(10)).is_none());
        assert!(vault.take(&second, AT(9)).is_some() && vault.take(&second, AT(9)).is_none());
    }

    #[test]
    fn a_user_with_many_displaces_only_their_own() {
        let vault = Vault::default();
        let other = vault.keep(pass("b"), AT(5), AT(0));
        let many = Vec::from_iter((10..110).map(|end| vault.keep(pass("a"), AT(end), AT(0))));
        let first_kept = many.iter().position(|secret| vault.show(secret, AT(0)).is_some());
        assert_eq!(first_kept, Some(100 - PER_USER));
        assert!(vault.show(&other, AT(0)).is_some());
    }
}
