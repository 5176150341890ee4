//! Why a token is refused. No message quotes more of it than a claim.

use downbeat_schemas::Moment;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadToken {
    #[error("the token cannot be read: {0}")]
    Unreadable(String),
    #[error("the token's algorithm is {0:?}; only RS256, ES256 and ES384 are accepted")]
    Algorithm(String),
    #[error("the token's issuer {0:?} is not trusted here: use one from `GET /v1/issuers`")]
    Issuer(String),
    #[error("the token is signed with an unknown key: {issuer} publishes no usable key {kid:?}")]
    UnknownKey { issuer: String, kid: String },
    #[error("the token has a bad signature: the key {kid:?} of {issuer} did not make it")]
    Signature { issuer: String, kid: String },
    #[error("the token expired at {at}, and the clock here reads {now}: run `downbeat login`")]
    Expired { at: Moment, now: Moment },
    #[error(
        "the token is not yet valid: it starts at {from}, and the clock here reads {now}: \
         check the clocks of this host and the issuer"
    )]
    NotYetValid { from: Moment, now: Moment },
    #[error("the token's audience is {found:?}: ask for one whose audience is {wanted:?}")]
    Audience { found: String, wanted: String },
    #[error("the token follows the profile {0:?}; WLCG 1 and SciTokens 1 and 2 are known here")]
    Profile(String),
}

/// As much of a sender's text as a message may show.
pub(super) fn excerpt(text: impl ToString) -> String {
    text.to_string().chars().filter(|c| !c.is_control()).take(200).collect()
}

pub(super) fn unreadable(reason: impl ToString) -> BadToken {
    BadToken::Unreadable(excerpt(reason))
}
