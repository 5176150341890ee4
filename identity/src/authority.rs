//! A small CA, for groups that have none, the demo grid and tests.

use std::net::IpAddr;
use std::path::Path;

use downbeat_schemas::{Moment, Span, Subject};
use openssl::bn::BigNum;
use openssl::error::ErrorStack;
use openssl::hash::MessageDigest;
use openssl::pkey::{HasPublic, PKey};
use openssl::x509::extension::{
    AuthorityKeyIdentifier, BasicConstraints, CrlNumber, ExtendedKeyUsage, KeyUsage,
    SubjectAlternativeName, SubjectKeyIdentifier,
};
use openssl::x509::{X509, X509CrlBuilder, X509Extension, X509RevokedBuilder};

use crate::certificate::{BACKDATING, Draft, asn1_time};
use crate::credential::files::{self, PUBLIC};
use crate::keys::{new_key, new_rsa_key};
use crate::subject::to_name;
use crate::trust::{SigningPolicy, hashed_file};
use crate::{Credential, CredentialError};

const YEAR: Span = Span::from_hours(365 * 24);
pub(crate) const OWN_FILE: &str = "ca.pem";
const REVOKED_FILE: &str = "revoked.pem";

#[derive(Clone, Debug)]
pub struct Authority {
    own: Credential,
    revoked: Vec<X509>,
}

impl Authority {
    /// A self-signed root, valid from a year ago for twenty years.
    pub fn create(subject: &Subject) -> Result<Self, CredentialError> {
        let (name, key, not_before) = (to_name(subject)?, new_key()?, Moment::now() - YEAR);
        let not_after = not_before + YEAR * 20;
        let mut root =
            Draft { subject: &name, issuer: &name, key: &key, not_before, not_after }.builder()?;
        root.append_extension(BasicConstraints::new().critical().ca().build()?)?;
        root.append_extension(KeyUsage::new().critical().key_cert_sign().crl_sign().build()?)?;
        root.append_extension(
            SubjectKeyIdentifier::new().build(&root.x509v3_context(None, None))?,
        )?;
        root.sign(&key, MessageDigest::sha256())?;
        Ok(Self { own: Credential::new(vec![root.build()], key, None)?, revoked: vec![] })
    }

    /// Keeps its key and its revocations in `dir`.
    pub fn save(&self, dir: &Path) -> Result<(), CredentialError> {
        files::create_directory(dir)?;
        let revoked = self.revoked.iter().map(|one| one.to_pem()).collect::<Result<Vec<_>, _>>()?;
        files::replace(&dir.join(REVOKED_FILE), &revoked.concat(), PUBLIC)?;
        self.own.save(&dir.join(OWN_FILE))
    }

    pub fn load(dir: &Path) -> Result<Self, CredentialError> {
        let own = Credential::load(&dir.join(OWN_FILE), &dir.join(OWN_FILE))?;
        Ok(Self {
            own,
            revoked: X509::stack_from_pem(&files::read_register(&dir.join(REVOKED_FILE))?)?,
        })
    }

    /// Publishes its certificate, its CRL, and a signing policy for the names that start like its
    /// own without the last component. A CA of the same name is replaced.
    pub fn install(&self, trust_dir: &Path) -> Result<(), CredentialError> {
        files::create_directory(trust_dir)?;
        let root = self.own.leaf();
        let publish = |extension, bytes: &[u8]| {
            files::replace(
                &hashed_file(trust_dir, root.subject_name_hash(), extension),
                bytes,
                PUBLIC,
            )
        };
        publish("signing_policy", SigningPolicy::text_for(self.own.subject()).as_bytes())?;
        publish("r0", &self.crl()?)?;
        publish("0", &root.to_pem()?)
    }

    pub fn issue_user(
        &self,
        subject: &Subject,
        not_before: Moment,
        not_after: Moment,
    ) -> Result<Credential, CredentialError> {
        self.issue_host(subject, &[], not_before, not_after)
    }

