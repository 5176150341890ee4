//! Compact JWS (RFC 7515) with the signer's certificates in the header.

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use openssl::error::ErrorStack;
use openssl::pkey::{PKey, Public};
use openssl::x509::X509;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

use crate::certificate::check_length;
use crate::keys::Algorithm;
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
