//! Making tokens, as the demo's issuer does.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use jsonwebtoken::{Algorithm, EncodingKey, Header};
use openssl::bn::{BigNum, BigNumContext};
use serde_json::{Value, json};

use super::provider;
use crate::{Credential, CredentialError, keys, sha256};

pub struct TokenKey {
    private: EncodingKey,
    kid: String,
    coordinates: [String; 2],
}

impl TokenKey {
    /// Takes the credential's key, which must be on the curve P-256.
    pub fn of(credential: &Credential) -> Result<Self, CredentialError> {
        if keys::Algorithm::of(credential.key()) != Some(keys::Algorithm::Es256) {
            return Err(CredentialError::UnsupportedKey);
        }
        let key = credential.key().ec_key()?;
        let (mut x, mut y, mut scratch) = (BigNum::new()?, BigNum::new()?, BigNumContext::new()?);
        key.public_key().affine_coordinates(key.group(), &mut x, &mut y, &mut scratch)?;
        let coordinates = [x.to_vec_padded(32)?, y.to_vec_padded(32)?];
        Ok(Self {
            private: EncodingKey::from_ec_der(&key.private_key_to_der()?),
            kid: BASE64_URL_SAFE_NO_PAD.encode(&sha256(&coordinates.concat())[..9]),
            coordinates: coordinates.map(|it| BASE64_URL_SAFE_NO_PAD.encode(it)),
        })
    }

    /// Its public half, as a JWK.
    pub fn published(&self) -> Value {
        let [x, y] = &self.coordinates;
        json!({"kty": "EC", "crv": "P-256", "alg": "ES256", "use": "sig", "kid": self.kid, "x": x, "y": y})
    }

    pub fn sign(&self, claims: &Value) -> Result<String, CredentialError> {
        provider::install();
        let mut header = Header::new(Algorithm::ES256);
        header.kid = Some(self.kid.clone());
        jsonwebtoken::encode(&header, claims, &self.private)
            .map_err(|_| CredentialError::UnsupportedKey)
    }
}
