//! All that is known of a good chain, whatever the time.

use std::path::PathBuf;

use downbeat_schemas::{Moment, Span, Subject};
use openssl::error::ErrorStack;
use openssl::x509::{CrlStatus, X509, X509Crl, X509KeyUsage};

use super::attribute::{self, Attributes};
use super::directory::{Directory, Evidence};
use super::{Peer, path};
use crate::certificate::{Delegation, Role, moment, same_name};
use crate::subject::label;
use crate::{Rejection, subject_of};

/// How far a certificate's start may lie ahead of our clock.
pub const SKEW: Span = Span::from_secs(60);

pub struct Verdict {
    pub subject: Subject,
    pub proxies: usize,
    pub limited: bool,
    pub evidence: Evidence,
    pub attributes: Vec<Attributes>,
    /// From the leaf to the root.
    validities: Vec<Validity>,
    crls: Vec<CrlTerm>,
}

struct Validity {
    certificate: String,
    not_before: Moment,
    not_after: Moment,
}

struct CrlTerm {
    ca: String,
    path: PathBuf,
    next_update: Moment,
}

impl Verdict {
    pub fn reach(presented: &[X509], directory: &Directory) -> Result<Self, Rejection> {
        let mut evidence = Evidence::default();
        let chain = path::verified(presented, directory, &mut evidence)?;
        let Delegation { owner, proxies, limited } = Delegation::of(&chain)?;
        if Role::of(owner)? == Role::Ca || chain.last() == Some(owner) {
            return Err(unfit(owner, "it is a CA's own, and names no user or host"));
        }
        if let Some(leaf) = chain.first()
            && leaf.key_usage().is_some_and(|uses| !uses.contains(X509KeyUsage::DIGITAL_SIGNATURE))
        {
            return Err(unfit(leaf, "its key usage does not allow signatures"));
        }
        let mut crls = vec![];
        for [issued, ca] in chain.array_windows().skip(proxies) {
            check_policy(issued, ca, directory, &mut evidence)?;
            crls.extend(check_revocation(issued, ca, directory, &mut evidence)?);
        }
        let validities = chain.iter().map(Validity::of).collect::<Result<_, _>>()?;
        let attributes = attribute::carried(chain.get(..proxies).unwrap_or_default(), owner);
        Ok(Self {
            subject: subject_of(owner)?,
            proxies,
            limited,
            evidence,
            attributes,
            validities,
            crls,
        })
    }

    /// The certificates' subjects, from the leaf to the root.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.validities.iter().map(|it| it.certificate.as_str())
    }

    /// Judges the certificates' dates at `then`, and the CRLs' at `now`.
    pub fn at(&self, then: Moment, now: Moment) -> Result<Peer, Rejection> {
        if let Some(CrlTerm { ca, path, next_update }) =
            self.crls.iter().find(|crl| crl.next_update < now)
        {
            return Err(Rejection::CrlExpired {
                ca: ca.clone(),
                at: *next_update,
                path: path.clone(),
            });
        }
        let mut expires = Moment::from_micros(i64::MAX);
        // From the root down: a new proxy does not help a user whose certificate has expired.
        for (depth, validity) in self.validities.iter().enumerate().rev() {
            let Validity { ref certificate, not_before: from, not_after: at } = *validity;
            // A CA's certificate may have been replaced by a newer one since then.
            let now = if depth > self.proxies { now.max(then) } else { then };
            if from > now + SKEW {
                return Err(Rejection::NotYetValid { certificate: certificate.clone(), from, now });
            }
            if at < then {
                let proxy = depth < self.proxies;
                return Err(Rejection::Expired { certificate: certificate.clone(), at, proxy });
            }
            expires = expires.min(at);
        }
        Ok(Peer { limited: self.limited, ..Peer::new(self.subject.clone(), expires) })
    }
}

impl Validity {
    fn of(certificate: &X509) -> Result<Self, ErrorStack> {
        Ok(Self {
            certificate: label(certificate.subject_name()),
            not_before: moment(certificate.not_before())?,
            not_after: moment(certificate.not_after())?,
        })
    }
}

fn unfit(certificate: &X509, reason: &str) -> Rejection {
    Rejection::BadCertificate {
        certificate: label(certificate.subject_name()),
        reason: reason.into(),
    }
}

fn check_policy(
    issued: &X509,
    ca: &X509,
    directory: &Directory,
    evidence: &mut Evidence,
) -> Result<(), Rejection> {
    let (path, policy) = directory.policy(ca.subject_name_hash(), evidence);
    let (ca, issued) = (subject_of(ca)?, subject_of(issued)?);
    match policy?.and_then(|policy| policy.allows(&ca, &issued)) {
        Some(true) => Ok(()),
        Some(false) => Err(Rejection::SigningPolicy {
            certificate: issued.to_string(),
            ca: ca.to_string(),
            path,
        }),
        None => Err(Rejection::NoSigningPolicy { ca: ca.to_string(), path }),
    }
}

/// Returns when the CA's newest CRL runs out, if it has one that does.
fn check_revocation(
    issued: &X509,
    ca: &X509,
    directory: &Directory,
    evidence: &mut Evidence,
) -> Result<Option<CrlTerm>, Rejection> {
    let mut crls = directory.crls(ca.subject_name_hash(), evidence)?;
    let Some((first, _)) = crls.first().cloned() else { return Ok(None) };
    // A CA that changes its key has a CRL for each.
    let key = ca.public_key()?;
    let is_own = |crl: &X509Crl| {
        same_name(crl.issuer_name(), ca.subject_name()) && crl.verify(&key).unwrap_or(false)
    };
    crls.retain(|(_, crl)| is_own(crl));
    ErrorStack::get();

    let ca = label(ca.subject_name());
    let revokes = |crl: &X509Crl| matches!(crl.get_by_cert(issued), CrlStatus::Revoked(_));
    if crls.iter().any(|(_, crl)| revokes(crl)) {
        return Err(Rejection::Revoked { certificate: label(issued.subject_name()), ca });
    }
    let newest = crls.into_iter().max_by_key(|(_, crl)| moment(crl.last_update()).ok());
    let Some((path, crl)) = newest else { return Err(Rejection::BadCrl { ca, path: first }) };
    let next_update = crl.next_update().map(moment).transpose()?;
    Ok(next_update.map(|next_update| CrlTerm { ca, path, next_update }))
}
