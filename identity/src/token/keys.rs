//! An issuer's published keys.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use downbeat_schemas::Moment;
use jsonwebtoken::{Algorithm, DecodingKey};
use serde::Deserialize;
use serde_json::Value;

use super::refusal::excerpt;
use super::{BadToken, Claims, Jwt, provider};
use crate::sha256;
use crate::trust::Cache;

/// 2048 bits.
const LEAST_MODULUS: usize = 256;

pub struct KeySet {
    keys: Vec<Key>,
    /// The digests of tokens whose signatures were good.
    verified: Cache<()>,
}

struct Key {
    kid: Option<String>,
    algorithm: Algorithm,
    public: DecodingKey,
}

/// `jsonwebtoken`'s own type refuses the padded and unpadded numbers that SciTokens' tools publish.
#[derive(Deserialize)]
struct Jwk {
    kid: Option<String>,
    #[serde(rename = "use")]
    purpose: Option<String>,
    #[serde(flatten)]
    numbers: Numbers,
}

#[derive(Deserialize)]
#[serde(tag = "kty", rename_all = "UPPERCASE")]
enum Numbers {
    Rsa { n: String, e: String },
    Ec { crv: String, x: String, y: String },
}

impl KeySet {
    /// Takes a JWKS's `keys`. Those that are weak, or for another use or algorithm, are left out.
    pub fn new(published: &[Value]) -> Self {
        let keys = published.iter().filter_map(|key| Key::of(Jwk::deserialize(key).ok()?));
        Self { keys: keys.collect(), verified: Cache::default() }
    }

    pub fn is_empty(&self) -> bool {
        self.keys.is_empty()
    }

    /// Checks the signature and the dates. The caller has chosen these keys by the token's issuer.
    pub fn verify(&self, token: &Jwt, now: Moment) -> Result<Claims, BadToken> {
        let digest = sha256(token.text.as_bytes());
        if self.verified.get(&digest).is_none() {
            self.check_signature(token)?;
            self.verified.insert(digest, ().into());
        }
        token.claims.check_dates(now)?;
        Ok(token.claims.clone())
    }

    fn check_signature(&self, token: &Jwt) -> Result<(), BadToken> {
        provider::install();
        let (message, signature) = token.text.rsplit_once('.').unwrap_or_default();
        let fits = |key: &&Key| {
            key.algorithm == token.algorithm && (token.kid.is_none() || key.kid == token.kid)
        };
        let has_signed = |key: &Key| {
            jsonwebtoken::crypto::verify(signature, message.as_bytes(), &key.public, key.algorithm)
                .unwrap_or(false)
        };
        if self.keys.iter().filter(fits).any(has_signed) {
            return Ok(());
        }
        let issuer = excerpt(&token.claims.iss);
        let kid = excerpt(token.kid.as_deref().unwrap_or_default());
        Err(match token.kid.is_some() && self.keys.iter().any(|key| fits(&key)) {
            true => BadToken::Signature { issuer, kid },
            false => BadToken::UnknownKey { issuer, kid },
        })
    }
}

impl Key {
    fn of(Jwk { kid, purpose, numbers }: Jwk) -> Option<Self> {
        let (algorithm, public) = match numbers {
            Numbers::Rsa { n, e } => {
                let n = number(&n).filter(|n| n.len() >= LEAST_MODULUS)?;
                (Algorithm::RS256, DecodingKey::from_rsa_raw_components(&n, &number(&e)?))
            }
            Numbers::Ec { crv, x, y } => {
                let (algorithm, width) = match crv.as_str() {
                    "P-256" => (Algorithm::ES256, 32_usize),
                    "P-384" => (Algorithm::ES384, 48),
                    _ => return None,
                };
                let mut point = vec![provider::UNCOMPRESSED];
                for coordinate in [number(&x)?, number(&y)?] {
                    point.extend(vec![0; width.checked_sub(coordinate.len())?]);
                    point.extend(coordinate);
                }
                (algorithm, DecodingKey::from_ec_der(&point))
            }
        };
        purpose.is_none_or(|it| it == "sig").then_some(Self { kid, algorithm, public })
    }
}

fn number(text: &str) -> Option<Vec<u8>> {
    let bytes = BASE64_URL_SAFE_NO_PAD.decode(text.trim_end_matches('=')).ok()?;
    Some(bytes.into_iter().skip_while(|byte| *byte == 0).collect())
}
