//! Making RFC 3820 proxies.

use downbeat_schemas::{Moment, Span};
use openssl::hash::MessageDigest;
use openssl::nid::Nid;
use openssl::pkey::Id;
use openssl::x509::X509Name;
use openssl::x509::extension::KeyUsage;

use super::{Credential, CredentialError, CredentialKind};
use crate::certificate::{BACKDATING, Draft, check_length, proxy_cert_info};
use crate::keys::new_rsa_key;
use crate::random;

impl Credential {
    /// A proxy that lasts for `lifetime`, or until this credential expires if that is sooner. It is
    /// limited if this credential is.
    pub fn make_proxy(&self, lifetime: Span) -> Result<Self, CredentialError> {
        if lifetime < Span::from_secs(1) {
            return Err(CredentialError::NoLifetime);
        }
        check_length(self.chain.len() + 1)?;
        let key = new_rsa_key()?;
        let now = Moment::now();
        self.check_unexpired(now)?;

        let issuer = self.leaf().subject_name();
        let mut subject = X509Name::builder()?;
        issuer.entries().try_for_each(|entry| subject.append_entry(entry))?;
        subject.append_entry_by_nid(Nid::COMMONNAME, &u32::from_be_bytes(random()).to_string())?;

        let (not_before, not_after) = (now - BACKDATING, self.expires.min(now + lifetime));
        let mut proxy =
            Draft { subject: &subject.build(), issuer, key: &key, not_before, not_after }
                .builder()?;
        proxy.append_extension(
            KeyUsage::new().critical().digital_signature().key_encipherment().build()?,
        )?;
        proxy.append_extension(proxy_cert_info(self.kind == CredentialKind::LimitedProxy)?)?;
        let hashes_itself = matches!(self.key.id(), Id::ED25519 | Id::ED448);
        proxy.sign(
            &self.key,
            if hashes_itself { MessageDigest::null() } else { MessageDigest::sha256() },
        )?;
        Self::new([&[proxy.build()], self.chain()].concat(), key, None)
    }
}
