//! A group's own CA, kept in a directory: it certifies signing requests, and remembers whom it has.

use std::fs::File;
use std::net::IpAddr;
use std::path::{Path, PathBuf};

use downbeat_schemas::{Moment, Span, Subject};
use openssl::error::ErrorStack;
use openssl::hash::MessageDigest;
use openssl::pkey::{PKey, Public};
use openssl::x509::{X509, X509Req};
use serde::Serialize;

use crate::authority::OWN_FILE;
use crate::certificate::{BACKDATING, moment};
use crate::credential::files::{self, PRIVATE, PUBLIC};
use crate::credential::pem;
use crate::keys::new_key;
use crate::subject::{parent, to_name};
use crate::{Authority, CredentialError, same_subject, subject_of};

const ISSUED_FILE: &str = "issued.pem";
/// What every server and user is to have as `X509_CERT_DIR`.
const TRUST_DIRECTORY: &str = "certificates";
/// That of RSA with 2048 bits.
const LEAST_SECURITY_BITS: u32 = 112;
/// X.509's bound on a common name.
const LONGEST_NAME: usize = 64;

#[derive(Debug, thiserror::Error)]
pub enum RegistryError {
    #[error("{} holds a CA already", .0.display())]
    Exists(PathBuf),
    #[error("{} holds no CA; make one with `downbeat ca init`, or name it with --dir", .0.display())]
    Missing(PathBuf),
    #[error("{0:?} cannot be a name: use up to 64 characters, and none of `/=*?\\\"`")]
    BadName(String),
    #[error("{0:?} is not a host's name or address")]
    BadHost(String),
    #[error("cannot use the signing request: {0}")]
    BadRequest(&'static str),
    #[error(
        "{0} has a valid certificate for another key; revoke that first, or choose another name"
    )]
    Taken(Subject),
    #[error("this key's certificate was revoked; ask for a request with a new key")]
    RevokedKey,
    #[error("no certificate has the name or serial number {0:?}; `downbeat ca list` shows them")]
    Unknown(String),
    #[error(transparent)]
    Credential(#[from] CredentialError),
}

impl From<ErrorStack> for RegistryError {
    fn from(errors: ErrorStack) -> Self {
        Self::Credential(errors.into())
    }
}

/// Whom a certificate is for. The CA's admin says so; what a request claims counts for nothing.
pub enum Holder {
    User(String),
    /// Its names and addresses. The first is also in its subject.
    Host(Vec<String>),
}

#[derive(Serialize)]
pub struct Issued {
    pub subject: Subject,
    pub serial: String,
    pub expires: Moment,
    pub revoked: bool,
}

pub struct Registry {
    directory: PathBuf,
    authority: Authority,
    issued: Vec<X509>,
    _lock: File,
}

impl Registry {
    pub fn create(directory: &Path, group: &str) -> Result<Self, RegistryError> {
        let subject = named("/O=", group)?;
        files::create_directory(directory)?;
        let lock = lock(directory)?;
        if directory.join(OWN_FILE).exists() {
            return Err(RegistryError::Exists(directory.into()));
        }
        let authority = Authority::create(&named(&format!("{subject}/CN="), "Authority")?)?;
        let registry = Self { directory: directory.into(), authority, issued: vec![], _lock: lock };
        registry.save().map(|()| registry)
    }

    /// Waits for whoever else has it open.
    pub fn open(directory: &Path) -> Result<Self, RegistryError> {
        if !directory.join(OWN_FILE).exists() {
            return Err(RegistryError::Missing(directory.into()));
        }
        let lock = lock(directory)?;
        let issued = X509::stack_from_pem(&files::read_register(&directory.join(ISSUED_FILE))?)?;
        Ok(Self {
            directory: directory.into(),
            authority: Authority::load(directory)?,
            issued,
            _lock: lock,
        })
    }

    pub fn trust_directory(&self) -> PathBuf {
        self.directory.join(TRUST_DIRECTORY)
    }

    /// Gives the certificate in PEM. A request with the same key as before renews it.
    pub fn issue(
        &mut self,
        request: &Path,
        holder: &Holder,
        lifetime: Span,
    ) -> Result<(Issued, Vec<u8>), RegistryError> {
        let key = key_of(&files::read(request)?)?;
        // Users and hosts stand apart, so that no user can be named like a host.
        let (unit, name, hosts) = match holder {
            Holder::User(name) => ("Users", name.as_str(), &[][..]),
            Holder::Host(hosts) => ("Hosts", hosts.first().map_or("", String::as_str), &hosts[..]),
        };
        let hosts = hosts.iter().map(|it| host(it)).collect::<Result<Vec<_>, _>>()?;
        let subject = named(&format!("{}/OU={unit}/CN=", parent(self.authority.subject())), name)?;
        let now = Moment::now();
        for certificate in &self.issued {
            let (old, has_key) =
                (self.describe(certificate)?, certificate.public_key()?.public_eq(&key));
            if has_key && old.revoked {
                return Err(RegistryError::RevokedKey);
            }
            if !has_key && !old.revoked && old.expires > now && same_subject(&old.subject, &subject)
            {
                return Err(RegistryError::Taken(old.subject));
            }
        }
        let certificate =
            self.authority.certify(&subject, &hosts, &key, now - BACKDATING, now + lifetime)?;
        let issued = (self.describe(&certificate)?, certificate.to_pem()?);
        self.issued.push(certificate);
        self.save().map(|()| issued)
    }

