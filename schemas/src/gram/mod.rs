//! Globus GRAM as it is on the wire: how its bytes are framed, and what its messages say.

mod codes;
mod framing;
mod message;
mod query;
#[cfg(test)]
mod tests;

pub use codes::{Code, Failure, Standing, State};
pub use framing::{Malformed, Post, Split, Unframer, split_certificate, split_token};
pub use message::Message;
pub use query::{Callback, Query};

pub const CONTENT_TYPE: &str = "application/x-globus-gram";
