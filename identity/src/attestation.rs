//! Jobs of users who cannot sign. The server that authenticated them signs instead, as attester.

use downbeat_schemas::{Attestation, Envelope, Mandate, Subject};
use serde::Deserialize;

use crate::groups::{MAX_GROUPS, is_plain};
use crate::{Rejection, group_matches, jws, same_subject, subject_matches};

/// A server whose word is taken, and for whom. It can act as any of them.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Attester {
    pub subject: Subject,
    /// Patterns of subjects.
    pub users: Vec<String>,
    /// Patterns of the groups that it may say they are in.
    #[serde(default)]
    pub groups: Vec<String>,
}

impl Attester {
    pub fn for_anybody(subject: Subject) -> Self {
        Self { subject, users: vec!["*".into()], groups: vec!["*".into()] }
    }
}

/// The attested groups that count here, if `signer` may speak for the user at all.
pub(crate) fn believe(
    attesters: &[Attester],
    signer: &Subject,
    mandate: &Mandate,
    Attestation { user, groups, .. }: &Attestation,
) -> Result<Vec<String>, Rejection> {
    let speaks = |it: &&Attester| {
        same_subject(&it.subject, signer) && it.users.iter().any(|it| subject_matches(it, user))
    };
    let entries: Vec<_> = attesters.iter().filter(speaks).collect();
    if entries.is_empty() || mandate.server != *signer {
        return Err(Rejection::UnlistedAttester { attester: signer.clone(), user: user.clone() });
    }
    let counts = |group: &&String| {
        is_plain(group)
            && entries.iter().flat_map(|it| &it.groups).any(|it| group_matches(it, group))
    };
    Ok(groups.iter().take(MAX_GROUPS).filter(counts).cloned().collect())
}

/// A mandate that its owner asks a server to attest: a JWS with neither header nor signature.
/// It proves nothing, and [`verify_envelope`](crate::verify_envelope) refuses it.
pub fn unsigned(mandate: &Mandate) -> Envelope {
    Envelope::new(format!(".{}.", jws::encode(mandate)))
}

/// What [`unsigned`] was given. `None` for any other envelope.
pub fn read_unsigned(envelope: &Envelope) -> Option<Result<Mandate, Rejection>> {
    envelope.as_str().strip_prefix('.')?.strip_suffix('.').map(jws::decode)
}
