//! What a user proves their name with.

use crate::{BearerToken, Credential, CredentialError, TokenFileError};

pub enum Proof {
    /// The user signs each job.
    Certificate(Credential),
    /// The server attests each job.
    Token(BearerToken),
}

#[derive(Debug, thiserror::Error)]
pub enum NoProof {
    #[error(transparent)]
    Certificate(CredentialError),
    #[error(transparent)]
    Token(#[from] TokenFileError),
    #[error("{0}; without a certificate, `downbeat login` gets a token")]
    Neither(CredentialError),
}

impl Proof {
    /// A token that the environment names, or else a certificate, or else a token in a usual place.
    pub fn find() -> Result<Self, NoProof> {
        if let Some(token) = BearerToken::find_named()? {
            return Ok(Self::Token(token));
        }
        let why = match Credential::find_user() {
            Ok(credential) => return Ok(Self::Certificate(credential)),
            Err(why @ (CredentialError::NoProxy { .. } | CredentialError::Expired { .. })) => why,
            Err(why) => return Err(NoProof::Certificate(why)),
        };
        BearerToken::find_usual()?.map(Self::Token).ok_or(NoProof::Neither(why))
    }
}
