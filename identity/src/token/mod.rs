//! Bearer tokens, in the WLCG and SciTokens profiles. Nothing here reaches the network.

mod bearer;
mod claims;
mod keys;
mod provider;
mod refusal;
mod signing;

pub use bearer::{BearerToken, TokenFileError};
pub use claims::{Claims, Jwt};
pub use keys::KeySet;
pub use refusal::BadToken;
pub use signing::TokenKey;
