//! Signing a job, and checking who signed it.

use std::sync::Arc;

use downbeat_schemas::{Envelope, Mandate, Moment, Subject};

use crate::attestation::believe;
use crate::jws::{self, Parts, Signer};
use crate::{Credential, CredentialError, CredentialKind, Rejection, Trust, sha256, steps};

/// Room for the largest workflow in base64, with its sites and certificates.
const MAX_BYTES: usize = 4 << 20;

/// A mandate whose signature has been checked.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Signed {
    /// The signer or, if that is an attester, its user.
    pub owner: Subject,
    /// From the signer's VOMS attributes, or from the attestation.
    pub groups: Vec<String>,
    pub mandate: Mandate,
}

pub fn sign(mandate: &Mandate, credential: &Credential) -> Result<Envelope, CredentialError> {
    if credential.kind() == CredentialKind::LimitedProxy {
        return Err(Rejection::LimitedProxy { subject: credential.subject().clone() }.into());
    }
    if mandate.description.is_workflow() {
        return steps::sign(mandate, credential);
    }
    Ok(Envelope::new(jws::sign(mandate, credential)?))
}

/// The check at admission. The caller still decides whether the mandate names this server.
pub fn verify_envelope(
    envelope: &Envelope,
    trust: &Trust,
    now: Moment,
) -> Result<Signed, Rejection> {
    recheck_envelope(envelope, trust, now, now)
}

/// The check of a copy that comes back. The signature may have lapsed since it was made.
pub fn recheck_as_signed(envelope: &Envelope, trust: &Trust) -> Result<Signed, Rejection> {
    recheck_envelope(envelope, trust, envelope.unverified_mandate()?.signed, Moment::now())
}

/// The check of a job that was admitted earlier. Dates are judged at `admitted`, so expiry alone
/// never ends a job. CAs, signing policies and revocation count as they are `now`.
pub fn recheck_envelope(
    envelope: &Envelope,
    trust: &Trust,
    admitted: Moment,
    now: Moment,
) -> Result<Signed, Rejection> {
    if envelope.as_str().len() > MAX_BYTES {
        return Err(jws::unreadable(format!("it is larger than {} MiB", MAX_BYTES >> 20)));
    }
    let pieces = envelope.pieces();
    let parts = Parts::of(pieces.jws)?;
    let key = sha256(parts.header.as_bytes());
    let known = trust.signers.get(&key);
    let signer = known.clone().map_or_else(|| Signer::parse(parts.header).map(Arc::new), Ok)?;
    let verdict = trust.verdict(&signer.chain)?;
    let owner = verdict.subject.clone();
    if verdict.limited {
        return Err(Rejection::LimitedProxy { subject: owner });
    }
    if !signer.has_signed(&parts) {
        return Err(Rejection::BadSignature { subject: owner });
    }
    if known.is_none() {
        trust.signers.insert(key, signer);
    }
    steps::check(&pieces)?;
    let mandate = envelope.unverified_mandate()?;
    mandate.description.validate()?;
    let (owner, groups) = match &mandate.attestation {
        Some(word) => (word.user.clone(), believe(&trust.attesters, &owner, &mandate, word)?),
        None => (owner, trust.groups(&verdict, admitted, now)?),
    };
    // Dates come last, so that a lapse is reported only when nothing else is wrong.
    verdict.at(admitted, now)?;
    if mandate.expires < admitted {
        return Err(Rejection::MandateExpired { at: mandate.expires });
    }
    Ok(Signed { owner, groups, mandate })
}
