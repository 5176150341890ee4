//! Who says it: certificates, proxies, tokens, signatures and accounts.
//!
//! A [`Credential`] proves a name and [`sign`]s jobs. [`Trust`] judges other people's chains and
//! envelopes, a [`Gridmap`] turns their names into accounts, and a [`SubjectList`] bans them.
//! Those three look at their files on every call, so an edit counts at once.

mod attestation;
mod authority;
mod certificate;
mod credential;
mod der;
mod digest;
mod envelope;
mod expiry;
mod groups;
mod host;
mod jws;
mod keys;
mod lists;
mod proof;
mod receipt;
mod registry;
mod rejection;
mod scopes;
mod steps;
mod subject;
mod token;
mod trust;
mod watched;

pub use attestation::{Attester, read_unsigned, unsigned};
pub use authority::Authority;
pub use credential::{
    Credential, CredentialError, CredentialKind, LongLived, ProxyRequest, default_proxy_path,
};
pub use digest::{key_digest, random, sha256};
pub use envelope::{Signed, recheck_as_signed, recheck_envelope, sign, verify_envelope};
pub use expiry::Expiry;
pub use groups::{group_matches, groups_within, is_group, is_member, names_user};
pub use lists::{Gridmap, Lease, Mapping, Pools, SubjectList};
pub use proof::{NoProof, Proof};
pub use receipt::{sign_receipt, verify_receipt};
pub use registry::{Holder, Issued, Registry, RegistryError, signing_request};
pub use rejection::{ProxyFault, Rejection};
pub use scopes::{Scope, Scopes};
pub use steps::Excerpts;
pub use subject::{
    as_in_certificates, lists_site, same_subject, subject_matches, subject_of, subjects_of_issuer,
};
pub use token::{BadToken, BearerToken, Claims, Jwt, KeySet, TokenFileError, TokenKey};
#[cfg(feature = "fuzzing")]
pub use trust::fuzzing;
pub use trust::{Peer, SKEW, Trust, TrustError};
pub use watched::ListError;

#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(3820);
    proptest::test_runner::Config { rng_seed, failure_persistence: None, ..Default::default() }
}