    /// Revokes every certificate with this serial number, name or subject.
    pub fn revoke(&mut self, which: &str) -> Result<Vec<Issued>, RegistryError> {
        let mut revoked = vec![];
        for certificate in &self.issued {
            let Issued { subject, serial, expires, .. } = self.describe(certificate)?;
            let name = certificate.subject_name().entries().last().map(|it| it.data().to_string());
            let name = name.transpose()?.unwrap_or_default();
            if [serial.as_str(), &name, subject.as_str()]
                .iter()
                .any(|it| it.eq_ignore_ascii_case(which))
            {
                self.authority.revoke_certificate(certificate);
                revoked.push(Issued { subject, serial, expires, revoked: true });
            }
        }
        if revoked.is_empty() {
            return Err(RegistryError::Unknown(which.into()));
        }
        self.save().map(|()| revoked)
    }

    pub fn list(&self) -> Result<Vec<Issued>, RegistryError> {
        self.issued.iter().map(|certificate| self.describe(certificate)).collect()
    }

    fn describe(&self, certificate: &X509) -> Result<Issued, RegistryError> {
        Ok(Issued {
            subject: subject_of(certificate).map_err(CredentialError::from)?,
            serial: certificate.serial_number().to_bn()?.to_hex_str()?.to_lowercase(),
            expires: moment(certificate.not_after())?,
            revoked: self.authority.has_revoked(certificate),
        })
    }

    fn save(&self) -> Result<(), RegistryError> {
        let issued = self.issued.iter().map(|it| it.to_pem()).collect::<Result<Vec<_>, _>>()?;
        files::replace(&self.directory.join(ISSUED_FILE), &issued.concat(), PUBLIC)?;
        self.authority.save(&self.directory)?;
        Ok(self.authority.install(&self.trust_directory())?)
    }
}

/// A signing request in PEM for the key in `key_file`, which is made if there is none.
pub fn signing_request(key_file: &Path) -> Result<Vec<u8>, RegistryError> {
    if !key_file.exists() {
        key_file.parent().map_or(Ok(()), files::create_directory)?;
        files::replace(key_file, &new_key()?.private_key_to_pem_pkcs8()?, PRIVATE)?;
    }
    let key = pem::plain_key(&files::read_private(key_file)?, key_file.display())?;
    let mut request = X509Req::builder()?;
    request.set_subject_name(&*to_name(&named("/CN=", "Request")?)?)?;
    request.set_pubkey(&key)?;
    request.sign(&key, MessageDigest::sha256())?;
    Ok(request.build().to_pem()?)
}

fn key_of(request: &[u8]) -> Result<PKey<Public>, RegistryError> {
    let unreadable =
        |_| RegistryError::BadRequest("it is not in PEM; `downbeat ca request` makes one");
    let request = X509Req::from_pem(request).map_err(unreadable)?;
    let key = request.public_key().map_err(unreadable)?;
    if !request.verify(&key).unwrap_or(false) {
        return Err(RegistryError::BadRequest("it is not signed by its own key"));
    }
    if key.security_bits() < LEAST_SECURITY_BITS {
        return Err(RegistryError::BadRequest("its key is too short; RSA needs 2048 bits"));
    }
    Ok(key)
}

/// The name can add no component to the subject, and is no pattern in a list of subjects.
fn named(prefix: &str, name: &str) -> Result<Subject, RegistryError> {
    let is_plain = !name.contains(|c: char| c.is_control() || "/=*?\\\"".contains(c));
    let is_fit =
        is_plain && name == name.trim() && (1..=LONGEST_NAME).contains(&name.chars().count());
    let subject = format!("{prefix}{name}").parse().ok().filter(|_| is_fit);
    subject.ok_or_else(|| RegistryError::BadName(name.into()))
}

fn host(name: &str) -> Result<&str, RegistryError> {
    let is_label =
        |it: &str| !it.is_empty() && it.chars().all(|c| c.is_ascii_alphanumeric() || c == '-');
    let is_host = name.parse::<IpAddr>().is_ok() || name.split('.').all(is_label);
    is_host.then_some(name).ok_or_else(|| RegistryError::BadHost(name.into()))
}

fn lock(directory: &Path) -> Result<File, CredentialError> {
    let locked = File::open(directory).and_then(|it| it.lock().map(|()| it));
    locked.map_err(|reason| CredentialError::Read { path: directory.into(), reason })
}
