//! One's own certificate chain, with its key.

mod delegation;
mod discovery;
mod error;
pub(crate) mod files;
mod long_lived;
pub(crate) mod pem;
mod proxy;

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use delegation::ProxyRequest;
pub use discovery::default_proxy_path;
pub(crate) use discovery::{globus_directory, path_variable};
use downbeat_schemas::{Moment, Subject};
pub use error::CredentialError;
pub use long_lived::LongLived;
use openssl::error::ErrorStack;
use openssl::pkey::{PKey, Private};
use openssl::x509::X509;

use crate::certificate::{Delegation, moment, same_name};
use crate::keys::Algorithm;
use crate::subject_of;

/// Says nothing of whether anybody trusts it.
#[derive(Clone)]
pub struct Credential {
    chain: Arc<[X509]>,
    key: PKey<Private>,
    owner: X509,
    subject: Subject,
    expires: Moment,
    kind: CredentialKind,
    source: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CredentialKind {
    /// A user's or a host's own certificate.
    EndEntity,
    Proxy,
    LimitedProxy,
}

const UNNAMED: &str = "the credential";

impl Credential {
    /// Reads PEM files, which may be one and the same. The key has no passphrase.
    pub fn load(cert: &Path, key: &Path) -> Result<Self, CredentialError> {
        let certificates = pem::certificates(&files::read(cert)?, cert.display())?;
        Self::new(certificates, pem::plain_key(&files::read(key)?, key.display())?, Some(cert))
    }

    pub fn from_pem(pem: &[u8]) -> Result<Self, CredentialError> {
        Self::parse(pem, None)
    }

    fn parse(pem: &[u8], source: Option<&Path>) -> Result<Self, CredentialError> {
        let origin = origin(source);
        Self::new(pem::certificates(pem, &origin)?, pem::plain_key(pem, &origin)?, source)
    }

    /// Takes the certificates in any order, and drops those that are no part of the key's chain.
    pub(crate) fn new(
        mut certificates: Vec<X509>,
        key: PKey<Private>,
        source: Option<&Path>,
    ) -> Result<Self, CredentialError> {
        let holds_key = |leaf: &X509| leaf.public_key().is_ok_and(|own| own.public_eq(&key));
        let mut next = certificates.iter().position(holds_key);
        let mut chain = vec![];
        while let Some(link) = next.map(|at| certificates.remove(at)) {
            next =
                certificates.iter().position(|ca| same_name(ca.subject_name(), link.issuer_name()));
            chain.push(link);
        }
        let ends = chain.iter().map(|link| moment(link.not_after()));
        let expires = ends.collect::<Result<Vec<_>, _>>()?.into_iter().min().ok_or_else(|| {
            pem::malformed(origin(source), "the key does not belong to the certificate")
        })?;
        let Delegation { owner, proxies, limited } = Delegation::of(&chain)?;
        let kind = match (proxies, limited) {
            (0, _) => CredentialKind::EndEntity,
            (_, false) => CredentialKind::Proxy,
            (_, true) => CredentialKind::LimitedProxy,
        };
        let (owner, subject, source) = (owner.clone(), subject_of(owner)?, source.map(Into::into));
        Ok(Self { chain: chain.into(), key, owner, subject, expires, kind, source })
    }

    /// The leaf, the unencrypted key, then the other certificates, as in a Globus proxy file.
    pub fn to_pem(&self) -> Result<Vec<u8>, CredentialError> {
        let mut blocks =
            self.chain.iter().map(|link| link.to_pem()).collect::<Result<Vec<_>, _>>()?;
        blocks.insert(1, self.key.private_key_to_pem_pkcs8()?);
        Ok(blocks.concat())
    }

    /// Writes [`Self::to_pem`] at one stroke, with mode 600. A link at `path` is not followed.
    pub fn save(&self, path: &Path) -> Result<(), CredentialError> {
        files::replace(path, &self.to_pem()?, files::PRIVATE)
    }

    /// Leaf first, and never empty.
    pub fn chain(&self) -> &[X509] {
        &self.chain
    }

    pub fn key(&self) -> &PKey<Private> {
        &self.key
    }

    /// Whether its key can sign for its leaf. A key's file has the public half beside the private
    /// one, and loading compares only that, which anybody can copy from a certificate.
    pub fn proves_its_key(&self) -> bool {
        const MESSAGE: &[u8] = b"possession";
        let proof = Algorithm::of(&self.key).and_then(|algorithm| {
            let signature = algorithm.sign(&self.key, MESSAGE).ok()?;
            algorithm.verify(&self.leaf().public_key().ok()?, MESSAGE, &signature).ok()
        });
        // Leaves nothing in this thread's error queue for a TLS connection to trip over.
        ErrorStack::get();
        proof == Some(true)
    }

    /// Of the first certificate that is not a proxy.
    pub fn subject(&self) -> &Subject {
        &self.subject
    }

    /// The names and addresses by which a server that shows it may be called.
    pub fn host_names(&self) -> Vec<String> {
        crate::host::names(self.leaf())
    }

    /// When the first of its certificates runs out.
    pub fn expires(&self) -> Moment {
        self.expires
    }

    pub fn kind(&self) -> CredentialKind {
        self.kind
    }

    /// The file that its certificate came from.
    pub fn source(&self) -> Option<&Path> {
        self.source.as_deref()
    }

    pub(crate) fn leaf(&self) -> &X509 {
        &self.chain[0]
    }

    /// The first certificate that is not a proxy.
    pub(crate) fn owner(&self) -> &X509 {
        &self.owner
    }

    fn check_unexpired(&self, now: Moment) -> Result<(), CredentialError> {
        if self.expires >= now {
            return Ok(());
        }
        let proxy =
            self.kind != CredentialKind::EndEntity && moment(self.owner.not_after())? >= now;
        Err(CredentialError::Expired { subject: self.subject.clone(), at: self.expires, proxy })
    }
}

fn origin(source: Option<&Path>) -> String {
    source.map_or(UNNAMED.into(), |path| path.display().to_string())
}

/// Leaves out the key.
impl fmt::Debug for Credential {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} of {} until {}", self.kind, self.subject, self.expires)
    }
}

impl fmt::Display for CredentialKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::EndEntity => "certificate",
            Self::Proxy => "proxy",
            Self::LimitedProxy => "limited proxy",
        })
    }
}
