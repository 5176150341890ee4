//! Why somebody is refused, in words that the user can act on.

use std::path::PathBuf;

use downbeat_schemas::{Flaw, Moment, Subject, Unreadable};
use openssl::error::ErrorStack;

use crate::ListError;

/// Certificates are named by text, since a refused one may have no valid [`Subject`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Rejection {
    #[error("no certificate was presented: run `downbeat proxy`")]
    NoCertificate,
    #[error("the chain has {length} certificates, and the limit is {limit}: make a fresh proxy")]
    ChainTooLong { length: usize, limit: usize },
    #[error(
        "unknown CA: {certificate} was issued by {issuer}, which is not trusted here: \
         install that CA in {}, or use a certificate from one that is there", directory.display()
    )]
    UnknownCa { certificate: String, issuer: String, directory: PathBuf },
    #[error("the certificate {certificate} is not acceptable: {reason}")]
    BadCertificate { certificate: String, reason: String },
    #[error("the certificate {certificate} expired at {at}: {}", renewal(*proxy))]
    Expired { certificate: String, at: Moment, proxy: bool },
    #[error(
        "the certificate {certificate} is not yet valid: it starts at {from}, and the clock here \
         reads {now}: check the clocks of both hosts"
    )]
    NotYetValid { certificate: String, from: Moment, now: Moment },
    #[error("the certificate {certificate} was revoked by {ca}: ask that CA for a new one")]
    Revoked { certificate: String, ca: String },
    #[error(
        "the CRL of {ca} expired at {at}: an administrator must refresh {} (with fetch-crl)",
        path.display()
    )]
    CrlExpired { ca: String, at: Moment, path: PathBuf },
    #[error("the CRL {} is not signed by {ca}: an administrator must replace it", path.display())]
    BadCrl { ca: String, path: PathBuf },
    #[error("{ca} has no signing policy: an administrator must give it one in {}", path.display())]
    NoSigningPolicy { ca: String, path: PathBuf },
    #[error(
        "the signing policy of {ca} does not let it issue {certificate}: use another certificate, \
         or have an administrator widen {}", path.display()
    )]
    SigningPolicy { certificate: String, ca: String, path: PathBuf },
    #[error("an administrator must repair the trust directory: {0}")]
    TrustFile(#[from] ListError),
    #[error("bad proxy {certificate}: {fault}: make a new one with `downbeat proxy`")]
    BadProxy { certificate: String, fault: ProxyFault },
    #[error("a limited proxy of {subject} cannot sign jobs: make a full one with `downbeat proxy`")]
    LimitedProxy { subject: Subject },
    #[error("the certificate {subject} is not for the host {host}: {reason}")]
    WrongHost { subject: Subject, host: String, reason: String },
    #[error("bad signature: the job was changed after {subject} signed it: submit it again")]
    BadSignature { subject: Subject },
    #[error("the job's signature expired at {at}: run `downbeat renew`")]
    MandateExpired { at: Moment },
    #[error("the signed job cannot be read: {0}")]
    UnreadableEnvelope(String),
    #[error(transparent)]
    UnreadableMandate(#[from] Unreadable),
    #[error("the signed job is not valid: {0}")]
    InvalidJob(#[from] Flaw),
    #[error("{0} is not mapped to an account here: ask the site to add it to the grid-mapfile")]
    Unmapped(Subject),
    #[error(
        "{attester} signed the job for {user}, and its word is not taken here for that user: \
         sign with a certificate of your own, or ask the site to list it under `[[attesters]]`"
    )]
    UnlistedAttester { attester: Subject, user: Subject },
    #[error("the proxy's VOMS attributes for {vo} are not acceptable: {reason}")]
    BadAttributes { vo: String, reason: String },
    #[error("the proxy's VOMS attributes for {vo} expired at {at}: run `voms-proxy-init`")]
    AttributesExpired { vo: String, at: Moment },
    #[error("{0} is banned here: ask the administrator why")]
    Banned(Subject),
    #[error("a certificate cannot be read: {0}")]
    UnreadableCertificate(String),
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ProxyFault {
    #[error("it is a legacy proxy, from before RFC 3820")]
    Legacy,
    #[error("its proxyCertInfo cannot be read")]
    Malformed,
    #[error("its proxyCertInfo is not marked critical")]
    NotCritical,
    #[error("it is an independent proxy, which inherits no rights")]
    Independent,
    #[error("its policy language is unknown")]
    UnknownPolicy,
    #[error("it is a full proxy signed by a limited one")]
    FullBelowLimited,
    #[error("the certificate that signed it is missing")]
    Orphan,
    /// In OpenSSL's words.
    #[error("{0}")]
    Invalid(&'static str),
}

pub(crate) fn renewal(proxy: bool) -> &'static str {
    if proxy { "run `downbeat proxy`" } else { "ask its CA for a new one" }
}

impl Rejection {
    /// Whether something has merely expired, so that renewing it is the cure.
    pub fn is_lapse(&self) -> bool {
        matches!(
            self,
            Self::Expired { .. } | Self::MandateExpired { .. } | Self::AttributesExpired { .. }
        )
    }
}

impl From<ErrorStack> for Rejection {
    fn from(errors: ErrorStack) -> Self {
        Self::UnreadableCertificate(reason(&errors).into())
    }
}

/// OpenSSL's first cause, without its source files and line numbers.
pub(crate) fn reason(errors: &ErrorStack) -> &'static str {
    errors.errors().iter().find_map(|error| error.reason()).unwrap_or("OpenSSL gave no reason")
}
