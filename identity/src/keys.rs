//! Keys: how they are made, and how each kind signs.

use openssl::bn::BigNum;
use openssl::ec::{EcGroup, EcKey};
use openssl::ecdsa::EcdsaSig;
use openssl::error::ErrorStack;
use openssl::hash::MessageDigest;
use openssl::nid::Nid;
use openssl::pkey::{HasPublic, Id, PKey, Private, Public};
use openssl::rsa::Rsa;
use openssl::sign;
use serde::{Deserialize, Serialize};

pub fn new_rsa_key() -> Result<PKey<Private>, ErrorStack> {
    PKey::from_rsa(Rsa::generate(2048)?)
}

pub fn new_key() -> Result<PKey<Private>, ErrorStack> {
    PKey::from_ec_key(EcKey::generate(&*EcGroup::from_curve_name(Nid::X9_62_PRIME256V1)?)?)
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum Algorithm {
    Rs256,
    Es256,
    Es384,
}

impl Algorithm {
    pub fn of(key: &PKey<impl HasPublic>) -> Option<Self> {
        if key.id() == Id::RSA {
            return Some(Self::Rs256);
        }
        match key.ec_key().ok()?.group().curve_name()? {
            Nid::X9_62_PRIME256V1 => Some(Self::Es256),
            Nid::SECP384R1 => Some(Self::Es384),
            _ => None,
        }
    }

    fn digest(self) -> MessageDigest {
        match self {
            Self::Rs256 | Self::Es256 => MessageDigest::sha256(),
            Self::Es384 => MessageDigest::sha384(),
        }
    }

    /// JWS writes the two numbers of an ECDSA signature at this width, where OpenSSL uses DER.
    fn ecdsa_width(self) -> Option<u8> {
        match self {
            Self::Rs256 => None,
            Self::Es256 => Some(32),
            Self::Es384 => Some(48),
        }
    }

    pub fn sign(self, key: &PKey<Private>, message: &[u8]) -> Result<Vec<u8>, ErrorStack> {
        let signature = sign::Signer::new(self.digest(), key)?.sign_oneshot_to_vec(message)?;
        let Some(width) = self.ecdsa_width() else { return Ok(signature) };
        let pair = EcdsaSig::from_der(&signature)?;
        Ok([pair.r().to_vec_padded(width.into())?, pair.s().to_vec_padded(width.into())?].concat())
    }

    pub fn verify(
        self,
        key: &PKey<Public>,
        message: &[u8],
        signature: &[u8],
    ) -> Result<bool, ErrorStack> {
        let mut verifier = sign::Verifier::new(self.digest(), key)?;
        let Some(width) = self.ecdsa_width().map(usize::from) else {
            return verifier.verify_oneshot(signature, message);
        };
        if signature.len() != 2 * width {
            return Ok(false);
        }
        let (r, s) = signature.split_at(width);
        let pair =
            EcdsaSig::from_private_components(BigNum::from_slice(r)?, BigNum::from_slice(s)?)?;
        verifier.verify_oneshot(&pair.to_der()?, message)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ecdsa_signatures_have_a_fixed_width() {
        for (curve, length) in [(Nid::X9_62_PRIME256V1, 64), (Nid::SECP384R1, 96)] {
            let key = EcKey::generate(&EcGroup::from_curve_name(curve).unwrap()).unwrap();
            let key = PKey::from_ec_key(key).unwrap();
            let public = PKey::public_key_from_der(&key.public_key_to_der().unwrap()).unwrap();
            let algorithm = Algorithm::of(&key).unwrap();
            let signature = algorithm.sign(&key, b"job").unwrap();
            assert_eq!(signature.len(), length);
            assert!(algorithm.verify(&public, b"job", &signature).unwrap());
            assert!(!algorithm.verify(&public, b"jab", &signature).unwrap());
        }
    }
}
