//! What a user proves their name with.

use downbeat_identity::{BearerToken, Credential, CredentialError};
use miette::{Result, miette};

use crate::terminal::failure;

pub enum Proof {
    /// The user signs each job.
    Certificate(Credential),
    /// The server attests each job.
    Token(BearerToken),
}

impl Proof {
    /// A token that the environment names, or else a certificate, or else a token in a usual place.
    pub fn find() -> Result<Self> {
        if let Some(token) = BearerToken::find_named().map_err(failure)? {
            return Ok(Self::Token(token));
        }
        let why = match Credential::find_user() {
            Ok(credential) => return Ok(Self::Certificate(credential)),
            Err(why @ (CredentialError::NoProxy { .. } | CredentialError::Expired { .. })) => why,
            Err(why) => return Err(failure(why)),
        };
        let token = BearerToken::find_usual().map_err(failure)?;
        let help = "without a certificate, `downbeat login` gets a token";
        token.map(Self::Token).ok_or_else(|| miette!(help = help, "{}", failure(why)))
    }
}