    /// Slower, but Globus clients can delegate only from a proxy that an RSA key has signed.
    pub fn issue_rsa_user(
        &self,
        subject: &Subject,
        not_before: Moment,
        not_after: Moment,
    ) -> Result<Credential, CredentialError> {
        let key = new_rsa_key()?;
        Credential::new(vec![self.certify(subject, &[], &key, not_before, not_after)?], key, None)
    }

    /// `hosts` are DNS names and IP addresses. A host can act as a client too.
    pub fn issue_host(
        &self,
        subject: &Subject,
        hosts: &[&str],
        not_before: Moment,
        not_after: Moment,
    ) -> Result<Credential, CredentialError> {
        let key = new_key()?;
        Credential::new(vec![self.certify(subject, hosts, &key, not_before, not_after)?], key, None)
    }

    pub(crate) fn certify(
        &self,
        subject: &Subject,
        hosts: &[&str],
        key: &PKey<impl HasPublic>,
        not_before: Moment,
        not_after: Moment,
    ) -> Result<X509, ErrorStack> {
        let (name, issuer) = (to_name(subject)?, self.own.leaf().subject_name());
        let mut issued = Draft { subject: &name, issuer, key, not_before, not_after }.builder()?;
        let mut purposes = ExtendedKeyUsage::new();
        if !hosts.is_empty() {
            purposes.server_auth();
            let mut names = SubjectAlternativeName::new();
            for host in hosts {
                if host.parse::<IpAddr>().is_ok() {
                    names.ip(host)
                } else {
                    names.dns(host)
                };
            }
            issued.append_extension(names.build(&issued.x509v3_context(None, None))?)?;
        }
        issued.append_extension(purposes.client_auth().build()?)?;
        issued.append_extension(BasicConstraints::new().critical().build()?)?;
        issued.append_extension(KeyUsage::new().critical().digital_signature().build()?)?;
        issued.append_extension(self.key_identifier()?)?;
        issued.sign(self.own.key(), MessageDigest::sha256())?;
        Ok(issued.build())
    }

    /// Revokes the certificate, or the one behind a proxy. [`Self::install`] publishes that.
    pub fn revoke(&mut self, credential: &Credential) {
        self.revoke_certificate(credential.owner());
    }

    pub(crate) fn revoke_certificate(&mut self, certificate: &X509) {
        if !self.has_revoked(certificate) {
            self.revoked.push(certificate.clone());
        }
    }

    pub(crate) fn has_revoked(&self, certificate: &X509) -> bool {
        self.revoked.contains(certificate)
    }

    pub(crate) fn subject(&self) -> &Subject {
        self.own.subject()
    }

    /// In PEM. Nothing refreshes it, so it lasts as long as the CA.
    fn crl(&self) -> Result<Vec<u8>, ErrorStack> {
        let (root, issued) = (self.own.leaf(), asn1_time(Moment::now() - BACKDATING)?);
        let mut crl = X509CrlBuilder::new()?;
        crl.set_issuer_name(root.subject_name())?;
        crl.set_last_update(&issued)?;
        crl.set_next_update(root.not_after())?;
        crl.append_extension(self.key_identifier()?)?;
        let number = BigNum::from_slice(&Moment::now().micros().to_be_bytes())?;
        crl.append_extension(CrlNumber::new(number)?.build()?)?;
        for certificate in &self.revoked {
            let mut entry = X509RevokedBuilder::new()?;
            entry.set_serial_number(certificate.serial_number())?;
            entry.set_revocation_date(&issued)?;
            crl.add_revoked(entry.build())?;
        }
        crl.sort()?;
        crl.sign(self.own.key(), MessageDigest::sha256())?;
        crl.build()?.to_pem()
    }

    fn key_identifier(&self) -> Result<X509Extension, ErrorStack> {
        let blank = X509::builder()?;
        AuthorityKeyIdentifier::new()
            .keyid(true)
            .build(&blank.x509v3_context(Some(self.own.leaf()), None))
    }
}
