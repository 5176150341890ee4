//! Has `jsonwebtoken` use OpenSSL, so that the binary holds one library of cryptography.

use jsonwebtoken::crypto::{CryptoProvider, JwtSigner, JwtVerifier, KeyUtils};
use jsonwebtoken::errors::{Error, ErrorKind};
use jsonwebtoken::{Algorithm, DecodingKey, DecodingKeyKind, EncodingKey, signature};
use openssl::bn::{BigNum, BigNumContext};
use openssl::ec::{EcGroup, EcKey, EcPoint};
use openssl::error::ErrorStack;
use openssl::nid::Nid;
use openssl::pkey::{HasPublic, PKey, Private, Public};
use openssl::rsa::Rsa;

use crate::keys;

/// Starts a curve's point that is written as its two coordinates.
pub const UNCOMPRESSED: u8 = 4;

static OPENSSL: CryptoProvider = CryptoProvider {
    signer_factory: signer,
    verifier_factory: verifier,
    key_utils: KeyUtils::new_unimplemented(),
};

pub fn install() {
    let _already = OPENSSL.install_default();
}

/// A key, which can be used only with its own algorithm.
struct Keyed<T> {
    key: PKey<T>,
    name: Algorithm,
    algorithm: keys::Algorithm,
}

impl<T: HasPublic> Keyed<T> {
    fn new(name: Algorithm, key: Result<PKey<T>, ErrorStack>) -> Result<Box<Self>, Error> {
        let key = key.map_err(|_| ErrorKind::InvalidKeyFormat)?;
        match (name, keys::Algorithm::of(&key)) {
            (Algorithm::RS256, Some(algorithm @ keys::Algorithm::Rs256))
            | (Algorithm::ES256, Some(algorithm @ keys::Algorithm::Es256))
            | (Algorithm::ES384, Some(algorithm @ keys::Algorithm::Es384)) => {
                Ok(Box::new(Self { key, name, algorithm }))
            }
            _ => Err(ErrorKind::InvalidAlgorithm.into()),
        }
    }
}

fn signer(name: &Algorithm, key: &EncodingKey) -> Result<Box<dyn JwtSigner>, Error> {
    Ok(Keyed::new(*name, PKey::private_key_from_der(key.as_bytes()))?)
}

fn verifier(name: &Algorithm, key: &DecodingKey) -> Result<Box<dyn JwtVerifier>, Error> {
    Ok(Keyed::new(*name, public_key(*name, key))?)
}

fn public_key(name: Algorithm, key: &DecodingKey) -> Result<PKey<Public>, ErrorStack> {
    match key.kind() {
        DecodingKeyKind::RsaModulusExponent { n, e } => PKey::from_rsa(
            Rsa::from_public_components(BigNum::from_slice(n)?, BigNum::from_slice(e)?)?,
        ),
        DecodingKeyKind::SecretOrDer(point) => {
            let curve =
                if name == Algorithm::ES384 { Nid::SECP384R1 } else { Nid::X9_62_PRIME256V1 };
            let (curve, mut scratch) = (EcGroup::from_curve_name(curve)?, BigNumContext::new()?);
            let point = EcPoint::from_bytes(&curve, point, &mut scratch)?;
            PKey::from_ec_key(EcKey::from_public_key(&curve, &point)?)
        }
    }
}

impl signature::Signer<Vec<u8>> for Keyed<Private> {
    fn try_sign(&self, message: &[u8]) -> Result<Vec<u8>, signature::Error> {
        self.algorithm.sign(&self.key, message).map_err(|_| signature::Error::new())
    }
}

impl signature::Verifier<Vec<u8>> for Keyed<Public> {
    fn verify(&self, message: &[u8], claimed: &Vec<u8>) -> Result<(), signature::Error> {
        let is_good = self.algorithm.verify(&self.key, message, claimed).unwrap_or(false);
        // Leaves nothing in this thread's error queue for a TLS connection to trip over.
        ErrorStack::get();
        is_good.then_some(()).ok_or_else(signature::Error::new)
    }
}

impl JwtSigner for Keyed<Private> {
    fn algorithm(&self) -> Algorithm {
        self.name
    }
}

impl JwtVerifier for Keyed<Public> {
    fn algorithm(&self) -> Algorithm {
        self.name
    }
}
