//! Judging other people's certificates by a hashed CA directory.

mod attribute;
mod cache;
mod directory;
#[cfg(feature = "fuzzing")]
pub mod fuzzing;
mod path;
mod policy;
mod verdict;
mod voms;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

pub(crate) use cache::Cache;
use directory::Directory;
pub(crate) use directory::hashed_file;
use downbeat_schemas::{Moment, Subject};
use openssl::sha::Sha256;
use openssl::x509::X509;
pub(crate) use policy::SigningPolicy;
pub use verdict::SKEW;
use verdict::Verdict;
use voms::Voms;

use crate::certificate::check_length;
use crate::credential::{globus_directory, path_variable};
use crate::jws::Signer;
use crate::subject::hosts_named_in;
use crate::watched::is_changing;
use crate::{Attester, ListError, Rejection, Scopes, host};

/// The CAs, CRLs and signing policies in one directory, as they are at each call.
pub struct Trust {
    directory: Directory,
    verdicts: Cache<Verdict>,
    /// By the digest of the envelope's header.
    pub(crate) signers: Cache<Signer>,
    pub(crate) attesters: Vec<Attester>,
    voms: Option<Voms>,
}

/// Somebody who has been authenticated: the owner of a verified chain, or of a token.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Peer {
    pub subject: Subject,
    /// When the first of its certificates runs out, or its token.
    pub expires: Moment,
    /// Whether it holds only a limited proxy.
    pub limited: bool,
    /// Verified, the primary one first.
    pub groups: Vec<String>,
    pub scopes: Scopes,
    /// The portal that calls in this user's name.
    pub portal: Option<Subject>,
}

impl Peer {
    /// In no group, and free to do anything.
    pub fn new(subject: Subject, expires: Moment) -> Self {
        Self { subject, expires, limited: false, groups: vec![], scopes: Scopes::ALL, portal: None }
    }
}

#[derive(Debug, thiserror::Error)]
#[error(
    "cannot open the CA directory {}: {reason}: install your grid's CA certificates there, \
     or set X509_CERT_DIR", path.display()
)]
pub struct TrustError {
    path: PathBuf,
    reason: io::Error,
}

impl Trust {
    pub fn open(dir: &Path) -> Result<Self, TrustError> {
        let path = fs::read_dir(dir)
            .and_then(|_| std::path::absolute(dir))
            .map_err(|reason| TrustError { path: dir.into(), reason })?;
        Ok(Self {
            directory: Directory::new(path),
            verdicts: Cache::default(),
            signers: Cache::default(),
            attesters: vec![],
            voms: None,
        })
    }

    /// Without this, no attested job is accepted.
    pub fn with_attesters(self, attesters: Vec<Attester>) -> Self {
        Self { attesters, ..self }
    }

    /// Without this, VOMS attributes are passed over. `server` is our own subject.
    pub fn with_voms(self, vomsdir: &Path, server: &Subject) -> Self {
        let machine = nix::unistd::gethostname().ok().and_then(|name| name.into_string().ok());
        let hosts = hosts_named_in(server).chain(machine).collect();
        Self { voms: Some(Voms { directory: vomsdir.into(), hosts }), ..self }
    }

    /// `$X509_CERT_DIR`, or `~/.globus/certificates` if it exists, or the system's.
    pub fn default_directory() -> PathBuf {
        path_variable("X509_CERT_DIR")
            .or_else(|| Some(globus_directory()?.join("certificates")).filter(|own| own.is_dir()))
            .unwrap_or_else(|| "/etc/grid-security/certificates".into())
    }

    /// Checks a chain, leaf first, whose sender has proved that it holds the leaf's key. A chain
    /// that passed before costs a few `stat` calls.
    pub fn verify(&self, chain: &[X509], now: Moment) -> Result<Peer, Rejection> {
        let verdict = self.verdict(chain)?;
        let peer = verdict.at(now, now)?;
        Ok(Peer { groups: self.groups(&verdict, now, now)?, ..peer })
    }

    /// Like [`Self::verify`], for a server that was dialled by this name or address.
    pub fn verify_server(
        &self,
        chain: &[X509],
        host: &str,
        now: Moment,
    ) -> Result<Peer, Rejection> {
        let verdict = self.verdict(chain)?;
        let fits = match chain.first() {
            Some(leaf) if verdict.proxies == 0 => host::check(leaf, host),
            _ => Err("it is behind a proxy, and a server needs a host certificate".into()),
        };
        fits.map_err(|reason| Rejection::WrongHost {
            subject: verdict.subject.clone(),
            host: host.into(),
            reason,
        })?;
        verdict.at(now, now)
    }

    /// Whether the cause may be a file of the directory that is still being written.
    pub fn may_yet_mend(&self, rejection: &Rejection) -> bool {
        use Rejection::{NoSigningPolicy, SigningPolicy, TrustFile, UnknownCa};
        match rejection {
            TrustFile(ListError::Unreadable { path, .. } | ListError::BadLine { path, .. })
            | NoSigningPolicy { path, .. }
            | SigningPolicy { path, .. }
            | UnknownCa { directory: path, .. } => is_changing(path),
            _ => false,
        }
    }

    pub(crate) fn verdict(&self, chain: &[X509]) -> Result<Arc<Verdict>, Rejection> {
        check_length(chain.len())?;
        let mut hasher = Sha256::new();
        for certificate in chain {
            hasher.update(&certificate.to_der()?);
        }
        let key = hasher.finish();
        if let Some(known) = self.verdicts.get(&key).filter(|known| known.evidence.is_unchanged()) {
            return Ok(known);
        }
        let verdict = Arc::new(Verdict::reach(chain, &self.directory)?);
        self.verdicts.insert(key, verdict.clone());
        Ok(verdict)
    }
}
