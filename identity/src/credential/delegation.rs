//! Receiving a proxy. Its key is made here, and never travels.

use openssl::hash::MessageDigest;
use openssl::nid::Nid;
use openssl::pkey::{PKey, Private};
use openssl::x509::{X509, X509Name, X509Req};

use super::{Credential, CredentialError};
use crate::certificate::check_length;
use crate::keys::new_key;

/// Its key is on P-256, since making an RSA key would take longer than all the rest of a job.
pub struct ProxyRequest(PKey<Private>);

impl ProxyRequest {
    /// Also gives the PKCS #10 request, in DER.
    pub fn new() -> Result<(Self, Vec<u8>), CredentialError> {
        let (key, mut request, mut name) = (new_key()?, X509Req::builder()?, X509Name::builder()?);
        name.append_entry_by_nid(Nid::COMMONNAME, "proxy")?;
        request.set_subject_name(&name.build())?;
        request.set_pubkey(&key)?;
        request.sign(&key, MessageDigest::sha256())?;
        Ok((Self(key), request.build().to_der()?))
    }

    /// Takes the new certificate and its issuers, in any order.
    pub fn complete(self, certificates: Vec<X509>) -> Result<Credential, CredentialError> {
        check_length(certificates.len())?;
        Credential::new(certificates, self.0, None)
    }
}
