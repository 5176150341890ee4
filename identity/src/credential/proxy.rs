//! Making RFC 3820 proxies.

use downbeat_schemas::{Moment, Span};
use openssl::error::ErrorStack;
use openssl::hash::MessageDigest;
use openssl::nid::Nid;
use openssl::pkey::Id;
use openssl::x509::extension::KeyUsage;
use openssl::x509::{X509Name, X509NameRef};

use super::{Credential, CredentialError, CredentialKind};
use crate::certificate::{BACKDATING, Draft, check_length, proxy_cert_info};
use crate::keys::new_rsa_key;
use crate::{der, random};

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
        let subject = with_common_name(issuer, &u32::from_be_bytes(random()).to_string())?;

        let (not_before, not_after) = (now - BACKDATING, self.expires.min(now + lifetime));
        let mut proxy =
            Draft { subject: &subject, issuer, key: &key, not_before, not_after }.builder()?;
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

/// Joined as DER, since a builder would take apart a component that has several values.
fn with_common_name(name: &X509NameRef, common: &str) -> Result<X509Name, ErrorStack> {
    let mut last = X509Name::builder()?;
    last.append_entry_by_nid(Nid::COMMONNAME, common)?;
    let names = [name.to_der()?, last.build().to_der()?].concat();
    let components = der::Reader(&names).flat_map(|(_, components)| components.iter().copied());
    X509Name::from_der(&der::encode(der::SEQUENCE, &Vec::from_iter(components)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::der::{OID, SEQUENCE, encode};

    #[test]
    fn a_component_with_two_values_stays_one() {
        const SET: u8 = 0x31;
        const UTF8: u8 = 0x0c;
        let entry = |attribute, text: &str| {
            let parts = [encode(OID, &[0x55, 4, attribute]), encode(UTF8, text.as_bytes())];
            encode(SEQUENCE, &parts.concat())
        };
        let both = encode(SET, &[entry(3, &"n".repeat(60)), entry(11, &"u".repeat(60))].concat());
        let name = X509Name::from_der(&encode(SEQUENCE, &both)).unwrap();
        let expected = encode(SEQUENCE, &[both, encode(SET, &entry(3, "7"))].concat());
        assert_eq!(with_common_name(&name, "7").unwrap().to_der().unwrap(), expected);
    }
}
