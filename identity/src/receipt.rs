//! A site's signature on the outputs of a part.

use downbeat_schemas::files::Receipt;
use downbeat_schemas::{Moment, Subject};

use crate::certificate::moment;
use crate::jws::{self, Parts, Signer};
use crate::{Credential, CredentialError, Rejection, Trust};

const TYPE: &str = "downbeat-receipt+jws";

pub fn sign_receipt(receipt: &Receipt, host: &Credential) -> Result<String, CredentialError> {
    jws::sign_as(TYPE, receipt, host)
}

/// Also gives the signer. The caller decides whether that is the site which the receipt names.
/// Outputs outlast a site's certificate, so its expiry does not count. Its revocation does.
pub fn verify_receipt(signed: &str, trust: &Trust) -> Result<(Subject, Receipt), Rejection> {
    let parts = Parts::of(signed)?;
    let signer = Signer::parse_as(TYPE, parts.header)?;
    let (verdict, now) = (trust.verdict(&signer.chain)?, Moment::now());
    let leaf_ends = signer.chain.first().map(|leaf| moment(leaf.not_after())).transpose()?;
    let subject = verdict.at(leaf_ends.map_or(now, |end| end.min(now)), now)?.subject;
    if !signer.has_signed(&parts) {
        return Err(Rejection::BadSignature { subject });
    }
    Ok((subject, jws::decode(signed.split('.').nth(1).unwrap_or_default())?))
}
