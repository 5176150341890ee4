//! Signs S3 requests with OpenSSL, so that the binary needs no second library for it.

use object_store::client::{
    CryptoProvider, DigestAlgorithm, DigestContext, HmacContext, Signer, SigningAlgorithm,
};
use object_store::{Error, Result};
use openssl::hash::MessageDigest;
use openssl::pkey::PKey;
use openssl::sha::Sha256;

#[derive(Debug)]
pub(super) struct OpenSsl;

struct Hash(Sha256, [u8; 32]);

#[derive(Default)]
struct Hmac {
    secret: Vec<u8>,
    message: Vec<u8>,
    code: Vec<u8>,
}

/// S3 asks for SHA-256 and its HMAC, and for nothing else.
impl CryptoProvider for OpenSsl {
    fn digest(&self, _: DigestAlgorithm) -> Result<Box<dyn DigestContext>> {
        Ok(Box::new(Hash(Sha256::new(), [0; 32])))
    }

    fn hmac(&self, _: DigestAlgorithm, secret: &[u8]) -> Result<Box<dyn HmacContext>> {
        Ok(Box::new(Hmac { secret: secret.into(), ..Hmac::default() }))
    }

    fn sign(&self, _: SigningAlgorithm, _: &[u8]) -> Result<Box<dyn Signer>> {
        Err(Error::NotSupported { source: "signing with a private key".into() })
    }
}

impl DigestContext for Hash {
    fn update(&mut self, data: &[u8]) {
        self.0.update(data);
    }

    fn finish(&mut self) -> Result<&[u8]> {
        self.1 = self.0.clone().finish();
        Ok(&self.1)
    }
}

impl HmacContext for Hmac {
    fn update(&mut self, data: &[u8]) {
        self.message.extend(data);
    }

    fn finish(&mut self) -> Result<&[u8]> {
        let code = PKey::hmac(&self.secret).and_then(|key| {
            let mut signer = openssl::sign::Signer::new(MessageDigest::sha256(), &key)?;
            signer.update(&self.message)?;
            signer.sign_to_vec()
        });
        self.code = code.map_err(|error| Error::Generic { store: "S3", source: error.into() })?;
        Ok(&self.code)
    }
}
