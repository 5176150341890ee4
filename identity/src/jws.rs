//! Compact JWS (RFC 7515) with the signer's certificates in the header.

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use openssl::bn::BigNum;
use openssl::ecdsa::EcdsaSig;
use openssl::error::ErrorStack;
use openssl::hash::MessageDigest;
use openssl::nid::Nid;
use openssl::pkey::{HasPublic, Id, PKey, Private, Public};
use openssl::sign;
use openssl::x509::X509;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

use crate::certificate::check_length;
use crate::{Credential, CredentialError, Rejection};

/// Keeps a signature that was made for anything else from passing as a job.
const TYPE: &str = "downbeat-job+jws";
const MAX_HEADER: usize = 128 << 10;

#[derive(Serialize, Deserialize)]
struct Header {
    typ: String,
    alg: Algorithm,
    x5c: Vec<String>,
    #[serde(skip_serializing)]
    crit: Option<IgnoredAny>,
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

pub fn sign(payload: &impl Serialize, credential: &Credential) -> Result<String, CredentialError> {
    sign_as(TYPE, payload, credential)
}

pub fn sign_as(
    typ: &str,
    payload: &impl Serialize,
    credential: &Credential,
) -> Result<String, CredentialError> {
    let alg = Algorithm::of(credential.key()).ok_or(CredentialError::UnsupportedKey)?;
    let x5c = credential.chain().iter().map(|link| Ok(BASE64_STANDARD.encode(link.to_der()?)));
    let x5c = x5c.collect::<Result<_, ErrorStack>>()?;
    let header = Header { typ: typ.into(), alg, x5c, crit: None };
    let signed = format!("{}.{}", encode(&header), encode(payload));
    let signature = BASE64_URL_SAFE_NO_PAD.encode(alg.sign(credential.key(), signed.as_bytes())?);
    Ok(format!("{signed}.{signature}"))
}

pub fn encode(value: &impl Serialize) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(serde_json::to_vec(value).expect("all its map keys are strings"))
}

pub fn decode<T: serde::de::DeserializeOwned>(part: &str) -> Result<T, Rejection> {
    serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(part).map_err(unreadable)?)
        .map_err(unreadable)
}

/// The pieces of a JWS, still encoded.
pub struct Parts<'a> {
    pub header: &'a str,
    /// The header, a dot and the payload.
    signed: &'a str,
    signature: &'a str,
}

impl<'a> Parts<'a> {
    pub fn of(jws: &'a str) -> Result<Self, Rejection> {
        let split = || {
            let (signed, signature) = jws.rsplit_once('.')?;
            let (header, payload) = signed.split_once('.')?;
            (!payload.contains('.')).then_some(Self { header, signed, signature })
        };
        split().ok_or_else(|| unreadable("it is not a compact JWS"))
    }
}

/// What a header claims.
pub struct Signer {
    pub chain: Vec<X509>,
    algorithm: Algorithm,
    key: PKey<Public>,
}

impl Signer {
    pub fn parse(header: &str) -> Result<Self, Rejection> {
        Self::parse_as(TYPE, header)
    }

    pub fn parse_as(expected: &str, header: &str) -> Result<Self, Rejection> {
        if header.len() > MAX_HEADER {
            return Err(unreadable(format!("its header is larger than {} KiB", MAX_HEADER >> 10)));
        }
        let Header { typ, alg, x5c, crit } = decode(header)?;
        if typ != expected {
            return Err(unreadable(format!("its `typ` is not {expected}")));
        }
        if crit.is_some() {
            return Err(unreadable("it has `crit`, and no extension is supported"));
        }
        check_length(x5c.len())?;
        let decode = |text| Ok(X509::from_der(&BASE64_STANDARD.decode(text).map_err(unreadable)?)?);
        let chain = x5c.iter().map(decode).collect::<Result<Vec<_>, Rejection>>()?;
        let key = chain.first().ok_or(Rejection::NoCertificate)?.public_key()?;
        if Algorithm::of(&key) != Some(alg) {
            return Err(unreadable("its `alg` does not fit the certificate's key"));
        }
        Ok(Self { chain, algorithm: alg, key })
    }

    pub fn has_signed(&self, parts: &Parts) -> bool {
        let Ok(signature) = BASE64_URL_SAFE_NO_PAD.decode(parts.signature) else { return false };
        self.algorithm.verify(&self.key, parts.signed.as_bytes(), &signature).unwrap_or(false)
    }
}

/// The reason may quote the sender's text, so it is cut short and made printable.
pub fn unreadable(reason: impl ToString) -> Rejection {
    let printable = reason.to_string().replace(char::is_control, " ");
    Rejection::UnreadableEnvelope(printable.chars().take(200).collect())
}

#[cfg(test)]
mod tests {
    use openssl::ec::{EcGroup, EcKey};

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
